from dataclasses import replace

import numpy as np
import pytest

from kernels import sources
from kernels.common import indices, tuning
from tests.kernels import oracle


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
    def use(tiling, parts=1):
        device = service.devices.pick(None).traits
        if tiling in (tuning.CPU, tuning.LARGE_CPU):
            tiling = tuning.for_cpu(device, tiling) if device.type == "cpu" else tuning.FRUGAL
        if not tiling.fits(device):
            pytest.skip("the device's work-groups are too small for this tiling")
        monkeypatch.setattr(tuning, "choose", lambda *_: replace(tiling, parts=parts))

    return use


@pytest.fixture
def wide_indices(monkeypatch):
    monkeypatch.setattr(indices, "NARROW_ELEMENTS", 0)


# PoCL 3 generates code at the first launch, which counts towards the run's time.
_FIRST_LAUNCH_S = 400


@pytest.fixture(scope="session")
def run_clean(run_op):
    """Runs an op on arrays, under every check and with `verify`, and requires that nothing is found."""

    def run(name, **body):
        outcome = run_op(name, **oracle.as_body(body), checks="full", verify=True, timeout_s=_FIRST_LAUNCH_S)
        assert outcome.diagnostics.status == "clean", (outcome.diagnostics.findings, outcome.diagnostics.not_checked)
        assert outcome.verification.passed
        return outcome

    return run


@pytest.fixture(scope="session")
def assert_gives(run_clean):
    """`expected` is rounded to `dtype`, and may be missed by one step of float16, or a few of float32."""

    def check(name, body, expected, dtype):
        dst = run_clean(name, **body).outputs["dst"]
        assert (dst.dtype, dst.shape) == (dtype, np.shape(expected))
        if dst.dtype.kind != "f":
            np.testing.assert_array_equal(dst, expected)
            return
        with np.errstate(over="ignore"):
            rounded = np.asarray(expected).astype(dtype)
        np.testing.assert_allclose(dst, rounded, rtol=1e-3 if dtype == "float16" else 1e-5, atol=1e-6)

    return check
