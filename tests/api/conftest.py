import pytest

from tests.server import serving


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The folder of `server`'s models."""
    return tmp_path_factory.mktemp("served") / "models"


@pytest.fixture(scope="session")
def server(folder):
    with serving(FENCEPOST_MODELS=folder) as started:
        yield started


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture(scope="session")
def deviceless():
    """A server with no device, and limits that are cheap to reach."""
    limits = {"FENCEPOST_MAX_BODY_BYTES": 10_000, "FENCEPOST_MAX_SOURCE_BYTES": 100}
    with serving("--device", "none", FENCEPOST_MAX_REQUESTS=1, **limits) as server:
        yield server.client
