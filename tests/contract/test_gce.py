"""What is particular to Google Compute Engine."""

import json

import pytest

from clouds.gce import REGION, ZONES, ApiError, Fake
from clouds.model import Kind
from clouds.user import ALLOWED, vms
from harness.cli import codes

NODES = ["cp-1", "work-1", "work-2"]
FRIEND, STRANGER = ALLOWED.removesuffix("/32"), "198.51.100.9"


@pytest.fixture
def cloud(tmp_path):
    with Fake(tmp_path) as cloud:
        yield cloud


def failure(report, code):
    assert code in codes(report)
    return json.dumps([finding for finding in report["findings"] if finding["code"] == code])


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


@pytest.fixture
def env(cluster):
    """The controller's variables, with no token and no project."""
    del cluster.windlass.env["CLOUDSDK_AUTH_ACCESS_TOKEN"], cluster.windlass.env["CLOUDSDK_CORE_PROJECT"]
    return cluster.windlass.env


def test_a_service_account_key_gives_the_project_and_one_token_for_all_requests(cloud, cluster, env, tmp_path):
    env["GOOGLE_APPLICATION_CREDENTIALS"] = write(tmp_path / "key.json", json.dumps(cloud.service_account_key()))

    cluster.buy()

    assert (sorted(vms(cloud)), cloud.tokens_issued) == (NODES, 1)
    cloud.faults.revoked = True
    assert "invalid_grant" in failure(cluster.delete(expect=1), "cloud-login-failed")


def test_gclouds_login_uses_its_active_project_and_not_the_quota_project(cloud, cluster, env, tmp_path):
    del env["CLOUDSDK_CONFIG"]
    folder, login = tmp_path / "ours/.config/gcloud", cloud.user_credentials() | {"quota_project_id": "payer"}
    write(folder / "application_default_credentials.json", json.dumps(login))
    assert "set GOOGLE_CLOUD_PROJECT" in failure(cluster.buy(), "cloud-login-failed")

    write(folder / "active_config", "work\n")
    write(folder / "configurations/config_default", "[core]\nproject = other\n")
    write(folder / "configurations/config_work", f"[billing]\nproject = payer\n\n[core]\nproject = {cloud.project}\n")
    cluster.apply("--dry-run")

    assert cloud.requests[-1].headers["X-Goog-User-Project"] == "payer"
    env["CLOUDSDK_ACTIVE_CONFIG_NAME"] = "default"
    assert "projects/other" in failure(cluster.buy(), "cloud-login-failed")


def test_the_fakes_metadata_server_is_asked_only_when_it_is_not_switched_off(cloud, cluster, env):
    assert "gcloud auth application-default login" in failure(cluster.buy(), "cloud-login-failed")
    assert cloud.requests == []

    del env["NO_GCE_CHECK"]
    cluster.apply("--dry-run")

    assert cloud.tokens_issued == 1


@pytest.mark.parametrize(
    "fields",
    [{"type": Fake.SECRET}, {"private_key": Fake.SECRET}, {"client_email": [Fake.SECRET]}],
    ids=["type", "key", "email"],
)
def test_a_broken_key_is_not_quoted_and_no_other_login_is_tried(cloud, cluster, env, tmp_path, fields):
    key = cloud.service_account_key() | fields
    env["GOOGLE_APPLICATION_CREDENTIALS"] = write(tmp_path / "key.json", json.dumps(key))
    write(tmp_path / "gcloud/application_default_credentials.json", json.dumps(cloud.user_credentials()))

    assert cloud.SECRET not in failure(cluster.buy(), "cloud-login-failed")
    assert cloud.requests == []


def test_a_vm_is_made_as_its_pool_says(cloud, cluster):
    account = f"nodes@{cloud.project}.iam.gserviceaccount.com"
    cluster.spec["pools"][1] |= {"size": "n4-standard-2", "disk": 50, "serviceAccount": account}
    cluster.buy()

    made = vms(cloud)
    plain, special = (made[node].data["body"] for node in ("cp-1", "work-1"))
    assert plain["disks"][0]["initializeParams"]["diskType"].endswith("/pd-balanced")
    assert special["disks"][0]["initializeParams"]["diskSizeGb"] == "50"
    assert [[each["email"] for each in body["serviceAccounts"]] for body in (plain, special)] == [[], [account]]
    assert sorted(made[node].zone for node in NODES[1:]) == ZONES[1:]


@pytest.mark.skipif("config.getoption('postgres')", reason="it reads the ledger, which is sealed there")
def test_the_provider_id_names_the_project_the_zone_and_the_vm(cloud, cluster):
    cluster.buy()

    vm = vms(cloud)["cp-1"]
    stored = b"".join(path.read_bytes() for path in cluster.windlass.state.rglob("*") if path.is_file())
    assert f'"gce://{cloud.project}/{vm.zone}/{vm.name}"'.encode() in stored


@pytest.mark.parametrize(
    ("written", "network", "subnetwork"),
    [
        ("single", "single", "only"),
        ("back", "double", "back"),
        (f"projects/fake-project-1/regions/{REGION}/subnetworks/front", "double", "front"),
    ],
)
def test_a_network_or_a_subnetwork_is_named(cloud, cluster, written, network, subnetwork):
    for pool in cluster.spec["pools"]:
        pool["network"] = written
    cluster.buy()

    vm = vms(cloud)["work-1"]
    assert vm.data["network"] == f"global/networks/{network}"
    assert vm.data["body"]["networkInterfaces"][0]["subnetwork"].endswith(f"/{subnetwork}")
    assert cloud.admits(vm, FRIEND, 7443)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"network": "double"}, "front, back"),
        ({"network": "absent"}, "has no network absent"),
        ({"network": "projects/host/global/networks/default"}, "Shared VPC"),
        ({"size": "../../instances#"}, "has the machine type ../../instances#"),
        ({"region": "mars-north1"}, "notFound"),
    ],
)
def test_what_the_project_lacks_is_refused_before_anything_is_made(cloud, cluster, fields, words):
    cluster.spec["pools"][1] |= fields

    assert words in failure(cluster.buy(), "cloud-refused")
    assert cloud.changes() == []


def test_the_default_networks_stock_rules_do_not_reach_the_vms(cloud, cluster):
    other = cloud.add(Kind.VM, "other", {}, data={"network": "global/networks/default"})
    cluster.spec["allowFrom"].append("2001:db8::/32")
    cluster.buy()

    vm = vms(cloud)["cp-1"]
    assert cloud.admits(other, STRANGER, 22) and cloud.admits(other, "10.128.0.9", 2379)
    assert not any(cloud.admits(vm, source, port) for source in (STRANGER, "10.128.0.9") for port in (22, 2379, 6443))
    assert cloud.admits(vm, FRIEND, 6443) and cloud.admits(vm, "2001:db8::1", 6443)


def test_a_port_that_leaves_the_file_is_closed(cloud, cluster):
    cluster.spec["pools"][1]["publicPorts"] = [80, 443]
    cluster.buy()
    cluster.spec["pools"][1]["publicPorts"] = [443]
    cluster.buy()

    assert [cloud.admits(vms(cloud)["work-1"], STRANGER, port) for port in (80, 443)] == [False, True]


def test_a_strangers_rule_with_a_similar_name_is_left_alone(cloud, cluster):
    cluster.spec["pools"][1]["publicPorts"] = [80]
    cluster.buy()
    strangers = [cloud.add(Kind.FIREWALL, f"{rule.name}--mine"[:63], {}) for rule in cloud.existing(Kind.FIREWALL)]
    cluster.spec["pools"][1]["publicPorts"] = [443]

    cluster.buy()
    cluster.delete()

    assert cloud.existing() == strangers


def test_a_create_that_fails_after_its_200_is_named_and_resumes(cloud, cluster):
    cloud.early_waits = 1
    cloud.late_failures = [ApiError(503, "ZONE_RESOURCE_POOL_EXHAUSTED", "The zone is full.")] * 99

    assert "ZONE_RESOURCE_POOL_EXHAUSTED: The zone is full." in failure(cluster.buy(), "cloud-quota")
    assert vms(cloud) == {}
    cloud.late_failures = []
    assert set(codes(cluster.buy())) == {"host-unreachable"}
    assert len(vms(cloud)) == 3


def test_a_passing_failure_is_not_replayed_for_ever_by_its_request_id(cloud, cluster):
    cloud.late_failures = [ApiError(403, "RESOURCE_OPERATION_RATE_EXCEEDED", "Too frequent operations.")]

    assert set(codes(cluster.buy())) == {"host-unreachable"}
    assert (sorted(vms(cloud)), cloud.late_failures) == (NODES, [])


@pytest.mark.parametrize("remembered", [True, False], ids=["by request id", "by name"])
def test_a_repeated_create_is_known(cloud, cluster, remembered):
    cloud.faults.lost_replies, cloud.faults.lag = 3, 0.6
    cloud.remembers_requests = remembered

    assert set(codes(cluster.buy())) == {"host-unreachable"}

    inserts = [request for request in cloud.changes() if request.path.endswith("/instances")]
    assert len(inserts) > len({request.query["requestId"] for request in inserts}) == len(vms(cloud)) == 3


def test_a_deletion_that_fails_after_its_200_is_given_in_the_clouds_words(cloud, cluster):
    cluster.buy()
    cloud.late_failures = [ApiError(503, "INTERNAL_ERROR", "Please try again.")] * 999

    assert "INTERNAL_ERROR: Please try again." in failure(cluster.delete(expect=1), "resource-not-removed")
    cloud.late_failures = []
    cluster.delete()
    assert cloud.existing() == []


def test_a_vm_that_is_slow_to_shut_down_is_waited_for(cloud, cluster):
    cluster.buy()
    cloud.TRANSITION = 4

    cluster.delete()

    assert cloud.existing() == []


def test_deletion_protection_is_told_from_other_refusals(cloud, cluster):
    cluster.buy()
    vms(cloud)["work-1"].protected = True

    assert "protected against deletion" in failure(cluster.delete(expect=1), "resource-protected")


def test_a_vm_that_has_lost_its_labels_is_not_taken_to_be_gone(cloud, cluster):
    cluster.buy()
    vm = vms(cloud)["work-1"]
    vm.tags.clear()

    cluster.buy()

    assert len(cloud.existing(Kind.VM)) == 3


def test_a_namesake_of_a_deleted_vm_is_left_alone(cloud, cluster):
    cluster.buy()
    vm = vms(cloud)["work-1"]
    cloud.destroy(vm)
    namesakes = [cloud.add(kind, vm.name, {}, zone=vm.zone) for kind in (Kind.VM, Kind.DISK)]

    cluster.delete()

    assert cloud.existing() == namesakes


def test_an_unreachable_zone_holds_up_a_delete_only_in_its_own_region(cloud, cluster):
    cluster.buy()
    cloud.unreachable_zones = [ZONES[2]]

    assert ZONES[2] in json.dumps(cluster.delete(expect=1)["findings"])
    assert cluster.windlass.cluster_names() == ["demo"]
    cloud.unreachable_zones = ["asia-east1-a"]
    cluster.delete()
    assert cloud.existing() == []
