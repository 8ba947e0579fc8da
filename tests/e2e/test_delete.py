"""`delete` removes all that windlass made, and nothing else."""

import json

import pytest

from harness.cli import codes, findings
from harness.cluster import Cluster
from harness.process import eventually
from harness.traces import PROBES, traces

# The kubelet serves a subPath as a bind mount below its own folder.
POD_WITH_A_VOLUME = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "database"},
    "spec": {
        "nodeName": "node2",
        "volumes": [{"name": "data", "hostPath": {"path": "/srv"}}],
        "containers": [
            {
                "name": "idle",
                "image": "lab.test/busybox:1",
                "command": ["sleep", "1000000"],
                "volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "data"}],
            }
        ],
    },
}
DRIVER_MOUNT = "/var/lib/kubelet/plugins/kubernetes.io/csi/disk/global mount"


def test_delete_leaves_clean_hosts_that_take_a_new_cluster(site):
    cluster = site.create(1, 1)
    control_plane, worker = cluster.hosts
    cluster.assert_usable()
    old_ca = control_plane.read("/etc/kubernetes/pki/ca.crt")
    assert traces(control_plane).keys() == PROBES.keys()

    cluster.delete()

    assert [traces(control_plane), traces(worker)] == [{}, {}]
    assert site.windlass.cluster_names() == []

    worker.power_off()
    worker.power_on()
    assert traces(worker) == {}

    Cluster(site.windlass, cluster.hosts, name="second").apply()
    cluster.assert_usable()
    assert control_plane.read("/etc/kubernetes/pki/ca.crt") != old_ca


def test_delete_spares_volumes_and_what_belongs_to_the_user(site):
    cluster = site.create(1, 1)
    worker = cluster.hosts[1]
    own_drop_in = "/etc/systemd/system/kubelet.service.d/50-own.conf"
    worker.write(own_drop_in, "[Service]\n")
    worker.write("/srv/data/rows", "precious")
    worker.sh(f"mkdir -p '{DRIVER_MOUNT}'; mount --bind /srv/data '{DRIVER_MOUNT}'")
    worker.sh("nft add table inet own; iptables -A INPUT -p tcp --dport 99 -j DROP")
    worker.sh("ip route add 198.18.7.0/24 via 198.18.0.254")
    eventually("the pod is made", lambda: cluster.kubectl("apply", "-f", "-", stdin=json.dumps(POD_WITH_A_VOLUME)))
    eventually("its volume is mounted", lambda: "volume-subpaths" in worker.read("/proc/1/mounts"))

    cluster.delete()

    assert worker.read("/srv/data/rows") == "precious"
    assert traces(worker) == {"settings": [own_drop_in]}
    assert "inet own" in worker.sh("nft list tables")
    assert "--dport 99" in worker.sh("iptables-save")
    assert "198.18.7.0/24" in worker.sh("ip route")


def test_protect_stops_delete_until_it_is_lifted(site):
    cluster = site.describe(1, 0)
    cluster.spec["protect"] = True
    cluster.apply()

    assert codes(cluster.delete(expect=1)) == ["cluster-protected"]
    assert cluster.status()["phase"] == "ready"

    cluster.spec["protect"] = False
    cluster.apply()
    cluster.delete()
    assert traces(cluster.hosts[0]) == {}


def test_hosts_that_are_off_are_named_then_cleaned_or_forgotten(site):
    cluster = site.create(1, 2)
    control_plane, returning, dead = cluster.hosts
    returning.power_off()
    dead.power_off()

    report = cluster.delete(expect=1)
    assert sorted(findings(report)) == [("host-unreachable", "node2"), ("host-unreachable", "node3")]
    assert traces(control_plane) == {}
    assert [each["phase"] for each in site.windlass.json("list")["clusters"]] == ["deleting"]

    returning.power_on()
    assert {"node": "node3", "action": "forget"} in cluster.delete("--forget", "node3")["steps"]
    assert traces(returning) == {}
    assert site.windlass.cluster_names() == []


@pytest.mark.long
def test_delete_gives_up_on_a_host_that_cannot_be_wiped_and_spares_one_of_another_cluster(site):
    cluster = site.create(1, 2)
    _, stuck, moved = cluster.hosts
    stuck.sh("mount -t tmpfs tmpfs /mnt; touch /mnt/key; mount --bind /mnt/key /etc/kubernetes/kubelet.conf")
    other_ca = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout /dev/null -subj /CN=kubernetes"
    moved.sh(f"openssl req -x509 {other_ca} -out /etc/kubernetes/pki/ca.crt")

    assert findings(cluster.delete(expect=1)) == [("host-in-use", "node3"), ("clean-up-incomplete", "node2")]

    cluster.delete("--forget", "node2", "--forget", "node3")
    assert moved.containers("kube-proxy")
    assert site.windlass.cluster_names() == []
