"""A running `windlass serve`."""

import http.client
import json
import os
import re
import signal
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from harness.cli import Windlass
from harness.process import eventually


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Server:
    tls: ssl.SSLContext | None = None

    def __init__(self, windlass: Windlass, process: subprocess.Popen, log: Path, token: str):
        self.windlass, self.process, self.log, self.token = windlass, process, log, token
        started = eventually("it listens", lambda: process.poll() is not None or "Listening" in log.read_text(), 30)
        assert started and process.poll() is None, log.read_text()
        self.url = re.search(r"Listening on (\S+)/,", log.read_text())[1]

    def connect(self) -> http.client.HTTPConnection:
        address = urlsplit(self.url).netloc
        if self.tls:
            return http.client.HTTPSConnection(address, timeout=120, context=self.tls)
        return http.client.HTTPConnection(address, timeout=120)

    def ask(self, method: str, path: str, body: object = None, token: str | None = None) -> Answer:
        headers = {"Authorization": f"Bearer {self.token if token is None else token}"}
        if not isinstance(body, bytes | None):
            body = json.dumps(body).encode()
        with closing(self.connect()) as connection:
            connection.request(method, path, body, headers | {"Content-Type": "application/json"})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path: str):
        answer = self.ask("GET", path)
        assert answer.status == 200, answer
        return answer.json()

    def begin_apply(self, cluster) -> str:
        answer = self.ask("POST", f"/v1/clusters/{cluster.name}/apply", {"file": cluster.file().read_text()})
        assert answer.status == 202, answer
        return answer.json()["id"]

    def events(self, operation: str, start: int = 0) -> list[dict]:
        """Returns when the operation has ended."""
        lines = self.ask("GET", f"/v1/operations/{operation}/events?from={start}").body.splitlines()
        return [json.loads(line) for line in lines if line]

    def client(self, **variables: str) -> Windlass:
        """It has a token, and none of the server's state."""
        state = self.windlass.state.with_name("client-state")
        return Windlass(state, **{"WINDLASS_SERVER": self.url, "WINDLASS_TOKEN": self.token} | variables)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        os.kill(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.process.pid, signal.SIGCONT)


@contextmanager
def serving(windlass: Windlass, *flags: object, listen: str = "127.0.0.1:0") -> Iterator[Server]:
    token = windlass.run("token", "create", "tester", "--role", "admin").stdout.strip()
    log = windlass.state.with_name(f"{windlass.state.name}.log")
    command = windlass.command("serve", "--listen", listen, *flags)
    with log.open("w") as output, subprocess.Popen(command, env=windlass.env, stderr=output) as process:
        try:
            yield Server(windlass, process, log, token)
        finally:
            process.kill()
            print(log.read_text())
