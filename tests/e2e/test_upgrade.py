"""An upgrade and a new control plane under load. Each test starts with the cluster that the one before it left."""

import pytest

from harness.cli import actions, codes
from harness.lab import VERSION
from harness.load import under_load
from harness.mirror import Mirror, serving
from harness.process import eventually
from harness.registry import registry
from harness.versions import OLDER, older_hosts, running_versions

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster(shared_site):
    with serving(Mirror()) as mirror, registry(shared_site.folder) as images:
        with older_hosts():
            cluster = shared_site.describe(3, 2, "mesh")
        cluster.spec |= {"kubernetesVersion": OLDER, "mirror": mirror.url, "registries": [images]}
        cluster.apply()
        yield cluster


@pytest.mark.parametrize("version", ["1.35.0", "1.32.3"])
def test_a_leap_and_a_step_back_are_refused(cluster, version):
    cluster.spec["kubernetesVersion"] = version

    assert set(codes(cluster.apply(expect=1))) == {"version-skew"}


def test_an_upgrade_that_is_killed_half_way_loses_no_write_and_fails_no_request(cluster):
    cluster.spec["kubernetesVersion"] = VERSION
    planned = actions(cluster.apply("--dry-run"))
    assert planned.index("take-snapshot") < planned.index("restart-control-plane") < planned.index("drain")
    assert running_versions(cluster) == {OLDER}

    with under_load(cluster.hosts[:3], client=cluster.hosts[3]) as load:
        with cluster.windlass.start(*cluster.apply_command()) as apply:
            next(step for step in apply.started_steps() if step == ("node2", "restart-control-plane"))
        assert not any("pause:3.10.1" in host.read("/etc/containerd/config.toml") for host in cluster.hosts)
        with cluster.windlass.start(*cluster.apply_command()) as apply:
            next(step for step in apply.started_steps() if step == ("node2", "drain"))
            etcd = cluster.hosts[0].containers("etcd")
            apply.finish()

    assert len(etcd) == 1 and cluster.hosts[0].containers("etcd") == etcd, "it restarted after its turn"
    load.assert_nothing_was_lost(cluster.hosts[0])
    eventually("all run the new version", lambda: running_versions(cluster) == {VERSION}, 60)
    assert [node["spec"].get("unschedulable") for node in cluster.get("nodes")["items"]] == [None] * 5
    assert all("pause:3.10.1" in host.read("/etc/containerd/config.toml") for host in cluster.hosts)
    assert "before-upgrade-" in cluster.hosts[0].sh("ls /var/lib/windlass/snapshots")
    assert cluster.apply()["steps"] == []


def test_replacing_the_dead_first_control_plane_loses_nothing_either(cluster, shared_site):
    dead = cluster.hosts[0]
    with under_load(cluster.hosts[:3], client=cluster.hosts[3], prefix="later") as load:
        dead.remove()
        cluster.drop(dead)
        cluster.add(new := shared_site.boot(6)[0])
        cluster.entry(new)["role"] = "control-plane"

        cluster.apply("--forget", dead.name)

    load.assert_nothing_was_lost(new)
    assert cluster.node_names() == [host.name for host in cluster.hosts]
