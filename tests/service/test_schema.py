"""The cluster file's JSON Schema."""

import json

import jsonschema
import pytest
import yaml

from harness.cli import Windlass
from harness.lab import REPO


@pytest.fixture
def validator(tmp_path):
    schema = json.loads(Windlass(tmp_path / "state").run("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.fixture
def start(tmp_path):
    return yaml.safe_load(Windlass(tmp_path / "state").run("init").stdout)


def test_the_starting_file_and_the_examples_fit(validator, start):
    files = [*REPO.glob("examples/*.yaml"), REPO / "examples/terraform/cluster.yaml"]
    for document in [start, *(document for file in files for document in yaml.safe_load_all(file.read_text()))]:
        validator.validate(document)


@pytest.mark.parametrize(
    "mistake",
    [
        {"node": []},
        {"network": "flannel"},
        {"nodes": [{"name": "a", "role": "master"}]},
        {"kubelet": {"config": {"maxPods": "many"}}},
        {"pools": [{"provider": "azure"}]},
        {"kind": "ClusterConfiguration"},
    ],
)
def test_a_mistake_does_not(validator, start, mistake):
    assert not validator.is_valid(start | mistake)
