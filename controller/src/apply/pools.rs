//! `apply` for a cluster with pools: buys VMs, builds with them as they come, and only then lets old ones go.

use std::{collections::BTreeSet, future::pending, net::IpAddr, time::Duration};

use tokio::{net::lookup_host, sync::mpsc, time::timeout};
use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding, Severity},
    name::{ClusterId, Name},
    spec::{ClusterSpec, NodeSpec, Role},
    wire::{Epoch, Hold},
};

use super::{
    Apply,
    arrivals::{Gate, Reception},
};
use crate::{
    cloud::Owner,
    error::Error,
    link::{Door, Reached},
    pools::{Estate, Ledger, Purchase, Reason, Stock, StoreKeeper, Wish, absent_members, node_of},
    record::{ClusterRecord, Stage},
    report::Action,
    run::Sender,
    survey::{Fleet, all},
};

const LOOKUP_LIMIT: Duration = Duration::from_secs(5);

/// What the steps of one `apply` share.
struct Site<'a> {
    estate: &'a Estate<'a>,
    stock: &'a Stock,
    door: &'a Door<'a>,
    keeper: &'a StoreKeeper<'a>,
}

impl Apply<'_> {
    pub(super) async fn with_pools(&mut self, stored: Option<ClusterRecord>, ledger: Ledger) -> Result<(), Error> {
        let (file, clouds) = (self.file, self.controller.clouds()?);
        let id = stored.as_ref().map_or_else(ClusterId::random, |record| record.id.clone());
        // Until a host has been changed, all of the file may still be corrected.
        let has_data = |record: &ClusterRecord| record.etcd.is_some() || record.restore.is_some();
        let stored = stored.filter(|it| !it.nodes.is_empty() || has_data(it) || it.stage == Stage::Deleting);
        let members = stored.iter().flat_map(|record| record.nodes.keys().cloned()).collect();
        let keeper = StoreKeeper::new(self.controller, &file.name);
        let owner = Owner { id: id.clone(), name: file.name.clone() };
        let estate = Estate::open(owner, ledger, &clouds, (!self.options.dry_run).then_some(&keeper), self.reporter);

        let agents: Vec<Digest> = self.agents.iter().map(|pin| pin.sha256.clone()).collect();
        let stock = estate.plan(file, &members, &agents, &self.options).await;
        self.report.findings.extend(stock.findings.iter().cloned().chain(lacks_relays(file, &members)));
        if self.report.failed() {
            return Ok(());
        }
        let gone = stock.leaving.iter().filter(|(_, reason)| **reason == Reason::Gone);
        self.options.forget.extend(gone.map(|(node, _)| node).chain(&stock.abandoned).cloned());
        let whole = with_vms(file, &estate.ledger(), &stock.staying);
        let Some(record) = self.admit(&whole, stored).await? else { return Ok(()) };
        let mut record = ClusterRecord { id, ..record };
        follow_addresses(&mut record, &estate.ledger());

        let door = Door::new(self.controller, &whole).await?;
        let absent = absent_members(&estate.ledger());
        let mut fleet = self.reach_hosts(&door, &record, absent).await?;
        if let Some(finding) = lacks_quorum(&whole, &record, &fleet).filter(|_| self.snapshot.is_none()) {
            self.report.findings.extend(absent_members(&estate.ledger()).into_values().chain([finding]));
            return Ok(());
        }
        let site = Site { estate: &estate, stock: &stock, door: &door, keeper: &keeper };
        if self.options.dry_run {
            return self.rehearse(&site, &whole, fleet, record).await;
        }
        if record.nodes.is_empty() {
            self.save(&record).await?;
        }
        self.buy_and_build(&site, &mut fleet, &mut record).await?;

        let leavers = stock.leaving.keys().filter(|node| !record.nodes.contains_key(*node)).cloned().collect();
        self.report.findings.extend(estate.retire(&wish(file, &record, &estate).await, &leavers).await?);
        self.report.steps.extend(estate.take_steps());
        // Its VM has gone with all that was on it, or has a finding of its own.
        self.report
            .findings
            .retain(|it| it.code != Code::HostForgotten || it.node.as_ref().is_none_or(|node| !leavers.contains(node)));
        // Not the record at hand, which a refused restore has marked.
        if let Some(stored) =
            self.controller.store().cluster(&file.name).await?.filter(|it| it.stage == Stage::Creating)
        {
            self.save(&ClusterRecord { stage: Stage::Failed, ..stored }).await?;
        }
        Ok(())
    }

    async fn rehearse(
        &mut self,
        site: &Site<'_>,
        whole: &ClusterSpec,
        mut fleet: Fleet,
        mut record: ClusterRecord,
    ) -> Result<(), Error> {
        let Site { estate, stock, door, .. } = site;
        let wish = wish(self.file, &record, estate).await;
        self.report.steps.extend([estate.firewall_steps(&wish), estate.order_steps(stock)].concat());
        let absent = absent_members(&estate.ledger());
        for node in stock.staying.iter().filter(|node| !record.nodes.contains_key(*node)) {
            fleet.enter(node, absent.get(node).cloned().map_or(Ok(Reached::Stranger), Err));
        }
        self.settle(whole, door, &mut fleet, &mut record).await?;
        self.report.steps.extend(estate.retirement_steps(&wish, &stock.leaving.keys().cloned().collect()));
        Ok(())
    }

    async fn buy_and_build(
        &mut self,
        site: &Site<'_>,
        fleet: &mut Fleet,
        record: &mut ClusterRecord,
    ) -> Result<(), Error> {
        let Site { estate, stock, door, keeper } = *site;
        let awaited: BTreeSet<Name> =
            stock.staying.iter().filter(|node| !record.nodes.contains_key(*node)).cloned().collect();
        let is_needed = |node: &&Name| estate.ledger().machine(node).is_some_and(|it| it.role == Role::ControlPlane);
        let needed = awaited.iter().filter(is_needed).cloned().collect();
        let (wish, start_ms) = (wish(self.file, record, estate).await, self.reporter.elapsed_ms());
        let purchase = Purchase::prepare(estate, &wish, stock).await?;
        let steps = estate.take_steps();
        if !steps.is_empty() {
            self.time(Action::SetFirewall, start_ms);
            // A corrected `allowFrom` lets the controller in only now.
            let absent = absent_members(&estate.ledger());
            fleet.redial(door, record, absent).await;
        }
        self.report.steps.extend(steps);

        let epoch = if awaited.is_empty() {
            Epoch::default()
        } else {
            self.controller.store().next_epoch(Epoch::default()).await?
        };
        let (hold, early) =
            (Hold { cluster: record.id.clone(), epoch }, ClusterRecord { spec: self.file.clone(), ..record.clone() });
        let sender = Sender::new(self.controller, &self.file.sources.archives);
        let reception = Reception { sender, door, keeper, record: &early, hold: &hold, reporter: self.reporter };
        let ((tell_booted, booted), (tell_arrived, arrived)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let wait = self.options.wait_for_vms();
        let supply = async {
            tokio::try_join!(purchase.watch(&awaited, wait, tell_booted), reception.receive(booted, tell_arrived))?;
            pending().await
        };
        let gate = Gate { arrived, awaited: awaited.clone(), needed };
        // Orders run to their end whatever becomes of the build, so that few are left in doubt.
        let (refused, built) = tokio::try_join!(purchase.order(), async {
            Ok(tokio::select! {
                failed = supply => failed,
                built = self.build(site, gate, fleet, record) => built,
            })
        })?;
        self.report.findings.extend(refused);
        built
    }

    async fn build(
        &mut self,
        site: &Site<'_>,
        mut gate: Gate,
        fleet: &mut Fleet,
        record: &mut ClusterRecord,
    ) -> Result<(), Error> {
        let Site { estate, stock, door, .. } = *site;
        loop {
            let start_ms = self.reporter.elapsed_ms();
            let group = gate.next_group().await;
            self.report.steps.extend(estate.take_steps());
            let (has_newcomers, mut newcomers) = (!group.is_empty(), Fleet::default());
            for (node, outcome) in group {
                match outcome {
                    Ok(reached) => newcomers.enter(&node, Ok(reached)),
                    Err(finding) => self.report.findings.push(finding),
                }
            }
            if has_newcomers {
                self.time(Action::CreateVm, start_ms);
            }
            self.welcome(fleet, newcomers);
            if !gate.needed.is_empty() {
                return Ok(());
            }

            let present =
                stock.staying.iter().filter(|node| record.nodes.contains_key(*node) || fleet.links.contains_key(*node));
            let mut spec = with_vms(self.file, &estate.ledger(), &present.cloned().collect());
            let held = self.held(site, &spec, fleet, record, has_newcomers);
            let is_last = gate.awaited.is_empty() && (held.is_empty() || !has_newcomers);
            if is_last {
                let finding = Finding::new(Code::RemovalNotAllowed, "The node is kept until the new VMs work.");
                let finding = finding.severity(Severity::Warning).fix("Mend them, and run the same command again.");
                self.report.findings.extend(held.iter().map(|node| finding.clone().on(&node.name)));
            }
            spec.nodes.extend(held);
            if !self.settle(&spec, door, fleet, record).await? || is_last {
                return Ok(());
            }
        }
    }

    /// The members that are to leave and must not yet, as they were last described.
    fn held(
        &self,
        site: &Site,
        spec: &ClusterSpec,
        fleet: &Fleet,
        record: &ClusterRecord,
        has_newcomers: bool,
    ) -> Vec<NodeSpec> {
        let (ledger, stock) = (site.estate.ledger(), site.stock);
        let works =
            |node: &Name| record.nodes.get(node).is_some_and(|it| it.verified) && fleet.links.contains_key(node);
        let needed =
            stock.still_needed(self.file, &ledger, &record.nodes.keys().filter(|node| works(node)).cloned().collect());
        let lacks_new = stock.new.iter().any(|node| !works(node));
        let staying: BTreeSet<_> = spec.nodes.iter().map(|node| &node.name).collect();
        let is_held = |node: &Name| match stock.leaving.get(node) {
            _ if self.snapshot.is_some() || staying.contains(node) || self.options.forget.contains(node) => false,
            Some(_) => has_newcomers || needed.contains(node),
            None => has_newcomers || lacks_new,
        };
        let held = record.spec.nodes.iter().filter(|node| is_held(&node.name));
        held.filter_map(|node| {
            Some(NodeSpec { address: record.nodes.get(&node.name)?.address.clone(), ..node.clone() })
        })
        .collect()
    }
}

fn with_vms(file: &ClusterSpec, ledger: &Ledger, nodes: &BTreeSet<Name>) -> ClusterSpec {
    let mut spec = file.clone();
    for pool in &file.pools {
        let mut own: Vec<_> =
            ledger.machines().filter(|(node, it)| it.pool == pool.name && nodes.contains(*node)).collect();
        own.sort_by_key(|(node, _)| pool.serial_of(node));
        spec.nodes.extend(own.into_iter().map(|(node, machine)| node_of(pool, node, machine)));
    }
    spec
}

/// A VM that was stopped may come back at another address.
fn follow_addresses(record: &mut ClusterRecord, ledger: &Ledger) {
    for (name, node) in &mut record.nodes {
        if let Some(address) = ledger.machine(name).and_then(|machine| machine.agent_address()) {
            node.address = Some(address);
        }
    }
}

/// No VM is bought for a control plane that could not join.
fn lacks_quorum(whole: &ClusterSpec, record: &ClusterRecord, fleet: &Fleet) -> Option<Finding> {
    let adds = whole.nodes.iter().any(|node| node.role == Role::ControlPlane && !record.nodes.contains_key(&node.name));
    let voters = record.control_planes().filter(|(_, node)| node.etcd_sealed);
    let (up, down): (Vec<_>, Vec<_>) = voters.partition(|(name, _)| fleet.links.contains_key(*name));
    (adds && !down.is_empty() && up.len() <= down.len()).then(|| {
        let summary =
            format!("Only {} of {} control planes answer, so none can be added.", up.len(), up.len() + down.len());
        Finding::new(Code::QuorumAtRisk, summary)
    })
}

fn lacks_relays(file: &ClusterSpec, members: &BTreeSet<Name>) -> Option<Finding> {
    let has_relay = !members.is_empty() || file.nodes.iter().any(|node| node.role == Role::ControlPlane);
    let node = file.nodes.iter().find(|node| node.address.is_none() && !has_relay)?;
    let finding =
        Finding::new(Code::ChangeNotSupported, "The worker dials in, and no control plane has an address yet.");
    Some(
        finding
            .fix("Build the cluster first. Then prepare the worker with `--cluster NAME`, and add it.")
            .on(&node.name),
    )
}

async fn wish<'a>(file: &'a ClusterSpec, record: &ClusterRecord, estate: &Estate<'_>) -> Wish<'a> {
    let lookups = file.nodes.iter().flat_map(|node| &node.address).map(|address| async move {
        let found = timeout(LOOKUP_LIMIT, lookup_host((address.host.as_str(), address.port))).await;
        found.into_iter().flatten().flatten().map(|at| at.ip()).collect::<Vec<_>>()
    });
    let mut host_ips: BTreeSet<IpAddr> = all(lookups).await.into_iter().flatten().collect();
    host_ips.extend(file.nodes.iter().flat_map(|node| node.peer_address).map(|at| at.ip()));
    // A member stays let in while its name does not resolve, and until it has left.
    for (_, node) in record.nodes.iter().filter(|(name, _)| estate.ledger().machine(name).is_none()) {
        host_ips.extend(node.peer_addresses().iter().map(|at| at.ip()));
        host_ips.extend(node.node_ips.iter().filter(|_| node.mesh.is_none()));
    }
    host_ips.retain(|ip| !ip.is_loopback());
    Wish { file, host_ips }
}
