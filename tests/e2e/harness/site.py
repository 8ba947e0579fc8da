"""One user's world: a state folder, and the hosts booted for it."""

from pathlib import Path

from harness.cli import Windlass
from harness.cluster import Cluster
from harness.lab import Host, power_on


class Site:
    def __init__(self, folder: Path):
        self.folder = folder
        self.windlass = Windlass(folder / "state")
        self._hosts: set[Host] = set()

    def __enter__(self) -> "Site":
        return self

    def __exit__(self, *_) -> None:
        for host in self._hosts:
            host.remove()

    def user_data(self, *flags: object) -> Path:
        path = self.folder / "user-data"
        path.write_text(self.windlass.run("cloud-init", *flags).stdout)
        return path

    def boot_with(self, user_data: Path | None, *numbers: int) -> list[Host]:
        hosts = [Host(number) for number in numbers]
        self._hosts.update(hosts)
        power_on(hosts, user_data)
        return hosts

    def boot(self, *numbers: int) -> list[Host]:
        return self.boot_with(self.user_data("--uses", len(numbers)), *numbers)

    def describe(self, control_planes: int, workers: int) -> Cluster:
        """Boots hosts for a cluster, and does not apply it."""
        return Cluster(self.windlass, self.boot(*range(1, control_planes + workers + 1)), control_planes)

    def create(self, control_planes: int, workers: int) -> Cluster:
        cluster = self.describe(control_planes, workers)
        cluster.apply()
        return cluster
