"""The windlass command, with a state folder of its own."""

import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from harness.lab import REPO
from harness.process import LIMIT, Result, checked, run

BIN_DIR = Path(os.environ.get("WINDLASS_BIN_DIR", REPO / "target/release")).resolve()
AGENT = BIN_DIR / "windlass-agent"
STEP_STARTED = re.compile(r"\s*[\d.]+s +(\S+) +([a-z-]+): started")


class Background:
    """A command that a test watches, or kills, while it runs."""

    def __init__(self, command: list[str], env: dict[str, str]):
        self._stdout = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed in __exit__)
        self._process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=self._stdout, stderr=subprocess.PIPE, text=True
        )
        self._progress = ""
        self._watchdog = threading.Timer(LIMIT, self.kill)
        self._watchdog.start()

    def __enter__(self) -> "Background":
        return self

    def __exit__(self, *_) -> None:
        self._watchdog.cancel()
        self.kill()
        print(self._progress + self._process.communicate()[1])
        self._stdout.close()

    def progress_lines(self) -> Iterator[str]:
        for line in self._process.stderr:
            self._progress += line
            yield line

    def started_steps(self) -> Iterator[tuple[str, str]]:
        """Yields (node, action) as each step starts, until the command ends."""
        for line in self.progress_lines():
            if match := STEP_STARTED.match(line):
                yield match[1], match[2]

    def kill(self) -> None:
        self._process.kill()

    def finish(self, expect: int | None = 0) -> Result:
        self._progress += self._process.stderr.read()
        code = self._process.wait()
        self._stdout.seek(0)
        return checked(Result(self._process.args, code, self._stdout.read(), self._progress), expect)


class Windlass:
    @staticmethod
    def database_of(_state: Path) -> dict[str, str]:
        """As variables; none for SQLite."""
        return {}

    def __init__(self, state: Path, **variables: str):
        self.state = state
        self.env = {"PATH": os.environ["PATH"], "HOME": str(state.parent), "WINDLASS_STATE": str(state)}
        self.env |= self.database_of(state) | variables
        self.program = BIN_DIR / "windlass"

    def command(self, *arguments: object) -> list[str]:
        return [str(word) for word in (self.program, *arguments)]

    def run(self, *arguments: object, expect: int | None = 0) -> Result:
        result = run(*self.command(*arguments), expect=None, env=self.env)
        print("$ windlass", *arguments, f"\n{result.stderr}")
        return checked(result, expect)

    def json(self, *arguments: object, expect: int | None = 0) -> dict:
        return json.loads(self.run(*arguments, "-o", "json", expect=expect).stdout)

    def start(self, *arguments: object) -> Background:
        return Background(self.command(*arguments), self.env)

    def cluster_names(self) -> list[str]:
        return [cluster["name"] for cluster in self.json("list")["clusters"]]


def findings(report: dict) -> list[tuple[str, str | None]]:
    """The (code, node) of each error in a report."""
    return [(each["code"], each.get("node")) for each in report["findings"] if each["severity"] == "error"]


def actions(report: dict) -> list[str]:
    return [step["action"] for step in report["steps"]]


def codes(report: dict) -> list[str]:
    return [code for code, _ in findings(report)]
