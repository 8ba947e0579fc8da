"""`apply` changes nothing without `--yes` or a yes at the prompt."""

import os
import pty
import re
import select
import subprocess
from contextlib import suppress

import pytest

from harness.process import LIMIT
from harness.traces import traces

PROMPT = re.compile(r"\[y/n\]", re.IGNORECASE)


@pytest.fixture(scope="module")
def cluster(shared_site):
    return shared_site.describe(1, 0)


def apply_on_a_terminal(cluster, answer: str) -> tuple[int, str]:
    """Returns the exit code, and what the terminal showed up to the prompt."""
    keyboard, terminal = pty.openpty()
    command = cluster.windlass.command("apply", "-f", cluster.file())
    env = cluster.windlass.env | {"TERM": "xterm"}
    process = subprocess.Popen(
        ["setsid", "--ctty", *command], env=env, stdin=terminal, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    screen, question = "", None
    try:
        with suppress(OSError):  # reading fails once the command has closed the terminal
            while select.select([keyboard], [], [], LIMIT)[0]:
                screen += os.read(keyboard, 4096).decode(errors="replace")
                if question is None and PROMPT.search(screen):
                    question = screen
                    os.write(keyboard, f"{answer}\n".encode())
        assert question, f"no prompt in:\n{screen}"
        return process.wait(10), question
    finally:
        print(screen)
        process.kill()
        os.close(keyboard)


def test_a_dry_run_plans_and_does_not_even_enrol(cluster):
    (host,) = cluster.hosts

    assert {"node": "node1", "action": "enrol"} in cluster.apply("--dry-run")["steps"]

    assert not host.exists("/usr/local/bin/windlass-agent")
    assert cluster.windlass.cluster_names() == []


def test_without_a_terminal_or_yes_it_prints_the_plan_and_changes_nothing(cluster):
    (host,) = cluster.hosts

    result = cluster.windlass.run("apply", "-f", cluster.file(), expect=2)

    assert "node1" in result.stdout
    assert "--yes" in result.stderr
    assert not host.exists("/usr/local/bin/windlass-agent")
    assert cluster.windlass.cluster_names() == []


@pytest.mark.parametrize("answer", ["n", ""])
def test_anything_but_yes_at_the_prompt_changes_nothing(cluster, answer):
    _, question = apply_on_a_terminal(cluster, answer)

    assert "node1" in question
    assert traces(cluster.hosts[0]) == {}
    assert cluster.windlass.cluster_names() == []


def test_yes_at_the_prompt_builds_the_cluster(cluster):
    code, _ = apply_on_a_terminal(cluster, "y")

    assert code == 0
    assert cluster.node_names() == ["node1"]
