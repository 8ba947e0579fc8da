"""A running `windlass serve`."""

import http.client
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness.cli import Windlass
from harness.process import eventually

ADDRESS = "127.0.0.1:7440"


def list_clusters(headers: dict[str, str]) -> int | None:
    """The HTTP status, or None while nothing listens."""
    with closing(http.client.HTTPConnection(ADDRESS, timeout=10)) as connection:
        try:
            connection.request("GET", "/v1/clusters", headers=headers)
        except ConnectionRefusedError:
            return None
        return connection.getresponse().status


@contextmanager
def serving(windlass: Windlass, folder: Path) -> Iterator[tuple[str, Windlass]]:
    """Yields the URL, and a client that has the token but none of the server's state."""
    with windlass.start("serve", "--listen", ADDRESS):
        eventually("the controller listens", lambda: list_clusters({}), limit=30)
        token = (windlass.state / "api-token").read_text().strip()
        yield f"http://{ADDRESS}", Windlass(folder / "client-state", WINDLASS_TOKEN=token)
