"""The faults of tests/faults.toml, and windlass's verdict on them."""

import json
import re
import time
import tomllib
from dataclasses import dataclass
from typing import Literal

import yaml

from harness.cluster import KUBE_PROXY, Cluster
from harness.lab import REPO, Host


@dataclass(frozen=True)
class Verdict:
    exit_code: int
    seconds: float
    report: dict

    @property
    def first(self) -> dict | None:
        return next(iter(self.report.get("findings", [])), None)

    @property
    def code(self) -> str:
        return self.first["code"] if self.first else f"exit-{self.exit_code}"


@dataclass(frozen=True)
class Fault:
    """The head of tests/faults.toml explains the fields."""

    name: str
    when: Literal["before", "after"]
    expect: Literal["repair", "name"]
    match: str | None = None
    beforehand: bool = False
    host: int | list[int] = 1
    inject: str = ""
    undo: str = ""
    documents: str = ""
    source: str | None = None

    @property
    def hosts(self) -> list[Host]:
        return [Host(number) for number in (self.host if isinstance(self.host, list) else [self.host])]

    def break_hosts(self) -> None:
        for host in self.hosts:
            host.sh(self.inject)

    def mend_hosts(self) -> None:
        for host in self.hosts:
            host.sh(self.undo)

    def added_to(self, documents: list[dict]) -> list[dict]:
        """kubeadm takes one document of a kind, so the fault's fields join those of the same kind."""
        by_kind: dict[str, dict] = {}
        for document in [*documents, *yaml.safe_load_all(self.documents)]:
            by_kind.setdefault(document["kind"], {}).update(document)
        return list(by_kind.values())

    def plant(self, cluster: Cluster) -> None:
        self.break_hosts()
        cluster.documents = self.added_to([KUBE_PROXY])

    def remove(self, cluster: Cluster) -> None:
        self.mend_hosts()
        cluster.documents = [KUBE_PROXY]

    def verdict(self, cluster: Cluster) -> Verdict:
        command = cluster.apply_command() if self.when == "before" else ["doctor", cluster.name]
        start = time.monotonic()
        result = cluster.windlass.run(*command, "-o", "json", expect=None)
        return Verdict(result.returncode, time.monotonic() - start, json.loads(result.stdout))

    def is_named_in(self, text: str) -> bool:
        return self.match is not None and re.search(self.match, text, re.IGNORECASE) is not None

    def is_named_by(self, finding: dict | None) -> bool:
        return finding is not None and self.is_named_in(json.dumps(finding, ensure_ascii=False))


FAULTS = {
    name: Fault(name, **fields) for name, fields in tomllib.loads((REPO / "tests/faults.toml").read_text()).items()
}
