"""What a settled cluster costs: commands that have nothing to do, and the processes on the hosts."""

import os
import time
from functools import partial

from clock import IDLE_CLUSTER, seconds, wait_for_idle
from figures import Figures
from harness.cli import AGENT
from harness.cluster import Cluster
from harness.lab import LAB_DIR, VERSION, Host
from harness.process import run

SAMPLES = 20
REST_SECONDS = 30
UNITS = {"Agent": "windlass-agent.service", "API proxy": "windlass-api-proxy.service"}
STAMP = ("-printf", r"%p %i %s %C@\n")


def stamps(cluster: Cluster) -> set[str]:
    """A line for each of windlass's files and folders, which any write changes."""
    found = {"controller": run("find", cluster.windlass.state, *STAMP).stdout}
    found |= {host.name: host.run("find", "/var/lib/windlass", "/etc/windlass", *STAMP) for host in cluster.hosts}
    return {f"{place}: {line}" for place, lines in found.items() for line in lines.splitlines()}


def settled_commands(figures: Figures, cluster: Cluster) -> None:
    windlass = cluster.windlass
    config = windlass.state.with_name("kubeconfig")
    config.write_text(windlass.run("kubeconfig", cluster.name).stdout)
    get_nodes = [LAB_DIR / "tools" / VERSION / "bin/kubectl", "--kubeconfig", config, "get", "nodes"]
    contenders = {
        "apply": [windlass.command(*cluster.apply_command())],
        "status": [windlass.command("status", cluster.name)],
        "kubectl": [get_nodes, get_nodes],
    }

    def run_all(commands: list[list]) -> None:
        for command in commands:
            run(*command, env=windlass.env)

    run_all([get_nodes])  # fills kubectl's discovery cache
    wait_for_idle(IDLE_CLUSTER)
    before, samples = stamps(cluster), {name: [] for name in contenders}
    for _ in range(SAMPLES):
        for name, commands in contenders.items():
            samples[name].append(1000 * seconds(partial(run_all, commands)))
    for name in ("apply", "status"):
        what = f"`{name}` on a settled 3+3, against two `kubectl get nodes`"
        figures.add(what, *samples[name], unit="ms")
        figures.add(what, *samples["kubectl"], unit="ms", baseline=True)
    written = sorted(stamps(cluster) ^ before)
    assert not written, "\n".join(["apply or status wrote:", *written])


def cpu_seconds(host: Host, pid: str) -> tuple[float, float]:
    """The time now, and what the process and the children that it waited for have used."""
    fields = host.read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return time.monotonic(), sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def resident_mib(host: Host, pid: str) -> float:
    return int(host.read(f"/proc/{pid}/status").partition("VmRSS:")[2].split()[0]) / 1024


def footprint(figures: Figures, cluster: Cluster) -> None:
    """One sample for each host."""
    figures.add("Agent binary", AGENT.stat().st_size / 1e6, unit="MB")
    wait_for_idle(IDLE_CLUSTER)
    processes = {name: [(host, host.unit(unit, "MainPID")) for host in cluster.hosts] for name, unit in UNITS.items()}
    before = {process: cpu_seconds(*process) for group in processes.values() for process in group}
    time.sleep(REST_SECONDS)

    def percent(process: tuple[Host, str]) -> float:
        (start, used_before), (end, used) = before[process], cpu_seconds(*process)
        return 100 * (used - used_before) / (end - start)

    for name, group in processes.items():
        figures.add(f"{name} at rest, CPU", *map(percent, group), unit="% of a core")
        figures.add(f"{name} at rest, resident", *(resident_mib(*process) for process in group), unit="MiB")
