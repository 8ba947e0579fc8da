"""What the cluster file says is what the running cluster has."""

import ipaddress

import pytest

from harness.cluster import cluster_configuration

pytestmark = pytest.mark.long
POD_SUBNET = "10.200.0.0/16"
PATCHES = "/etc/site-patches"


def give_patches(host):
    host.write(f"{PATCHES}/kubeletconfiguration.yaml", "eventBurst: 77\n")


@pytest.fixture(scope="module")
def cluster(shared_site):
    cluster = shared_site.describe(1, 2)
    cluster.spec["kubelet"] = {
        "config": {"maxPods": 60, "podsPerCore": 40},
        "args": {"v": "1", "max-open-files": "900000"},
        "dropIns": {"20-level.conf": "[Service]\nEnvironment=LEVEL=cluster\n"},
    }
    cluster.entry(cluster.hosts[2]).update(
        labels={"disk": "ssd", "node-role.kubernetes.io/storage": ""},
        taints=["gpu=true:NoSchedule"],
        kubelet={
            "config": {"maxPods": 50},
            "args": {"v": "2"},
            "dropIns": {"20-level.conf": "[Service]\nEnvironment=LEVEL=node\n"},
        },
    )
    cluster.documents += [
        cluster_configuration(
            networking={"podSubnet": POD_SUBNET, "serviceSubnet": "10.100.0.0/16"},
            apiServer={"extraArgs": [{"name": "event-ttl", "value": "2h"}]},
        ),
        {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "maxPods": 70,
            "containerLogMaxFiles": 7,
        },
        {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration", "patches": {"directory": PATCHES}},
    ]
    for host in cluster.hosts[1:]:
        give_patches(host)
    cluster.apply()
    return cluster


def test_labels_and_taints_are_on_their_node_alone(cluster):
    plain, special = cluster.get("node", "node2"), cluster.get("node", "node3")

    assert special["metadata"]["labels"].items() >= {"disk": "ssd", "node-role.kubernetes.io/storage": ""}.items()
    assert {"key": "gpu", "value": "true", "effect": "NoSchedule"} in special["spec"]["taints"]
    assert "disk" not in plain["metadata"]["labels"]
    assert "gpu" not in [taint["key"] for taint in plain["spec"].get("taints", [])]


@pytest.mark.parametrize(
    ("index", "max_pods", "verbosity", "level"), [(0, 60, 1, "cluster"), (1, 60, 1, "cluster"), (2, 50, 2, "node")]
)
def test_the_narrower_kubelet_setting_wins_and_the_rest_is_inherited(cluster, index, max_pods, verbosity, level):
    host = cluster.hosts[index]
    config = cluster.kubelet_config(host)

    assert (config["maxPods"], config["podsPerCore"], config["containerLogMaxFiles"]) == (max_pods, 40, 7)
    assert {f"--v={verbosity}", "--max-open-files=900000"} <= set(host.kubelet_process("cmdline"))
    assert f"LEVEL={level}" in host.kubelet_process("environ")


def test_kubeadms_documents_take_effect(cluster):
    ranges = {ipaddress.ip_network(node["spec"]["podCIDR"]) for node in cluster.get("nodes")["items"]}
    api_server = cluster.get("-n", "kube-system", "pod", "kube-apiserver-node1")

    assert len(ranges) == 3
    assert all(each.subnet_of(ipaddress.ip_network(POD_SUBNET)) for each in ranges)
    assert cluster.get("service", "kubernetes")["spec"]["clusterIP"] == "10.100.0.1"
    assert cluster.kubelet_config(cluster.hosts[1])["clusterDNS"] == ["10.100.0.10"]
    assert "--event-ttl=2h" in api_server["spec"]["containers"][0]["command"]


def test_changed_labels_and_taints_are_applied_and_others_are_kept(cluster):
    cluster.kubectl("label", "node", "node3", "owner=someone-else")
    cluster.entry(cluster.hosts[2]).update(labels={"disk": "nvme"}, taints=[])

    cluster.apply()

    labels = cluster.get("node", "node3")["metadata"]["labels"]
    assert (labels["disk"], labels["owner"]) == ("nvme", "someone-else")
    assert "node-role.kubernetes.io/storage" not in labels
    # With the taint still on, the probe would never run on node3.
    cluster.assert_usable()


def test_a_first_worker_has_the_files_that_kubeadm_join_gives_a_later_one(cluster, shared_site):
    first, (later,) = cluster.hosts[1], shared_site.boot(4)
    give_patches(later)
    cluster.add(later)

    cluster.apply()

    files = "cd /var/lib/kubelet; tail -n+1 *.yaml *.env"
    assert first.sh(files).replace(first.name, later.name) == later.sh(files)
    assert cluster.kubelet_config(first)["eventBurst"] == 77
