"""Running programs, and waiting for conditions."""

import shlex
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
Result = subprocess.CompletedProcess[str]
# Only there to end a hung test; nothing is expected to come near it.
LIMIT = 240


def run(*command: object, expect: int | None = 0, stdin: str = "", env: dict[str, str] | None = None) -> Result:
    """Runs a command to its end. `expect=None` accepts any exit code."""
    words = [str(word) for word in command]
    result = subprocess.run(words, input=stdin, env=env, capture_output=True, text=True, timeout=LIMIT)
    return checked(result, expect)


def checked(result: Result, expect: int | None) -> Result:
    if expect is not None and result.returncode != expect:
        command = shlex.join(result.args)
        raise AssertionError(f"exit {result.returncode}, not {expect}: {command}\n{result.stdout}\n{result.stderr}")
    return result


def eventually(what: str, check: Callable[[], T], limit: float = 120) -> T:
    """Polls until `check` returns something true without failing an assertion, and returns that."""
    deadline = time.monotonic() + limit
    while True:
        try:
            if last := check():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {limit} s: {what}\nlast: {last}")
        time.sleep(0.25)
