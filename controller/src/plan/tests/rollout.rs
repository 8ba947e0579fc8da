use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use windlass_shared::{finding::Code, supply::Distribution};

use super::{
    model::{Model, file, name},
    named, nodes_with, steps_with, switch_off, waits_for,
};
use crate::{
    plan::{plan_reboot, refused_changes},
    report::Action,
};

const DOCUMENT: &str = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";

fn asking_for(version: &str, control_planes: usize, workers: usize) -> Model {
    let mut model = Model::built(control_planes, workers);
    model.spec.kubernetes_version = version.parse().unwrap();
    for number in 1..=control_planes + workers {
        let facts = &mut model.host(&name(number)).observation.facts;
        (facts.arch, facts.distribution) = ("aarch64".into(), Some(Distribution::Rhel));
    }
    model
}

#[test]
fn a_version_moves_up_by_one_minor_at_most_and_never_down_by_one() {
    for (version, is_refused) in [("1.33.9", true), ("1.34.1", false), ("1.35.0", false), ("1.36.0", true)] {
        let plan = asking_for(version, 1, 0).plan();
        let refusals = Vec::from_iter(is_refused.then(|| (Code::VersionSkew, "node1".to_owned())));
        assert_eq!((plan.refused, named(&plan.findings)), (is_refused, refusals), "{version}");
    }
}

#[test]
fn only_a_new_minor_version_drains() {
    assert_eq!(nodes_with(&asking_for("1.34.4", 1, 1).plan(), Action::Drain), [""; 0]);
    assert_eq!(nodes_with(&asking_for("1.35.0", 1, 1).plan(), Action::Drain), ["node1", "node2"]);
}

#[test]
fn no_upgrade_begins_while_a_control_plane_is_down() {
    let mut model = asking_for("1.35.0", 3, 0);
    switch_off(&mut model, 2);
    let plan = model.plan();
    assert!(plan.refused && plan.findings[0].code == Code::QuorumAtRisk);
}

#[test]
fn no_node_is_drained_while_one_that_was_upgraded_does_not_work() {
    let mut model = asking_for("1.35.0", 1, 2);
    model.settle();
    model.host(&name(2)).observation.facts.kubelet = "1.34.3".parse().ok();
    model.record.nodes.get_mut(&name(3)).unwrap().verified = false;

    let plan = model.plan();

    let index = |node, action| {
        plan.graph.steps.iter().position(|it| it.node == Some(name(node)) && it.action == action).unwrap()
    };
    assert!(waits_for(&plan, index(2, Action::Drain), index(3, Action::WaitForNode)));
}

#[test]
fn a_resumed_upgrade_has_only_its_first_batch_wait_for_the_nodes_that_are_done() {
    let mut model = asking_for("1.35.0", 1, 8);
    model.settle();
    model.record.nodes.values_mut().for_each(|node| node.verified = false);
    (6..=9).for_each(|number| model.host(&name(number)).observation.facts.kubelet = "1.34.3".parse().ok());

    let plan = model.plan();

    let inputs: Vec<_> = steps_with(&plan, Action::Drain).iter().map(|&it| plan.graph.steps[it].after.len()).collect();
    assert_eq!(inputs, [6, 2, 2, 2]);
}

#[test]
fn adoption_leaves_an_older_kubelet_to_the_next_apply() {
    let mut model = asking_for("1.34.3", 1, 1);
    model.host(&name(2)).observation.facts.kubelet = "1.33.4".parse().ok();
    assert_eq!(nodes_with(&model.plan(), Action::UpgradeKubelet), ["node2"]);

    model.options.keeps_kubelets = true;
    assert_eq!(model.plan().graph.steps, []);
}

#[test]
fn running_nodes_take_turns_for_new_sources() {
    let mut model = Model::built(3, 1);
    model.spec = file(3, 1..=4, "registries: [{url: 'https://registry.test'}]\n");

    let plan = model.plan();

    let restarts = steps_with(&plan, Action::PrepareRuntime);
    assert_eq!(restarts.len(), 4);
    assert!(restarts.array_windows().all(|&[earlier, later]| waits_for(&plan, later, earlier)));
}

#[test]
fn a_restart_that_only_the_agent_has_finished_is_undone_when_the_file_is_put_back() {
    let mut model = Model::built(3, 0);
    model.spec = file(3, 1..=3, &format!("{DOCUMENT}apiServer: {{certSANs: [a.test]}}\n"));
    model.record = model.plan().record;
    model.host(&name(1)).observation.control_plane = model.record.nodes[&name(1)].restarts_with.clone();
    assert_eq!(nodes_with(&model.plan(), Action::RestartControlPlane), ["node2", "node3"]);

    model.spec = file(3, 1..=3, "");
    assert_eq!(nodes_with(&model.plan(), Action::RestartControlPlane), ["node1"]);
}

#[test]
fn the_control_plane_at_the_clusters_endpoint_cannot_leave() {
    let (mut model, endpoint) = (Model::new(3, 0), format!("{DOCUMENT}controlPlaneEndpoint: 198.18.0.1:6443\n"));
    (model.spec, model.options.allow_remove) = (file(3, 1..=3, &endpoint), true);
    model.settle();

    let refusals = |stays| named(&refused_changes(&file(1, [stays], &endpoint), &model.record, &model.options));
    assert_eq!((refusals(1), refusals(2)), (Vec::new(), vec![(Code::ChangeNotSupported, "node1".into())]));
}

#[test]
fn a_reboot_that_was_cut_off_goes_on_with_the_nodes_that_are_left() {
    let mut model = Model::built(1, 2);
    let mut record = plan_reboot(&model.record, &model.world, &[]).record;
    record.reboots.remove(&name(1));
    model.host(&name(2)).observation.upkeep.boot = "later".into();

    let plan = plan_reboot(&record, &model.world, &[]);

    assert_eq!(nodes_with(&plan, Action::Reboot), ["node3"]);
    assert_eq!(nodes_with(&plan, Action::WaitForNode), ["node2", "node3"]);
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_upgrade_finishes_however_often_it_is_cut_off(
        control_planes in prop_oneof![Just(1usize), Just(3)],
        workers in 0..4usize,
        runs in prop::collection::vec(prop::bool::weighted(0.85), 200),
    ) {
        let (mut model, mut runs) = (asking_for("1.35.0", control_planes, workers), runs.into_iter());
        for _ in 0..6 {
            model.play(|| runs.next().unwrap_or(true));
        }
        model.settle();

        let wanted = Some(model.spec.kubernetes_version);
        prop_assert!(model.world.observed().all(|(_, host)| host.observation.facts.kubelet == wanted));
        prop_assert!(model.drained.is_empty());
    }

    #[test]
    fn no_more_nodes_are_out_of_service_than_the_file_allows(workers in 1..8usize, batch in 1..4usize) {
        let mut model = asking_for("1.35.0", 3, workers);
        model.spec.max_unavailable = batch.try_into().ok();
        let plan = model.plan();
        let indexes = |action| steps_with(&plan, action);
        let (restarts, drains, waits) = (indexes(Action::RestartControlPlane), indexes(Action::Drain), indexes(Action::WaitForNode));

        prop_assert_eq!((restarts.len(), drains.len()), (3, 3 + workers));
        prop_assert!(waits_for(&plan, restarts[0], indexes(Action::TakeSnapshot)[0]));
        prop_assert!(restarts.array_windows().all(|&[earlier, later]| waits_for(&plan, later, earlier)));
        for (turn, &drain) in drains.iter().enumerate() {
            let beside = waits[..turn].iter().filter(|&&wait| !waits_for(&plan, drain, wait)).count();
            let most = if turn <= 3 { 1 } else { batch };
            prop_assert!(beside < most);
        }
    }
}
