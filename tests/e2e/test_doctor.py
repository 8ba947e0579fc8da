"""Doctor on healthy clusters, and on one that windlass did not build."""

import json
import shutil

import pytest

from harness.cli import AGENT
from harness.cluster import Cluster
from harness.faults import FAULTS
from harness.lab import SCRIPTS, Host
from harness.process import eventually, run
from harness.traces import runs

SETTINGS = "/etc /var/lib/windlass /var/lib/kubelet/pki /var/lib/kubelet/config.yaml"
COPIED_AGENT = "var/tmp/windlass-agent"


def node_findings(host: Host, agent: str = "windlass-agent", expect: int = 0) -> list[dict]:
    return json.loads(host.run(agent, "doctor", "-o", "json", expect=expect))["findings"]


def state(host: Host) -> dict[str, object]:
    checksums = host.sh(f"find {SETTINGS} -type f -exec sha256sum {{}} +")
    return {**runs(host), "files": set(checksums.splitlines()), "routes": host.sh("ip route")}


def test_a_healthy_cluster_has_no_finding_and_stays_as_it_is(site):
    cluster = site.create(1, 1)
    before = [state(host) for host in cluster.hosts]
    assert cluster.windlass.json("doctor", cluster.name)["findings"] == []
    for host in cluster.hosts:
        assert node_findings(host) == []
    assert [state(host) for host in cluster.hosts] == before


@pytest.mark.long
def test_the_agent_alone_examines_a_plain_kubeadm_cluster(site):
    hosts = site.boot_with(None, 1, 2)
    run(SCRIPTS / "plain-kubeadm", 1, 1)
    cluster = Cluster(site.windlass, hosts)
    cluster.assert_usable()
    cluster.kubectl("-n", "kube-system", "wait", "--for=condition=Ready", "pod", "--all", "--timeout=90s")
    for host in hosts:
        shutil.copy(AGENT, host.disk / COPIED_AGENT)
        assert node_findings(host, f"/{COPIED_AGENT}") == []

    fault = FAULTS["kubelet-bad-flag"]
    (broken,) = fault.hosts
    fault.break_hosts()
    broken.run("systemctl", "restart", "kubelet")
    eventually("the kubelet has exited", lambda: broken.unit("kubelet", "SubState") == "auto-restart")
    findings = node_findings(broken, f"/{COPIED_AGENT}", expect=1)
    assert fault.is_named_by(findings[0]), findings
    assert not broken.exists("/var/lib/windlass")
