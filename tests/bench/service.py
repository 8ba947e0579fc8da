"""`windlass serve` with a hundred clusters of ten simulated agents each."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median

from playwright.sync_api import Page

from clock import seconds
from contenders import fresh_site
from figures import Figures
from fleet import CONTROL_PLANES, PROGRAM
from harness.browser import chromium, log_in
from harness.cluster import Cluster
from harness.fleet import FakeHost, describe, fleet
from harness.lab import loopback_alone
from harness.postgres import postgres
from harness.process import eventually, run
from harness.serving import Server, serving

CLUSTERS, NODES = 100, 10
SAMPLES = 30
SOAK_MINUTES = 10


@contextmanager
def loaded(on_postgres: bool) -> Iterator[tuple[Server, list[Cluster], list[FakeHost], float]]:
    """Also gives how long all clusters took to build, when asked for at once."""
    with ExitStack() as stack:
        stack.enter_context(loopback_alone())
        windlass = stack.enter_context(fresh_site()).windlass
        if on_postgres:
            windlass.env |= stack.enter_context(postgres()).new_database()
        hosts = stack.enter_context(fleet(windlass, CLUSTERS * NODES, PROGRAM))
        server = stack.enter_context(serving(windlass))
        clusters = [describe(windlass, hosts[at::CLUSTERS], f"c{at}", CONTROL_PLANES) for at in range(CLUSTERS)]
        built = seconds(lambda: [server.events(id) for id in [server.begin_apply(cluster) for cluster in clusters]])
        eventually("all are seen to work", lambda: phases(server) == ["ready"] * CLUSTERS)
        yield server, clusters, hosts, built


def phases(server: Server) -> list[str | None]:
    return [it["seen"] and it["seen"]["phase"] for it in server.get("/v1/health")["clusters"]]


def load_page(page: Page, url: str, rows: str, count: int) -> None:
    page.goto("about:blank")
    page.goto(url)
    page.wait_for_function("([rows, count]) => document.querySelectorAll(rows).length == count", arg=[rows, count])


def measure(figures: Figures, _pairs: int) -> None:
    """Status through CLI, REST and page, with 100 clusters and 1,000 simulated agents. Needs no lab host."""
    for store in ("SQLite", "PostgreSQL"):
        with figures.attempt(store), loaded(store == "PostgreSQL") as (server, clusters, hosts, built):
            figures.add(f"{store}: building all at once", built)
            time_interfaces(figures, store, server, clusters, hosts)


def time_interfaces(
    figures: Figures, store: str, server: Server, clusters: list[Cluster], hosts: list[FakeHost]
) -> None:
    names, client = cycle(cluster.name for cluster in clusters[CLUSTERS // 2 :]), server.client()

    def sample(what: str, work: Callable[[], object], count: int = SAMPLES) -> None:
        figures.add(f"{store}: {what}", *(1000 * seconds(work) for _ in range(count)), unit="ms")

    def status() -> None:
        assert server.get(f"/v1/clusters/{next(names)}")["phase"] == "ready"

    sample("REST, one status", status)
    sample("REST, list", lambda: server.get("/v1/clusters"))
    sample("REST, health of all", lambda: phases(server))
    sample("REST, metrics", lambda: server.ask("GET", "/metrics"))
    with ThreadPoolExecutor(CLUSTERS) as pool:
        sample(
            "REST, 100 statuses at once",
            lambda: list(pool.map(lambda it: server.get(f"/v1/clusters/{it.name}"), clusters)),
            3,
        )
    sample("CLI, one status", lambda: run(*client.command("status", next(names)), env=client.env))
    sample("CLI, list", lambda: run(*client.command("list"), env=client.env))
    sample(
        "CLI with no server, one status",
        lambda: run(*server.windlass.command("status", next(names)), env=server.windlass.env),
    )
    with chromium() as page:
        log_in(page, server.url, server.token)
        sample("page, all clusters", lambda: load_page(page, server.url, "#clusters tbody tr", CLUSTERS), 10)
        sample(
            "page, one cluster",
            lambda: load_page(page, f"{server.url}/#/clusters/{next(names)}", "#nodes tbody tr", NODES),
            10,
        )
    for index, host in enumerate(hosts):
        if index % CLUSTERS < CLUSTERS // 2:
            (host.root / "hung").touch()
    for cluster in clusters[: CLUSTERS // 2]:
        server.begin_apply(cluster)
    time.sleep(2)
    sample("REST, one status while 50 applies wait for 500 hung agents", status)


def soak(figures: Figures, _pairs: int) -> None:
    """The controller's memory over ten minutes of that load. Needs no lab host."""
    with figures.attempt("soak"), loaded(on_postgres=False) as (server, clusters, hosts, _):
        for host in hosts[-CLUSTERS // 10 :]:
            (host.root / "hung").touch()
        status, turns, rounds = Path(f"/proc/{server.process.pid}/status"), cycle(clusters[: -CLUSTERS // 10]), 0
        for minute in range(1, SOAK_MINUTES + 1):
            end, sizes = time.monotonic() + 60, []
            while time.monotonic() < end:
                cluster, rounds = next(turns), rounds + 1
                assert server.events(server.begin_apply(cluster))[-1]["report"]["steps"] == []
                for path in (f"/v1/clusters/{cluster.name}", "/v1/clusters", "/v1/health", "/metrics"):
                    assert server.ask("GET", path).status == 200
                sizes.append(int(re.search(r"VmRSS:\s*(\d+)", status.read_text())[1]) / 1024)
                time.sleep(0.2)
            figures.add(f"soak, resident in minute {minute}", median(sizes), unit="MiB")
        figures.add("soak, rounds", rounds, unit="")
