"""A cluster from an archive, with no server running."""

import pytest

from harness.lab import VERSION
from harness.mirror import SOURCES, Mirror, serving
from harness.process import eventually
from harness.registry import registry
from harness.traces import traces
from harness.versions import OLDER, older_hosts, running_versions

pytestmark = pytest.mark.long


def test_an_archive_alone_builds_a_cluster(site, tmp_path):
    cluster = site.describe_bare(1, 1, "mesh")
    cluster.hosts[1].sh("dpkg --purge wireguard-tools")
    archive = tmp_path / "all.tar"
    cluster.spec["archives"] = [archive.name]
    packer = type(site.windlass)(tmp_path / "packer")
    with serving(Mirror()) as mirror, registry(tmp_path) as images:
        cluster.spec |= {"mirror": mirror.url, "registries": [images]}
        extras = ["--image", "lab.test/busybox:1", "--package", *SOURCES.glob("files/debs/wireguard-tools_*.deb")]
        packed = packer.json("airgap", "pack", "-f", cluster.file(), "--to", archive, *extras)
    del cluster.spec["mirror"], cluster.spec["registries"]
    assert len(packed["index"]["images"]) == 8

    with archive.open("r+b") as file:
        file.seek(middle := archive.stat().st_size // 2)
        original = file.read(4096)
        file.seek(middle)
        file.write(bytes(byte ^ 1 for byte in original))
        file.flush()
        refusal = site.windlass.run(*cluster.apply_command(), expect=2).stderr
        assert "all.tar" in refusal and "sha256" in refusal
        file.seek(middle)
        file.write(original)

    with site.windlass.start(*cluster.apply_command()) as cut_off:
        next(line for line in cut_off.progress_lines() if "installed runc" in line)
    # What a power cut can leave of a push.
    kubelet = packed["index"]["files"]["kubelet"]["sha256"]
    cluster.hosts[0].sh(
        f"rm -f /usr/local/bin/kubelet; cd /var/cache/windlass; rm -f {kubelet}; echo x >{kubelet}.part"
    )
    cluster.apply()

    cluster.assert_usable()
    assert "etcd" not in cluster.hosts[1].sh("ctr -n k8s.io images ls -q")
    assert cluster.apply() == {"steps": [], "findings": []}
    cluster.delete()
    assert traces(cluster.hosts[1]) == {}
    archive.unlink()


def test_an_archive_alone_upgrades_a_cluster(site, tmp_path):
    with older_hosts():
        cluster = site.describe(1, 0)
    with serving(Mirror()) as mirror, registry(tmp_path) as images:
        cluster.spec |= {"mirror": mirror.url, "registries": [images]}
        site.windlass.run("airgap", "pack", "-f", cluster.file(), "--to", archive := tmp_path / "all.tar")
    del cluster.spec["mirror"], cluster.spec["registries"]
    cluster.spec["kubernetesVersion"] = OLDER
    cluster.apply()

    cluster.spec |= {"kubernetesVersion": VERSION, "archives": [archive.name]}
    cluster.apply()

    eventually("all run the new version", lambda: running_versions(cluster) == {VERSION}, 60)
    archive.unlink()
