"""Three control planes and two workers, with the first control plane off. The tests run in order."""

import pytest

from harness.cli import findings
from harness.process import eventually

pytestmark = pytest.mark.long
UNREACHABLE = ("host-unreachable", "node1")
LOOKUP = "until timeout 1 nslookup -type=a kubernetes.default.svc.cluster.local; do sleep 0.2; done"


@pytest.fixture(scope="module")
def healthy(shared_site):
    """The cluster, and its nodes' readiness before the loss."""
    cluster = shared_site.create(3, 2)
    cluster.assert_usable()
    return cluster, cluster.readiness(cluster.hosts[1])


@pytest.fixture(scope="module")
def cluster(healthy):
    cluster, _ = healthy
    cluster.hosts[0].power_off()
    write = "kubectl --request-timeout=10s label --overwrite node node4 a=b"
    eventually("both other API servers accept writes", lambda: all(host.sh(write) for host in cluster.hosts[1:3]))
    return cluster


def test_status_shows_the_other_nodes_ready(cluster):
    status = cluster.status()

    assert status["phase"] == "degraded"
    assert [node["name"] for node in status["nodes"] if not node["reachable"]] == ["node1"]
    assert all(node["ready"] for node in status["nodes"][1:])


def test_the_kubeconfig_works(cluster):
    assert len(cluster.kubectl_from_outside("get", "nodes", "-o", "name").split()) == 5


def test_doctor_names_the_dead_host_first(cluster):
    assert findings(cluster.windlass.json("doctor", cluster.name, expect=1))[0] == UNREACHABLE


def test_a_worker_is_added(cluster, shared_site):
    witness = cluster.hosts[1]
    cluster.add(*shared_site.boot(6))

    assert findings(cluster.apply("--wait", "10s", expect=1)) == [UNREACHABLE]

    assert cluster.readiness(witness)["node6"][0] == "True"
    pod = ("lookup", "--image=lab.test/busybox:1", "--restart=Never", '--overrides={"spec":{"nodeName":"node6"}}')
    witness.run("kubectl", "run", *pod, "--command", "--", "sh", "-c", LOOKUP)
    phase = "kubectl --request-timeout=10s get pod lookup -o jsonpath={.status.phase}"
    eventually("a pod on the new worker resolves a name", lambda: witness.sh(phase) == "Succeeded")


def test_no_other_node_ever_turned_not_ready(cluster, healthy):
    witness, (_, before) = cluster.hosts[1], healthy

    # By then the grace period has also passed for any node that went silent with it.
    eventually("the dead node is NotReady", lambda: cluster.readiness(witness)["node1"][0] != "True")

    after = cluster.readiness(witness)
    assert [name for name in before if after[name] != before[name]] == ["node1"]
