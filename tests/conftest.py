"""Tests run on the best real OpenCL device, or on the one that FENCEPOST_DEVICE names. With none they fail."""

import contextlib
import gc
import logging
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from app.graph.request import GraphRequest
from app.service.runs import Service
from app.settings import Settings
from app.workers.device import Device
from app.workers.devices import Devices
from kernels.registry import OPS
from schemas.base import parse
from schemas.kernel import KernelRequest
from tests.audit import journal
from tests.audit.sent import Auditor
from tests.kernels.oracle import as_body

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# At the usual threshold, the collector spends much of a run going through this process's many modules.
gc.set_threshold(20_000)

# On a GPU every upload would start a dozen processes. The tests of builders ask for them.
os.environ.setdefault("FENCEPOST_BUILDERS", "0")

_AUDITOR = Auditor()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:
        for entry in journal.entries(item.funcargs["audit_journal"]):
            _AUDITOR.submit(*entry)
        if violations := _AUDITOR.violations():
            pytest.fail("\n".join(["The audit found accesses that are not checked:", *violations[:20]]), pytrace=False)


@pytest.fixture(scope="session", autouse=True)
def audit_journal():
    with tempfile.NamedTemporaryFile("r") as file, pytest.MonkeyPatch.context() as patch:
        patch.setenv(journal.VARIABLE, file.name)
        yield file


@pytest.fixture(scope="session", autouse=True)
def auditor():
    """It sees every job that runs to its end, in this process or in a server or command that a test starts."""
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(_AUDITOR):
        patch.setattr(Device, "_execute", journal.watch(lambda *job: _AUDITOR.submit(*job)))
        yield _AUDITOR


@pytest.fixture(scope="session")
def service():
    configuration = Settings()
    with contextlib.closing(Devices(configuration)) as devices:
        yield Service(devices, configuration)


@pytest.fixture(scope="session")
def cpu_only(service):
    """For kernels that crash, hang or run wild unchecked, which a GPU that others share must be spared."""
    if service.devices.pick(None).info.type != "cpu":
        pytest.skip("this kernel is only safe on a CPU device")


@pytest.fixture(scope="session")
def run_op(service):
    def run(name, **body):
        return service.run_op(OPS[name], parse(OPS[name].request, body))

    return run


@pytest.fixture(scope="session")
def run_kernel(service):
    def run(source, *args, global_size=(1,), checks="bounds", **rest):
        body = {"source": source, "args": list(args), "global_size": list(global_size), "checks": checks}
        return service.run_kernel(parse(KernelRequest, body | rest))

    return run


@pytest.fixture(scope="session")
def run_graph(service):
    return lambda **body: service.run_graph(parse(GraphRequest, as_body(body)))


@pytest.fixture(scope="session")
def validate_graph(service):
    return lambda **body: service.validate_graph(parse(GraphRequest, as_body(body)))


@pytest.fixture(scope="module")
def own_loggers():
    """An application takes them over, and this puts them back."""
    with pytest.MonkeyPatch.context() as patch:
        for logger in map(logging.getLogger, ("fencepost", "uvicorn")):
            for name in ("handlers", "propagate", "level"):
                patch.setattr(logger, name, getattr(logger, name))
        yield
