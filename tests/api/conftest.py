import pytest

from tests.server import serving


@pytest.fixture(scope="session")
def client():
    with serving() as server:
        yield server.client


@pytest.fixture(scope="session")
def deviceless():
    """A server with no device, and limits that are cheap to reach."""
    limits = {"FENCEPOST_MAX_BODY_BYTES": 10_000, "FENCEPOST_MAX_SOURCE_BYTES": 100}
    with serving("--device", "none", FENCEPOST_MAX_REQUESTS=1, **limits) as server:
        yield server.client
