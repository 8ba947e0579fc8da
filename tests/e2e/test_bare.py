"""Hosts with no runtime and no Kubernetes, from a mirror and a registry."""

import gzip
import subprocess

import pytest

from harness import proxy as lab_proxy
from harness import registry
from harness.cli import codes, findings
from harness.cluster import cluster_configuration
from harness.lab import OWN_ADDRESS, SCRIPTS
from harness.mirror import serving
from harness.process import eventually
from harness.traces import runs, traces

pytestmark = pytest.mark.long
CONFIG = "/etc/containerd/config.toml"
NVIDIA = 'BinaryName = "/usr/bin/nvidia-container-runtime" # for the GPUs'
HOLD_LOCK = (
    "import fcntl, sys; fcntl.lockf(lock := open('/var/lib/dpkg/lock-frontend', 'w'), fcntl.LOCK_EX); "
    "print(flush=True); sys.stdin.read()"
)


def bare(site, mirror, images, workers=1, network="direct"):
    cluster = site.describe_bare(1, workers, network)
    cluster.spec |= {"mirror": mirror.url, "registries": [images]}
    return cluster


def use_packages_of(mirror, host):
    host.sh("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*prox*")
    host.write("/etc/apt/sources.list", f"deb [trusted=yes] {mirror.url}/debs ./\n")


def files_with(host, secret):
    return host.run("sh", "-c", 'grep -rlF "$1" /etc /var/lib/windlass /run/windlass*; true', "sh", secret).split()


def test_from_nothing_to_a_cluster_and_back(site, mirror, images):
    cluster = bare(site, mirror, images, network="mesh")
    control_plane, worker = cluster.hosts
    assert control_plane.sh("for each in containerd runc kubeadm kubelet kubectl; do command -v $each || :; done") == ""
    mirror.cut_once.add("kubelet")

    report = cluster.apply()

    cluster.assert_usable()
    assert [each for each in report["findings"] if each["severity"] != "info"] == []
    resumed = [start for host in cluster.hosts for start in mirror.starts(host.address, "kubelet") if start]
    assert len(resumed) == 1
    assert "kube-apiserver" in control_plane.sh("ctr -n k8s.io images ls -q")
    assert "kube-apiserver" not in worker.sh("ctr -n k8s.io images ls -q")
    assert cluster.get("node", "node2")["status"]["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://2.")
    assert worker.sh(f"stat -c %a {CONFIG}") == "600"

    before = [runs(host) for host in cluster.hosts]
    assert cluster.apply() == {"steps": [], "findings": []}
    assert [runs(host) for host in cluster.hosts] == before
    assert cluster.doctor()["findings"] == []

    worker.power_off()
    worker.power_on()
    cluster.assert_usable()

    worker.sh("rm /etc/containerd/certs.d/lab.test/hosts.toml /opt/cni/bin/ptp")
    assert ("node2", "install") in [(step["node"], step["action"]) for step in cluster.apply()["steps"]]
    assert worker.exists("/etc/containerd/certs.d/lab.test/hosts.toml") and worker.exists("/opt/cni/bin/ptp")
    assert len([name for asker, name, _ in mirror.requests if asker == worker.address and name.endswith(".tgz")]) == 1

    assert CONFIG in files_with(worker, "p4ss")
    cluster.delete()
    for host in cluster.hosts:
        assert traces(host) == {}
        assert NVIDIA in host.read(CONFIG)
        assert files_with(host, "p4ss") == []


def test_each_bad_source_is_named_and_the_same_command_then_finishes(site, mirror, images):
    cluster = bare(site, mirror, images, workers=0)
    (host,) = cluster.hosts
    cluster.entry(host)["taints"] = []
    good = dict(cluster.spec)

    def named(**fields):
        cluster.spec = good | fields
        report = cluster.apply(expect=1)
        return codes(report), report["findings"][0]["summary"]

    found, summary = named(proxy={"url": f"http://me:hidden@{OWN_ADDRESS}:9"})
    assert found == ["proxy-failed"] and f"{OWN_ADDRESS}:9" in summary and "hidden" not in summary

    found, summary = named(kubernetesVersion="1.34.99")
    assert found == ["release-not-found"] and "1.34.99" in summary

    mirror.replaced["kubelet"] = b"not the kubelet"
    found, summary = named()
    assert found == ["checksum-mismatch"] and "amd64/kubelet" in summary
    assert not host.exists("/usr/local/bin/kubelet")
    mirror.replaced.clear()

    wrong = {key: value for key, value in images.items() if key != "passwordFile"} | {"password": "wr0ng"}
    found, summary = named(registries=[wrong])
    assert found == ["registry-refused"] and registry.ADDRESS in summary and registry.USER in summary

    found, summary = named(proxy={"url": f"http://{OWN_ADDRESS}:9"})
    assert found == ["proxy-failed"]

    cluster.spec = good
    cluster.apply()
    cluster.assert_usable()
    assert "PROXY" not in host.read(f"/proc/{host.unit('containerd', 'MainPID')}/environ")


def test_a_host_of_another_kind_is_refused_untouched(site, mirror, images):
    cluster = bare(site, mirror, images, workers=0)
    cluster.hosts[0].sh("rm /etc/os-release; printf 'ID=alpine\\nNAME=Alpine\\nVERSION_ID=3.20\\n' >/etc/os-release")

    report = cluster.apply(expect=1)

    assert findings(report) == [("host-unsupported", "node1")]
    assert "Alpine" in report["findings"][0]["summary"]
    assert [step["action"] for step in report["steps"]] == ["enrol"]
    assert mirror.requests == []


def test_all_goes_through_a_proxy_but_the_cluster_itself(site, mirror, images):
    cluster = site.describe_bare(1, 1)
    cluster.documents = [*cluster.documents, cluster_configuration(imageRepository=registry.NAME)]
    with serving(lab_proxy.Proxy()) as proxy:
        cluster.spec |= {
            "mirror": f"http://files.lab.test:{mirror.server_port}",
            "proxy": {"url": proxy.url},
            "registries": [images | {"url": registry.NAME, "mirrorOf": ["lab.test"]}],
        }
        cluster.apply()
        cluster.assert_usable()

        assert proxy.names == {"files.lab.test", "registry.lab.test"}
        worker = cluster.hosts[1]
        variables = dict(line.split("=", 1) for line in worker.kubelet_process("environ") if line)
        assert variables["HTTPS_PROXY"] == proxy.url
        assert {"10.244.0.0/16", "10.96.0.0/12", worker.address, ".svc"} <= set(variables["NO_PROXY"].split(","))
        assert lab_proxy.PASSWORD not in worker.sh("systemctl show kubelet containerd")
        assert "PROXY" not in cluster.hosts[0].read("/etc/kubernetes/manifests/kube-apiserver.yaml")
        assert cluster.doctor()["findings"] == []

        pods = worker.containers()
        cluster.spec["proxy"]["noProxy"] = ["*.corp.example"]
        cluster.apply()
        assert ".corp.example" in "".join(worker.kubelet_process("environ"))
        assert ".corp.example" in worker.read(f"/proc/{worker.unit('containerd', 'MainPID')}/environ")
        assert worker.containers() == pods

    cluster.delete()
    assert files_with(worker, lab_proxy.PASSWORD) == []


def test_a_running_cluster_on_containerd_1_gets_a_registry(site, images):
    cluster = site.create(1, 1)
    for host in cluster.hosts:
        host.sh("ctr -n k8s.io images rm --sync lab.test/busybox:1")
    before = [set(host.containers()) for host in cluster.hosts]
    cluster.spec["registries"] = [images]

    assert {step["action"] for step in cluster.apply()["steps"]} == {"prepare-runtime"}

    cluster.assert_usable()
    assert [old - set(host.containers()) for host, old in zip(cluster.hosts, before, strict=True)] == [set(), set()]
    site.windlass.run("bundle", cluster.name, "--to", bundle := site.folder / "bundle.tar.gz")
    text = gzip.decompress(bundle.read_bytes())
    assert registry.ADDRESS.encode() in text and b"p4ss" not in text

    del cluster.spec["registries"]
    cluster.apply()
    assert files_with(cluster.hosts[1], "p4ss") == []


def test_packages_are_installed_once_their_lock_is_free(site, mirror, images):
    cluster = bare(site, mirror, images, workers=0, network="mesh")
    (host,) = cluster.hosts
    cluster.entry(host)["taints"] = []
    host.sh("dpkg --purge --force-depends nftables wireguard-tools")
    use_packages_of(mirror, host)

    hold = [SCRIPTS / "lab", "sh", "1", "python3", "-c", HOLD_LOCK]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with site.windlass.start(*cluster.apply_command()) as apply:
            line = next(line for line in apply.progress_lines() if "waiting for the package lock" in line)
            assert "python3" in line
            holder.stdin.close()
            apply.finish()

    cluster.assert_usable()
    assert host.sh("dpkg-query -W -f '${db:Status-Status} ' nftables wireguard-tools") == "installed installed"


@pytest.mark.parametrize("network", ["direct", "mesh"])
def test_firewalld_stays_on(site, mirror, network):
    cluster = site.describe(1, 1, network)
    for host in cluster.hosts:
        use_packages_of(mirror, host)
        host.sh("apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qq firewalld")
        host.sh("systemctl reload dbus; systemctl restart firewalld")
        eventually("firewalld runs", lambda host=host: host.sh("firewall-cmd --state") == "running", limit=20)
        # As if it had been there at boot.
        host.sh("sh /var/lib/cloud/instance/scripts/runcmd")

    cluster.apply()

    cluster.assert_usable()
    assert cluster.apply() == {"steps": [], "findings": []}
    assert cluster.doctor()["findings"] == []
    cluster.delete()
    assert cluster.hosts[0].sh("firewall-cmd --state; nft list ruleset | grep windlass || :") == "running"
