//! Whether packets, full-size ones too, pass between the nodes' own IPs.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    time::Duration,
};

use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding},
    name::Name,
    spec::Role,
    wire::{AGENT_PORT, Fabric, MESH_MTUS, MESH_PORT, Topology, Trace, Way},
};

use super::{Traces, trace};
use crate::{
    record::ClusterRecord,
    render,
    survey::{Fleet, World},
};

/// WireGuard repeats a lost handshake every 5 s. Those of two peers that start together can cross, and then again.
const FIRST_PATIENCE: Duration = Duration::from_millis(12_000);
const PATIENCE: Duration = Duration::from_millis(3500);
/// Each node is also tried against so many of the others.
const SAMPLE: usize = 2;

/// Tries the mesh from a node that has just been set up.
pub async fn check_new_node(fleet: &Fleet, record: &ClusterRecord, node: &Name, targets: &[&Name]) -> Option<Finding> {
    let pairs: Vec<_> = targets.iter().map(|&target| (node, target)).collect();
    try_pairs(fleet, record, &pairs, FIRST_PATIENCE).await.into_iter().next()
}

/// Tries each node against the control planes and a sample. One whose network has drifted has a finding of its own.
pub async fn examine(fleet: &Fleet, record: &ClusterRecord, world: &World) -> Vec<Finding> {
    let wanted = Some(Digest::of(&render::topology(record)));
    let nodes: Vec<_> =
        world.observed().filter(|(_, host)| host.observation.network == wanted).map(|(name, _)| name).collect();
    let control_planes: Vec<_> = nodes.iter().filter(|name| record.nodes[**name].role == Role::ControlPlane).collect();
    let mut pairs = BTreeSet::new();
    for (index, &node) in nodes.iter().enumerate() {
        let others =
            (1..=SAMPLE).map(|step| &nodes[(index + step) % nodes.len()]).chain(control_planes.iter().copied());
        pairs.extend(others.filter(|&&other| other != node).flat_map(|&other| [(node, other), (other, node)]));
    }
    try_pairs(fleet, record, &Vec::from_iter(pairs), PATIENCE).await
}

async fn try_pairs(
    fleet: &Fleet,
    record: &ClusterRecord,
    pairs: &[(&Name, &Name)],
    patience: Duration,
) -> Vec<Finding> {
    let calls = pairs.iter().map(|&(from, to)| (from, target(record, to))).collect();
    judge(record, pairs, &trace(fleet, calls, patience).await)
}

fn target(record: &ClusterRecord, node: &Name) -> SocketAddr {
    SocketAddr::new(record.nodes[node].node_ips[0], AGENT_PORT)
}

/// Blames the end that has the larger share of its paths broken, and of equals the worker.
pub(super) fn judge(record: &ClusterRecord, pairs: &[(&Name, &Name)], traces: &Traces) -> Vec<Finding> {
    let is_mesh = record.nodes.values().any(|node| node.mesh.is_some());
    let mut broken = Vec::new();
    let mut counts: HashMap<&Name, (u32, u32)> = HashMap::new();
    for &(from, to) in pairs {
        let Some(trace) = traces.get(&(from, target(record, to))) else { continue };
        let is_broken = match trace {
            Trace::Agent { lost, .. } => lost.is_some(),
            Trace::NoAgent => false,
            // Without a mesh, nodes need not reach each other's agents. An answer the other way proves the tunnel.
            Trace::Silent | Trace::Unreachable(_) => {
                is_mesh && !matches!(traces.get(&(to, target(record, from))), Some(Trace::Agent { .. }))
            }
        };
        broken.extend(is_broken.then_some((from, to, trace)));
        for end in [from, to] {
            let (bad, all) = counts.entry(end).or_default();
            (*bad, *all) = (*bad + u32::from(is_broken), *all + 1);
        }
    }
    if broken.is_empty() {
        return Vec::new();
    }
    let topology = render::topology(record);
    let guilt = |end: &Name| (counts[end].0 * 1000 / counts[end].1, record.nodes[end].role == Role::Worker);
    let mut findings: Vec<Finding> = Vec::new();
    for (from, to, trace) in broken {
        let culprit = if guilt(to) > guilt(from) { to } else { from };
        let (finding, seen) = describe(topology.fabric, trace);
        let line = format!("from {from} to {to}{}: {seen}", way(&topology, from, to));
        match findings.iter_mut().find(|known| known.code == finding.code && known.node.as_ref() == Some(culprit)) {
            Some(known) => *known = known.clone().evidence([line]),
            None => findings.push(finding.evidence([line]).on(culprit)),
        }
    }
    findings
}

/// The finding, and what was seen.
fn describe(fabric: Fabric, trace: &Trace) -> (Finding, String) {
    let &Trace::Agent { mtu, lost: Some(lost), .. } = trace else {
        let summary =
            format!("Nothing passes through the mesh: UDP port {MESH_PORT} is blocked, at this node or its peer.");
        let seen = if let Trace::Unreachable(cause) = trace { cause } else { "no answer" };
        return (Finding::new(Code::MeshBlocked, summary), seen.to_owned());
    };
    let summary = format!("Small packets pass between the nodes, but those of the MTU, {lost} bytes, are lost.");
    let mut finding = Finding::new(Code::MtuBlackHole, summary);
    if matches!(fabric, Fabric::Mesh { .. }) {
        finding = finding.fix(if MESH_MTUS.contains(&mtu) {
            format!("Let full-size UDP packets through, or apply the cluster file with `meshMTU: {mtu}`.")
        } else {
            format!("Let larger UDP packets through: the mesh needs to carry {} bytes.", MESH_MTUS.start())
        });
    }
    (finding, format!("packets of {mtu} bytes arrive"))
}

fn way(topology: &Topology, from: &Name, to: &Name) -> String {
    match topology.peer(from).zip(topology.peer(to)).and_then(|(from, to)| topology.way(from, to)) {
        Some(Way::Dial(endpoint)) => format!(" at {endpoint}"),
        Some(Way::Wait) => ", which dials it".to_owned(),
        Some(Way::Relayed) => ", through a control plane".to_owned(),
        None => String::new(),
    }
}
