"""What a request cannot do."""

import hashlib
import socket
from contextlib import closing
from itertools import count, islice
from urllib.parse import urlsplit

import pytest

from harness.cli import Windlass
from harness.cluster import Cluster
from harness.serving import serving

PRIVATE = "only-the-server-knows"


@pytest.fixture
def database():
    return {}


@pytest.mark.parametrize(
    "reference",
    [
        {"manifests": ["FILE"]},
        {"manifests": ["file://FILE"]},
        {"archives": ["FILE"]},
        {"terraformOutput": "FILE"},
        {"registries": [{"url": "https://r.test", "caFile": "FILE"}]},
        {"registries": [{"url": "https://r.test", "username": "u", "passwordFile": "FILE"}]},
        {"registries": [{"url": "https://r.test", "username": "u", "passwordEnv": "PRIVATE"}]},
    ],
)
def test_a_cluster_file_reads_no_file_or_variable_of_the_server(tmp_path, reference):
    (file := tmp_path / "private").write_text(PRIVATE)
    cluster = Cluster(Windlass(tmp_path / "state", PRIVATE=PRIVATE), [])
    cluster.spec |= {"nodes": [{"name": "node1", "role": "control-plane", "address": "127.0.0.1:1"}], **reference}
    text = cluster.file().read_text().replace("FILE", str(file))

    with serving(cluster.windlass) as server:
        answer = server.ask("POST", "/v1/clusters/demo/apply", {"file": text})

    assert (answer.status, PRIVATE.encode() in answer.body) == (422, False)
    assert "the request does not bring it" in answer.json()["detail"] or "file://" in text


def test_a_digest_names_no_file_of_the_server(server):
    for method, path, body in [
        ("POST", "/v1/files/missing", {"files": ["../windlass.db"]}),
        ("PUT", "/v1/files/..%2Fwindlass.db", b"x"),
        ("POST", "/v1/user-data", {"uses": 1, "ttlSeconds": 60, "agents": ["../windlass.db"]}),
    ]:
        assert server.ask(method, path, body).status == 400, path
    assert server.ask("GET", "/web/../windlass.db").status == 404


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"[]", 400),
        (b'{"options": []}', 400),
        (b'{"options": {"dryrun": true}}', 422),
        (b'{"options": {"forget": ' + b"[" * 100_000, 400),
        (b'{"options": {"waitSeconds": 86401}}', 400),
        (b" " * (256 << 10) + b"{}", 413),
    ],
    ids=["list", "inner list", "misspelt", "nested", "long wait", "large"],
)
def test_a_bad_body_is_a_problem_and_starts_nothing(server, body, status):
    answer = server.ask("POST", "/v1/ca/rotate", body)

    assert (answer.status, answer.json()["status"]) == (status, status)
    assert answer.headers["Content-Type"] == "application/problem+json"
    assert server.get("/v1/operations") == {"operations": []}


def test_a_file_that_is_too_large_is_refused_before_it_is_sent(server):
    with closing(server.connect()) as connection:
        headers = {"Authorization": f"Bearer {server.token}", "Content-Length": str((8 << 30) + 1)}
        connection.request("PUT", f"/v1/files/{hashlib.sha256().hexdigest()}", headers=headers)
        assert connection.getresponse().status == 413


def test_a_token_that_asks_too_often_is_slowed_down_and_no_other_is(server):
    other = server.client().run("token", "create", "other").stdout.strip()
    with closing(server.connect()) as connection:
        for sent in islice(count(), 50_000):
            connection.request("GET", "/v1/caller", headers={"Authorization": f"Bearer {other}"})
            (response := connection.getresponse()).read()
            if response.status != 200:
                assert sent >= 1000
                break

    assert (response.status, response.headers["Retry-After"]) == (429, "1")
    assert server.ask("GET", "/v1/caller").status == 200


def test_a_connection_that_never_ends_its_headers_is_closed(server):
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=60) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n")
        assert b" 200 " not in connection.makefile("rb").read()
