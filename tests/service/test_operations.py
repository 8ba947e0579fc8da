"""Operations outlive their client and their controller, and can be cancelled."""

from harness.fleet import describe
from harness.process import eventually
from harness.serving import serving


def test_an_operation_is_cancelled_and_the_same_command_finishes_its_job(server, cluster, hosts):
    cluster.windlass = server.client()
    hosts[0].stall("claim")
    with cluster.windlass.start(*cluster.apply_command()) as apply:
        cancel = next(apply.progress_lines()).split("windlass ")[1].split()
        eventually("the host is claimed", lambda: hosts[0].is_at("claim"))

        assert cluster.windlass.json(*cancel)["state"] == "cancelled"

        assert "cancelled" in apply.finish(expect=1).stderr
    assert [name for name, _ in hosts[0].operations()] == ["claim"]
    hosts[0].stall()
    cluster.apply()
    assert cluster.status()["phase"] == "ready"
    assert [it["state"] for it in cluster.windlass.json("operation", "list")["operations"]] == [
        "succeeded",
        "cancelled",
    ]


def test_a_controller_that_restarts_finishes_its_operation_and_the_client_hears_of_it(windlass, cluster, hosts):
    hosts[0].stall("wait-for-api")
    with serving(windlass, listen="127.0.0.1:7440") as first, first.client().start(*cluster.apply_command()) as apply:
        eventually("the API is awaited", lambda: hosts[0].is_at("wait-for-api"))
        first.process.kill()
        hosts[0].stall()

        with serving(windlass, listen="127.0.0.1:7440") as second:
            assert "demo is ready" in apply.finish().stdout
            (operation,) = second.get("/v1/operations")["operations"]
            events = second.events(operation["id"])

            assert second.events(operation["id"], 7) == events[7:]
            times = [event["progress"]["atMs"] for event in events[:-1]]
            assert times == sorted(times) and "taken over" in str(events)


def test_a_command_that_is_killed_stays_stopped(server, cluster, hosts):
    hosts[0].stall("claim")
    with cluster.windlass.start(*cluster.apply_command()):
        eventually("the host is claimed", lambda: hosts[0].is_at("claim"))
        (operation,) = server.get("/v1/operations")["operations"]
    hosts[0].stall()

    assert server.events(operation["id"])[-1]["error"]["code"] == "interrupted"
    assert cluster.status()["phase"] == "creating"


def test_agents_that_hang_hold_up_no_other_cluster(server, cluster, hosts):
    cluster.windlass = server.client()
    cluster.apply()
    for host in hosts[:3]:
        (host.root / "hung").touch()
    stuck = server.begin_apply(cluster)

    other = describe(server.client(), hosts[3:], "other")
    other.apply()

    assert other.status()["phase"] == "ready"
    assert server.get(f"/v1/operations/{stuck}")["state"] == "running"
