"""The API does what its document says."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from clouds.user import PROVIDERS, fake
from harness.serving import serving


@pytest.fixture
def server(windlass, tmp_path):
    """Every cloud is a fake."""
    with ExitStack() as stack:
        for provider in PROVIDERS:
            windlass.env |= stack.enter_context(fake(provider, tmp_path)).environment()
        yield stack.enter_context(serving(windlass))


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)], indirect=True)
def test_schemathesis_finds_no_error_and_no_mismatch(server, cluster, tmp_path):
    cluster.spec["protect"] = True
    operation = server.begin_apply(cluster)
    server.events(operation)
    spare = server.client().json("token", "create", "spare")["token"]["id"]
    variables = {"TOKEN": server.token, "OPERATION": operation, "SPARE_TOKEN": spare}
    command = [Path(sys.executable).with_name("st"), "--config-file", Path(__file__).with_name("schemathesis.toml")]

    result = subprocess.run(
        [*command, "run", f"{server.url}/v1/openapi.json"], cwd=tmp_path, env=variables, timeout=900
    )

    assert result.returncode == 0
    assert 'status="5' not in server.ask("GET", "/metrics").body.decode()
