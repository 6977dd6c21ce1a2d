"""Fetched drivers: choosing Intel's runtime, and starting with a damaged cache."""

import contextlib
import platform
import shutil

import pytest

from app.drivers import intel, pocl
from app.service.runs import Service
from app.settings import Settings
from app.workers import discovery, process
from app.workers.devices import Devices
from schemas.base import parse
from schemas.errors import Refusal
from schemas.kernel import KernelRequest

HALF = {
    "source": "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
    "kernel void k(global int *y) { half h = y[0] + 3; y[0] = h * h; }",
    "global_size": [1],
    "args": [{"name": "y", "role": "inout", "dtype": "int32", "data": [0]}],
    "checks": "bounds",
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A cache folder of its own that has PoCL, on a system with no other driver."""
    folder, shared = tmp_path_factory.mktemp("cache"), Settings().cache_dir.absolute()
    pocl.fetch(shared)
    (folder / "pocl").symlink_to(shared / "pocl")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCL_ICD_VENDORS", str(tmp_path_factory.mktemp("vendors")))
        patch.delenv("OCL_ICD_FILENAMES", raising=False)
        patch.delenv("FENCEPOST_DEVICE", raising=False)
        yield folder


def run_half(settings):
    with contextlib.closing(Devices(settings, process.prestart_workers(settings))) as devices:
        return devices.pick(None).info, Service(devices, settings).run_kernel(parse(KernelRequest, HALF))


@pytest.mark.parametrize("damaged", ["*.so", "program.bc"])
def test_a_start_mends_a_damaged_cache(cache, damaged):
    settings = Settings(cache_dir=cache)
    if not (cache / "drivers").exists():
        discovery.discover(settings, may_fetch=False)
    files = list((cache / "drivers/probes").rglob(damaged))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:100])
    (info,) = discovery.discover(settings, may_fetch=False)
    assert info.usable, info.problem
    assert all(file.stat().st_size > 100 for file in (cache / "drivers/probes").rglob(damaged))


def test_half_on_pocl_names_the_way_out(cache):
    with pytest.raises(Refusal, match=r"half needs cl_khr_fp16.*fencepost devices --fetch intel"):
        run_half(Settings(cache_dir=cache))


@pytest.mark.skipif(not intel.is_supported(), reason="Intel's runtime needs Linux on x86-64")
def test_intels_runtime_serves_only_when_it_is_chosen(cache):
    intel.fetch(shared := Settings().cache_dir.absolute())
    (cache / "intel").symlink_to(shared / "intel")
    listed = discovery.every_device(Settings(cache_dir=cache))
    assert [(info.id, info.platform, info.usable) for info in listed] == [
        (0, "Portable Computing Language", True),
        (1, "Intel(R) OpenCL", True),
    ]
    assert discovery.discover(Settings(cache_dir=cache), may_fetch=True) == listed[:1]
    assert discovery.discover(Settings(cache_dir=cache, device="intel"), may_fetch=True) == listed[1:]
    info, outcome = run_half(Settings(cache_dir=cache, device="intel"))
    assert (info.id, outcome.diagnostics.status, outcome.outputs["y"].tolist()) == (1, "clean", [9])


def test_intels_runtime_is_not_fetched_for_another_processor(monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(Refusal, match=r"only for Linux on x86_64, and this is \w+ on aarch64"):
        intel.fetch(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_driver_that_does_not_load_is_named_with_the_loaders_reason(monkeypatch, tmp_path):
    (vendors := tmp_path / "vendors").mkdir()
    (vendors / "libcut.so").write_bytes(b"\x7fELF")
    for name, library in {"gone": "libgone.so.1", "cut": vendors / "libcut.so", "other": "libm.so.6"}.items():
        (vendors / f"{name}.icd").write_text(f"{library}\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    with pytest.raises(Refusal) as caught:
        Devices(Settings(cache_dir=tmp_path / "cache", fetch_pocl=False, device=None))
    message = str(caught.value)
    assert f"libgone.so.1, named in {vendors}/gone.icd, does not load: libgone.so.1: cannot open shared" in message
    assert "libcut.so: file too short" in message
    assert "undefined symbol: clGetExtensionFunctionAddress" in message
    assert "install your" not in message


@pytest.mark.skipif(not intel.is_supported(), reason="Intel's runtime needs Linux on x86-64")
def test_a_worker_for_another_drivers_device_starts_one_thread_of_pocl(cache, monkeypatch, tmp_path):
    intel.fetch(shared := Settings().cache_dir.absolute())
    for driver in (pocl, intel):
        shutil.copytree(driver.environment(shared)["OCL_ICD_VENDORS"], tmp_path, dirs_exist_ok=True)
    both = pocl.environment(shared) | intel.environment(shared) | {"OCL_ICD_VENDORS": str(tmp_path)}
    monkeypatch.setenv("POCL_CPU_MAX_CU_COUNT", "40")
    settings = Settings(cache_dir=cache)
    found = {info.platform: info for info in discovery.list_and_test(settings, both)}
    assert found[pocl.PLATFORM].traits.compute_units == 40
    beside = discovery.list_and_test(settings, found["Intel(R) OpenCL"].environment)
    assert [(info.index, info.name) for info in beside] == [(info.index, info.name) for info in found.values()]
    assert next(info.traits.compute_units for info in beside if info.platform == pocl.PLATFORM) == 1
