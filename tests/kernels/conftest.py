import pytest

from kernels import sources
from kernels.common import tuning


@pytest.fixture
def edit_kernel(monkeypatch):
    """Replaces a piece of a built-in kernel's text for one test."""

    def edit(path, old, new):
        read = sources.read
        assert read(path).count(old) == 1, f"{path} no longer holds {old!r} exactly once"
        monkeypatch.setattr(sources, "read", lambda name: read(name).replace(old, new) if name == path else read(name))

    return edit


@pytest.fixture
def use_tiling(monkeypatch, service):
    def use(tiling):
        if tiling is tuning.CPU and service.devices.pick(None).info.type != "cpu":
            tiling = tuning.FRUGAL
        if isinstance(tiling, tuning.GpuTiling) and not tiling.fits(service.devices.pick(None).traits):
            pytest.skip("the device's work-groups are too small for this tiling")
        monkeypatch.setattr(tuning, "choose", lambda *_: tiling)

    return use
