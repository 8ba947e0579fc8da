"""The REST API of a running controller."""

from harness.cli import Windlass
from harness.lab import OWN_ADDRESS
from harness.serving import list_clusters, serving


def test_the_api_needs_the_token(site):
    with serving(site.windlass, site.folder) as (_, client):
        token = client.env["WINDLASS_TOKEN"]

        assert list_clusters({}) == 401
        assert list_clusters({"Authorization": f"Bearer {token[:-1]}"}) == 401
        assert list_clusters({"Authorization": f"Bearer {token}"}) == 200
        assert (site.windlass.state / "api-token").stat().st_mode & 0o077 == 0


def test_the_client_sends_its_token(site):
    with serving(site.windlass, site.folder) as (url, client):
        assert client.json("--server", url, "list") == {"clusters": []}

        refused = Windlass(client.state, WINDLASS_TOKEN="wrong").run("--server", url, "list", expect=None)
        assert refused.returncode != 0
        assert "token" in refused.stderr.lower()


def test_serve_listens_on_loopback_only(site):
    assert "loopback" in site.windlass.run("serve", "--listen", f"{OWN_ADDRESS}:7440", expect=2).stderr
