//! What nodes that are in service take turns for: new settings, certificates, versions and agents.

use std::collections::BTreeSet;

use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding},
    name::Name,
    spec::{ClusterSpec, NodeSpec},
    version::Version,
    wire::{Observation, own_version},
};

use super::{
    lanes::{Lane, Planner},
    quorum,
};
use crate::{
    bootstrap::Pin,
    record::ClusterRecord,
    render,
    report::{Action, Options},
    survey::{World, belongs},
};

/// Kubernetes lets a kubelet be this many minor versions older than its API servers.
const MAX_KUBELET_LAG: u16 = 3;

/// Why a control plane restarts.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub(super) enum Reason {
    #[strum(to_string = "to Kubernetes {0}")]
    Version(Version),
    #[strum(to_string = "with the file's settings")]
    Settings,
    #[strum(to_string = "with its manifests as they should be")]
    Drift,
    #[strum(to_string = "with new certificates")]
    Certificates,
}

pub(super) struct KubeletUpgrade {
    /// Kubernetes asks for it before a new minor version.
    pub drains: bool,
}

pub(super) fn has_started(host: &Observation) -> bool {
    host.kubelet.joined && host.etcd.sealed.is_some() && host.control_plane.is_some()
}

fn in_service<'a>(record: &ClusterRecord, world: &'a World, node: &Name) -> Option<&'a Observation> {
    let host = &world.host(node)?.observation;
    (record.built() && belongs(record, host) && host.kubelet.joined).then_some(host)
}

/// An agent finishes a restart although its controller has died, and the file may have been put back since.
pub(super) fn notice_unrecorded_restarts(record: &mut ClusterRecord, world: &World) {
    for (name, host) in world.observed() {
        let running = host.observation.control_plane.as_ref();
        if running.is_some() && record.nodes.get(name).is_some_and(|node| node.restarts_with.as_ref() == running) {
            let is_in_file = record.spec.control_planes().any(|node| node.name == *name);
            let is_wanted = is_in_file && running == Some(&Digest::of(&render::control_plane_config(record, name)));
            let settings = is_wanted.then(|| render::settings_digest(&record.spec));
            record.nodes.entry(name.clone()).and_modify(|node| (node.settings, node.restarts_with) = (settings, None));
        }
    }
}

pub(super) fn reason(record: &ClusterRecord, world: &World, node: &Name) -> Option<Reason> {
    let (host, version) =
        (in_service(record, world, node).filter(|host| has_started(host))?, record.spec.kubernetes_version);
    let differs = record.nodes.get(node)?.settings != Some(render::settings_digest(&record.spec));
    match &host.upkeep {
        upkeep if differs && upkeep.api_version.is_some_and(|running| running != version) => {
            Some(Reason::Version(version))
        }
        _ if differs => Some(Reason::Settings),
        upkeep if upkeep.manifests_differ => Some(Reason::Drift),
        upkeep => upkeep.certificates.filter(|it| it.is_due(world.now)).map(|_| Reason::Certificates),
    }
}

/// The program on the host, and the one that has last reported.
fn kubelet_versions(world: &World, node: &Name) -> Vec<Version> {
    let reported = world.nodes.as_ref().and_then(|nodes| nodes.get(node)?.kubelet_version()?.parse().ok());
    world.host(node).and_then(|host| host.observation.facts.kubelet).into_iter().chain(reported).collect()
}

pub(super) fn kubelet_upgrade(
    record: &ClusterRecord,
    world: &World,
    node: &NodeSpec,
    options: &Options,
) -> Option<KubeletUpgrade> {
    in_service(record, world, &node.name).filter(|_| !options.keeps_kubelets)?;
    let (found, wanted) = (kubelet_versions(world, &node.name), record.spec.kubernetes_version);
    found
        .iter()
        .any(|it| *it != wanted)
        .then(|| KubeletUpgrade { drains: found.iter().any(|it| it.minor != wanted.minor) })
}

pub(super) fn is_behind(record: &ClusterRecord, world: &World, node: &NodeSpec, options: &Options) -> bool {
    kubelet_upgrade(record, world, node, options).is_some()
        || matches!(reason(record, world, &node.name), Some(Reason::Version(_)))
}

/// Judged by what runs, so that a file may also follow an upgrade that was made by hand.
pub(super) fn skew(wanted: &ClusterSpec, record: &ClusterRecord, world: &World) -> Vec<Finding> {
    let (version, mut findings) = (wanted.kubernetes_version, Vec::new());
    for name in record.nodes.keys() {
        let api = world.host(name).and_then(|host| host.observation.upkeep.api_version).map(|it| ("API server", it, 1));
        let kubelets = kubelet_versions(world, name).into_iter().map(|it| ("kubelet", it, MAX_KUBELET_LAG));
        let is_too_far =
            |(_, it, lag): &(_, Version, u16)| !(it.minor..=it.minor.saturating_add(*lag)).contains(&version.minor);
        if let Some((what, running, _)) = api.into_iter().chain(kubelets).find(is_too_far) {
            let summary = format!("The node's {what} is {running}, and the file asks for {version}.");
            findings.push(Finding::new(Code::VersionSkew, summary).on(name));
        }
    }
    findings
}

fn lost_control_plane<'a>(record: &'a ClusterRecord, world: &World, forgotten: &BTreeSet<Name>) -> Option<&'a Name> {
    record.control_planes().map(|(name, _)| name).find(|name| world.host(name).is_none() && !forgotten.contains(*name))
}

/// What the file asks for cannot be half done; what merely falls due can wait.
pub(super) fn refusal(record: &ClusterRecord, world: &World, forgotten: &BTreeSet<Name>) -> Option<Finding> {
    let lost = lost_control_plane(record, world, forgotten)?;
    let is_asked = |name| matches!(reason(record, world, name), Some(Reason::Version(_) | Reason::Settings));
    let summary = format!("The control planes cannot restart in turn while {lost} is down.");
    record.control_planes().any(|(name, _)| is_asked(name)).then(|| Finding::new(Code::QuorumAtRisk, summary))
}

/// The binary that is to replace the host's agent.
pub fn new_agent<'a>(world: &'a World, host: &Observation, replaces_agents: bool) -> Option<&'a Pin> {
    let running = host.upkeep.agent.as_ref().filter(|it| replaces_agents || it.version < own_version())?;
    world.agents.iter().find(|pin| pin.arch.to_string() == host.facts.arch).filter(|pin| pin.sha256 != running.sha256)
}

pub(super) fn outdated_agents(world: &World) -> impl Iterator<Item = Finding> {
    world.observed().filter_map(|(name, host)| {
        let version = host.observation.upkeep.agent.as_ref()?.version;
        let is_brought = world.agents.iter().any(|pin| pin.arch.to_string() == host.observation.facts.arch);
        let summary = format!("The agent is {version}, and the controller {}.", own_version());
        (version < own_version() && !is_brought).then(|| Finding::new(Code::AgentOutdated, summary).on(name))
    })
}

impl Planner<'_> {
    pub(super) fn upgrade_agent(&mut self, lane: &mut Lane) {
        let is_on_trial = lane.host.upkeep.agent.as_ref().is_some_and(|agent| agent.is_on_trial);
        if is_on_trial || new_agent(self.world, lane.host, self.options.replace_agents).is_some() {
            let before = self.agent_turns.begin(lane.is_control_plane());
            let step = lane.then(&mut self.graph, Action::UpgradeAgent, &before);
            self.agent_turns.end(step);
        }
    }

    /// New sources restart containerd, which nodes that are in service do in turn.
    pub(super) fn prepare_runtime(&mut self, lane: &mut Lane, action: Action, restarts_in_service: bool) {
        let before = if restarts_in_service { self.runtime_turns.begin(lane.is_control_plane()) } else { Vec::new() };
        let step = lane.then(&mut self.graph, action, &before);
        if restarts_in_service {
            self.runtime_turns.end(step);
        }
    }

    /// Gives the steps after which no control plane has its old data.
    pub(super) fn restore_etcd(&mut self, lanes: &mut [Lane]) -> Vec<Option<usize>> {
        let Some(restore) = &self.record.restore else { return Vec::new() };
        let is_due =
            |lane: &&mut Lane| lane.is_control_plane() && lane.host.upkeep.restored.as_ref() != Some(&restore.token);
        lanes.iter_mut().filter(is_due).map(|lane| lane.then(&mut self.graph, Action::RestoreEtcd, &[])).collect()
    }

    /// One at a time, once all control planes serve and all hosts have their downloads. Gives the last step.
    pub(super) fn roll_control_planes(
        &mut self,
        lanes: &mut [Lane],
        ready: &[Option<usize>],
        primary: &Name,
        forgotten: &BTreeSet<Name>,
    ) -> Option<usize> {
        let (record, world) = (self.record, self.world);
        let is_preparation = |action| matches!(action, Action::Install | Action::UpgradeAgent | Action::SetUpNetwork);
        let preparations = self.graph.steps.iter().enumerate().filter(|(_, step)| is_preparation(step.action));
        let mut before: Vec<_> = preparations.map(|(index, _)| Some(index)).chain(ready.iter().copied()).collect();
        let has_all = lost_control_plane(record, world, forgotten).is_none();
        let mut last = None;
        for lane in lanes.iter_mut().filter(|lane| has_all && quorum::is_serving(record, world, &lane.node.name)) {
            let Some(reason) = reason(record, world, &lane.node.name) else { continue };
            if last.is_none() && matches!(reason, Reason::Version(_)) {
                before = vec![self.graph.add(Some(primary), Action::TakeSnapshot, before)];
            }
            last = lane.then(&mut self.graph, Action::RestartControlPlane, &before);
            self.graph.explain(reason.to_string());
            (before, lane.unproven) = (vec![last], true);
        }
        last
    }
}
