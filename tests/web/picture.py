"""Remakes docs/workbench.png, from a real run: python -m tests.web.picture"""

from playwright.sync_api import sync_playwright

from tests import tools
from tests.server import ROOT, serving
from tests.web.workbench import launch


def main():
    with serving() as server, sync_playwright() as playwright, launch(playwright, tools.chromium()) as browser:
        page = browser.new_page(viewport={"width": 1180, "height": 1000}, color_scheme="light")
        page.goto(str(server.client.base_url))
        page.get_by_role("listitem", name="swizzle-overread").get_by_role("button", name="Run faulty").click()
        page.locator(".map canvas").first.hover(position={"x": 400, "y": 10}, timeout=120_000)
        legend = page.locator(".legend").bounding_box()
        clip = {"x": 0, "y": 0, "width": 1180, "height": legend["y"] + legend["height"] + 10}
        page.screenshot(path=ROOT / "docs/workbench.png", clip=clip)


if __name__ == "__main__":
    main()
