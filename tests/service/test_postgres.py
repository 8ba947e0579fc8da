"""Several controllers on one PostgreSQL."""

import base64
from contextlib import ExitStack

import pytest

from clouds.user import CloudCluster, fake, vms
from harness.cli import Windlass
from harness.fleet import describe, fleet
from harness.postgres import postgres
from harness.process import eventually, run
from harness.serving import serving


@pytest.fixture
def database(database_server):
    return database_server.new_database()


@pytest.fixture
def other(tmp_path, database):
    with serving(Windlass(tmp_path / "other-state", **database)) as server:
        yield server


def test_another_controller_finishes_the_work_of_a_frozen_one_which_then_does_no_harm(server, other, cluster, hosts):
    hosts[0].stall("claim")
    operation = server.begin_apply(cluster)
    eventually("the host is claimed", lambda: hosts[0].is_at("claim"))

    with server.frozen():
        hosts[0].stall()
        events = other.events(operation)
        assert events[-1]["report"]["findings"] == []
        other.client().run("delete", "demo", "--yes")
        asked = hosts[0].operations()

    eventually("it notices", lambda: "has stopped here" in server.log.read_text())
    assert (hosts[0].operations(), server.events(operation)) == (asked, events)
    assert server.get("/v1/clusters") == {"clusters": []}
    assert server.events(server.begin_apply(cluster))[-1]["report"]["findings"] == []


def test_a_frozen_controller_buys_no_vm_after_its_cluster_is_deleted(tmp_path, database):
    with fake("hetzner", tmp_path) as cloud, ExitStack() as stack:
        frozen, later = (CloudCluster(tmp_path / name, [cloud]) for name in ("frozen", "later"))
        for cluster in (frozen, later):
            cluster.windlass.env |= database
        frozen.add_pool(cloud, "cp", "control-plane", 1)
        frozen.add_pool(cloud, "work", "worker", 40)
        server = stack.enter_context(serving(frozen.windlass))
        apply = stack.enter_context(server.client().start(*frozen.apply_command()))
        next(line for line in apply.progress_lines() if "set-firewall" in line)

        with server.frozen():
            later.delete()

        assert "interrupted" in apply.finish(expect=1).stderr
        assert (vms(cloud), later.windlass.cluster_names()) == ({}, [])


def test_two_fresh_runners_take_turns_with_no_server(tmp_path, database, hosts):
    first, second = (describe(Windlass(tmp_path / name, **database), hosts[:3]) for name in ("first", "second"))
    hosts[0].stall("wait-for-api")
    with first.windlass.start(*first.apply_command()) as one:
        eventually("the API is awaited", lambda: hosts[0].is_at("wait-for-api"))
        with second.windlass.start(*second.apply_command()) as two:
            assert "waiting for another operation" in next(two.progress_lines())
            hosts[0].stall()

            assert "demo is ready" in one.finish().stdout and "Nothing to do" in two.finish().stdout


def test_a_state_moves_whole_and_its_keys_are_sealed(tmp_path, database, database_server):
    old, new = Windlass(tmp_path / "state"), Windlass(tmp_path / "elsewhere", **database)
    with fleet(old, 2) as hosts:
        describe(old, hosts[:1]).apply()
        token = old.run("token", "create", "ci").stdout.strip()
        history = old.json("audit"), old.json("operation", "list")

        assert Windlass(old.state, **database).json("move-state")["clusters"] == 1

        assert (new.json("audit"), new.json("operation", "list")) == history
        assert "join" in str(describe(new, hosts).apply()["steps"])
    assert "has moved" in old.run("list", expect=2).stderr
    with serving(new) as server:
        assert server.ask("GET", "/v1/clusters", token=token).status == 200
    dump = database_server.dump(database)
    assert b"PRIVATE KEY" in (old.state / "windlass.db").read_bytes() and "BEGIN CERTIFICATE" in dump
    assert "PRIVATE KEY" not in dump and base64.b64encode(b"-----BEGIN PRIV").decode() not in dump


def test_what_is_wrong_with_the_database_is_named_without_its_password(tmp_path, database):
    Windlass(tmp_path / "state", **database).run("list")
    for change, code, cause in [
        ({"WINDLASS_SEAL_KEY": ""}, 2, "needs a seal key"),
        ({"WINDLASS_SEAL_KEY": "0" * 64}, 2, "seal key is not the one"),
        ({"WINDLASS_DATABASE": "postgres://u:hunter2@127.0.0.1:1/w"}, 1, "127.0.0.1:1/w: error communicating"),
        ({"WINDLASS_DATABASE": "postgres://u@127.0.0.1:1/w?sslpassword=hunter2"}, 1, "cannot reach"),
        ({"WINDLASS_DATABASE": "postgres://u:hunter2#@/w"}, 2, "percent-encode"),
    ]:
        said = Windlass(tmp_path / "state", **database | change).run("list", expect=code).stderr
        assert cause in said and "hunter2" not in said


def test_an_operation_outlives_a_connection_that_breaks_in_a_write(server, cluster, hosts, database, database_server):
    hosts[0].stall("wait-for-api")
    operation = server.begin_apply(cluster)
    eventually("the API is awaited", lambda: hosts[0].is_at("wait-for-api"))
    # The first write of the record after this ends its own connection.
    cut = """CREATE SEQUENCE writes;
        CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('writes') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF; RETURN NEW; END $$;
        CREATE TRIGGER cut BEFORE UPDATE ON clusters FOR EACH ROW EXECUTE FUNCTION cut()"""
    database_server.client("psql", database["WINDLASS_DATABASE"], "-c", cut)
    hosts[0].stall()

    assert server.events(operation)[-1]["report"]["findings"] == []
    assert "has stopped here" in server.log.read_text()


def test_a_controller_outlives_its_database_and_insists_on_tls_off_loopback(tmp_path):
    run("ip", "address", "add", "192.0.2.1/32", "dev", "lo")
    with postgres() as server, serving(Windlass(tmp_path / "state", **server.new_database())) as controller:
        assert controller.ask("GET", "/healthz", token="").status == 204
        server.control("stop", "--mode=fast")
        assert controller.ask("GET", "/healthz", token="").status == 500
        server.start("-c listen_addresses=192.0.2.1")

        assert controller.get("/v1/clusters") == {"clusters": []}
        remote = controller.windlass.env | {"WINDLASS_DATABASE": "postgres://windlass@192.0.2.1/postgres"}
        assert "TLS" in Windlass(tmp_path / "state", **remote).run("list", expect=1).stderr
