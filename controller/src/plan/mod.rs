//! The planner: a pure function from what is wanted, recorded and observed to a graph of steps.

mod changes;
mod dns;
mod graph;
mod hosts;
mod install;
mod lanes;
mod membership;
mod mesh;
mod node_ips;
mod placement;
mod quorum;
mod reboot;
mod rollout;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding, Severity},
    name::Name,
    spec::{ClusterSpec, Role},
    wire::HostFacts,
};

pub use self::{
    changes::refused_changes,
    dns::{kept_dns, unserved_dns},
    graph::{Graph, Step},
    hosts::{clock_skew, missing_etcd_data},
    install::{Installation, early_pieces},
    reboot::plan_reboot,
};
use crate::{
    bootstrap::Pin,
    kube::HostSize,
    record::{ClusterRecord, Stage},
    render,
    report::{Action, Options},
    survey::{Seen, World, belongs},
};

#[derive(Debug)]
pub struct Plan {
    /// What to store before the first step runs.
    pub record: ClusterRecord,
    /// Empty when the cluster is settled, or the plan is refused.
    pub graph: Graph,
    /// The control plane through which steps reach the Kubernetes API.
    pub primary: Option<Name>,
    /// Those that take part, in the order of their steps.
    pub control_planes: Vec<Name>,
    /// Of the hosts that answer.
    pub sizes: BTreeMap<Name, HostSize>,
    /// For each host with an `install` step.
    pub installs: BTreeMap<Name, Installation>,
    /// For each host whose agent is to be replaced.
    pub agents: BTreeMap<Name, Pin>,
    pub findings: Vec<Finding>,
    /// Nothing may be stored or run.
    pub refused: bool,
}

impl Plan {
    pub fn without_api(record: ClusterRecord, graph: Graph, findings: Vec<Finding>) -> Self {
        Self {
            record,
            graph,
            primary: None,
            control_planes: Vec::new(),
            sizes: BTreeMap::new(),
            installs: BTreeMap::new(),
            agents: BTreeMap::new(),
            findings,
            refused: false,
        }
    }

    fn refusal(record: &ClusterRecord, findings: Vec<Finding>) -> Self {
        Self { refused: true, ..Self::without_api(record.clone(), Graph::default(), findings) }
    }
}

/// For a file that [`refused_changes`] has let through.
pub fn plan_apply(wanted: &ClusterSpec, recorded: &ClusterRecord, world: &World, options: &Options) -> Plan {
    let wanted = &quorum::with_outgoing(wanted, recorded, world);
    let mut record = ClusterRecord { spec: wanted.clone(), ..recorded.clone() };
    rollout::notice_unrecorded_restarts(&mut record, world);
    let forgotten = forgotten(recorded, world, options);
    let mut refusals = changes::refused_for_hosts(wanted, recorded, world, options, &forgotten);
    refusals.extend(quorum::refusal(wanted, recorded, world, &forgotten));
    refusals.extend(rollout::refusal(&record, world, &forgotten).into_iter().chain(rollout::outdated_agents(world)));
    // Troubles that block only their own node.
    let mut findings = hosts::missing_etcd_data(recorded, world);
    let roles: BTreeMap<_, _> = wanted.nodes.iter().map(|node| (&node.name, node.role)).collect();
    for (name, why) in world.lost().filter(|(name, _)| !forgotten.contains(*name)) {
        // etcd's first member list needs every control plane.
        let needed = roles.get(name) == Some(&Role::ControlPlane) && recorded.etcd.is_none();
        if why.code.is_host_off() && !needed { &mut findings } else { &mut refusals }.push(why.clone());
    }
    let (errors, warnings): (Vec<_>, Vec<_>) =
        hosts::inspect(&record, world, options).into_iter().partition(Finding::is_error);
    refusals.extend(errors);
    if refusals.is_empty() {
        refusals = placement::place(&mut record, world);
    }
    if !refusals.is_empty() {
        return Plan::refusal(recorded, [refusals, findings].concat());
    }

    let blocked: BTreeSet<Name> = findings.iter().filter_map(|finding| finding.node.clone()).collect();
    let (graph, primary) = steps::plan(&record, world, &blocked, &forgotten, options);
    note_intent(&mut record, &graph);
    findings.extend(warnings);
    findings.extend(awaited_network(wanted, world));
    let control_planes =
        steps::in_order(&record).filter(|node| node.role == Role::ControlPlane).map(|node| node.name.clone());
    let control_planes = control_planes.filter(|name| world.host(name).is_some() && !blocked.contains(name)).collect();
    let installing: BTreeSet<_> =
        graph.steps.iter().filter(|step| step.action == Action::Install).flat_map(|step| &step.node).collect();
    let installs = wanted.nodes.iter().filter(|node| installing.contains(&node.name)).filter_map(|node| {
        Some((node.name.clone(), install::needed(&record, world, node, &world.host(&node.name)?.observation, options)?))
    });
    let agents = world.observed().filter_map(|(name, host)| {
        Some((name.clone(), rollout::new_agent(world, &host.observation, options.replace_agents)?.clone()))
    });
    let (installs, agents) = (installs.collect(), agents.collect());
    Plan { record, graph, primary, control_planes, sizes: sizes(world), installs, agents, findings, refused: false }
}

fn sizes(world: &World) -> BTreeMap<Name, HostSize> {
    let sizes = world.observed().map(|(name, host)| {
        let HostFacts { cpus, memory_bytes, .. } = host.observation.facts;
        (name.clone(), HostSize { cpus, memory_bytes })
    });
    sizes.collect()
}

fn awaited_network(wanted: &ClusterSpec, world: &World) -> Vec<Finding> {
    let waiting = world.nodes.iter().flatten().filter(|(_, node)| wanted.leaves_cni_to_user() && node.awaits_network());
    let finding = Finding::new(Code::NetworkPluginMissing, "The node is not Ready until you install a CNI.");
    waiting.map(|(name, _)| finding.clone().severity(Severity::Warning).on(name)).collect()
}

pub fn plan_delete(recorded: &ClusterRecord, world: &World, options: &Options) -> Plan {
    let mut record = ClusterRecord { stage: Stage::Deleting, ..recorded.clone() };
    let forgotten = forgotten(recorded, world, options);
    let mut graph = Graph::default();
    // A host that never became a member, or has since joined another cluster, holds nothing of ours.
    record.nodes.retain(|name, _| world.host(name).is_none_or(|host| belongs(recorded, &host.observation)));
    for name in record.nodes.keys() {
        if forgotten.contains(name) {
            graph.add(Some(name), Action::Forget, []);
        } else if world.host(name).is_some() {
            graph.add(Some(name), Action::Reset, []);
        }
    }
    let left = world.lost().filter(|(name, _)| !forgotten.contains(*name));
    let findings = left.map(|(name, why)| why.clone().evidence([holdings(recorded.nodes[name].role)])).collect();
    Plan::without_api(record, graph, findings)
}

/// Gives up on the named hosts that `delete` could not wipe, although they answer.
pub fn plan_forget(left: &ClusterRecord, options: &Options) -> Plan {
    let mut graph = Graph::default();
    for name in left.nodes.keys().filter(|name| options.forget.contains(name)) {
        graph.add(Some(name), Action::Forget, []);
    }
    Plan::without_api(left.clone(), graph, Vec::new())
}

/// Before a restore: no control plane that is not restored may go on serving. Plans the steps of one `action`, `Forget`
/// or `Reset`, and its record still has their nodes.
pub fn plan_clearing(
    action: Action,
    wanted: &ClusterSpec,
    record: &ClusterRecord,
    world: &World,
    options: &Options,
) -> Plan {
    let (forgotten, mut graph, mut refusals) = (forgotten(record, world, options), Graph::default(), Vec::new());
    for (name, node) in &record.nodes {
        let is_control_plane = node.role == Role::ControlPlane;
        let needed = match world.hosts.get(name) {
            _ if forgotten.contains(name) => Action::Forget,
            Some(Seen::Lost(why)) if is_control_plane => {
                let summary = "The old control plane does not answer, and may still be running.";
                refusals.push(Finding::new(Code::CannotRestore, summary).evidence([&why.summary]).on(name));
                continue;
            }
            _ if is_control_plane && wanted.nodes.iter().all(|it| it.name != *name) => Action::Reset,
            _ => continue,
        };
        if needed == action {
            graph.add(Some(name), action, []);
        }
    }
    if refusals.is_empty() {
        Plan::without_api(record.clone(), graph, Vec::new())
    } else {
        Plan::refusal(record, refusals)
    }
}

/// What a host has until it is wiped.
pub fn holdings(role: Role) -> &'static str {
    match role {
        Role::ControlPlane => {
            "left on it: the cluster's CA keys, which cannot be revoked, etcd's data and snapshots with every Secret, \
             containers, routes and rules"
        }
        Role::Worker => {
            "left on it: its kubelet's certificate, which cannot be revoked, its pods and their Secrets, routes and rules"
        }
    }
}

/// `--forget` gives up only on a host that cannot be wiped.
fn forgotten(record: &ClusterRecord, world: &World, options: &Options) -> BTreeSet<Name> {
    let lost = world.lost().map(|(name, _)| name);
    lost.filter(|name| options.forget.contains(name) && record.nodes.contains_key(*name)).cloned().collect()
}

/// Marks what the steps are about to unsettle, so that a run that is cut off leaves the rest for the next.
fn note_intent(record: &mut ClusterRecord, graph: &Graph) {
    for step in &graph.steps {
        let restarts = step.node.as_ref().filter(|_| step.action == Action::RestartControlPlane);
        let config = restarts.map(|name| Digest::of(&render::control_plane_config(record, name)));
        match (step.action, step.node.as_ref().and_then(|name| record.nodes.get_mut(name))) {
            (Action::RestartControlPlane, Some(node)) => node.restarts_with = config,
            (Action::WaitForNode, Some(node)) => node.verified = false,
            (Action::PublishConfig, _) => record.published = None,
            (Action::InstallAddons, _) => {
                record.addons = None;
                let config = Digest::of(&record.spec.documents.kube_proxy);
                record.first_kube_proxy.get_or_insert(config);
            }
            _ => {}
        }
    }
    record.manifests.retain(|applied| record.spec.manifests.iter().any(|manifest| manifest.digest == *applied));
    if record.stage == Stage::Failed && !graph.steps.is_empty() {
        record.stage = Stage::Creating;
    }
}
