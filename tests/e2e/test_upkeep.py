"""Looking after a running cluster. Each test leaves it in order."""

from itertools import islice

import pytest
import yaml

from harness import ssh
from harness.cli import AGENT, Windlass, actions, codes
from harness.cluster import cluster_configuration
from harness.lab import LAB_DIR, VERSION
from harness.pods import start_pods
from harness.process import eventually, run

KUBECTL = LAB_DIR / "tools" / VERSION / "bin/kubectl"
API_SERVER = "/etc/kubernetes/manifests/kube-apiserver.yaml"
INSTALLED_AGENT = "/usr/local/bin/windlass-agent"
# A lab host must not shut down for real, so the test cuts its power once it has been told to.
NOTED_REBOOT = {
    "/etc/systemd/system/reboot.target": "[Unit]\nWants=noted.service\n",
    "/etc/systemd/system/noted.service": "[Service]\nType=oneshot\nExecStart=touch /run/told-to-reboot\n",
}


@pytest.fixture(scope="module")
def cluster(shared_site):
    return shared_site.create(1, 1, "mesh")


def warnings(cluster):
    return {(each["code"], each["node"]) for each in cluster.status()["findings"] if "node" in each}


def test_secrets_are_encrypted_in_etcd(cluster):
    cluster.kubectl("create", "secret", "generic", "jam", "--from-literal=word=marmalade")
    cluster.kubectl("create", "configmap", "jam", "--from-literal=word=blackcurrant")

    log = b"".join(path.read_bytes() for path in cluster.hosts[0].root.glob("var/lib/etcd/member/wal/*.wal"))
    assert (b"blackcurrant" in log, b"marmalade" in log) == (True, False)


def test_a_kubelet_serves_under_the_clusters_ca_also_after_asking_for_a_new_certificate(cluster):
    control_plane, worker = cluster.hosts
    (address,) = [it["address"] for it in cluster.get("node", "node2")["status"]["addresses"] if "IP" in it["type"]]
    verified = f"curl -sS --cacert /etc/kubernetes/pki/ca.crt https://{address}:10250/healthz"
    assert control_plane.sh(verified) == "Unauthorized"

    worker.sh("rm /var/lib/kubelet/pki/kubelet-server-*; systemctl restart kubelet")

    eventually("its request is approved", lambda: control_plane.sh(verified) == "Unauthorized", 60)


def test_a_kubeconfig_for_a_user_is_short_lived_and_joins_the_others(cluster):
    path = cluster.windlass.state.with_name(".kube") / "config"
    path.parent.mkdir()
    path.write_text("current-context: work\ncontexts: [{name: work, context: {cluster: work}}]\n")

    flags = ("--ttl", "10m", "--user", "ci", "--group", "readers", "--merge")
    context = cluster.windlass.json("kubeconfig", "demo", *flags)["context"]

    kubectl = (KUBECTL, "--kubeconfig", path, "--context", context)
    assert "readers" in run(*kubectl, "auth", "whoami").stdout
    assert "Forbidden" in run(*kubectl, "get", "secrets", expect=1).stderr
    merged = yaml.safe_load(path.read_text())
    assert merged["current-context"] == "work"
    certificate = merged["users"][-1]["user"]["client-certificate-data"]
    run("sh", "-c", "base64 -d | openssl x509 -checkend 660", stdin=certificate, expect=1)


def test_settings_change_in_place_and_bad_ones_are_taken_back(cluster):
    host, server = cluster.hosts[0], {"certSANs": ["api.example.org"], "extraArgs": [{"name": "v", "value": "1"}]}
    cluster.documents.append(cluster_configuration(apiServer=server))
    cluster.apply()
    assert "--v=1" in (good := host.read(API_SERVER))
    assert (
        "api.example.org"
        in run("openssl", "x509", "-text", stdin=host.read("/etc/kubernetes/pki/apiserver.crt")).stdout
    )

    server["extraArgs"].append({"name": "no-such-flag", "value": "1"})
    report = cluster.apply(expect=1)

    assert codes(report) == ["control-plane-rolled-back"] and "no-such-flag" in str(report["findings"])
    assert (host.read(API_SERVER), cluster.node_names()) == (good, ["node1", "node2"])
    server["extraArgs"].pop()
    assert "restart-control-plane" not in actions(cluster.apply())


def test_drift_shows_in_status_and_waits_for_apply(cluster):
    control_plane, worker = cluster.hosts
    control_plane.sh("rm /etc/kubernetes/manifests/kube-scheduler.yaml")
    worker.sh("for file in /etc/systemd/system/kubelet.service.d/*windlass*; do echo '# mine' >>$file; done")
    worker.sh("systemctl stop kubelet")

    found = warnings(cluster)
    assert {("drifted", "node1"), ("drifted", "node2")} <= found and len(found) > 2
    assert worker.unit("kubelet", "ActiveState") == "inactive"
    cluster.apply()

    assert warnings(cluster) == set()
    eventually("the scheduler runs", lambda: control_plane.containers("kube-scheduler"))


def test_agents_are_replaced(cluster, tmp_path):
    (new := tmp_path / "agent").write_bytes(AGENT.read_bytes() + b"newer")

    assert actions(cluster.apply("--agent", new)) == ["upgrade-agent"] * 2

    for host in cluster.hosts:
        assert host.sh(f"tail -c5 /proc/{host.unit('windlass-agent.service', 'MainPID')}/exe") == "newer"
    assert cluster.apply()["steps"] == []


@pytest.mark.long
def test_an_agent_that_does_not_come_up_is_taken_back(cluster):
    before = [host.sh(f"sha256sum {INSTALLED_AGENT}") for host in cluster.hosts]

    assert codes(cluster.apply("--agent", "/usr/bin/false", expect=1)) == ["agent-rolled-back"]

    assert [host.sh(f"sha256sum {INSTALLED_AGENT}") for host in cluster.hosts] == before
    assert cluster.apply()["steps"] == []


def test_after_a_rotation_of_the_ca_that_is_killed_twice_an_old_copy_of_the_state_is_locked_out(cluster, tmp_path):
    run("cp", "-a", cluster.windlass.state, stolen := tmp_path / "stolen")
    # Each pass over the two nodes is a stage, and each run starts with the stage that was cut off.
    for _ in range(2):
        with cluster.windlass.start("rotate-ca", "--yes") as killed:
            assert len(list(islice(killed.started_steps(), 4))) == 4
        assert [node["reachable"] for node in cluster.status()["nodes"]] == [True, True]

    cluster.windlass.run("rotate-ca", "--yes")

    assert cluster.apply()["steps"] == []
    seen = Windlass(stolen).json("status", "demo", expect=None)
    assert [node["reachable"] for node in seen["nodes"]] == [False, False]


def test_a_lost_state_is_recovered_from_the_hosts(cluster, tmp_path):
    containers = [host.containers() for host in cluster.hosts]
    cluster.windlass = Windlass(tmp_path / "new-state")
    for host in cluster.hosts:
        ssh.install(cluster.windlass, host)

    report = cluster.windlass.json("adopt", "demo", cluster.hosts[0].address, "--yes")

    assert (report["file"], report["findings"]) == (cluster.file().read_text(), [])
    assert cluster.apply()["steps"] == []
    assert [host.containers() for host in cluster.hosts] == containers


@pytest.mark.long
def test_reboot_drains_and_restarts_one_node_after_the_other(cluster):
    for host in cluster.hosts:
        for path, text in NOTED_REBOOT.items():
            host.write(path, text)
        host.sh("systemctl daemon-reload")
        assert "systemd-reboot" not in host.unit("reboot.target", "Requires")
    start_pods(cluster, cluster.hosts[1:])

    with cluster.windlass.start("reboot", "demo", "--yes") as reboot:
        for host in cluster.hosts:
            eventually("the host is told", lambda host=host: host.exists("/run/told-to-reboot"))
            assert [other for other in cluster.hosts if other.exists("/run/told-to-reboot")] == [host]
            assert cluster.get("node", host.name)["spec"]["unschedulable"]
            host.power_off()
            host.power_on()
        reboot.finish()

    assert cluster.get("pods")["items"] == []
    assert cluster.apply()["steps"] == []
