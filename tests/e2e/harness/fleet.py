"""Simulated hosts: the agent's real endpoint over fake machines, from agent/examples/fleet."""

import resource
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import yaml

from harness.cli import Windlass
from harness.cluster import Cluster
from harness.lab import REPO, VERSION

# `cargo test` builds it.
PROGRAM = REPO / "target/debug/examples/fleet"


@dataclass
class FakeHost:
    """agent/examples/fleet/host.rs says which files in `root` steer it."""

    root: Path
    address: str

    def stall(self, operation: str = "") -> None:
        (self.root / "stalls").write_text(operation)

    def operations(self) -> list[tuple[str, int]]:
        """Each with its epoch, since the first `stall`."""
        path = self.root / "operations"
        lines = path.read_text().splitlines() if path.exists() else []
        return [(name, int(epoch)) for name, epoch in map(str.split, lines)]

    def is_at(self, operation: str) -> bool:
        return operation in dict(self.operations())


@contextmanager
def fleet(windlass: Windlass, size: int, program: Path = PROGRAM) -> Iterator[list[FakeHost]]:
    files = yaml.safe_load(windlass.run("cloud-init", "--uses", size).stdout)["write_files"]
    folder = windlass.state.with_name("hosts")
    roots = [folder / f"{index:04}" for index in range(size)]
    for root, file in product(roots, [file for file in files if Path(file["path"]).name in ("ca.crt", "token")]):
        path = root / file["path"].lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file["content"])
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with subprocess.Popen([program, folder, VERSION], stdout=subprocess.PIPE, text=True) as agents:
        try:
            hosts = [FakeHost(root, agents.stdout.readline().strip()) for root in roots]
            assert hosts[-1].address, "the agents did not start"
            yield hosts
        finally:
            agents.kill()


def describe(windlass: Windlass, hosts: list[FakeHost], name: str = "demo", control_planes: int = 1) -> Cluster:
    cluster = Cluster(windlass, [], name=name)
    for number, host in enumerate(hosts, 1):
        role = "control-plane" if number <= control_planes else "worker"
        cluster.spec["nodes"].append({"name": f"node{number}", "role": role, "address": host.address})
    return cluster
