"""A client that writes numbered ConfigMaps, and one that calls a Service of two replicas, while a test goes on."""

import base64
import http.client
import json
import ssl
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

import yaml

from harness.lab import Host
from harness.process import eventually
from harness.traffic import tcp_socket

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
WEB = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 5
      containers:
        - name: web
          image: lab.test/busybox:1
          command: [httpd, -f, -p, "8080", -h, /etc]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
          lifecycle: {preStop: {sleep: {seconds: 5}}} # until every kube-proxy knows that it is leaving
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 8080}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
"""


def admin_tls(control_plane: Host) -> ssl.SSLContext:
    config = yaml.safe_load(control_plane.read("/etc/kubernetes/admin.conf"))
    user, cluster = config["users"][0]["user"], config["clusters"][0]["cluster"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    with tempfile.NamedTemporaryFile() as pair:
        pair.writelines(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
        pair.flush()
        tls.load_cert_chain(pair.name)
    return tls


def start_web(control_plane: Host) -> str:
    """Gives the Service's address."""
    control_plane.run("kubectl", "apply", "-f", "-", stdin=WEB)
    control_plane.sh("kubectl rollout status deployment/web --timeout=90s")
    return control_plane.sh("kubectl get service web -o jsonpath={.spec.clusterIP}")


def stored_writes(control_plane: Host) -> set[str]:
    listed = json.loads(eventually("the API answers", lambda: control_plane.sh(f"kubectl get --raw {CONFIG_MAPS}")))
    return {item["metadata"]["name"] for item in listed["items"]}


class Load:
    def __init__(self, control_planes: list[Host], client: Host, prefix: str):
        self._client, self._prefix = client, prefix
        self._tls, self._service = admin_tls(control_planes[0]), start_web(control_planes[0])
        self.stopped = threading.Event()
        self.acknowledged: set[str] = set()
        self.answered = 0
        self.failed: list[str] = []
        eventually("the Service answers", lambda: self._call() is None)

    def write(self, host: Host) -> None:
        for number in count():
            if self.stopped.wait(0.5):
                return
            name = f"{self._prefix}-{host.name}-{number}"
            api = http.client.HTTPSConnection(host.address, 6443, timeout=3, context=self._tls)
            with suppress(OSError, http.client.HTTPException):
                body = json.dumps({"metadata": {"name": name}})
                api.request("POST", CONFIG_MAPS, body, {"Content-Type": "application/json"})
                if api.getresponse().status == http.HTTPStatus.CREATED:
                    self.acknowledged.add(name)
            api.close()

    def call(self) -> None:
        while not self.stopped.wait(0.05):
            if failure := self._call():
                self.failed.append(f"{time.strftime('%T')} {failure}")
            else:
                self.answered += 1

    def _call(self) -> str | None:
        try:
            with tcp_socket(self._client.namespace, 5) as client, client.makefile("rb") as stream:
                client.connect((self._service, 8080))
                client.sendall(b"GET /hostname HTTP/1.0\r\n\r\n")
                return None if b" 200 " in (answer := stream.read()) else repr(answer)
        except OSError as error:
            return repr(error)

    def assert_nothing_was_lost(self, control_plane: Host) -> None:
        print(f"{len(self.acknowledged)} writes acknowledged, {self.answered} requests answered")
        assert self.acknowledged and self.answered
        lost = self.acknowledged - stored_writes(control_plane)
        events = (
            "kubectl get events -A --sort-by .lastTimestamp -o custom-columns=:.lastTimestamp,:.source.host,:.message"
        )
        assert not (lost or self.failed), f"lost: {lost}; failed: {self.failed}\n{control_plane.sh(events)}"


@contextmanager
def under_load(control_planes: list[Host], client: Host, prefix: str = "write") -> Iterator[Load]:
    load = Load(control_planes, client, prefix)
    writers = [threading.Thread(target=load.write, args=[host]) for host in control_planes]
    threads = [*writers, threading.Thread(target=load.call)]
    for thread in threads:
        thread.start()
    try:
        yield load
    finally:
        load.stopped.set()
        for thread in threads:
            thread.join()
