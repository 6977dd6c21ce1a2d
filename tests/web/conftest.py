"""One server and one browser. They end with this package, since Playwright keeps an event loop in the main thread."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import tools
from tests.server import PATIENCE_S, serving
from tests.web.workbench import Workbench, launch

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="package")
def client():
    with serving() as server:
        yield server.client


@pytest.fixture(scope="package")
def browser():
    chromium = tools.chromium()
    with sync_playwright() as playwright, launch(playwright, chromium) as started:
        yield started


@pytest.fixture
def visitor(browser):
    """A new profile. Its test fails on any console error, and on any request to another host."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        workbench = Workbench(context.new_page())
        yield workbench
    assert workbench.complaints() == []


@pytest.fixture
def bench(visitor, client):
    visitor.origin = str(client.base_url)
    return visitor
