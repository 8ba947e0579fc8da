"""The web page, in Chromium."""

import pytest
from playwright.sync_api import expect

from harness.browser import chromium, log_in

HOSTILE = "<img src=x onerror=\"document.title='owned'\"></pre><script>document.title='owned'</script>"
expect.set_options(timeout=60_000)


@pytest.fixture
def database():
    return {}


@pytest.fixture
def page(server):
    """Fails a test in which a script fails, the policy has to step in, or anything is fetched from elsewhere."""
    troubles = []
    with chromium() as page:
        page.on("pageerror", troubles.append)
        page.on(
            "console", lambda it: it.type == "error" and "Failed to load" not in it.text and troubles.append(it.text)
        )
        page.on("request", lambda it: not it.url.startswith(server.url) and troubles.append(it.url))
        yield page
        assert (troubles, page.title(), page.locator("main img, main script").count()) == ([], "windlass", 0)


def test_it_needs_a_login_which_ends_with_its_token(page, server, cluster):
    cluster.apply()
    reader = server.client().json("token", "create", "viewer")

    log_in(page, server.url, "wröng")
    expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
    assert "demo" not in page.content()
    log_in(page, server.url, reader["secret"])

    expect(page.locator("#clusters tbody tr")).to_contain_text(["demoready3 of 3own hosts1.34.3"])
    assert page.context.cookies() == [] and reader["secret"] not in page.content() + page.url
    server.client().run("token", "revoke", reader["token"]["id"])
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    assert "demo" not in page.content()


def test_a_cluster_shows_its_findings_and_what_hosts_say_stays_text(page, server, cluster, hosts):
    for host in hosts:
        (host.root / "note").write_text(HOSTILE)
        (host.root / "log").write_text(HOSTILE)
    cluster.apply()
    (hosts[2].root / "hung").touch()
    log_in(page, server.url, server.token)

    page.locator("#clusters").get_by_role("link", name="demo").click()

    expect(page.locator("#nodes tbody tr")).to_have_count(3)
    status = cluster.status()
    (finding,) = status["findings"]
    for text in (finding["code"], finding["summary"], *finding["evidence"], finding["fix"].replace("`", "")):
        expect(page.locator("#findings")).to_contain_text(text)
    for text in ("Own hosts", f"note={HOSTILE}", status["nodes"][0]["certificatesEnd"][:10], "unreachable"):
        expect(page.locator("#nodes")).to_contain_text(text)
    page.get_by_label("Logs of node1").click()
    expect(page.locator("dialog pre")).to_have_text(HOSTILE)
    page.get_by_role("button", name="Close").click()
    (hosts[2].root / "hung").unlink()
    page.get_by_role("button", name="Diagnose").click()
    expect(page.locator("#causes")).to_contain_text("Found nothing wrong")


def test_a_timeline_is_live_with_a_lane_for_each_node_and_can_be_cancelled(page, server, cluster, hosts):
    (hosts[0].root / "log").write_text(HOSTILE)
    hosts[0].stall("claim")
    server.begin_apply(cluster)
    log_in(page, server.url, server.token)
    page.get_by_role("link", name="apply").click()
    first = page.locator("[data-node=node1]")

    expect(first.locator(".bar.running")).to_have_text(["claim"])
    expect(first.locator(".said")).to_have_text(f"claim: {HOSTILE}")
    expect(page.locator(".lane b")).to_have_text(["(cluster)", "node1", "node2", "node3"])
    hosts[0].stall("wait-for-api")
    expect(first.locator(".bar.running")).to_have_text(["wait-for-api"])
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Cancel").click()

    expect(page.locator("h1 .badge")).to_have_text("cancelled")
    expect(first.locator(".bar.stopped")).to_have_text(["wait-for-api"])
