"""Changing kubelet settings on a running cluster."""

import itertools

import pytest

from harness.cli import codes, findings
from harness.cluster import Cluster
from harness.traces import runs

pytestmark = pytest.mark.long
DROP_INS = "/etc/systemd/system/kubelet.service.d"


@pytest.fixture(scope="module")
def created(shared_site):
    return shared_site.create(1, 2)


@pytest.fixture
def cluster(created):
    """The shared cluster, brought back to its first file."""
    cluster = Cluster(created.windlass, created.hosts)
    cluster.apply()
    return cluster


@pytest.fixture
def worker(cluster):
    return cluster.hosts[1]


def setting(value: str) -> str:
    return f"[Service]\nEnvironment=SETTING={value}\n"


def test_only_the_changed_nodes_kubelet_restarts(cluster, worker):
    before = [runs(host) for host in cluster.hosts]
    cluster.entry(worker)["kubelet"] = {"config": {"maxPods": 42}}

    assert {step["node"] for step in cluster.apply()["steps"]} == {"node2"}

    after = [runs(host) for host in cluster.hosts]
    assert cluster.kubelet_config(worker)["maxPods"] == 42
    assert [after[0], after[2]] == [before[0], before[2]]
    assert {key for key in after[1] if after[1][key] != before[1][key]} - {"systemd"} == {"kubelet"}
    assert cluster.apply()["steps"] == []


def test_a_drop_in_is_replaced_whole_and_removed_with_its_entry(cluster, worker):
    path = f"{DROP_INS}/20-setting.conf"
    cluster.entry(worker)["kubelet"] = {"dropIns": {"20-setting.conf": setting("old")}}
    cluster.apply()
    # A write in place, which a crash could leave half done, would show through this link.
    worker.sh(f"ln {path} /etc/earlier")

    cluster.entry(worker)["kubelet"] = {"dropIns": {"20-setting.conf": setting("new")}}
    cluster.apply()
    assert "SETTING=new" in worker.kubelet_process("environ")
    assert setting("old") in worker.read("/etc/earlier")

    del cluster.entry(worker)["kubelet"]
    cluster.apply()
    assert not worker.exists(path)
    assert "SETTING=new" not in worker.kubelet_process("environ")


def test_kubelets_restart_one_at_a_time(cluster):
    # The pause is wide enough that restarts begun together would overlap. Hosts share one clock.
    stamp = "date +%%s.%%N >>/run/restart"
    slow_start = f"[Service]\nExecStartPre=/bin/sh -c '{stamp}; sleep 1; {stamp}'\n"
    cluster.spec["kubelet"] = {"dropIns": {"20-slow.conf": slow_start}}

    cluster.apply()

    restarts = sorted([float(time) for time in host.read("/run/restart").split()] for host in cluster.hosts)
    assert [len(each) for each in restarts] == [2, 2, 2]
    assert all(earlier[1] < later[0] for earlier, later in itertools.pairwise(restarts))


def test_a_change_that_stops_the_kubelet_is_rolled_back_and_goes_no_further(cluster):
    files = f"tail -vn +1 {DROP_INS}/*"
    before = {host: (host.sh(files), host.kubelet_process("cmdline")) for host in cluster.hosts}
    invocations = {host: host.unit("kubelet", "InvocationID") for host in cluster.hosts}
    cluster.spec["kubelet"] = {"args": {"no-such-flag": "1"}}

    report = cluster.apply(expect=1)

    restarted = [host.name for host in cluster.hosts if host.unit("kubelet", "InvocationID") != invocations[host]]
    assert len(restarted) == 1
    assert findings(report) == [("kubelet-change-rolled-back", restarted[0])]
    assert "no-such-flag" in " ".join(report["findings"][0]["evidence"])
    assert {host: (host.sh(files), host.kubelet_process("cmdline")) for host in cluster.hosts} == before


def test_a_drop_in_that_windlass_did_not_write_is_left_alone(cluster, worker):
    path = f"{DROP_INS}/50-own.conf"
    worker.write(path, setting("own"))
    try:
        cluster.entry(worker)["kubelet"] = {"args": {"v": "2"}}
        cluster.apply()
        assert worker.read(path) == setting("own")

        cluster.entry(worker)["kubelet"] = {"dropIns": {"50-own.conf": setting("windlass")}}
        assert codes(cluster.apply(expect=1)) == ["drop-in-conflict"]
        assert worker.read(path) == setting("own")
    finally:
        worker.sh(f"rm -f {path}")


def test_shell_and_systemd_syntax_in_an_argument_stays_text(cluster, worker):
    text = """a b "c" 'd' \\n $HOME ${HOME} %h ; $(touch /run/escaped) #"""
    cluster.entry(worker)["kubelet"] = {"args": {"provider-id": text}}

    cluster.apply()

    assert f"--provider-id={text}" in worker.kubelet_process("cmdline")
    assert not worker.exists("/run/escaped")


def test_a_line_break_in_an_argument_adds_no_directive(cluster, worker):
    text = 'a"\nExecStartPre=/bin/touch /run/escaped\n#'
    cluster.entry(worker)["kubelet"] = {"args": {"provider-id": text}}

    refused = cluster.windlass.run(*cluster.apply_command(), expect=None).returncode == 2

    assert refused or f"--provider-id={text}" in worker.kubelet_process("cmdline")
    assert not worker.exists("/run/escaped")
