"""A cluster that plain kubeadm has made. Each test starts with the cluster that the one before it left."""

import pytest
import yaml

from harness import ssh
from harness.cli import Windlass, codes
from harness.cluster import Cluster
from harness.lab import SCRIPTS, VERSION
from harness.load import stored_writes
from harness.pods import start_pods
from harness.process import eventually, run
from harness.versions import older_hosts, running_versions

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster(shared_site):
    with older_hosts():
        cluster = Cluster(shared_site.windlass, shared_site.boot_with(None, 1, 2))
        run(SCRIPTS / "plain-kubeadm", 1, 1)
    return cluster


def test_it_is_adopted_although_that_is_killed_twice_and_no_container_restarts(cluster):
    start_pods(cluster, cluster.hosts)
    cluster.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns")
    containers, adopt = [host.containers() for host in cluster.hosts], ("adopt", "demo", "198.18.0.1", "--yes")
    ssh.install(cluster.windlass, cluster.hosts[0])
    assert "windlass install USER@198.18.0.2" in str(cluster.windlass.json(*adopt, expect=1)["findings"])
    ssh.install(cluster.windlass, cluster.hosts[1])
    planned = cluster.windlass.json(*adopt, "--dry-run")
    assert cluster.windlass.cluster_names() == []
    for action in ("adopt", "configure-kubelet"):
        with cluster.windlass.start(*adopt) as killed:
            next(step for step in killed.started_steps() if step[1] == action)

    printed = cluster.windlass.run(*adopt).stdout

    assert printed.strip() == planned["file"].strip()
    cluster.spec, *cluster.documents = yaml.safe_load_all(printed)
    assert cluster.apply()["steps"] == []
    assert codes(cluster.doctor()) == []
    assert [host.containers() for host in cluster.hosts] == containers


def test_it_is_backed_up_and_restored_in_place(cluster, tmp_path):
    windlass, archive = Windlass(cluster.windlass.state, WINDLASS_PASSPHRASE="sesame"), tmp_path / "backup"
    windlass.run("backup", "demo", "--to", archive)
    assert b"scrypt" in archive.read_bytes()[:100]
    cluster.kubectl("create", "configmap", "too-late")
    restore = ("restore", "-f", cluster.file(), "--from", archive, "--yes")
    cluster.hosts[0].write("/usr/local/bin/ctr", "#!/bin/false\n")
    cluster.hosts[0].sh("chmod +x /usr/local/bin/ctr")
    assert codes(windlass.json(*restore, expect=1)) == ["etcd-failed"]
    cluster.hosts[0].sh("rm /usr/local/bin/ctr")
    assert cluster.apply()["steps"] == []

    windlass.run(*restore)

    assert stored_writes(cluster.hosts[0]) == {"kube-root-ca.crt"}


def test_it_is_upgraded(cluster, mirror, images):
    cluster.spec |= {"kubernetesVersion": VERSION, "mirror": mirror.url, "registries": [images]}

    cluster.apply()

    eventually("all run the new version", lambda: running_versions(cluster) == {VERSION}, 60)
    cluster.assert_usable()
