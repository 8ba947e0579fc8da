"""Backups and snapshots. Each test starts with the cluster that the one before it left."""

import base64
import subprocess
import sys

import boto3
import pytest

from harness.cli import Windlass, actions, codes
from harness.cluster import Cluster
from harness.lab import OWN_ADDRESS, Host
from harness.load import stored_writes, under_load
from harness.process import eventually, run
from harness.traffic import connects

pytestmark = pytest.mark.long
S3_PORT = 5055
S3 = f"http://{OWN_ADDRESS}:{S3_PORT}"


@pytest.fixture(scope="module")
def cluster(shared_site):
    cluster = shared_site.create(3, 1, "mesh")
    cluster.kubectl("create", "secret", "generic", "old", "--from-literal=word=marmalade")
    return cluster


@pytest.fixture(scope="module")
def key(shared_site):
    """An identity file of age's own making, and its public key."""
    run("age-keygen", "-o", path := shared_site.folder / "age-key")
    return path, run("age-keygen", "-y", path).stdout.strip()


@pytest.fixture
def bucket():
    command = [sys.executable, "-m", "moto.server", "-H", OWN_ADDRESS, "-p", str(S3_PORT)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            eventually("moto listens", lambda: connects("lab", OWN_ADDRESS, S3_PORT))
            s3 = boto3.resource("s3", "us-east-1", endpoint_url=S3, aws_access_key_id="a", aws_secret_access_key="b")
            yield s3.create_bucket(Bucket="safe")
        finally:
            server.kill()


def restore(cluster, *flags, expect=0):
    return cluster.windlass.json("restore", "-f", cluster.file(), "--yes", *flags, expect=expect)


def old_secret(cluster):
    return base64.b64decode(cluster.get("secret", "old")["data"]["word"])


def test_no_control_plane_is_wiped_for_hosts_that_are_not_there(cluster, key, shared_site):
    cluster.windlass.run("backup", "demo", "--to", archive := shared_site.folder / "early", "--recipient", key[1])
    moved = Cluster(cluster.windlass, [Host(9)], network="mesh")

    report = restore(moved, "--from", archive, "--identity", key[0], "--allow-remove", "--wait", "0s", expect=1)

    assert (actions(report), codes(report)) == ([], ["host-unreachable"])
    assert cluster.apply()["steps"] == []


def test_after_the_loss_of_quorum_a_snapshot_from_the_bucket_brings_it_back(cluster, bucket, key, shared_site):
    (password := shared_site.folder / "s3-password").write_text("b")
    s3 = {"url": f"{S3}/safe/etcd", "username": "a", "passwordFile": str(password), "recipients": [key[1]]}
    cluster.spec["snapshots"] = {"every": "1h", "keep": 2, "s3": s3 | {"url": f"{S3}/absent/etcd"}}
    cluster.apply()
    for _ in range(2):
        assert "NoSuchBucket" in cluster.hosts[0].sh("! windlass-agent snapshot 2>&1; sleep 1")
    assert cluster.hosts[0].sh("ls /var/lib/windlass/snapshots").count("scheduled-") == 1
    assert "snapshot-failed" in [finding["code"] for finding in cluster.status()["findings"]]
    cluster.spec["snapshots"] = {"every": "10s", "keep": 1, "s3": s3}
    cluster.apply()
    sent = eventually("a snapshot arrives", lambda: list(bucket.objects.filter(Prefix="etcd/demo/node1/")))[0]
    (snapshot := shared_site.folder / "snapshot").write_bytes(sent.get()["Body"].read())
    assert snapshot.read_bytes().startswith(b"age-encryption.org")
    cluster.kubectl("create", "configmap", "too-late")
    del cluster.spec["snapshots"]
    for dead in cluster.hosts[1:3]:
        dead.remove()
        cluster.drop(dead)
    cluster.control_planes, source = 1, ("--snapshot", snapshot, "--identity", key[0])

    assert "cannot-restore" in codes(restore(cluster, *source, "--allow-remove", expect=1))
    restore(cluster, *source, "--forget", "node2", "--forget", "node3")

    assert (old_secret(cluster), cluster.node_names()) == (b"marmalade", ["node1", "node4"])
    assert "too-late" not in stored_writes(cluster.hosts[0])
    assert cluster.apply()["steps"] == []


def test_an_archive_alone_brings_it_back_on_new_hosts(cluster, key, shared_site):
    archive, old_names = shared_site.folder / "backup", [host.name for host in cluster.hosts]
    token = cluster.kubectl("create", "token", "default", "--duration=1h").strip()
    with under_load(cluster.hosts[:1], client=cluster.hosts[1]) as load:
        eventually("there are writes", lambda: len(load.acknowledged) > 10)
        written = set(load.acknowledged)
        cluster.windlass.run("backup", "demo", "--to", archive, "--recipient", key[1])
    assert "etcd.db" in run("sh", "-ec", 'age -d -i "$1" "$2" | tar -t', "sh", key[0], archive).stdout
    for host in cluster.hosts:
        host.remove()
    shared_site.windlass = Windlass(shared_site.folder / "empty-state")
    new = Cluster(shared_site.windlass, shared_site.boot(1, 2, 3, 5), control_planes=3, network="mesh")
    for node in new.spec["nodes"]:
        node["name"] = f"new-{node['name']}"
    source = ["--from", archive, "--identity", key[0], *(f"--forget={name}" for name in old_names)]

    assert "restore-etcd" in actions(restore(new, *source, "--dry-run"))
    assert new.windlass.cluster_names() == []
    with new.windlass.start("restore", "-f", new.file(), "--yes", *source) as first:
        next(step for step in first.started_steps() if step[1] == "start-control-plane")
    restore(new, *source)

    assert written <= stored_writes(new.hosts[0])
    assert old_secret(new) == b"marmalade"
    whoami = f"--kubeconfig=/dev/null -s https://{new.hosts[0].address}:6443 --token={token} auth whoami"
    whoami += " --certificate-authority=/etc/kubernetes/pki/ca.crt"
    assert "system:serviceaccount:default:default" in new.kubectl(*whoami.split())
    assert new.node_names() == [node["name"] for node in new.spec["nodes"]]
    new.assert_usable()
