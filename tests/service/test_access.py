"""Tokens, roles, the audit log and TLS."""

import re
import ssl

from harness.cli import Windlass
from harness.process import eventually, run
from harness.serving import serving


def routes(server):
    """Each as its method, a path, and the role that it needs."""
    for path, methods in server.get("/v1/openapi.json")["paths"].items():
        for method, route in methods.items():
            (role,) = route["security"][0]["token"] if "security" in route else [None]
            yield method.upper(), re.sub(r"\{\w+}", "absent", path), role


def test_each_route_needs_the_role_that_its_document_says(server):
    reader = server.client().run("token", "create", "viewer").stdout.strip()
    for_readers = set()

    for method, path, role in routes(server):
        without, wrong, reading = (server.ask(method, path, token=it).status for it in ("", reader[:-1], reader))
        assert (without == 401, wrong == 401, reading == 403) == (bool(role), bool(role), role == "admin"), path
        for_readers |= {(method, path.split("/")[-1])} if reading != 403 else set()

    assert {method for method, _ in for_readers} == {"GET"}
    assert not {"kubeconfig", "backup", "bundle", "tokens", "audit"} & {name for _, name in for_readers}


def test_a_token_is_stored_only_as_a_hash_and_ends_when_it_expires_or_is_revoked(server, database, database_server):
    admin = server.client()
    brief, lasting = (admin.json("token", "create", "ci", "--ttl", ttl) for ttl in ("2s", "1h"))
    clients = [server.client(WINDLASS_TOKEN=made["secret"]) for made in (brief, lasting)]
    assert clients[1].json("list") == {"clusters": []}

    admin.run("token", "revoke", lasting["token"]["id"])

    assert "revoked" in clients[1].run("list", expect=1).stderr
    eventually("it expires", lambda: "expired" in clients[0].run("list", expect=1).stderr, 30)
    stored = (
        database_server.dump(database).encode() if database else (server.windlass.state / "windlass.db").read_bytes()
    )
    assert lasting["token"]["id"].encode() in stored and lasting["secret"][-32:].encode() not in stored
    assert lasting["secret"] not in admin.run("token", "list").stdout + admin.run("audit").stdout
    assert "no token" in admin.run("token", "revoke", "absent", expect=2).stderr


def test_a_refused_upload_says_why(server):
    reader = server.client().run("token", "create", "viewer").stdout.strip()
    for token, cause in [(reader, "role admin"), ("wrong", "missing or wrong")]:
        assert cause in server.client(WINDLASS_TOKEN=token).run("cloud-init", expect=1).stderr


def test_a_revoked_token_loses_its_stream(server, cluster, hosts):
    hosts[0].stall("claim")
    operation, reader = server.begin_apply(cluster), server.client().json("token", "create", "viewer")
    with server.client(WINDLASS_TOKEN=reader["secret"]).start("operation", "follow", operation) as follow:
        next(follow.started_steps())
        server.client().run("token", "revoke", reader["token"]["id"])
        hosts[0].stall()

        assert "revoked" in follow.finish(expect=1).stderr


def test_only_a_state_folder_has_a_token_file(server, database):
    file = server.windlass.state / "api-token"
    assert file.exists() != bool(database)
    if file.exists():
        assert file.stat().st_mode & 0o077 == 0
        assert server.windlass.json("--server", server.url, "list") == {"clusters": []}


def test_the_audit_log_says_who_changed_what(server, cluster):
    local, cluster.windlass = cluster.windlass, server.client()
    cluster.apply("--dry-run")
    cluster.apply()
    cluster.windlass.run("kubeconfig", "demo", "--user", "ci", "--ttl", "1h")
    local.run("delete", "demo", "--yes")

    entries = server.get("/v1/audit")["entries"][::-1][-5:]

    assert [(it["actor"].split(" (")[0], it["address"], it["deed"], it["subject"]) for it in entries] == [
        *[("tester", "127.0.0.1", "apply", "demo"), ("tester", None, "apply", "demo")],
        ("tester", "127.0.0.1", "kubeconfig", "demo"),
        *[("user operator", None, "delete", "demo")] * 2,
    ]
    assert run("sha256sum", cluster.file()).stdout.split()[0] in entries[0]["detail"]
    assert entries[1]["detail"].startswith("succeeded") and "join on node2,node3" in entries[1]["detail"]
    assert entries[2]["detail"] == 'user "ci"; for 3600 s'
    assert local.json("audit", "--before", entries[2]["id"], "--limit", 1)["entries"] == [entries[1]]


def self_signed(folder, name):
    """As docs/service.md has it."""
    key, certificate = folder / "key.pem", folder / "cert.pem"
    extensions = ("-addext", f"subjectAltName={name}", "-addext", "basicConstraints=critical,CA:FALSE")
    new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", key)
    run("openssl", "req", "-x509", *new_key, "-subj", "/CN=windlass", *extensions, "-out", certificate)
    return certificate, key


def test_off_loopback_it_needs_tls_and_follows_a_renewal(tmp_path):
    run("ip", "address", "add", "192.0.2.1/32", "dev", "lo")
    windlass, (certificate, key) = Windlass(tmp_path / "state"), self_signed(tmp_path, "IP:192.0.2.1")
    assert "--tls-cert" in windlass.run("serve", "--listen", "0.0.0.0:0", expect=2).stderr
    assert str(key) in windlass.run("serve", "--tls-cert", key, "--tls-key", key, expect=2).stderr

    with serving(windlass, "--tls-cert", certificate, "--tls-key", key, listen="192.0.2.1:0") as server:
        trusting = server.client(WINDLASS_SERVER_CA=str(certificate))
        assert trusting.json("list") == {"clusters": []}
        assert "certificate" in server.client().run("list", expect=1).stderr
        server.tls = ssl.create_default_context(cafile=certificate)
        assert server.ask("GET", "/v1/clusters", token=(windlass.state / "api-token").read_text().strip()).status == 401

        self_signed(tmp_path, "IP:192.0.2.1")

        assert trusting.json("list") == {"clusters": []}
