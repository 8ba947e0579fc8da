"""One control plane and two workers, from user-data to daily use."""

import pytest

from harness.process import eventually
from harness.serving import serving
from harness.traces import runs


@pytest.fixture(scope="module")
def cluster(shared_site):
    return shared_site.create(1, 2)


def test_apply_returns_with_every_node_ready(cluster):
    cluster.kubectl("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=0")
    assert cluster.node_names() == ["node1", "node2", "node3"]


def test_the_cluster_is_usable(cluster):
    cluster.assert_usable()


def test_kubectl_works_from_outside_the_nodes(cluster):
    assert cluster.kubectl_from_outside("get", "nodes", "-o", "name").split() == [f"node/node{n}" for n in (1, 2, 3)]
    assert cluster.kubectl_from_outside("-n", "kube-system", "logs", "etcd-node1")


def test_a_second_apply_plans_nothing_and_restarts_nothing(cluster):
    before = [runs(host) for host in cluster.hosts]

    assert cluster.apply("--dry-run")["steps"] == []
    assert cluster.apply()["steps"] == []
    cluster.windlass.run("apply", "-f", cluster.file())

    assert [runs(host) for host in cluster.hosts] == before


def test_status_and_list_describe_it(cluster):
    status = cluster.status()

    assert (status["name"], status["phase"]) == ("demo", "ready")
    assert [
        (node["name"], node["role"], node["ready"], node["reachable"], node["api"]) for node in status["nodes"]
    ] == [
        ("node1", "control-plane", True, True, {"ready": True, "failing": []}),
        ("node2", "worker", True, True, None),
        ("node3", "worker", True, True, None),
    ]
    assert [(each["name"], each["phase"]) for each in cluster.windlass.json("list")["clusters"]] == [("demo", "ready")]
    assert "node3" in cluster.windlass.run("status", "demo").stdout
    assert "demo" in cluster.windlass.run("list").stdout


def test_a_running_controller_gives_the_same_answers(cluster):
    with serving(cluster.windlass) as server:
        assert server.client().json("status", "demo")["phase"] == "ready"
        assert server.client().json(*cluster.apply_command())["steps"] == []


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (None, "kubelet"),
        ("agent", "windlass"),
        ("containerd", "containerd"),
        ("etcd", "raft"),
        ("kube-apiserver", "Serving securely"),
        ("kube-controller-manager", "leader"),
        ("kube-scheduler", "leader"),
        ("kube-proxy", "Proxier"),
    ],
)
def test_logs_come_from_the_named_source(cluster, source, text):
    sources = [source] if source else []
    assert text in cluster.windlass.run("logs", "demo", "node1", *sources, "--lines", 1000).stdout


def test_logs_are_cut_to_the_lines_asked_for(cluster):
    assert len(cluster.windlass.run("logs", "demo", "node1", "etcd", "--lines", 3).stdout.splitlines()) == 3


def test_logs_of_an_unknown_node_name_it(cluster):
    result = cluster.windlass.run("logs", "demo", "node9", expect=None)
    assert result.returncode != 0
    assert "node9" in result.stderr


def test_the_agent_is_a_notify_service_with_a_watchdog(cluster):
    worker = cluster.hosts[1]
    assert worker.unit("windlass-agent", "Type") == "notify"
    assert worker.unit("windlass-agent", "WatchdogUSec") not in ("0", "infinity")


def test_the_api_proxy_outlives_the_agent(cluster):
    worker = cluster.hosts[1]
    proxy = worker.unit("windlass-api-proxy", "InvocationID")
    readyz = "curl -sS --cacert /etc/kubernetes/pki/ca.crt https://127.0.0.1:7445/readyz"

    assert worker.kill_agent()
    worker.sh("systemctl stop windlass-agent.socket windlass-agent.service")
    try:
        assert worker.sh(readyz) == "ok"
    finally:
        worker.sh("systemctl start windlass-agent.socket windlass-agent.service")

    eventually("the agent is back", lambda: cluster.status()["nodes"][1]["reachable"])
    assert worker.unit("windlass-api-proxy", "InvocationID") == proxy


def test_workers_hold_no_ca_key_and_no_token(cluster):
    for worker in cluster.hosts[1:]:
        assert worker.sh("find /etc/kubernetes -name '*.key' -o -name '*admin.conf'") == ""
        assert not worker.exists("/etc/windlass/token")
