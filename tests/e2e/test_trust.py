"""An agent takes orders from its controller alone, and the controller knows each agent by its key."""

import http.client
import sqlite3
import ssl
from contextlib import closing
from pathlib import Path

import pytest

from harness.cli import findings
from harness.lab import AGENT_PORT, Host
from harness.process import run
from harness.traces import traces

CONTROLLER_NAME = "controller.windlass"
NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc")


@pytest.fixture(scope="module")
def cluster(shared_site):
    return shared_site.create(1, 1)


@pytest.fixture
def own_ca(cluster, tmp_path) -> Path:
    with closing(sqlite3.connect(cluster.windlass.state / "windlass.db")) as database:
        certificate, key = database.execute("select certificate, key from authority").fetchone()
    path = tmp_path / "own-ca.pem"
    path.write_text(f"{certificate}\n{key}")
    return path


def sign_client(ca: Path, name: str) -> Path:
    """A file with a new key and a client certificate for it."""
    extensions = (f"subjectAltName=DNS:{name}", "extendedKeyUsage=clientAuth", "basicConstraints=CA:FALSE")
    options = [word for extension in extensions for word in ("-addext", extension)]
    signed = run("openssl", "req", "-x509", *NEW_KEY, "-keyout", "-", "-subj", f"/CN={name}", "-CA", ca, *options)
    path = ca.with_name("client.pem")
    path.write_text(signed.stdout)
    return path


def is_served(host: Host, identity: Path | None) -> bool:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # an agent's certificate names its id, not its address
    context.load_verify_locations(cadata=host.read("/etc/windlass/ca.crt"))
    if identity:
        context.load_cert_chain(identity)
    with closing(http.client.HTTPSConnection(host.address, AGENT_PORT, context=context, timeout=20)) as connection:
        # In TLS 1.3 the client's handshake ends before the server judges it, so this must succeed.
        connection.connect()
        try:
            connection.request("GET", "/v1/observation")
            status = connection.getresponse().status
        except (ssl.SSLError, ConnectionError):
            return False
    assert status in (200, 401, 403)
    return status == 200


def test_the_controllers_certificate_is_served(cluster, own_ca):
    assert is_served(cluster.hosts[0], sign_client(own_ca, CONTROLLER_NAME))


def test_no_certificate_is_refused(cluster):
    assert not is_served(cluster.hosts[0], None)


def test_another_cas_certificate_is_refused(cluster, tmp_path):
    other_ca = tmp_path / "other-ca.pem"
    other_ca.write_text(run("openssl", "req", "-x509", *NEW_KEY, "-keyout", "-", "-subj", "/CN=other").stdout)
    assert not is_served(cluster.hosts[0], sign_client(other_ca, CONTROLLER_NAME))


def test_a_certificate_without_the_controllers_name_is_refused(cluster, own_ca):
    assert not is_served(cluster.hosts[0], sign_client(own_ca, "someone.windlass"))


def test_another_nodes_certificate_is_refused(cluster, tmp_path):
    control_plane, worker = cluster.hosts
    identity = tmp_path / "node2.pem"
    identity.write_text(worker.sh("cd /var/lib/windlass; cat agent.crt; echo; cat agent.key"))
    assert not is_served(control_plane, identity)


def test_an_enrolled_name_with_a_new_key_is_refused(cluster, shared_site):
    cluster.hosts[1].remove()
    (reinstalled,) = shared_site.boot(2)

    assert findings(cluster.apply(expect=1)) == [("agent-key-changed", "node2")]
    assert traces(reinstalled) == {}
    assert not reinstalled.exists("/var/lib/windlass/agent.crt")
