//! `status`: one look at every agent, and one at the Node objects.

use jiff::Timestamp;
use windlass_shared::{
    finding::{Code, Finding},
    metrics::Vitals,
    name::Name,
};

use super::{Look, root_causes};
use crate::{
    controller::Controller,
    error::Error,
    plan::missing_etcd_data,
    report::{CloudPlace, ClusterStatus, NodeStatus},
    watch::Sighting,
};

impl Controller {
    pub(crate) async fn sighting(&self, name: &Name) -> Result<Sighting, Error> {
        let (at, look) = (Timestamp::now(), self.look(name).await?);
        let vitals = look.world.observed().map(|(name, host)| (name.clone(), Vitals::of(&host.observation))).collect();
        Ok(Sighting { at, status: look.status(), vitals })
    }
}

impl Look {
    pub(super) fn status(&self) -> ClusterStatus {
        let Self { record, world, ledger, .. } = self;
        let mut nodes: Vec<NodeStatus> = (record.nodes.iter())
            .map(|(name, node)| {
                let (host, object) = (world.host(name), world.nodes.as_ref().and_then(|nodes| nodes.get(name)));
                NodeStatus {
                    name: name.clone(),
                    role: node.role,
                    address: node.address.as_ref().map(|address| address.host.clone()),
                    node_ips: node.node_ips.clone(),
                    peer_addresses: node.peer_addresses(),
                    reachable: host.is_some(),
                    // Kubernetes takes most of a minute to notice a kubelet that has stopped.
                    ready: object.is_some_and(|object| object.is_ready())
                        && host.is_none_or(|host| host.observation.kubelet.running),
                    kubelet_version: object.and_then(|object| object.kubelet_version()),
                    api: host.and_then(|host| host.observation.api.clone()),
                    certificates_end: host.and_then(|host| host.observation.upkeep.lifespans().map(|it| it.ends).min()),
                    cloud: ledger.machine(name).map(|vm| CloudPlace {
                        provider: vm.shape.provider,
                        region: vm.shape.region.clone(),
                        zone: vm.zone.clone(),
                        pool: vm.pool.clone(),
                    }),
                    labels: object.map(|object| object.telling_labels()).unwrap_or_default(),
                    agent_version: host.and_then(|host| Some(host.observation.upkeep.agent.as_ref()?.version)),
                }
            })
            .collect();
        nodes.sort_by_key(|node| node.role != windlass_shared::spec::Role::ControlPlane);
        let findings = root_causes(self.symptoms());
        let works = findings.is_empty() && nodes.iter().all(|node| node.ready);
        let (name, kubernetes_version) = (record.spec.name.clone(), record.spec.kubernetes_version);
        ClusterStatus { name, phase: record.phase(works), kubernetes_version, nodes, findings }
    }

    /// What is wrong on the surface; `doctor` looks for the causes.
    pub(super) fn symptoms(&self) -> Vec<Finding> {
        let Self { record, world, .. } = self;
        let doctor = format!("Run `windlass doctor {}`.", record.spec.name);
        let mut findings: Vec<Finding> = world.lost().map(|(_, why)| why.clone()).collect();
        findings.extend(missing_etcd_data(record, world).into_iter().chain(super::drift::find(record, world)));
        for (name, host) in world.observed() {
            if let Some(api) = host.observation.api.as_ref().filter(|api| !api.ready) {
                let checks: Vec<&str> = api.failing.iter().map(|failing| failing.check.as_str()).collect();
                let evidence =
                    api.failing.iter().map(|each| format!("{} since {:.0}: {}", each.check, each.since, each.detail));
                let summary = format!("The API server fails these checks: {}.", checks.join(", "));
                findings.push(Finding::new(Code::ApiServerNotReady, summary).evidence(evidence).fix(&doctor).on(name));
            }
            let why_not_ready = match world.nodes.as_ref().map(|nodes| nodes.get(name)) {
                _ if !host.observation.kubelet.running => "The kubelet is not running.",
                Some(None) => "The cluster has no Node object of this name.",
                Some(Some(object)) if !object.is_ready() => object.readiness_message(),
                _ => continue,
            };
            findings.push(
                Finding::new(Code::NodeNotReady, format!("The node is not Ready: {why_not_ready}"))
                    .fix(&doctor)
                    .on(name),
            );
        }
        findings
    }
}
