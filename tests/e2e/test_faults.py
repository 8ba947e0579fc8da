"""Each fault of tests/faults.toml is repaired or named. Times are printed, never asserted."""

import json
import re
from collections.abc import Callable

import pytest

from harness.cli import codes
from harness.cluster import Cluster
from harness.faults import FAULTS, Fault, Verdict
from harness.process import eventually
from harness.site import Site

# The rest are `long`.
DEFAULT = {"etcd-bad-flag", "api-port-blocked", "runtime-stopped"}
# These go on to a working cluster once the cause is gone. They stop at different stages of a create.
RESUMED = {
    "port-in-use",
    "containerd-table-twice",
    "kubelet-bad-flag",
    "etcd-bad-flag",
    "admission-plugin-removed",
    "kube-proxy-bad-setting",
}


def each_fault(wanted: Callable[[Fault], object]):
    cases = [
        pytest.param(fault, id=name, marks=() if name in DEFAULT else pytest.mark.long)
        for name, fault in FAULTS.items()
        if wanted(fault)
    ]
    return pytest.mark.parametrize("fault", cases)


def judge(fault: Fault, cluster: Cluster) -> Verdict:
    fault.plant(cluster)
    verdict = fault.verdict(cluster)
    print(f"verdict {fault.name} {verdict.seconds:.1f} {verdict.code}")
    return verdict


def assert_named(fault: Fault, verdict: Verdict) -> None:
    assert verdict.exit_code == (2 if verdict.code == "bad-file" else 1), verdict.report
    assert fault.is_named_by(verdict.first), f"the first finding lacks /{fault.match}/: {verdict.report['findings']}"


@each_fault(lambda fault: fault.when == "before")
def test_apply_repairs_or_names(site, fault):
    cluster = site.describe(1, 1)
    verdict = judge(fault, cluster)
    if fault.expect == "repair" or verdict.exit_code == 0:
        assert verdict.exit_code == 0, verdict.report
        cluster.assert_usable()
        fault.mend_hosts()  # fails if the cause was removed by force
        return

    assert_named(fault, verdict)
    if fault.beforehand:
        assert {step["action"] for step in verdict.report["steps"]} <= {"enrol"}
        assert not any(host.exists("/var/lib/kubelet/config.yaml") for host in cluster.hosts)
    fault.remove(cluster)
    if fault.name in RESUMED:
        assert "reset" not in {step["action"] for step in cluster.apply()["steps"]}
        cluster.assert_usable()


class TestOnOneCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, tmp_path_factory):
        with Site(tmp_path_factory.mktemp("site")) as site:
            yield site.create(1, 1)

    @each_fault(lambda fault: fault.when == "after" and fault.undo)
    def test_doctor_names_it_until_it_is_undone(self, cluster, fault):
        try:
            assert_named(fault, judge(fault, cluster))
        finally:
            fault.remove(cluster)
            eventually("doctor finds nothing", lambda: not cluster.windlass.json("doctor", cluster.name)["findings"])
            cluster.assert_usable()  # a scheduler that is still backing off would hold up the next fault


@each_fault(lambda fault: fault.when == "after" and not fault.undo)
def test_doctor_names_what_cannot_be_undone(site, fault):
    assert_named(fault, judge(fault, site.create(1, 1)))


def test_one_cause_on_two_nodes_is_one_finding(site):
    cluster = site.describe(1, 1)
    for host in cluster.hosts:
        host.sh(FAULTS["kubelet-masked"].inject)
    report = cluster.apply(expect=1)
    assert codes(report) == ["kubelet-unit-broken"]
    finding = report["findings"][0]
    assert sorted([finding["node"], *finding["alsoOn"]]) == ["node1", "node2"]


@pytest.mark.long
def test_a_repair_is_reported_and_a_slow_kubelet_is_waited_for(site):
    cluster = site.describe(1, 1)
    FAULTS["cni-bin-dir"].break_hosts()
    FAULTS["slow-kubelet"].break_hosts()
    result = cluster.windlass.run(*cluster.apply_command(), "-o", "json")
    assert re.search(r"node1 .*waiting for .*ExecStartPre", result.stderr)
    findings = json.loads(result.stdout)["findings"]
    assert [(each["code"], each["severity"], each["node"]) for each in findings] == [
        ("runtime-repaired", "info", "node2")
    ]


@pytest.mark.long
def test_a_host_under_heavy_load_is_only_slow(site):
    cluster = site.describe(1, 1)
    busy = "for n in 1 2 3 4; do while :; do :; done & done; wait"
    cluster.hosts[0].run("systemd-run", "-q", "-u", "busy", "-p", "RuntimeMaxSec=240", "sh", "-c", busy)
    assert codes(cluster.apply()) == []
    assert cluster.hosts[0].unit("busy", "ActiveState") == "active"
    cluster.hosts[0].run("systemctl", "stop", "busy")
    cluster.assert_usable()
