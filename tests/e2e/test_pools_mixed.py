"""Pools beside the user's own hosts, and on an image with nothing installed."""

import shutil

import pytest
from playwright.sync_api import expect

from clouds.booting import Rack
from clouds.user import CloudCluster, fake, vms
from harness.browser import chromium, log_in
from harness.cli import findings
from harness.lab import OWN_ADDRESS, Host
from harness.pods import all_reach_each_other, start_pods
from harness.process import eventually
from harness.serving import serving
from harness.traces import traces


@pytest.fixture
def cloud(tmp_path):
    with fake("hetzner", tmp_path) as cloud:
        yield cloud


@pytest.fixture
def cluster(cloud, tmp_path):
    cluster = CloudCluster(tmp_path, [cloud], patience="6s")
    cluster.spec["allowFrom"] = [OWN_ADDRESS]
    return cluster


def test_a_vm_that_never_boots_holds_up_nobody_and_delete_needs_no_live_vm(site, cloud, cluster, tmp_path):
    with Rack(tmp_path) as rack:
        rack.serve(cloud)
        rack.dead.add("work-1")
        (own,) = site.boot(6)
        cluster.spec["nodes"].append({"name": own.name, "role": "worker", "address": own.address})
        cluster.add_pool(cloud, "cp", "control-plane", 1)
        cluster.add_pool(cloud, "work", "worker", 1)

        with cluster.windlass.start(*cluster.apply_command()) as apply:
            next(line for line in apply.progress_lines() if f"{own.name} wait-for-node: done" in line)
        assert findings(cluster.apply("--wait", "1s", expect=1)) == [("host-unreachable", "work-1")]
        cluster.hosts = [rack.vms["cp-1"], own]
        pods = start_pods(cluster, cluster.hosts)
        eventually("the pods reach each other", lambda: all_reach_each_other(pods), limit=30)
        with serving(cluster.windlass) as server, chromium() as page:
            log_in(page, f"{server.url}/#/clusters/demo", server.token)
            places = [cluster.spec["pools"][0][key] for key in ("provider", "region")]
            expect(page.locator("#nodes h3")).to_contain_text([" ".join(places), "Own hosts"], timeout=60_000)
        rack.vms["cp-1"].power_off()

        report = cluster.delete()

        assert [finding["code"] for finding in report["findings"]] == ["cloud-resources-unchecked"]
        assert (cloud.existing(), traces(Host(6))) == ([], {})


@pytest.mark.long
def test_a_bare_vm_installs_as_soon_as_it_answers(cloud, cluster, tmp_path, mirror, images):
    with Rack(tmp_path, bare=True) as rack:
        rack.serve(cloud)
        cluster.spec |= {"mirror": mirror.url, "registries": [images]}
        cluster.add_pool(cloud, "cp", "control-plane", 1)

        with cluster.windlass.start(*cluster.apply_command()) as apply:
            actions = [action for node, action in apply.started_steps() if node == "cp-1"]
            apply.finish()

        assert actions[:4] == ["create-vm", "enrol", "install", "claim"] and actions.count("install") == 1
        cluster.hosts = [rack.vms["cp-1"]]
        assert cluster.node_names() == list(vms(cloud))


@pytest.mark.long
def test_a_backup_comes_back_on_new_vms_after_the_state_and_all_vms_are_lost(cloud, cluster, tmp_path):
    with Rack(tmp_path) as rack:
        rack.serve(cloud)
        cluster.add_pool(cloud, "cp", "control-plane", 1)
        cluster.apply()
        rack.vms["cp-1"].sh("kubectl create secret generic old --from-literal=word=jam")
        cluster.windlass.env["WINDLASS_PASSPHRASE"] = "sesame"
        cluster.windlass.run("backup", "demo", "--to", archive := tmp_path / "backup")
        cloud.destroy(vms(cloud)["cp-1"])
        shutil.rmtree(cluster.windlass.state)

        cluster.windlass.run("restore", "-f", cluster.file(), "--from", archive, "--yes", "--allow-remove")

        cluster.hosts = [rack.vms["cp-2"]]
        assert (cluster.node_names(), cluster.get("secret", "old")["data"]) == (["cp-2"], {"word": "amFt"})
        cluster.delete()
        assert cloud.existing() == []
