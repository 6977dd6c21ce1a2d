"""Remakes docs/workbench.png, from a real run: python -m tests.web.picture"""

import os

from playwright.sync_api import sync_playwright

from tests import tools
from tests.audit import journal
from tests.server import ROOT, serving
from tests.web.workbench import launch


def main():
    with (
        serving(**{journal.VARIABLE: os.devnull}) as server,
        sync_playwright() as playwright,
        launch(playwright, tools.chromium()) as browser,
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 1000}, color_scheme="light")
        page.goto(str(server.client.base_url))
        page.get_by_role("listitem", name="swizzle-overread").get_by_role("button", name="Run faulty").click()
        legend, columns = (page.locator(part).bounding_box() for part in (".legend", ".columns"))
        top = columns["y"] - 10
        clip = {"x": 10, "y": top, "width": 1260, "height": legend["y"] + legend["height"] + 10 - top}
        page.screenshot(path=ROOT / "docs/workbench.png", clip=clip)


if __name__ == "__main__":
    main()
