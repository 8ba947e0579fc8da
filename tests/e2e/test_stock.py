"""kubeadm's own commands work on a cluster that windlass built."""

import json
import shutil

import pytest

from harness.lab import LAB_DIR, VERSION
from harness.pods import start_pods
from harness.process import eventually
from harness.site import Site
from harness.versions import OLDER, older_hosts

pytestmark = pytest.mark.long


class TestOnePlusOne:
    """A class, so that its hosts are gone before the upgrade boots its own."""

    @pytest.fixture(scope="class")
    @classmethod
    def own_site(cls, tmp_path_factory):
        with Site(tmp_path_factory.mktemp("site")) as site:
            yield site

    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, own_site):
        return own_site.create(1, 1)

    def test_check_expiration_finds_every_certificate(self, cluster):
        report = json.loads(cluster.hosts[0].sh("kubeadm certs check-expiration -o json"))

        assert {each["name"] for each in report["certificateAuthorities"]} == {"ca", "etcd-ca", "front-proxy-ca"}
        assert {"admin.conf", "apiserver", "etcd-server"} <= {each["name"] for each in report["certificates"]}
        for each in report["certificates"] + report["certificateAuthorities"]:
            assert each["residualTime"] > 0 and not each["missing"] and not each["externallyManaged"], each

    def test_a_host_without_the_agent_joins_with_a_new_token(self, cluster, own_site):
        control_plane, (host,) = cluster.hosts[0], own_site.boot_with(None, 3)
        join = control_plane.sh("kubeadm token create --print-join-command")
        # The cluster's endpoint is each node's own proxy, so a host without the agent needs a stand-in.
        relay = ("socat", "TCP-LISTEN:7445,bind=127.0.0.1,fork,reuseaddr", f"TCP:{control_plane.address}:6443")
        host.run("systemd-run", *relay)

        host.sh(f"sysctl -qw net.ipv4.ip_forward=1; {join}")

        eventually("the node registers", lambda: host.name in cluster.node_names())


def test_kubeadm_upgrades_the_cluster(site):
    with older_hosts():
        cluster = site.describe(1, 1, "mesh")
    cluster.spec["kubernetesVersion"] = OLDER
    kubelet = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    cluster.documents.append({**kubelet, "clusterDNS": ["10.96.4.5"]})
    cluster.apply()
    control_plane, worker = cluster.hosts
    newer = LAB_DIR / "images" / VERSION
    for host in cluster.hosts:
        for path in ("opt/lab/images.tar", "usr/bin/kubeadm", "usr/bin/kubelet"):
            shutil.copy(newer / path, host.disk / "var/tmp")
        host.sh("cd /var/tmp; ctr -n k8s.io images import images.tar; rm images.tar; mv kubeadm /usr/bin/")

    control_plane.sh(f"kubeadm upgrade apply v{VERSION} --yes")
    worker.sh("kubeadm upgrade node")
    for host in cluster.hosts:
        host.sh("mv /var/tmp/kubelet /usr/bin/; systemctl restart kubelet")

    def kubelets() -> set[str]:
        return {node["status"]["nodeInfo"]["kubeletVersion"] for node in cluster.get("nodes")["items"]}

    eventually("both kubelets report the new version", lambda: kubelets() == {f"v{VERSION}"})
    assert json.loads(cluster.kubectl("get", "--raw", "/version"))["gitVersion"] == f"v{VERSION}"
    cluster.assert_usable()
    for pod in start_pods(cluster, cluster.hosts).values():
        assert "nameserver 10.96.4.5" in pod.sh("cat /etc/resolv.conf")
