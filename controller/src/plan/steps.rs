//! The steps of `apply`. All hosts work at once; only the API, and kubelet changes, make one wait for another.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use windlass_shared::{
    digest::Digest,
    name::Name,
    spec::{NodeSpec, Role},
    wire::Observation,
};

use super::{
    Graph, dns, install,
    lanes::{Lane, Planner, Turns},
    mesh::{MeshOrder, explain_place},
    rollout,
};
use crate::{
    kube::Node,
    record::{ClusterRecord, Stage},
    render,
    report::{Action, Options},
    survey::{Seen, World, serves},
};

const RENEW_AGENT_WITHIN: SignedDuration = SignedDuration::from_hours(120 * 24);

/// Gives the steps, and the control plane through which they reach the API.
pub(super) fn plan(
    record: &ClusterRecord,
    world: &World,
    blocked: &BTreeSet<Name>,
    forgotten: &BTreeSet<Name>,
    options: &Options,
) -> (Graph, Option<Name>) {
    let all_known = !world.hosts.values().any(|seen| matches!(seen, Seen::NotEnrolled));
    let topology = all_known.then(|| Digest::of(&render::topology(record)));
    let publishes = record.published != Some(render::published_digest(&record.spec));
    let mut planner = Planner {
        record,
        world,
        graph: Graph::default(),
        topology,
        publishes,
        mesh: MeshOrder::new(record),
        options,
        runtime_turns: Turns::new(&record.spec),
        agent_turns: Turns::new(&record.spec),
    };

    let clean = Observation::default();
    let mut lanes: Vec<Lane> = (in_order(record).filter(|node| !blocked.contains(&node.name)))
        .filter_map(|node| match world.hosts.get(&node.name)? {
            Seen::Observed(host) => Some(planner.prepare(node, &host.observation)),
            Seen::NotEnrolled => Some(planner.prepare(node, &clean)),
            Seen::Lost(_) => None,
        })
        .collect();

    let restored = planner.restore_etcd(&mut lanes);
    // A server that is ready now is a better door to the API than one that has to come up first.
    let apis: Vec<_> = lanes
        .iter_mut()
        .filter(|lane| lane.is_control_plane() && !is_joining(record, lane.node))
        .map(|lane| (planner.start_api(lane, &restored), &lane.node.name))
        .collect();
    let Some((api, primary)) = apis.iter().find(|(wait, _)| wait.is_none()).or(apis.first()).copied() else {
        return (Graph::default(), None);
    };
    let primary = primary.clone();
    let healed = planner.drop_dead_members(api, forgotten);
    let mut ready: Vec<_> = apis.iter().map(|(wait, _)| *wait).chain([healed]).collect();
    let rolled = planner.roll_control_planes(&mut lanes, &ready, &primary, forgotten);
    ready.push(rolled);
    planner.join_etcd(&mut lanes, ready);
    planner.prepare_joins(&mut lanes, api);
    let pruned = record.restore.as_ref().and_then(|_| planner.graph.add(None, Action::PruneNodes, [api]));
    let api = pruned.or(rolled).or(api);
    let waits = planner.bring_into_service(&mut lanes, api);
    planner.remove(api, healed, &waits, forgotten);
    (planner.graph, Some(primary))
}

/// Control planes come first, and of those the ones that etcd has.
pub(super) fn in_order(record: &ClusterRecord) -> impl Iterator<Item = &NodeSpec> {
    let mut nodes: Vec<&NodeSpec> = record.spec.nodes.iter().collect();
    nodes.sort_by_key(|node| (node.role != Role::ControlPlane, is_joining(record, node)));
    nodes.into_iter()
}

pub(super) fn is_joining(record: &ClusterRecord, node: &NodeSpec) -> bool {
    let is_new = || record.built() && node.role == Role::ControlPlane;
    record.nodes.get(&node.name).map_or_else(is_new, |placed| placed.is_joining_etcd())
}

/// As far as windlass can make it.
fn works(record: &ClusterRecord, node: &Node) -> bool {
    node.is_ready() || (record.spec.leaves_cni_to_user() && node.awaits_network())
}

impl<'a> Planner<'a> {
    /// All that a host can do by itself.
    fn prepare<'l>(&mut self, node: &'l NodeSpec, host: &'l Observation) -> Lane<'l> {
        let placed = self.record.nodes.get(&node.name);
        let unproven = !self.record.built() || placed.is_none_or(|placed| !placed.verified);
        let is_behind = rollout::is_behind(self.record, self.world, node, self.options);
        let mut lane = Lane { node, host, last: None, rolls: false, is_behind, unproven };
        self.upgrade_agent(&mut lane);
        let graph = &mut self.graph;
        match &host.identity {
            None => drop(lane.then(graph, Action::Enrol, &[])),
            Some(identity) if identity.certificate_ends.duration_since(self.world.now) < RENEW_AGENT_WITHIN => {
                lane.then(graph, Action::RenewAgent, &[]);
            }
            Some(_) => {}
        }
        if host.membership.is_none() {
            lane.then(graph, Action::Claim, &[]);
            if let Some(placed) = placed {
                graph.explain(explain_place(placed));
            }
        }
        let in_service = host.kubelet.joined && (!lane.is_control_plane() || host.etcd.sealed.is_some());
        let has_sources = host.sources == render::sources(self.record, &node.name).digest();
        let restarts_runtime = in_service && !has_sources;
        let installation = install::needed(self.record, self.world, node, host, self.options);
        if let Some(installation) = &installation {
            self.prepare_runtime(&mut lane, Action::Install, restarts_runtime);
            self.graph.explain(installation.explain(self.record.spec.kubernetes_version));
            lane.unproven = true;
        }
        let graph = &mut self.graph;
        if self.topology.is_none() || host.network != self.topology {
            let step = lane.then(graph, Action::SetUpNetwork, self.mesh.before_set_up(placed, host));
            if let Some(mtu) = self.mesh.mtu.filter(|_| self.topology.is_some()) {
                graph.explain(format!("mesh with MTU {mtu}"));
            }
            self.mesh.control_planes.extend(lane.is_control_plane().then_some(step));
        } else if lane.is_control_plane() {
            self.mesh.control_planes.push(None);
        }
        // The API may be waiting for this very kubelet, which then cannot wait for the API.
        let holds_up_api = lane.is_control_plane() && !host.kubelet.running;
        if host.kubelet.settings != Some(Digest::of(&render::kubelet_settings(&self.record.spec, node))) {
            lane.rolls = in_service && (!holds_up_api || self.publishes);
            lane.unproven = true;
            if !lane.rolls {
                lane.then(graph, Action::ConfigureKubelet, &[]);
            }
        }
        let not_ready = self
            .world
            .nodes
            .as_ref()
            .and_then(|nodes| nodes.get(&node.name))
            .is_some_and(|seen| !works(self.record, seen));
        // `install` does this too.
        if installation.is_none() && (!in_service || unproven || not_ready || !has_sources) {
            self.prepare_runtime(&mut lane, Action::PrepareRuntime, restarts_runtime);
        }
        let graph = &mut self.graph;
        if let Some(set_ups) = self.mesh.before_check(node.role).filter(|_| unproven) {
            lane.then(graph, Action::CheckMesh, set_ups);
        }
        if lane.is_control_plane() && host.upkeep.snapshots != self.record.spec.snapshots.as_ref().map(Digest::of) {
            lane.then(graph, Action::ScheduleSnapshots, &[]);
        }
        let renews =
            host.kubelet.joined && host.upkeep.kubelet_certificates.is_some_and(|it| it.is_overdue(self.world.now));
        // After a failed attempt, a restart spares the user the minutes that the kubelet has backed off.
        let retries = self.record.stage == Stage::Failed;
        if renews {
            lane.then(graph, Action::RenewKubelet, &[]);
            lane.unproven = true;
        } else if in_service && (retries || !host.kubelet.running) && (!lane.rolls || holds_up_api) {
            lane.then(graph, Action::StartKubelet, &[]);
            lane.unproven = true;
        }
        lane
    }

    /// Gives the step after which this control plane's API server is ready, unless it is now.
    fn start_api(&mut self, lane: &mut Lane, restored: &[Option<usize>]) -> Option<usize> {
        let (record, host, name) = (self.record, lane.host, &lane.node.name);
        // Once a cluster has worked, its control planes take turns instead.
        let outdated =
            || !record.built() && host.control_plane != Some(Digest::of(&render::control_plane_config(record, name)));
        let starts = !rollout::has_started(host) || outdated() || !restored.is_empty();
        if starts {
            lane.then(&mut self.graph, Action::StartControlPlane, restored);
        } else if let Some(reason) = rollout::reason(record, self.world, name).filter(|_| !serves(record, host)) {
            // It is down anyway, and may need the others to come back with it.
            lane.then(&mut self.graph, Action::RestartControlPlane, &[]);
            self.graph.explain(reason.to_string());
        }
        if !starts && serves(record, host) && record.nodes[name].etcd_sealed {
            return None;
        }
        lane.unproven = true;
        lane.then(&mut self.graph, Action::WaitForApi, &[])
    }

    /// A new cluster's workers start their kubelets while the API server starts. Later ones fetch what is published.
    fn prepare_joins(&mut self, lanes: &mut [Lane], api: Option<usize>) {
        let started = api.and_then(|wait| self.graph.steps[wait].after.last().copied());
        for lane in lanes.iter_mut().filter(|lane| !(lane.is_control_plane() || lane.host.kubelet.joined)) {
            if !self.record.built() {
                lane.then(&mut self.graph, Action::PrepareJoin, &[started]);
            }
        }
    }

    /// Gives the steps after which the nodes work.
    fn bring_into_service(&mut self, lanes: &mut [Lane], api: Option<usize>) -> Vec<Option<usize>> {
        let (graph, record) = (&mut self.graph, self.record);
        let mut first_registered = None;
        for lane in lanes.iter_mut() {
            let object = self.world.nodes.as_ref().and_then(|nodes| nodes.get(&lane.node.name));
            lane.unproven |= object.is_none_or(|object| !works(record, object));
            // An upgrade lifts its own cordon when it has ended, and a restore brings other objects.
            let differs =
                |object: &Node| !lane.is_behind && object.patch_to(&render::wanted_node(record, lane.node)).is_some();
            if record.restore.is_some() || object.is_none_or(differs) {
                let registered = lane.then(graph, Action::RegisterNode, &[api]);
                first_registered = first_registered.or(registered.filter(|_| lane.is_control_plane()));
            }
        }
        // Up to 1.33, publishing annotates the control plane's own Node object.
        let published =
            self.publishes.then(|| graph.add(None, Action::PublishConfig, [api, first_registered])).flatten();
        let installs = record.addons != Some(render::addons_digest(&record.spec));
        let addons = installs.then(|| graph.add(None, Action::InstallAddons, [api, published])).flatten();
        if installs && !record.built() {
            graph.explain(dns::explain_default(&record.spec));
        }
        let dns = dns::serve(graph, &record.spec, self.world, api);
        let manifests = self.record.unapplied_manifests().map(|manifest| manifest.name.as_str()).collect::<Vec<_>>();
        let applied = (!manifests.is_empty()).then(|| {
            // Their Services must not take the addresses of cluster DNS. kubectl may have just been installed.
            let installed = graph.steps.iter().enumerate().filter(|(_, step)| {
                step.action == Action::Install
                    && record.control_planes().any(|(name, _)| Some(name) == step.node.as_ref())
            });
            let before: Vec<_> = installed.map(|(index, _)| Some(index)).chain([api, addons, dns]).collect();
            let step = graph.add(None, Action::ApplyManifests, before);
            graph.explain(manifests.join(", "));
            step
        });

        let mut turns = Turns::new(&record.spec);
        let mut waits: Vec<Option<usize>> = Vec::new();
        // A node whose turn was cut off, or has failed, must work before the next is upgraded.
        lanes.sort_by_key(|lane| rollout::kubelet_upgrade(record, self.world, lane.node, self.options).is_some());
        let mut first_batch = None;
        for lane in lanes {
            if !lane.is_control_plane() && !lane.host.kubelet.joined {
                lane.then(graph, Action::Join, &[api, published, dns]);
            }
            if record.restore.is_some() && !lane.is_control_plane() && lane.host.kubelet.joined {
                // It remembers objects that the snapshot does not have.
                lane.then(graph, Action::StartKubelet, &[api]);
            }
            let upgrade = rollout::kubelet_upgrade(record, self.world, lane.node, self.options);
            let takes_turn = lane.rolls || upgrade.is_some();
            let mut before = vec![api, published, dns];
            if takes_turn {
                before.extend(turns.begin(lane.rolls || lane.is_control_plane()));
            }
            if let Some(upgrade) = upgrade {
                // Later batches wait for the first.
                let (batch, others_work) = first_batch.get_or_insert_with(|| (turns.begun, waits.clone()));
                if *batch == turns.begun {
                    before.extend(others_work.iter().chain([&addons]));
                }
                if upgrade.drains {
                    lane.then(graph, Action::Drain, &before);
                }
                lane.then(graph, Action::UpgradeKubelet, &before);
                graph.explain(format!("to {}", record.spec.kubernetes_version));
            }
            if lane.rolls {
                lane.then(graph, Action::ConfigureKubelet, &before);
                graph.explain("restarts the kubelet".to_owned());
            }
            if lane.is_behind {
                lane.then(graph, Action::RegisterNode, &[api]);
            }
            if lane.unproven || installs || dns.is_some() || !lane.host.kubelet.joined {
                waits.push(lane.then(graph, Action::WaitForNode, &[api, addons, dns, applied.flatten()]));
            }
            if takes_turn {
                turns.end(lane.last);
            }
        }
        waits
    }
}
