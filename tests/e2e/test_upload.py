"""The receiver that holds the agent's port until the pinned binary arrives."""

import hashlib
import json
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest

from harness.cli import AGENT
from harness.lab import AGENT_PORT, Host
from harness.process import eventually

INSTALLED = "/usr/local/bin/windlass-agent"


class Upload:
    def __init__(self, host: Host):
        self._socket = socket.create_connection((host.address, AGENT_PORT), timeout=60)
        self._lines = self._socket.makefile("r")
        self._socket.sendall(b"windlass\n")
        self.wanted = json.loads(self._lines.readline())

    def __enter__(self) -> "Upload":
        return self

    def __exit__(self, *_) -> None:
        self._lines.close()
        self._socket.close()

    def send(self, size: object, data: bytes = b"") -> None:
        self._socket.sendall(f"{size}\n".encode() + data)

    def verdict(self) -> str:
        return self._lines.readline().strip()


@pytest.fixture
def host(site):
    return site.boot(1)[0]


@pytest.fixture(scope="module")
def agent() -> bytes:
    return AGENT.read_bytes()


def assert_right_upload_installs(host: Host, agent: bytes) -> None:
    assert not host.exists(INSTALLED)
    with Upload(host) as upload:
        upload.send(len(agent), agent)
        assert upload.verdict() == "installed"
    assert host.sh(f"sha256sum {INSTALLED}").split()[0] == hashlib.sha256(agent).hexdigest()


def test_a_wrong_upload_installs_nothing(host, agent):
    with Upload(host) as upload:
        assert (upload.wanted["sha256"], upload.wanted["size"]) == (hashlib.sha256(agent).hexdigest(), len(agent))
        upload.send(len(agent), agent[:-1] + bytes([agent[-1] ^ 1]))
        assert upload.verdict().startswith("refused: ")

    assert_right_upload_installs(host, agent)


def test_a_wrong_size_is_refused_before_any_byte_is_sent(host, agent):
    for size in (len(agent) + 1, 10**12, -1, "many"):
        with Upload(host) as upload:
            upload.send(size)
            assert upload.verdict().startswith("refused: ")

    assert_right_upload_installs(host, agent)


def test_stalled_and_broken_uploads_do_not_block_the_right_one(host, agent):
    with Upload(host) as broken:
        broken.send(len(agent), agent[:1000])

    with ExitStack() as stalled:
        for _ in range(3):
            stalled.enter_context(socket.create_connection((host.address, AGENT_PORT)))
            stalled.enter_context(Upload(host)).send(len(agent), agent[:1000])
        assert_right_upload_installs(host, agent)
        eventually("the agent takes over the port", lambda: agent_answers(host))


def agent_answers(host: Host) -> bool:
    """Whether a TLS server is on the port. It is not enrolled yet, so there is nothing to verify it by."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with suppress(OSError), context.wrap_socket(socket.create_connection((host.address, AGENT_PORT), timeout=5)):
        return True
    return False
