"""The controller against many agents: the real endpoint over fake hosts, from agent/examples/fleet."""

import resource
import subprocess
from itertools import product
from pathlib import Path
from statistics import median

import yaml

from clock import running, seconds
from contenders import fresh_site
from figures import Figures
from harness.cli import BIN_DIR
from harness.cluster import Cluster, cluster_configuration
from harness.process import run
from harness.site import Site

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


def seed(site: Site, size: int) -> Path:
    """A folder with a root for each host, which holds the CA certificate and the token from the user-data."""
    files = yaml.safe_load(site.user_data("--uses", size).read_text())["write_files"]
    needed = [file for file in files if Path(file["path"]).name in ("ca.crt", "token")]
    for index, file in product(range(size), needed):
        path = site.folder / "hosts" / str(index) / file["path"].lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file["content"])
    return site.folder / "hosts"


def costs(site: Site, size: int) -> dict[str, dict[str, float]]:
    cluster = Cluster(site.windlass, [])
    cluster.documents.append(cluster_configuration(networking={"podSubnet": "10.128.0.0/13"}))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    command = [BIN_DIR / "examples/fleet", seed(site, size), cluster.spec["kubernetesVersion"]]
    with running(command, stdout=subprocess.PIPE) as agents:
        for index in range(size):
            address = agents.stdout.readline().strip()
            assert address, "the agents did not start"
            role = "control-plane" if index < CONTROL_PLANES else "worker"
            cluster.spec["nodes"].append({"name": f"node{index}", "role": role, "address": address})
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
