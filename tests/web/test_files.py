import json
import re

from tests.server import ROOT

WEB = ROOT / "app/web"


def test_the_policy_allows_nothing_inline_and_its_nonce_is_used_once(client):
    pages = [client.get("/") for _ in range(2)]
    policies = [page.headers["content-security-policy"] for page in pages]
    assert policies[0] != policies[1]
    for page, policy in zip(pages, policies, strict=True):
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert "unsafe" not in policy
        (nonce,) = re.findall("'nonce-([^']+)'", policy)
        assert f'nonce="{nonce}"' in page.text
    assert client.get("/static/index.html").headers["content-security-policy"].startswith("default-src 'none';")


def test_the_editors_licences_are_those_of_the_pinned_versions():
    pinned = json.loads((ROOT / "scripts/editor/package.json").read_text())["dependencies"]
    licensed = re.findall(r"^== (\S+) (\S+)$", (WEB / "vendor/LICENSES.txt").read_text("utf-8"), re.MULTILINE)
    assert dict(licensed) == pinned
