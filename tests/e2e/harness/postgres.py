"""Debian's PostgreSQL, started for a test. It has only a socket, which every network namespace can reach."""

import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.process import run

NOBODY = 65534


class Postgres:
    def __init__(self, folder: Path):
        self.folder = folder
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")).parent

    def control(self, *arguments: str) -> None:
        command = [self._programs / "pg_ctl", "--pgdata=data", "--silent", "--log=log", *arguments]
        subprocess.run(command, cwd=self.folder, user=NOBODY, group=NOBODY, check=True, timeout=60)

    def start(self, options: str = "-c listen_addresses=") -> None:
        self.control("start", "-o", f"-c shared_buffers=32MB -k {self.folder} {options}")

    def client(self, program: str, *arguments: str) -> str:
        return run(self._programs / program, "--host", self.folder, "--username=windlass", *arguments).stdout

    def new_database(self) -> dict[str, str]:
        """The variables that have windlass use it."""
        self.client("createdb", name := f"state_{secrets.token_hex(4)}")
        url = f"postgres://windlass@localhost/{name}?host={self.folder}"
        return {"WINDLASS_DATABASE": url, "WINDLASS_SEAL_KEY": secrets.token_hex(32)}

    def dump(self, variables: dict[str, str]) -> str:
        return self.client("pg_dump", variables["WINDLASS_DATABASE"])


@contextmanager
def postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, NOBODY, NOBODY)
        server = Postgres(Path(folder))
        server.control("initdb", "-o", "--no-sync --username=windlass --auth=trust --no-locale --encoding=UTF8")
        server.start()
        try:
            yield server
        finally:
            server.control("stop", "--mode=immediate")
