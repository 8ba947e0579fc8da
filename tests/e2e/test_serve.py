"""Two controllers on PostgreSQL, and a real cluster."""

from playwright.sync_api import expect

from harness.browser import chromium, log_in
from harness.cli import Windlass
from harness.metrics import samples
from harness.postgres import postgres
from harness.process import eventually
from harness.serving import serving


def test_a_controller_is_killed_while_it_builds_a_cluster_and_another_finishes_it(site):
    with postgres() as database_server:
        database = database_server.new_database()
        site.windlass.env |= database
        # Neither controller has the agent that this pins.
        cluster = site.describe(1, 1, "mesh")
        with (
            serving(Windlass(site.folder / "first", **database)) as first,
            serving(Windlass(site.folder / "second", **database)) as second,
        ):
            operation, cluster.windlass = first.begin_apply(cluster), second.client()

            with cluster.windlass.start("operation", "follow", operation) as follow:
                next(step for step in follow.started_steps() if step[1] == "start-control-plane")
                first.process.kill()
                assert "taken over" in follow.finish().stderr

            cluster.assert_usable()
            assert cluster.apply()["steps"] == []
            assert "node2" in cluster.kubectl_from_outside("get", "nodes")
            assert_metrics_agree(second, cluster.hosts[0])
            with chromium() as page:
                log_in(page, f"{second.url}/#/clusters/demo", second.token)
                expect(page.locator("#nodes")).to_contain_text("2 of 2 ready", timeout=60_000)
            cluster.delete()


def assert_metrics_agree(server, host):
    own = samples(host.sh("curl -sS http://127.0.0.1:7446/metrics"), cluster="demo", node=host.name)
    healthy = {"node_api_ready": 1, "node_kubelet_running": 1, "node_drifted": 0, "node_renewal_overdue": 0}
    assert own.items() >= healthy.items()
    eventually(
        "the controller says the same",
        lambda: own.items() <= samples(server.ask("GET", "/metrics").body.decode(), node=host.name).items(),
    )
    assert host.sh("ss -Hltn sport 7446").split()[3] == "127.0.0.1:7446"
