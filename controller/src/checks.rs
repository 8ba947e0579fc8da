//! Checks before any change: each host by itself, then the paths between hosts, with real connections.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use windlass_shared::{
    finding::{Code, Finding},
    name::Name,
    spec::{NodeSpec, Role},
    wire::{HostCheck, ProbeResult, path},
};

use crate::{
    link::{QUICK, json},
    plan::Plan,
    progress::Reporter,
    record::ClusterRecord,
    render::{self, ETCD_CLIENT_PORT, ETCD_PEER_PORT, field},
    report::{Action, StepState},
    survey::{Fleet, World, all},
};

const KUBELET_PORT: u16 = 10250;

/// Checks the nodes that the plan brings into service. A dry run opens no port, since a real run may be using it.
pub async fn before_changes(
    fleet: &Fleet,
    plan: &Plan,
    world: &World,
    dry_run: bool,
    reporter: &Reporter,
) -> Vec<Finding> {
    let record = &plan.record;
    let starting = plan.graph.steps.iter().filter(|step| step.action == Action::PrepareRuntime);
    let names: BTreeSet<&Name> =
        starting.filter_map(|step| step.node.as_ref()).filter(|name| world.host(name).is_some()).collect();
    if names.is_empty() {
        return Vec::new();
    }
    reporter.say(None, Action::Check, StepState::Started);
    let started = |name: &Name| world.host(name).is_some_and(|host| !host.observation.kubernetes_files.is_empty());
    let checks: Vec<_> = (record.spec.nodes.iter().filter(|node| names.contains(&node.name)))
        .map(|node| {
            let check = json(&host_check(record, node, started(&node.name), !dry_run));
            async move {
                let found = fleet.links[&node.name].post::<Vec<Finding>>(path::CHECKS, check, QUICK).await;
                found.unwrap_or_else(|lost| vec![lost]).into_iter().map(|finding| finding.on(&node.name))
            }
        })
        .collect();
    let mut findings: Vec<Finding> = all(checks).await.into_iter().flatten().collect();
    if !dry_run {
        let listening = names.iter().copied().filter(|name| !started(name)).collect();
        if !findings.iter().any(Finding::is_error) {
            findings.extend(paths(fleet, record, |name| names.contains(name), &listening).await);
        }
        // Otherwise the first operation on each host closes them.
        if findings.iter().any(Finding::is_error) {
            all(listening.iter().map(|name| probe(fleet, name, Vec::new())).collect::<Vec<_>>()).await;
        }
    }
    reporter.ended(None, Action::Check, !findings.iter().any(Finding::is_error));
    findings
}

fn host_check(record: &ClusterRecord, node: &NodeSpec, started: bool, may_listen: bool) -> HostCheck {
    let (spec, topology) = (&record.spec, &record.spec.networking);
    let is_control_plane = node.role == Role::ControlPlane;
    HostCheck {
        role: node.role,
        node_ips: record.nodes[&node.name].node_ips.clone(),
        api_port: topology.api_port,
        etcd_dir: render::etcd_dir(spec).to_owned(),
        version: spec.kubernetes_version,
        subnets: topology.pod_subnets.iter().map(|pods| pods.subnet).chain(topology.service_subnets.clone()).collect(),
        kubelet: render::effective_kubelet(spec, node),
        cluster: if is_control_plane { spec.documents.cluster.clone() } else { Default::default() },
        started,
        listen: services(record, node)
            .into_iter()
            .map(|service| service.port)
            .filter(|_| may_listen && !started)
            .collect(),
    }
}

#[derive(Clone, Copy)]
struct Service {
    name: &'static str,
    port: u16,
    /// Workers call it too, and not only control planes.
    for_all: bool,
}

fn services(record: &ClusterRecord, node: &NodeSpec) -> Vec<Service> {
    let chosen = [&node.kubelet.config, &record.spec.documents.kubelet]
        .into_iter()
        .find_map(|config| field(config, &["port"]).as_u64());
    let port = chosen.and_then(|port| port.try_into().ok()).unwrap_or(KUBELET_PORT);
    let mut services = vec![Service { name: "the kubelet", port, for_all: false }];
    if node.role == Role::ControlPlane {
        services.push(Service { name: "the API server", port: record.spec.networking.api_port, for_all: true });
        services.extend([ETCD_CLIENT_PORT, ETCD_PEER_PORT].map(|port| Service { name: "etcd", port, for_all: false }));
    }
    services
}

/// Tries each needed path that has a `concerned` node at one end. All have a control plane at one end, so their
/// number grows with the nodes and not with their square. Only a `listening` node must accept connections.
pub async fn paths(
    fleet: &Fleet,
    record: &ClusterRecord,
    concerned: impl Fn(&Name) -> bool,
    listening: &BTreeSet<&Name>,
) -> Vec<Finding> {
    let linked = |name: &&Name| fleet.links.contains_key(*name) && record.nodes.contains_key(*name);
    let everyone: Vec<&Name> = record.spec.nodes.iter().map(|node| &node.name).filter(linked).collect();
    let control_planes: Vec<&Name> = record.control_planes().map(|(name, _)| name).filter(linked).collect();
    let mut targets: BTreeMap<&Name, Vec<(&Name, Service)>> = BTreeMap::new();
    for to in record.spec.nodes.iter().filter(|node| linked(&&node.name)) {
        for service in services(record, to) {
            let callers = if service.for_all { &everyone } else { &control_planes };
            for from in callers.iter().filter(|from| ***from != to.name && (concerned(from) || concerned(&to.name))) {
                targets.entry(from).or_default().push((&to.name, service));
            }
        }
    }
    let address = |to: &Name, service: &Service| SocketAddr::new(record.nodes[to].node_ips[0], service.port);
    let tries: Vec<_> = (targets.iter())
        .map(|(from, targets)| async move {
            let results =
                match probe(fleet, from, targets.iter().map(|(to, service)| address(to, service)).collect()).await {
                    Ok(results) => results,
                    Err(lost) => return vec![lost],
                };
            let judged = targets.iter().zip(results).filter_map(|((to, service), result)| {
                let (finding, seen) = judge(service, result, listening.contains(to))?;
                Some(finding.evidence([format!("from {from} to {}: {seen}", address(to, service))]).on(to))
            });
            judged.collect()
        })
        .collect();
    all(tries).await.into_iter().flatten().collect()
}

async fn probe(fleet: &Fleet, from: &Name, targets: Vec<SocketAddr>) -> Result<Vec<ProbeResult>, Finding> {
    fleet.links[from].post(path::PROBES, json(&targets), QUICK).await
}

/// The finding, and what was seen.
fn judge(service: &Service, result: ProbeResult, must_accept: bool) -> Option<(Finding, String)> {
    let Service { name, port, for_all } = service;
    let callers = if *for_all { "all nodes" } else { "the control planes" };
    let seen = match result {
        ProbeResult::Open => return None,
        ProbeResult::Refused if !must_accept => return None,
        ProbeResult::LargePacketsLost { mtu } => {
            let summary =
                format!("Small packets pass between the nodes, but those of the link's MTU, {mtu} bytes, are lost.");
            return Some((
                Finding::new(Code::MtuBlackHole, summary),
                "connects, then full-size segments never arrive".to_owned(),
            ));
        }
        ProbeResult::Refused => "rejected, although the port is listening".to_owned(),
        ProbeResult::Silent => "no answer: the packets are dropped".to_owned(),
        ProbeResult::Unreachable(cause) => cause,
    };
    let finding =
        Finding::new(Code::PortBlocked, format!("Port {port}, of {name}, is blocked by a firewall or filter."));
    Some((finding.fix(format!("Let TCP port {port} through to this node from {callers}.")), seen))
}
