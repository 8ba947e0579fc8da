"""The controller's metrics, and the example alerts on them."""

import re
import subprocess

import pytest
import yaml

from harness.lab import REPO
from harness.metrics import samples
from harness.process import eventually, run

PROMTOOL = REPO / "target/tools/bin/promtool"
ALERTS = REPO / "examples/service/alerts.yaml"


@pytest.fixture
def database():
    return {}


def test_metrics_follow_a_cluster_until_it_is_deleted(server, cluster, hosts):
    def scrape(**labels):
        return samples(server.ask("GET", "/metrics").body.decode(), **labels)

    cluster.windlass = server.client()
    cluster.apply()
    eventually("it is seen", lambda: scrape(cluster="demo", phase="ready").get("cluster_phase") == 1)
    assert scrape(kind="apply", state="succeeded") == {"operations_total": 1}
    assert scrape(cluster="demo", node="node1")["node_api_ready"] == 1

    (hosts[2].root / "hung").touch()

    eventually("the host is missed", lambda: scrape(node="node3")["node_reachable"] == 0)
    assert scrape(code="host-unreachable") == {"cluster_findings": 1}
    subprocess.run([PROMTOOL, "check", "metrics"], input=server.ask("GET", "/metrics").body, check=True)
    rules = [rule["expr"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
    assert set(re.findall(r"windlass_(\w+)", str(rules))) <= set(scrape())
    assert set(re.findall(r"`windlass_(\w+)`", (REPO / "docs/metrics.md").read_text())) >= {
        name for name in scrape() if "duration" not in name
    }
    (hosts[2].root / "hung").unlink()
    cluster.delete()
    assert scrape(cluster="demo") == {}


def test_the_alerts_fire():
    run(PROMTOOL, "test", "rules", REPO / "tests/service/alerts.test.yaml")
    run(PROMTOOL, "check", "config", "--syntax-only", REPO / "examples/service/prometheus.yaml")
