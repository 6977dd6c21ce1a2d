"""The page, as a user finds things on it."""

import contextlib
import io
import json
import re

import numpy as np
from playwright.sync_api import expect

from tests import tools
from tests.server import wait_until

_DESKTOP = {"width": 1280, "height": 720}
_DROP = """(target, files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    target.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


def launch(playwright, chromium):
    return playwright.chromium.launch(
        executable_path=chromium.path, env=chromium.environment, args=tools.CHROMIUM_FLAGS
    )


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


class Workbench:
    def __init__(self, page):
        self.page, self.origin = page, None
        self.editor = page.locator(".cm-content")
        self.results = page.get_by_role("region", name="Results")
        self.verdict = self.results.locator(".verdict")
        self.notice = page.locator(".notice")
        self.spoken = page.locator(".view > [role=status]")
        self.urls, self._errors, self._allowed = [], [], []
        self._devtools = page.context.new_cdp_session(page)
        page.set_viewport_size(_DESKTOP)
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("pageerror", lambda error: self._errors.append(error.stack))
        page.on("console", lambda message: message.type == "error" and self._errors.append(message.text))

    def expect_failed_loads(self, reason):
        """Chromium itself logs each answer that is not a success, however the page handles it."""
        self._allowed.append(re.compile(f"Failed to load resource: .*{reason}"))

    def complaints(self):
        errors = [error for error in self._errors if not any(allowed.match(error) for allowed in self._allowed)]
        return errors + [url for url in self.urls if not url.startswith((f"{self.origin}/", "data:"))]

    def reset(self):
        """Leaves the tab as if it had never been to the server."""
        self.page.goto("about:blank")
        self.page.unroute_all(behavior="ignoreErrors")
        self.page.set_viewport_size(_DESKTOP)
        self._devtools.send(
            "Storage.clearDataForOrigin", {"origin": self.origin, "storageTypes": "local_storage,indexeddb"}
        )
        self.urls, self._errors, self._allowed = [], [], []

    def open(self, view=""):
        self.page.goto(f"{self.origin}/#/{view}")
        expect(self.page.locator(".view")).to_be_visible()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def group(self, name):
        return self.page.get_by_role("group", name=name, exact=True)

    def field(self, name, group=None):
        within = self.group(group) if group else self.page
        return within.locator("label").filter(has=self.page.locator(f"span:text-is('{name}')")).locator("input, select")

    def map(self, name):
        return self.page.get_by_role("figure", name=name, exact=True)

    def run(self, status):
        self.button("Run").click()
        self.expect_verdict(status)

    def expect_verdict(self, status):
        """Fails as soon as there is another."""
        expect(self.verdict).to_be_visible()
        assert status in self.verdict.inner_text(), self.results.inner_text()

    def values(self, name):
        cells = self.page.get_by_role("group", name=f"Values of {name}").locator("tbody td").all_inner_texts()
        return [float(cell) for cell in cells if cell]

    def write(self, text):
        self.editor.focus()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(text)

    def drop(self, files, target=None):
        contents = [[name, list(each.encode() if isinstance(each, str) else each)] for name, each in files.items()]
        (target or self.page.locator("main")).evaluate(_DROP, contents)

    def drop_folder(self, folder):
        """Only the browser itself can make such an event."""
        data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self._devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 5, "y": 300, "data": data})

    def drop_and_wait(self, files, target=None):
        self.drop(files, target)
        expect(self.page.locator("main")).not_to_have_attribute("aria-busy", "true")

    def copy(self, form):
        self.button("Export…").click()
        self.button(form).click()
        self.button("Copy").click()
        expect(self.page.get_by_text("Copied.")).to_be_visible()
        self.button("Close").click()
        return self.page.evaluate("navigator.clipboard.readText()")

    def exported(self):
        return json.loads(self.copy("JSON"))

    def open_request(self, request, **files):
        self.drop({"request.json": json.dumps(request), **files})
        expect(self.page.get_by_role("heading", level=1)).to_have_text(re.compile("^(Kernel|Op|Graph)$"))

    def wait_until(self, condition):
        """Playwright hears from the browser only while it is being called."""
        wait_until(lambda: self.page.wait_for_timeout(10) or condition())

    @contextlib.contextmanager
    def holding(self, pattern):
        """Keeps one request from the server until the `with` ends. Gives a function that waits for it to start."""
        held = []

        def sent():
            self.wait_until(lambda: held)

        self.page.route(pattern, lambda route: held.append(route), times=1)
        yield sent
        held[0].continue_()

    def fits(self):
        return self.page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
