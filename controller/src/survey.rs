//! Observing: reaches all hosts of a cluster at once, and gathers what they and the Kubernetes API say.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use jiff::{SignedDuration, Timestamp};
use tokio::{sync::OnceCell, time::Instant};
use windlass_shared::{
    finding::{Code, Finding},
    name::Name,
    pki::PublicKey,
    spec::{ClusterSpec, NodeSpec, Role},
    wire::{Epoch, Hold, Observation, PROTOCOL, path},
};

use crate::{
    bootstrap::Pin,
    error::Error,
    kube::{Kube, Node},
    link::{Door, Link, QUICK, Reached, json},
    progress::Reporter,
    record::ClusterRecord,
    render,
    report::Options,
    underlay::Position,
};

/// A predecessor's change runs to its end first, and that may be an image pull.
const FENCE_LIMIT: Duration = Duration::from_secs(30 * 60);

/// All that the planner knows of the outside.
#[derive(Clone, Debug, Default)]
pub struct World {
    pub hosts: BTreeMap<Name, Seen>,
    /// Absent when no API server answers.
    pub nodes: Option<BTreeMap<Name, Node>>,
    /// Where a Service leads to CoreDNS. Looked at only where the user has chosen an address.
    pub dns: Option<BTreeSet<IpAddr>>,
    /// Of the hosts that have just been traced.
    pub positions: BTreeMap<Name, Position>,
    /// The agent binaries that the request has brought.
    pub agents: Vec<Pin>,
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Seen {
    Observed(Box<Host>),
    /// Only in a dry run, which does not enrol.
    NotEnrolled,
    /// Unknown, which is not the same as absent.
    Lost(Finding),
}

#[derive(Clone, Debug)]
pub struct Host {
    pub key: PublicKey,
    pub observation: Observation,
    /// How far its clock is ahead of the controller's, at least.
    pub clock_offset: SignedDuration,
    /// Where the controller has reached it, unless it dials in.
    pub dialled: Option<SocketAddr>,
}

impl World {
    pub fn host(&self, node: &Name) -> Option<&Host> {
        match self.hosts.get(node) {
            Some(Seen::Observed(host)) => Some(host),
            _ => None,
        }
    }

    pub fn observed(&self) -> impl Iterator<Item = (&Name, &Host)> {
        self.hosts.keys().filter_map(|name| Some((name, self.host(name)?)))
    }

    pub fn lost(&self) -> impl Iterator<Item = (&Name, &Finding)> {
        self.hosts.iter().filter_map(|(name, seen)| if let Seen::Lost(why) = seen { Some((name, why)) } else { None })
    }

    pub fn highest_epoch(&self) -> Epoch {
        self.observed().map(|(_, host)| host.observation.epoch).max().unwrap_or_default()
    }
}

/// The hosts of one cluster, for the length of one command.
#[derive(Default)]
pub struct Fleet {
    pub links: BTreeMap<Name, Link>,
    unlinked: BTreeMap<Name, Seen>,
    pub enrolled: Vec<Name>,
}

/// Runs all at once; the results are in no order.
pub fn all<F: Future, I: IntoIterator<Item = F>>(futures: I) -> impl Future<Output = Vec<F::Output>> + use<F, I> {
    // Outside the future, which would otherwise hold the iterator's closures and not be `Send`.
    let running: FuturesUnordered<_> = futures.into_iter().collect();
    async { running.collect().await }
}

impl Fleet {
    /// Reaches the nodes in the record.
    pub async fn of_members(door: &Door<'_>, record: &ClusterRecord) -> Self {
        Self::of_members_except(door, record, BTreeMap::new()).await
    }

    /// Does not dial those that are known to be `absent`.
    pub async fn of_members_except(
        door: &Door<'_>,
        record: &ClusterRecord,
        mut absent: BTreeMap<Name, Finding>,
    ) -> Self {
        let reach: Vec<_> = (record.nodes.iter().map(|(name, node)| (name, node, absent.remove(name))))
            .map(|(name, node, absence)| async move {
                match absence {
                    Some(finding) => (name, Err(finding)),
                    None => (name, door.reach_member(name, node).await),
                }
            })
            .collect();
        let mut fleet = Self::default();
        for (name, reached) in all(reach).await {
            fleet.enter(name, reached.map(Reached::Known));
        }
        fleet
    }

    /// Tries once more the members that did not answer.
    pub async fn redial(&mut self, door: &Door<'_>, record: &ClusterRecord, absent: BTreeMap<Name, Finding>) {
        let silent =
            record.nodes.iter().filter(|(name, _)| self.unlinked.contains_key(*name) && !absent.contains_key(*name));
        let calls = all(silent.map(|(name, node)| async move { (name, door.reach_member(name, node).await) }));
        for (name, reached) in calls.await {
            self.drop_node(name);
            self.enter(name, reached.map(Reached::Known));
        }
    }

    /// Reaches the nodes that the file has and the record has not, enrolling them unless this is a dry run.
    pub async fn of_newcomers(
        door: &Door<'_>,
        record: &ClusterRecord,
        wanted: &ClusterSpec,
        options: &Options,
        reporter: &Reporter,
    ) -> Result<Self, Error> {
        let deadline = Instant::now() + options.wait_for_hosts();
        let may_enrol = !options.dry_run;
        let (mut control_planes, mut dialled, mut dialling) = (Vec::new(), Vec::new(), Vec::new());
        for node in wanted.nodes.iter().filter(|node| !record.nodes.contains_key(&node.name)) {
            match (node.role, &node.address) {
                (Role::ControlPlane, _) => control_planes.push(node),
                (Role::Worker, Some(_)) => dialled.push(node),
                (Role::Worker, None) => dialling.push(node),
            }
        }
        let relays_then_workers = async {
            let mut fleet = Self::of_new(door, &control_planes, may_enrol, deadline, reporter).await?;
            if dialling.is_empty() {
                return Ok(fleet);
            }
            if fleet.ready_to_relay(door, may_enrol).await? || record.control_planes().next().is_some() {
                fleet.absorb(Self::of_new(door, &dialling, may_enrol, deadline, reporter).await?);
            } else {
                dialling.iter().for_each(|node| fleet.enter(&node.name, Ok(Reached::Stranger)));
            }
            Ok(fleet)
        };
        let (mut fleet, workers) =
            tokio::try_join!(relays_then_workers, Self::of_new(door, &dialled, may_enrol, deadline, reporter))?;
        fleet.absorb(workers);
        fleet.enrolled.sort();
        Ok(fleet)
    }

    async fn of_new(
        door: &Door<'_>,
        nodes: &[&NodeSpec],
        may_enrol: bool,
        deadline: Instant,
        reporter: &Reporter,
    ) -> Result<Self, Error> {
        let reach: Vec<_> = (nodes.iter())
            .map(|node| async move { (&node.name, door.reach_new(node, may_enrol, deadline, reporter).await) })
            .collect();
        let mut fleet = Self::default();
        for (name, reached) in all(reach).await {
            match reached {
                Ok(reached) => fleet.enter(name, Ok(reached)),
                Err(Error::Host(finding)) => fleet.enter(name, Err(finding.on(name))),
                Err(error) => return Err(error),
            }
        }
        Ok(fleet)
    }

    /// Whether any of these hosts has the certificate that workers ask of a relay. `windlass install` gives none.
    async fn ready_to_relay(&mut self, door: &Door<'_>, may_enrol: bool) -> Result<bool, Error> {
        let mut any = !self.enrolled.is_empty();
        for (name, link) in &self.links {
            if self.enrolled.contains(name) {
                continue;
            }
            match observe(link, None).await.map(|host| host.observation.identity) {
                Ok(Some(_)) => any = true,
                Ok(None) if may_enrol => {
                    door.renew(link).await?;
                    self.enrolled.push(name.clone());
                    any = true;
                }
                // The survey that follows reports what is wrong.
                _ => {}
            }
        }
        Ok(any)
    }

    pub fn enter(&mut self, name: &Name, reached: Result<Reached, Finding>) {
        if let Ok(Reached::Enrolled(_)) = reached {
            self.enrolled.push(name.clone());
        }
        match reached {
            Ok(Reached::Known(link) | Reached::Enrolled(link)) => drop(self.links.insert(name.clone(), link)),
            Ok(Reached::Stranger) => drop(self.unlinked.insert(name.clone(), Seen::NotEnrolled)),
            Err(finding) => drop(self.unlinked.insert(name.clone(), Seen::Lost(finding))),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.links.extend(other.links);
        self.unlinked.extend(other.unlinked);
        self.enrolled.extend(other.enrolled);
    }

    pub fn drop_node(&mut self, name: &Name) {
        self.links.remove(name);
        self.unlinked.remove(name);
    }

    /// Observes every host; with `fence`, after shutting out older operations and waiting for their changes.
    pub async fn survey(&self, record: &ClusterRecord, fence: Option<&Hold>) -> World {
        self.look(record, fence, true).await
    }

    /// Does not ask the Kubernetes API, which may hang.
    pub async fn survey_hosts(&self, record: &ClusterRecord, fence: Option<&Hold>) -> World {
        self.look(record, fence, false).await
    }

    async fn look(&self, record: &ClusterRecord, fence: Option<&Hold>, lists_nodes: bool) -> World {
        let objects = OnceCell::new();
        let looks: Vec<_> = (self.links.values())
            .map(|link| async {
                let host = observe(link, fence)
                    .await
                    .and_then(|host| still_ours(record, host).map_err(|why| why.on(&link.node)));
                if lists_nodes && host.as_ref().is_ok_and(|host| serves(record, &host.observation)) {
                    // The first control plane to answer is asked; if it fails, the next one is.
                    let _ = objects.get_or_try_init(|| list(Kube::reader(link), record)).await;
                }
                (link.node.clone(), host.map_or_else(Seen::Lost, |host| Seen::Observed(Box::new(host))))
            })
            .collect();
        let mut hosts = self.unlinked.clone();
        hosts.extend(all(looks).await);
        let (nodes, dns) = objects.into_inner().unzip();
        World {
            hosts,
            nodes,
            dns: dns.flatten(),
            positions: BTreeMap::new(),
            agents: Vec::new(),
            now: Timestamp::now(),
        }
    }
}

async fn list(
    kube: Kube<'_>,
    record: &ClusterRecord,
) -> Result<(BTreeMap<Name, Node>, Option<BTreeSet<IpAddr>>), Finding> {
    let dns = async {
        if render::chosen_dns_addresses(&record.spec).is_empty() {
            Ok(None)
        } else {
            kube.dns_addresses().await.map(Some)
        }
    };
    tokio::try_join!(kube.nodes(), dns)
}

/// A member that was reset by hand and given to another cluster must be neither repaired nor wiped.
fn still_ours(record: &ClusterRecord, host: Host) -> Result<Host, Finding> {
    let ours = PublicKey::all_in(record.authorities.cluster.certificate.as_bytes());
    let found = &host.observation.kubernetes_ca_keys;
    if !belongs(record, &host.observation) || found.is_empty() || ours.iter().any(|key| found.contains(key)) {
        return Ok(host);
    }
    Err(Finding::new(Code::HostInUse, "The node's host now holds another cluster.")
        .evidence(["/etc/kubernetes/pki/ca.crt is not this cluster's CA"])
        .fix("Put this cluster's CA certificate back, or pass `--forget NODE` to leave the host to the other."))
}

/// Whether the host has a ready API server of this cluster.
pub fn serves(record: &ClusterRecord, observation: &Observation) -> bool {
    belongs(record, observation) && observation.api.as_ref().is_some_and(|api| api.ready)
}

pub fn belongs(record: &ClusterRecord, observation: &Observation) -> bool {
    observation.membership.as_ref().is_some_and(|membership| membership.cluster == record.id)
}

pub async fn observe(link: &Link, fence: Option<&Hold>) -> Result<Host, Finding> {
    let asked = Timestamp::now();
    let observation: Observation = match fence {
        Some(hold) => link.post(path::FENCE, json(hold), FENCE_LIMIT).await?,
        None => link.get(path::OBSERVATION, QUICK).await?,
    };
    if observation.protocol != PROTOCOL {
        let summary = format!("The agent speaks protocol {}, and this controller {PROTOCOL}.", observation.protocol);
        return Err(Finding::new(Code::AgentIncompatible, summary).on(&link.node));
    }
    let clock = observation.facts.clock;
    let clock_offset = clock.duration_since(clock.min(Timestamp::now()).max(asked));
    Ok(Host { key: link.key.clone(), observation, clock_offset, dialled: link.remote })
}
