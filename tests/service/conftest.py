import pytest

from clouds.user import NO_METADATA
from harness.cli import Windlass
from harness.fleet import describe, fleet
from harness.lab import loopback_alone
from harness.postgres import postgres
from harness.serving import serving


@pytest.fixture(autouse=True)
def only_loopback():
    with loopback_alone():
        yield


@pytest.fixture(scope="session")
def database_server():
    with postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """As variables. A file that is about one of the two overrides this."""
    return request.getfixturevalue("database_server").new_database() if request.param == "postgres" else {}


@pytest.fixture
def windlass(tmp_path, database):
    return Windlass(tmp_path / "state", **database, **NO_METADATA, USER="operator")


@pytest.fixture
def server(windlass):
    with serving(windlass, "--look-every", "5s") as server:
        yield server


@pytest.fixture
def hosts(windlass):
    with fleet(windlass, 4) as hosts:
        yield hosts


@pytest.fixture
def cluster(windlass, hosts):
    """One control plane and two workers, not yet applied."""
    return describe(windlass, hosts[:3])
