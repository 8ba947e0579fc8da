"""The lab's network and hosts."""

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from harness.process import T, run

REPO = Path(__file__).resolve().parents[3]
SCRIPTS = REPO / "tests/lab"
LAB_DIR = Path(os.environ.get("LAB_DIR", "/var/tmp/lab"))
VERSION = os.environ.get("LAB_VERSION", "1.34.3")
OWN_ADDRESS = "198.18.0.254"
AGENT_PORT = 7443
CLONE_NEWNET = 0x40000000


def lab(*arguments: object, **options):
    return run(SCRIPTS / "lab", *arguments, **options)


def join_network() -> None:
    """Moves this thread, and all it starts, to the lab's network, from which nothing else can be reached."""
    lab("net", "true")
    enter_network("lab")


def enter_network(name: str) -> None:
    """Takes the name of a network namespace, or its absolute path."""
    with Path("/run/netns", name).open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), f"cannot enter the network {name}")


@contextmanager
def loopback_alone() -> Iterator[None]:
    """Moves this thread, and all it starts, to a new network in which only its own servers can be reached."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert libc.unshare(CLONE_NEWNET) == 0, "these tests need root"
        run("ip", "link", "set", "lo", "up")
        yield
        assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


def in_network(name: str, work: Callable[[], T]) -> T:
    """Does the work in another network namespace. A socket that it opens stays there."""
    with ThreadPoolExecutor(1, initializer=enter_network, initargs=[name]) as thread:
        return thread.submit(work).result()


class Network(StrEnum):
    """The routed networks of tests/lab/router."""

    CLOUD = "cloud"
    OFFICE = "office"
    HOME = "home"

    @property
    def namespace(self) -> str:
        return f"lab-{self}"

    @property
    def router_address(self) -> str:
        return f"198.18.0.{241 + list(Network).index(self)}"


@dataclass(frozen=True)
class Host:
    number: int

    @property
    def name(self) -> str:
        return f"node{self.number}"

    @property
    def address(self) -> str:
        return f"198.18.0.{self.number}"

    @property
    def disk(self) -> Path:
        return LAB_DIR / "hosts" / str(self.number)

    @property
    def root(self) -> Path:
        """Its files as it sees them, while it runs."""
        return Path("/proc", (self.disk / "pid").read_text().strip(), "root")

    @property
    def namespace(self) -> str:
        return f"lab-{self.number}"

    def power_on(self, user_data: Path | None = None) -> None:
        lab("up", self.number, *([user_data] if user_data else []))

    def power_off(self) -> None:
        lab("off", self.number)

    def remove(self) -> None:
        lab("rm", self.number)

    def run(self, *command: object, **options) -> str:
        return lab("sh", self.number, *command, **options).stdout

    def sh(self, script: str, **options) -> str:
        return self.run("sh", "-ec", script, **options).strip()

    def read(self, path: str) -> str:
        return self.run("cat", path)

    def write(self, path: str, text: str) -> None:
        self.run("sh", "-ec", 'mkdir -p "${1%/*}"; cat >"$1"', "sh", path, stdin=text)

    def exists(self, path: str) -> bool:
        # An answer in words, so that a host that is off does not pass for a missing file.
        return self.sh(f"if [ -e {path} ]; then echo yes; fi") == "yes"

    def unit(self, unit: str, field: str) -> str:
        return self.run("systemctl", "show", "--value", "-p", field, unit).strip()

    def kill_agent(self) -> bool:
        """Sends SIGKILL to the agent, and tells whether one was running."""
        pid = self.unit("windlass-agent.service", "MainPID")
        return pid != "0" and lab("sh", self.number, "kill", "-9", pid, expect=None).returncode == 0

    def containers(self, name: str | None = None) -> set[str]:
        """The ids of the running containers, or of those with this name in their pod."""
        tasks = [line.split() for line in self.sh("ctr -n k8s.io tasks ls").splitlines()]
        running = {task[0] for task in tasks if task[-1] == "RUNNING"}
        selector = [f'labels."io.kubernetes.container.name"=={name}'] if name else []
        return running & set(self.run("ctr", "-n", "k8s.io", "containers", "ls", "-q", *selector).split())

    def signal_container(self, name: str, signal: str) -> None:
        (container,) = self.containers(name)
        self.run("ctr", "-n", "k8s.io", "tasks", "kill", "-s", signal, container)

    def kubelet_process(self, part: str) -> list[str]:
        """The running kubelet's `cmdline` or `environ`."""
        return self.read(f"/proc/{self.unit('kubelet', 'MainPID')}/{part}").split("\0")


class BareHost(Host):
    """A host with no container runtime and no Kubernetes."""

    def power_on(self, user_data: Path | None = None) -> None:
        lab("up", self.number, *([user_data] if user_data else []), env=os.environ | {"LAB_IMAGE": "bare"})


@dataclass(frozen=True)
class RoutedHost(Host):
    """A host behind a router. Its `address` leads to it only in the cloud."""

    network: Network
    last_octet: int

    @property
    def private_address(self) -> str:
        return f"10.0.0.{self.last_octet}"

    def power_on(self, user_data: Path | None = None) -> None:
        if not self.disk.exists():
            lab("place", self.number, self.network, self.last_octet)
        super().power_on(user_data)


def power_on(hosts: Iterable[Host], user_data: Path | None = None) -> None:
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda host: host.power_on(user_data), hosts))
