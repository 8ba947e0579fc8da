"""The same command finishes the job after `kill -9`, and two commands never interleave."""

import json

import pytest

from harness.cluster import cluster_configuration
from harness.process import eventually
from harness.traces import traces

pytestmark = pytest.mark.long
# A step that runs beside another can end before its own kill, so only these are certain to be hit.
MILESTONES = {"claim", "start-control-plane", "wait-for-node"}
SHAPES = [pytest.param(1, 2, id="1+2"), pytest.param(3, 1, id="3+1")]


def kill_controller_at_each_step(windlass, *command) -> set[str]:
    """Runs the command again and again, killing it at the first action it has not yet been killed at."""
    killed_at = set()
    while True:
        with windlass.start(*command) as running:
            action = next((action for _, action in running.started_steps() if action not in killed_at), None)
            if action is None:
                running.finish()
                return killed_at
            running.kill()
            killed_at.add(action)


def kill_agents_at_each_step(cluster, *command) -> set[str]:
    """Kills a node's agent as each of its steps starts. A run may fail only if it met such a kill."""
    hosts = {host.name: host for host in cluster.hosts}
    killed_at = set()
    while True:
        kills_before = len(killed_at)
        with cluster.windlass.start(*command) as running:
            for node, action in running.started_steps():
                if (node, action) not in killed_at and node in hosts:
                    eventually("the agent is back from its last kill", hosts[node].kill_agent)
                    killed_at.add((node, action))
            if running.finish(expect=None if len(killed_at) > kills_before else 0).returncode == 0:
                return {action for _, action in killed_at}


@pytest.mark.parametrize(("control_planes", "workers"), SHAPES)
def test_the_controller_is_killed_at_every_step(site, control_planes, workers):
    cluster = site.describe(control_planes, workers)

    assert kill_controller_at_each_step(site.windlass, *cluster.apply_command()) >= MILESTONES | {"enrol"}
    cluster.assert_usable()
    assert cluster.apply()["steps"] == []

    assert "reset" in kill_controller_at_each_step(site.windlass, "delete", "demo", "--yes")
    assert [traces(host) for host in cluster.hosts] == [{}] * len(cluster.hosts)
    assert site.windlass.cluster_names() == []


@pytest.mark.parametrize(("control_planes", "workers"), SHAPES)
def test_the_agents_are_killed_at_every_step(site, control_planes, workers):
    cluster = site.describe(control_planes, workers)

    assert kill_agents_at_each_step(cluster, *cluster.apply_command()) >= MILESTONES
    cluster.assert_usable()
    assert cluster.apply()["steps"] == []

    assert "reset" in kill_agents_at_each_step(cluster, "delete", "demo", "--yes")
    assert [traces(host) for host in cluster.hosts] == [{}] * len(cluster.hosts)


def test_a_folder_that_containerd_has_left_in_place_of_a_kubeconfig_is_replaced(site):
    cluster = site.describe(1, 0)
    with site.windlass.start(*cluster.apply_command()) as apply:
        next(step for step in apply.started_steps() if step[1] == "wait-for-api")
    kubeconfig = "/etc/kubernetes/controller-manager.conf"
    cluster.hosts[0].sh(f"rm {kubeconfig} /etc/kubernetes/manifests/kube-controller-manager.yaml; mkdir {kubeconfig}")
    # Other settings have the certificates and kubeconfigs made anew.
    cluster.documents.append(cluster_configuration(apiServer={"certSANs": ["api.example.org"]}))

    cluster.apply()

    assert cluster.status()["phase"] == "ready"


def test_of_two_applies_at_once_one_does_all_the_work(site):
    cluster = site.describe(1, 1)
    command = [*cluster.apply_command(), "-o", "json"]

    with site.windlass.start(*command) as first, site.windlass.start(*command) as second:
        did_work = [bool(json.loads(each.finish().stdout)["steps"]) for each in (first, second)]

    assert sorted(did_work) == [False, True]
    cluster.assert_usable()
