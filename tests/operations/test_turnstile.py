import asyncio

from app.api.turnstile import Turnstile


def begun(paths, abandoned=None):
    """In the order in which they reach the application, when all come at once."""
    order = []

    async def app(scope, *_):
        order.append(scope["path"])
        await everyone.wait()

    async def burst():
        turnstile = Turnstile(app)
        tasks = {path: asyncio.create_task(turnstile({"type": "http", "path": path}, None, None)) for path in paths}
        await asyncio.sleep(0)
        if abandoned:
            tasks[abandoned].cancel()
        for _ in range(3 * len(paths)):
            await asyncio.sleep(0)
        everyone.set()

    everyone = asyncio.Event()
    asyncio.run(burst())
    return order


def test_a_probe_passes_a_burst_which_keeps_its_order():
    assert begun(["/a", "/b", "/c", "/v2/health/ready"]) == ["/a", "/v2/health/ready", "/b", "/c"]


def test_a_request_that_is_cancelled_holds_up_no_other():
    assert begun(["/a", "/b", "/c"], abandoned="/b") == ["/a", "/c"]
