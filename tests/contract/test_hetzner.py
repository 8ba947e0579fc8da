"""What is particular to Hetzner Cloud."""

import json

import pytest
import yaml

from clouds.hetzner import NETWORK, Fake
from clouds.model import Kind, State
from clouds.server import Response
from clouds.user import vms
from harness.cli import codes


@pytest.fixture
def cloud(tmp_path):
    with Fake(tmp_path) as cloud:
        yield cloud


def refusal(cluster, code="cloud-refused"):
    report = cluster.buy()
    assert set(codes(report)) == {code}
    return json.dumps(report["findings"])


def write_cli_toml(cluster, text):
    path = cluster.windlass.state.parent / ".config/hcloud/cli.toml"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    del cluster.windlass.env["HCLOUD_TOKEN"]
    return path


def intercept(cloud, answer):
    """`answer` may answer a request in the cloud's place."""
    handle = cloud.handle
    cloud.handle = lambda request: answer(request) or handle(request)


def test_the_token_and_the_endpoint_come_from_the_context_in_use(cloud, cluster, tmp_path):
    text = f"""
        active_context = "ours"
        preferences = {{endpoint = "{cloud.url}/v1"}}
        [[contexts]]
        name = "other"
        token = "wrong"
        [[contexts]]
        name = "ours"
        token = "{cloud.token}"
    """
    path, env = write_cli_toml(cluster, text), cluster.windlass.env
    del env["HCLOUD_ENDPOINT"]
    cluster.apply("--dry-run")

    env |= {"HCLOUD_CONFIG": str(path.rename(tmp_path / "moved.toml")), "HCLOUD_CONTEXT": "other"}
    assert "unauthorized" in refusal(cluster, "cloud-login-failed")
    env["HCLOUD_CONTEXT"] = "absent"
    assert "has no context" in refusal(cluster, "cloud-login-failed")
    env["HCLOUD_TOKEN"] = cloud.token
    cluster.apply("--dry-run")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "set HCLOUD_TOKEN"),
        (f'[[contexts]]\ntoken = "{Fake.SECRET}\n', "not TOML at line 2"),
        (f'active_context = "a"\ncontexts = [{{name = "a", token = "{Fake.SECRET}\\nx"}}]', "no token has"),
    ],
    ids=["none", "broken file", "broken token"],
)
def test_an_unusable_token_is_explained_and_not_quoted(cloud, cluster, text, words):
    write_cli_toml(cluster, text)

    shown = refusal(cluster, "cloud-login-failed")

    assert words in shown and cloud.SECRET not in shown
    assert cloud.requests == []


def test_a_read_only_token_is_named(cloud, cluster):
    cloud.read_only = True

    assert "token_readonly" in refusal(cluster, "cloud-login-failed")


def test_a_new_token_for_the_same_project_carries_on(cloud, cluster):
    cluster.buy()
    cloud.SECRET += "-new"
    cluster.windlass.env |= cloud.environment()

    cluster.delete()

    assert cloud.existing() == []


def test_a_region_is_a_location_or_those_of_a_network_zone_that_sell_the_size(cloud, cluster):
    cluster.spec["pools"][0] |= {"region": "hel1", "count": 3}
    cluster.spec["pools"][1] |= {"size": "CPX31"}
    cluster.buy()

    assert {(node.split("-")[0], vm.zone) for node, vm in vms(cloud).items()} == {("cp", "hel1"), ("work", "nbg1")}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"region": "europe"}, "there are ash, eu-central, fsn1"),
        ({"size": "cx33&page=2"}, "no server type cx33&page=2"),
        ({"region": "ash"}, "only in fsn1, hel1, nbg1"),
        ({"network": "../servers"}, "no network ../servers"),
        ({"network": NETWORK["name"], "region": "ash", "size": "cpx31"}, "no subnet in us-east"),
    ],
)
def test_what_hetzner_lacks_is_refused_before_any_change(cloud, cluster, fields, words):
    cluster.spec["pools"][1] |= fields

    assert words in refusal(cluster)
    assert cloud.changes() == []


def test_a_network_is_found_by_its_name_or_its_id(cloud, cluster):
    cluster.spec["pools"][0]["network"] = NETWORK["name"]
    cluster.spec["pools"][1]["network"] = str(NETWORK["id"])
    cluster.buy()

    assert [vm.data["networks"] for vm in vms(cloud).values()] == [[NETWORK["id"]]] * 3


def test_a_refused_server_leaves_no_address_to_bill(cloud, cluster):
    cluster.spec["pools"][1]["image"] = "debian-3"

    assert "image debian-3 not found" in json.dumps(cluster.buy()["findings"])
    assert [address.node for address in cloud.existing(Kind.ADDRESS)] == list(vms(cloud)) == ["cp-1"]


def test_an_address_whose_reply_is_lost_is_used_and_goes_with_its_server(cloud, cluster):
    def lose(request):
        cloud.reply_is_lost = request.method == "POST" and not cloud.existing(Kind.ADDRESS) and "_ips" in request.path

    intercept(cloud, lose)
    cluster.buy()
    cloud.destroy(vms(cloud)["cp-1"])

    assert len([item for item in cloud.items if item.kind is Kind.ADDRESS]) == 3
    assert sorted(address.node for address in cloud.existing(Kind.ADDRESS)) == ["work-1", "work-2"]


@pytest.mark.parametrize(("path", "kind"), [("/v1/servers", Kind.VM), ("/v1/firewalls", Kind.FIREWALL)])
def test_a_stranger_with_the_same_name_is_not_taken_for_ours(cloud, cluster, path, kind):
    strangers = []

    def come_first(request):
        if (request.method, request.path) == ("POST", path) and not strangers:
            strangers.append(cloud.add(kind, request.json()["name"], {}))

    intercept(cloud, come_first)

    assert "lacks this cluster's id" in json.dumps(cluster.buy()["findings"])
    cluster.delete()
    assert cloud.existing() == strangers and not strangers[0].rules


def test_a_server_that_lost_its_labels_is_not_taken_for_gone(cloud, cluster):
    cluster.buy()
    vms(cloud)["work-1"].tags.clear()

    cluster.delete()

    assert cloud.existing() == []


def test_a_list_that_shrinks_between_pages_is_read_again(cloud, cluster):
    tags = {"windlass-cluster": "lost", "windlass-cluster-id": "ab" * 12}
    first, *others = [cloud.add(Kind.VM, f"lost-{number}", tags) for number in range(3)]
    cloud.faults.page_size = 1

    def shrink(request):
        if (request.path, request.query.get("page")) == ("/v1/servers", "2"):
            first.state = State.GONE

    intercept(cloud, shrink)

    shown = cluster.windlass.run("orphans").stdout
    assert [vm for vm in [first, *others] if cloud.cloud_id(vm) in shown] == others


def test_the_root_password_never_shows_even_in_an_answer_that_cannot_be_read(cloud, cluster):
    handle = cloud.handle

    def garble(request):
        response = handle(request)
        if "root_password" in response.body and "work-1" in request.json()["name"]:
            response.body["server"]["id"] = cloud.ROOT_PASSWORD
        return response

    cloud.handle = garble
    result = cluster.windlass.run(*cluster.apply_command(), "--wait", "1s", expect=1)

    stored = b"".join(path.read_bytes() for path in cluster.windlass.state.rglob("*") if path.is_file())
    assert len(vms(cloud)) == 3
    assert cloud.ROOT_PASSWORD.encode() not in stored + (result.stdout + result.stderr).encode()


def test_ssh_keys_are_not_blocked_by_the_root_password(cloud, cluster):
    key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
    cluster.spec["pools"][0]["sshKeys"] = [key]
    cluster.buy()

    config = yaml.safe_load(vms(cloud)["cp-1"].user_data)
    assert config["ssh_authorized_keys"] == [key]
    assert (config["chpasswd"], config["ssh_pwauth"]) == ({"expire": False}, False)


def test_a_proxys_404_shows_neither_that_a_server_is_gone_nor_the_token(cloud, cluster):
    cluster.buy()
    vms(cloud)["work-1"].tags.clear()

    def proxy(request):
        if request.path.startswith("/v1/servers/"):
            return Response(404, f"no route for {request.headers['Authorization']}", "text/plain")

    intercept(cloud, proxy)

    shown = json.dumps(cluster.delete(expect=1))
    assert "no route" in shown and cloud.SECRET not in shown
    assert cluster.windlass.cluster_names() == ["demo"]


def test_more_sources_than_a_firewall_takes_are_refused(cloud, cluster):
    cluster.spec["allowFrom"] = [f"192.0.2.{2 * number}/32" for number in range(50)]
    cluster.spec["pools"][1]["ports"] = list(range(8000, 8020, 2))

    assert "11 rules with 550 sources" in refusal(cluster)


def test_many_nodes_fit_the_rules_and_the_hourly_allowance(cloud, cluster):
    addresses = cloud.addresses
    # No two are neighbours, so none can share a range.
    cloud.addresses = lambda vm: (f"127.70.{vm.number % 256}.1", addresses(vm)[1])
    cluster.spec["pools"][1]["count"] = 109
    # The first may give up on the control plane before the last workers have their addresses.
    for _ in range(2):
        cluster.buy()

    made = vms(cloud)
    let_in = {rule.source for firewall in made["cp-1"].firewalls for rule in firewall.rules if rule.protocol == "udp"}
    assert len(made) == 110 and let_in == {f"{vm.public_ip}/32" for vm in made.values()}
    cluster.delete()
    assert cloud.existing() == [] and len(cloud.requests) < 1200
