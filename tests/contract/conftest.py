from functools import cache

import pytest

from clouds.user import PROVIDERS, CloudCluster, fake
from harness.cli import Windlass
from harness.lab import loopback_alone
from harness.postgres import postgres


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep every state in PostgreSQL")


@pytest.fixture(scope="session", autouse=True)
def store(request):
    if request.config.getoption("postgres"):
        with postgres() as server:
            Windlass.database_of = staticmethod(cache(lambda _: server.new_database()))
            yield
    else:
        yield


@pytest.fixture(autouse=True)
def only_loopback():
    with loopback_alone():
        yield


@pytest.fixture(params=PROVIDERS)
def cloud(request, tmp_path):
    """A file for one cloud overrides this."""
    with fake(request.param, tmp_path) as cloud:
        yield cloud


@pytest.fixture
def cluster(cloud, tmp_path):
    """One control plane and two workers, not yet bought."""
    cluster = CloudCluster(tmp_path / "ours", [cloud])
    cluster.add_pool(cloud, "cp", "control-plane", 1)
    cluster.add_pool(cloud, "work", "worker", 2)
    return cluster
