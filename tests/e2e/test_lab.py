"""The lab itself stays light, and its hosts stay apart."""

from harness.traces import traces


def test_a_new_host_writes_under_50_mb(site):
    (host,) = site.boot_with(None, 1)

    entries = [(path.lstat(), path.is_dir()) for path in host.disk.rglob("*")]
    written = sum(stat.st_blocks * 512 for stat, is_dir in entries if is_dir or stat.st_nlink == 1)

    assert 0 < written < 50e6
    assert traces(host) == {}


def test_an_image_removed_on_one_host_still_runs_on_another(site):
    first, second = site.boot_with(None, 1, 2)

    first.sh("ctr -n k8s.io images ls -q | xargs ctr -n k8s.io images rm --sync")

    assert first.sh("ctr -n k8s.io images ls -q") == ""
    second.sh("ctr -n k8s.io images mount lab.test/busybox:1 /mnt")
    assert second.sh("chroot /mnt /bin/echo intact") == "intact"
