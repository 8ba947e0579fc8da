"""The controller against many agents: the real endpoint over fake hosts, from agent/examples/fleet."""

import resource
from itertools import product
from statistics import median

from clock import seconds
from contenders import fresh_site
from figures import Figures
from harness.cli import BIN_DIR
from harness.cluster import cluster_configuration
from harness.fleet import describe, fleet
from harness.process import run
from harness.site import Site

PROGRAM = BIN_DIR / "examples/fleet"
SIZES = (100, 1000)
CONTROL_PLANES = 3
COMMANDS = ("create", "status")
UNITS = {"wall time": "s", "CPU time": "s", "peak RSS": "MiB"}


def cost(site: Site, *arguments: object) -> dict[str, float]:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    # A child's peak starts at its parent's size, so the parent is time(1) and not Python.
    peak = site.folder / "peak"
    command = ["time", "-f", "%M", "-o", peak, *site.windlass.command(*arguments)]
    before = cpu_seconds()
    wall = seconds(lambda: run(*command, env=site.windlass.env))
    return {"wall time": wall, "CPU time": cpu_seconds() - before, "peak RSS": int(peak.read_text()) / 1024}


def costs(site: Site, size: int) -> dict[str, dict[str, float]]:
    with fleet(site.windlass, size, PROGRAM) as hosts:
        cluster = describe(site.windlass, hosts, control_planes=CONTROL_PLANES)
        cluster.documents.append(cluster_configuration(networking={"podSubnet": "10.128.0.0/13"}))
        measured = {"create": cost(site, *cluster.apply_command()), "status": cost(site, "status", cluster.name)}
        assert sum(node["ready"] for node in cluster.status()["nodes"]) == size, "not every node is ready"
        assert cluster.apply()["steps"] == [], "the cluster has not settled"
        return measured


def measure(figures: Figures, pairs: int) -> None:
    """Create and status with 100 and 1,000 simulated agents. Needs no lab host."""

    def row(size: int, command: str, kind: str) -> str:
        return f"{size:,} agents: {command}, {kind}"

    for pair, size in product(range(1, pairs + 1), SIZES):
        with figures.attempt(f"fleet {pair}/{pairs}, {size} agents"), fresh_site() as site:
            measured = costs(site, size)
            for command, kind in product(COMMANDS, UNITS):
                figures.add(row(size, command, kind), measured[command][kind], unit=UNITS[kind])
    for command, kind in product(COMMANDS, UNITS):
        few, many = (figures.rows.get(row(size, command, kind)) for size in SIZES)
        if few and many:
            what = f"{SIZES[1]:,} against {SIZES[0]:,} agents: {command}, {kind}"
            figures.add(what, median(many.windlass) / median(few.windlass), unit="times")
