"""One of three control planes goes silent."""

import base64
import http.client
import json
import socket
import ssl
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import yaml

from clock import IDLE_CLUSTER, wait_for_idle
from contenders import WithWindlass, fresh_site
from figures import Figures, say
from harness.cluster import Cluster
from harness.lab import Host, enter_network
from harness.process import eventually

WATCH_SECONDS = 60
POLL = 0.05
CALL_INTERVAL = 0.2
CALL_LIMIT = 5
ESTABLISHED = "01"


def credentials(authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authority.decode())
    context.check_hostname = False
    with tempfile.NamedTemporaryFile() as pem:
        pem.write(certificate + b"\n" + key)
        pem.flush()
        context.load_cert_chain(pem.name)
    return context


def admin_credentials(host: Host) -> ssl.SSLContext:
    config = yaml.safe_load(host.read("/etc/kubernetes/admin.conf"))
    fields = config["clusters"][0]["cluster"] | config["users"][0]["user"]
    parts = ("certificate-authority", "client-certificate", "client-key")
    return credentials(*(base64.b64decode(fields[f"{part}-data"]) for part in parts))


def etcd_credentials(host: Host) -> ssl.SSLContext:
    names = ("ca.crt", "healthcheck-client.crt", "healthcheck-client.key")
    return credentials(*(host.read(f"/etc/kubernetes/pki/etcd/{name}").encode() for name in names))


def call(tls: ssl.SSLContext, address: str, path: str, body: str | None = None) -> dict | None:
    """On a new connection. None unless the answer is 200."""
    connection = http.client.HTTPSConnection(address, context=tls, timeout=CALL_LIMIT)
    try:
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        return json.load(response) if response.status == http.client.OK else None
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def moment(what: str, holds: Callable[[], object], poll: float = POLL) -> float:
    deadline = time.monotonic() + WATCH_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"not within {WATCH_SECONDS} s: {what}"
        time.sleep(poll)
    return time.monotonic()


def connections(host: Host, server: Host) -> set[str]:
    """The local ends of the host's open connections to that API server."""
    remote = f"{socket.inet_aton(server.address)[::-1].hex().upper()}:{6443:04X}"
    table = Path("/proc", (host.disk / "pid").read_text().strip(), "net/tcp")
    rows = (line.split() for line in table.read_text().splitlines())
    return {row[1] for row in rows if row[2:4] == [remote, ESTABLISHED]}


def connections_closed(host: Host, server: Host, earlier: set[str]) -> float:
    return moment(f"{host.name} closes its connections", lambda: not earlier & connections(host, server))


def api_reached(host: Host, tls: ssl.SSLContext) -> float:
    """When the first read that needs etcd succeeds through the host's proxy. Calls overlap, since some may hang."""
    successes = []

    def read() -> None:
        if call(tls, "127.0.0.1:7445", f"/api/v1/nodes/{host.name}"):
            successes.append(time.monotonic())

    threads = int(CALL_LIMIT / CALL_INTERVAL) + 1
    with ThreadPoolExecutor(threads, initializer=enter_network, initargs=(f"lab-{host.number}",)) as pool:

        def succeeded() -> bool:
            pool.submit(read)
            return bool(successes)

        moment(f"{host.name} reaches the API", succeeded, CALL_INTERVAL)
    return min(successes)


def cut_off(figures: Figures, cluster: Cluster) -> None:
    def users(server: Host) -> dict[Host, set[str]]:
        return {host: ends for host in cluster.hosts if host != server and (ends := connections(host, server))}

    control_planes = cluster.hosts[: cluster.control_planes]
    dead = max(control_planes, key=lambda server: len(users(server)))
    witness = next(host for host in control_planes if host != dead)
    survivors, in_use = [host for host in cluster.hosts if host != dead], users(dead)
    assert in_use, "no node uses another's API server"
    api, etcd = admin_credentials(witness), etcd_credentials(witness)

    def etcd_status(host: Host) -> dict:
        return call(etcd, f"{host.address}:2379", "/v3/maintenance/status", "{}") or {}

    status = eventually("etcd answers", partial(etcd_status, dead), limit=10)
    dead_member, before = status["header"]["member_id"], cluster.readiness(witness)
    role = "etcd's leader" if status["leader"] == dead_member else "an etcd follower"
    say(f"  cutting off {dead.name}, {role}, in use by {', '.join(host.name for host in in_use)}")

    with ThreadPoolExecutor(2 * len(cluster.hosts)) as pool:
        off = pool.submit(dead.power_off)
        cut = moment("the link drops", lambda: f"host{dead.number}" not in dict(socket.if_nameindex()).values(), 0.005)
        reached = [pool.submit(api_reached, host, api) for host in survivors]
        closed = [pool.submit(connections_closed, host, dead, ends) for host, ends in in_use.items()]
        led = moment("etcd has a leader", lambda: etcd_status(witness).get("leader", "0") not in ("0", dead_member))
        off.result()
        figures.add("Failover: etcd has a leader, from the cut", led - cut)
        figures.add("Failover: each node reaches the API, from then", *(each.result() - led for each in reached))
        figures.add("Failover: old connections closed, from the cut", *(each.result() - cut for each in closed))

    time.sleep(max(0, cut + WATCH_SECONDS - time.monotonic()))
    # A new controller manager starts the grace period again; the dead node shows when it has run out.
    eventually("the dead node is NotReady", lambda: cluster.readiness(witness)[dead.name][0] != "True")
    after = cluster.readiness(witness)
    changed = sum(after[host.name] != before[host.name] for host in survivors)
    figures.add("Failover: other nodes that turned NotReady", changed, unit="")


def measure(figures: Figures, pairs: int) -> None:
    """Cut off the control plane of a 3+3 that most nodes use."""
    for pair in range(1, pairs + 1):
        with figures.attempt(f"failover {pair}/{pairs}"), fresh_site() as site:
            contender = WithWindlass(site)
            contender.create(3, 3)
            wait_for_idle(IDLE_CLUSTER)
            cut_off(figures, contender.cluster)
