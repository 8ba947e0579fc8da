"""NetworkPolicy, with real pods on two workers and in both address families."""

import json
from collections.abc import Callable
from ipaddress import ip_address
from itertools import product

import pytest

from harness.cluster import cluster_configuration
from harness.lab import AGENT_PORT, Host
from harness.probes import LISTEN, PORTS, Place, alone, apply, connect, pod, running
from harness.process import eventually
from harness.traces import traces

pytestmark = pytest.mark.long
NETWORK = "mesh"
POD_SUBNETS = ("10.244.0.0/16", "fd10:244::/56")
NEAR, FAR = Host(2), Host(3)
PODS = [
    pod("server", NEAR, web=81),
    pod("near", NEAR, role="client"),
    pod("far", FAR, web=82, role="client"),
    pod("stranger", FAR, "other", role="client"),
    pod("guest", NEAR, "other"),
]
UNIT = "windlass-policy.service"


@pytest.fixture(scope="module")
def cluster(shared_site):
    cluster = shared_site.describe(1, 2)
    cluster.spec["network"] = NETWORK
    subnets = {"podSubnet": ",".join(POD_SUBNETS), "serviceSubnet": "10.96.0.0/16,fd10:96::/112"}
    cluster.documents.append(cluster_configuration(networking=subnets))
    cluster.apply()
    return cluster


@pytest.fixture(scope="module")
def pods(cluster):
    other = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other", "labels": {"team": "b"}}}
    ports = [{"name": f"p{port}", "port": port + 8000, "targetPort": port} for port in PORTS]
    spec = {"selector": {"name": "server"}, "ipFamilyPolicy": "RequireDualStack", "ports": ports}
    apply(cluster, other, {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "server"}, "spec": spec})
    eventually("the namespace takes pods", lambda: cluster.get("serviceaccount", "default", "-n", "other"))
    apply(cluster, *PODS)
    return running(cluster, *PODS)


def policy(name: str, selected: str | None, **spec: object) -> dict:
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name},
        "spec": {"podSelector": {"matchLabels": {"name": selected}} if selected else {}, **spec},
    }


def into_server(*rules: dict) -> dict:
    return policy("main", "server", policyTypes=["Ingress"], ingress=rules)


def out_of_near(*rules: dict) -> dict:
    return policy("main", "near", policyTypes=["Egress"], egress=rules)


CLIENTS = {"podSelector": {"matchLabels": {"role": "client"}}}
TEAM_B = {"namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "In", "values": ["b"]}]}}
DENY_ALL = policy("main", None, policyTypes=["Ingress", "Egress"])


def wrong_verdicts(cluster, pods: dict[str, Place], allows: Callable[[str, str, int], bool]) -> list[tuple]:
    """Tries every port from every pod to every pod, and to the server's Service, which must make no difference."""
    targets = [(name, address, 0) for name, place in pods.items() for address in place.addresses]
    targets += [("server", address, 8000) for address in cluster.get("service", "server")["spec"]["clusterIPs"]]
    cases = {
        (pods[source], address, port + shift): (source, target, port)
        for source, (target, address, shift), port in product(pods, targets, PORTS)
    }
    found = connect(list(cases))
    return [
        (source, target, *probe[1:], found[probe])
        for probe, (source, target, port) in cases.items()
        if found[probe] != (source == target or allows(source, target, port))
    ]


def assert_table(cluster, pods: dict[str, Place], allows: Callable[[str, str, int], bool], limit: float = 8) -> None:
    def holds() -> bool:
        assert wrong_verdicts(cluster, pods, allows) == []
        return True

    eventually("the truth table holds", holds, limit)


def only_from(*sources: str) -> Callable[[str, str, int], bool]:
    return lambda source, target, _: target != "server" or source in sources


def only_outsiders(source: str, target: str, _: int) -> bool:
    return {source, target} <= {"stranger", "guest"}


TABLE = {
    "allow all": (into_server({}), lambda *_: True),
    "default deny": (DENY_ALL, only_outsiders),
    "pod selector": (into_server({"from": [CLIENTS]}), only_from("near", "far")),
    "namespace selector": (into_server({"from": [TEAM_B]}), only_from("stranger", "guest")),
    "both selectors": (into_server({"from": [CLIENTS | TEAM_B]}), only_from("stranger")),
    "named port and range": (
        into_server(
            {"ports": [{"port": "web"}, {"port": 82, "endPort": 83}, {"protocol": "UDP"}, {"protocol": "SCTP"}]}
        ),
        lambda _, target, port: target != "server" or port != 80,
    ),
    "egress to named ports": (
        out_of_near({"to": [{"podSelector": {}}], "ports": [{"port": "web"}]}),
        lambda source, target, port: source != "near" or (target, port) in {("server", 81), ("far", 82)},
    ),
}


@pytest.mark.parametrize("row", TABLE)
def test_truth_table(cluster, pods, row):
    manifest, allows = TABLE[row]
    apply(cluster, manifest)
    assert_table(cluster, pods, allows)


def test_blocks_with_exceptions_overlap(cluster, pods):
    holes = zip(pods["far"].addresses, pods["near"].addresses, strict=True)
    blocks = [{"cidr": all_, "except": [*map(alone, hole)]} for all_, hole in zip(POD_SUBNETS, holes, strict=True)]
    blocks += [{"cidr": alone(address)} for name in ("near", "guest") for address in pods[name].addresses]
    apply(cluster, into_server({"from": [{"ipBlock": block} for block in blocks]}))
    assert_table(cluster, pods, only_from("near", "stranger", "guest"))


def test_a_label_change_takes_effect(cluster, pods):
    apply(cluster, into_server({"from": [CLIENTS]}))
    cluster.kubectl("label", "pod", "far", "role-")
    assert_table(cluster, pods, only_from("near"))
    cluster.kubectl("label", "pod", "far", "role=client")
    assert_table(cluster, pods, only_from("near", "far"))


def test_a_node_reaches_its_pods_but_they_need_a_rule_to_reach_it(cluster, pods):
    near = pods["near"]
    up = [(near, address, AGENT_PORT) for address in (NEAR.address, "fd18::2")]
    down = [(Place(NEAR, ()), address, 80) for address in near.addresses]
    others = [(Place(FAR, ()), address, 80) for address in near.addresses]
    device = NEAR.sh(f"ip -o route show {near.addresses[0]}").split()[2]
    (link,) = json.loads(NEAR.sh(f"ip -j -6 address show {device}"))
    (local,) = (entry["local"] for entry in link["addr_info"] if entry["scope"] == "link")
    probes = [*up, *down, *others, (near, f"{local}%eth0", AGENT_PORT)]

    def connected() -> set:
        near.sh("ip neighbour flush all")
        return {probe for probe, passed in connect(probes).items() if passed}

    apply(cluster, DENY_ALL)
    eventually("only the pod's own node passes", lambda: connected() == {*down}, 8)
    apply(cluster, out_of_near({"to": [{"ipBlock": {"cidr": alone(address)}} for _, address, _ in up]}))
    eventually("the rule opens the node", lambda: connected() == {*up, *down, *others}, 8)


def test_a_pod_gains_nothing_from_another_source_address(cluster, pods):
    apply(cluster, into_server({"from": [CLIENTS]}))
    assert_table(cluster, pods, only_from("near", "far"))
    server = pods["server"]

    def arrived() -> int:
        counters = server.sh("nstat -asz UdpNoPorts Udp6NoPorts").splitlines()[1:]
        return sum(int(line.split()[1]) for line in counters)

    def send(sender: str, source: str) -> None:
        for own, target in zip(pods[source].addresses, server.addresses, strict=True):
            ends = f"UDP6:[{target}]:9,bind=[{own}]" if ":" in own else f"UDP4:{target}:9,bind={own}"
            pods[sender].sh(f"echo | socat -u - '{ends},ip-transparent'")

    before = arrived()
    send("guest", "near")
    send("guest", "far")
    send("near", "near")
    eventually("the honest packets arrive", lambda: arrived() >= before + 2, 5)
    assert arrived() == before + 2


def coming_address(place: int) -> str:
    """They are handed out in order."""
    return str(ip_address(NEAR.read("/run/windlass-leases/windlass/last_reserved_ip.0")) + place)


def test_a_new_pod_is_closed_from_its_first_moment_and_needs_no_second_try(cluster, pods):
    apply(cluster, into_server({}))
    guest = pods["guest"]
    address = coming_address(1)
    knock = ["nsenter", f"--net={guest.network}", "ping", "-q", "-i", "0.005", address]
    NEAR.run("systemd-run", "--unit=knock", "-p", "KillSignal=SIGINT", *knock)
    first_acts = "; ".join(
        f"(timeout 0.9 nc {pods[name].addresses[0]} 80 -e true && echo {name} open || echo {name} shut) & true"
        for name in ("guest", "near")
    )
    new = pod("new", NEAR, script=f"{first_acts}; wait; {LISTEN}")

    apply(cluster, policy("new", "new", policyTypes=["Ingress", "Egress"], egress=[{"to": [CLIENTS]}]), new)

    assert running(cluster, new)["new"].addresses[0] == address
    eventually("it has tried both", lambda: len(cluster.kubectl("logs", "new").splitlines()) >= 2, 10)
    assert {"guest shut", "near open"} <= set(cluster.kubectl("logs", "new").splitlines())
    NEAR.sh("systemctl stop knock")
    summary = eventually("ping sums up", lambda: NEAR.sh("journalctl -u knock -o cat | grep transmitted"), 5)
    assert " 0 received" in summary and int(summary.split()[0]) > 20
    assert NEAR.sh(f"ping -c1 -w2 {address}")


def test_a_reused_address_inherits_no_connection(cluster, pods):
    address, kept = coming_address(1), coming_address(50)
    for source in (address, kept):
        NEAR.sh(f"conntrack -I -p udp -s {source} -d {FAR.address} --sport 7 --dport 7 -t 100 -u SEEN_REPLY")
    heir = pod("heir", NEAR)

    apply(cluster, heir)

    assert running(cluster, heir)["heir"].addresses[0] == address
    (left,) = NEAR.sh("conntrack -L -p udp --sport 7").splitlines()
    assert f"src={kept} " in left


def test_rules_outlast_the_service_and_come_back_after_a_flush(cluster, pods):
    apply(cluster, into_server({"from": [CLIENTS]}))
    expected = only_from("near", "far")
    assert_table(cluster, pods, expected)

    NEAR.sh(f"kill -9 {NEAR.unit(UNIT, 'MainPID')}")
    assert wrong_verdicts(cluster, pods, expected) == []
    eventually("it runs again", lambda: NEAR.unit(UNIT, "ActiveState") == "active", 5)
    NEAR.sh("nft flush table inet windlass-policy")
    assert_table(cluster, pods, expected)

    NEAR.sh(f"systemctl stop {UNIT}")
    late = pod("late", NEAR)
    apply(cluster, late)
    assert wrong_verdicts(cluster, pods, expected) == []
    (finding,) = cluster.windlass.json("doctor", "demo", expect=1)["findings"]
    assert (finding["code"], finding["node"]) == ("network-drifted", NEAR.name) and UNIT in finding["summary"]
    assert cluster.get("pod", "late")["status"]["phase"] == "Pending"
    cluster.apply()
    running(cluster, late)
    assert cluster.apply()["steps"] == []


def test_many_policies_hold_through_an_outage_of_the_api_and_are_followed_after_it(cluster, pods):
    # More than a page of them, with the one that decides on the last.
    fillers = [
        policy(f"a{n}", "server", ingress=[{"from": [CLIENTS], "ports": [{"port": 1000 + n}]}]) for n in range(260)
    ]
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": fillers})
    cluster.kubectl("create", "--validate=false", "-f", "-", stdin=listing)
    apply(cluster, into_server({"from": [TEAM_B]}))
    assert_table(cluster, pods, only_from("stranger", "guest"))

    cluster.hosts[0].signal_container("kube-apiserver", "KILL")
    NEAR.sh(f"systemctl restart {UNIT}")
    probes = {name: (pods[name], pods["server"].addresses[0], 80) for name in ("near", "guest")}
    assert connect([*probes.values()]) == {probes["near"]: False, probes["guest"]: True}

    eventually("the API is back", lambda: apply(cluster, into_server({"from": [CLIENTS]})) is None)
    assert_table(cluster, pods, only_from("near", "far"), 30)


def test_policies_hold_after_a_reboot(cluster, pods):
    apply(cluster, into_server({"from": [TEAM_B]}))
    NEAR.power_off()
    NEAR.power_on()

    def restarted() -> bool:
        found = cluster.get("pods", "-A", "-l", "name in (server, near, guest)")["items"]
        states = [item["status"]["containerStatuses"][0] for item in found]
        return all(state["restartCount"] and state["ready"] for state in states)

    eventually("the pods are started again", restarted, 60)
    assert_table(cluster, running(cluster, *PODS), only_from("stranger", "guest"), 30)


def test_delete_needs_no_service_and_leaves_nothing(cluster, pods):
    NEAR.sh(f"systemctl stop {UNIT}")
    cluster.delete()
    assert [traces(host) for host in cluster.hosts] == [{}, {}, {}]
