"""Windlass as users install it, away from the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.cluster import Cluster
from harness.lab import REPO, in_network
from harness.process import eventually, run

pytestmark = pytest.mark.long
PACKAGES = REPO / "target/package"


def build(*command: object) -> None:
    """In the network that the tests were started from, where cargo finds its registry."""
    words = [str(word) for word in command]
    in_network(f"/proc/{os.getppid()}/ns/net", lambda: subprocess.run(words, cwd=REPO, check=True))


@pytest.fixture(scope="module")
def packages() -> dict[str, Path]:
    build("scripts/package")
    run("sh", "-c", 'cd "$0" && sha256sum --check SHA256SUMS', PACKAGES)
    arch = run("dpkg", "--print-architecture").stdout.strip()
    return {path.name.split("_")[0]: path for path in PACKAGES.glob(f"*_{arch}.deb")}


def install(host, package: Path) -> None:
    shutil.copy(package, host.root / "root/package.deb")
    # The lab's image leaves out man pages.
    host.sh("dpkg --path-include '/usr/share/*' --install /root/package.deb")


def test_from_the_debs_as_a_service(site, packages, tmp_path):
    operator, by_hand = site.boot_with(None, 3, 2)
    install(operator, packages["windlass"])
    install(by_hand, packages["windlass-agent"])
    operator.sh("systemctl enable --now windlass")
    url = "http://127.0.0.1:7440"
    windlass = f"WINDLASS_STATE=/var/lib/windlass-controller windlass --server {url}"
    token = eventually("it serves", lambda: operator.sh(f"{windlass} token create tester --role admin"), 30)
    curl = f"curl -sSf -H 'Authorization: Bearer {token}' {url}/v1"
    ca = operator.sh(f"{curl}/ca | python3 -c 'import json; print(json.loads(input())[\"certificate\"])'")
    key = by_hand.run("windlass-agent", "install", "--ca", ca).strip()
    operator.sh(f'{curl}/trusted-keys --json \'{{"key": "{key}"}}\'')
    (user_data := tmp_path / "user-data").write_text(operator.sh(f"{windlass} cloud-init") + "\n")
    cluster = Cluster(site.windlass, [*site.boot_with(user_data, 1), by_hand])
    operator.write("/root/cluster.yaml", cluster.file().read_text())

    operator.sh(f"{windlass} apply -f /root/cluster.yaml --yes")

    cluster.assert_usable()
    assert "apply" in operator.sh("zcat /usr/share/man/man1/windlass.1.gz")
    complete = "source /usr/share/bash-completion/completions/windlass; COMP_WORDS=(windlass doct); COMP_CWORD=1"
    assert (
        operator.run("bash", "-c", f"{complete}; _windlass windlass doct windlass; echo $COMPREPLY").strip() == "doctor"
    )
    operator.sh("dpkg --purge windlass")
    assert operator.unit("windlass", "ActiveState") == "inactive"
    assert operator.exists("/var/lib/private/windlass-controller/windlass.db")


def test_a_tarball_finds_its_agents_also_through_a_link(site, packages, tmp_path):
    (tarball,) = PACKAGES.glob(f"windlass-[0-9]*-{os.uname().machine}-*.tar.gz")
    run("tar", "-xf", tarball, "-C", tmp_path, "--strip-components=1")
    (site.folder / "link").symlink_to(tmp_path / "bin/windlass")
    site.windlass.program = site.folder / "link"

    user_data = site.windlass.run("cloud-init").stdout

    agents = list(tmp_path.glob("lib/windlass/agents/*"))
    assert agents and all(run("sha256sum", agent).stdout.split()[0] in user_data for agent in agents)


def test_from_cargo_install(site, tmp_path):
    # The profile is all that differs from the README's command, and it saves ten minutes.
    options = ("--locked", "--debug", "--root", tmp_path, "--target-dir", REPO / "target")
    build("cargo", "install", "--git", REPO.as_uri(), *options, "windlass", "windlass-agent")
    site.windlass.program = tmp_path / "bin/windlass"

    site.create(1, 1).assert_usable()
