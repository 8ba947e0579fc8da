"""Timing a command on a quiet machine."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from figures import say
from harness.lab import SCRIPTS
from harness.process import LIMIT

# The share of all cores that counts as idle, without and with a running cluster.
IDLE, IDLE_CLUSTER = 0.1, 0.3
IDLE_LIMIT = 30


def busy_share() -> float:
    """Over the next second."""

    def ticks() -> tuple[int, int]:
        counts = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
        return counts[3], sum(counts)

    idle_before, all_before = ticks()
    time.sleep(1)
    idle, total = ticks()
    return 1 - (idle - idle_before) / (total - all_before)


def wait_for_idle(share: float = IDLE) -> None:
    os.sync()
    if not any(busy_share() <= share for _ in range(IDLE_LIMIT)):
        say(f"  warning: the machine is still over {share:.0%} busy after {IDLE_LIMIT} s")


def seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


@contextmanager
def running(command: Sequence[object], **options) -> Iterator[subprocess.Popen]:
    """Ends the command, and all that it started, when the block ends."""
    with subprocess.Popen([str(word) for word in command], start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def until_usable(command: Sequence[object], control_planes: int, workers: int, env: dict | None = None) -> float:
    """Starts the command and usable.py together, and returns the time that usable.py gives. Both must succeed."""
    finish_line = [sys.executable, SCRIPTS / "usable.py", control_planes, workers]
    with (
        tempfile.TemporaryFile("w+") as output,
        running(finish_line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as usable,
        running(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as contender,
    ):
        try:
            contender.wait(LIMIT)
        finally:
            output.seek(0)
            print(said := output.read())
        assert contender.returncode == 0, f"exit {contender.returncode}:\n{said[-3000:]}"
        print(milestones := usable.communicate(timeout=LIMIT)[0])
        assert usable.returncode == 0, milestones
        return float(milestones.split()[-1])
