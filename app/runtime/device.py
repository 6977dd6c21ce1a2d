"""The OpenCL devices of this process: listing, opening and testing them."""

import contextlib
import ctypes
import warnings
from importlib.resources import files

import numpy as np
import pyopencl as cl

from app.checker.launch.backend import FOR_HOPPER, BuildError, Kernel, LaunchError
from app.checker.launch.compiler import run_into
from app.checker.quirks import THREAD_STACK_BYTES, Quirk
from app.runtime import hopper
from app.runtime.backend import OpenCLBackend, type_of
from kernels import sources
from schemas.build_options import Options
from schemas.errors import Refusal
from schemas.plan import DeviceTraits, NDRange

DriverError, DeviceMemoryError = cl.Error, cl.MemoryError


def _enlarge_thread_stacks() -> None:
    libc = ctypes.CDLL(None)
    if hasattr(libc, "pthread_setattr_default_np"):
        attributes = (ctypes.c_long * 16)()
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(THREAD_STACK_BYTES))
        libc.pthread_setattr_default_np(attributes)


def _devices() -> list[cl.Device]:
    devices: list[cl.Device] = []
    # The loader reports "no platform" as an error, and a platform "no device".
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                devices += platform.get_devices()
    # A driver that two files name to the loader is listed twice.
    return list({device.int_ptr: device for device in devices}.values())


def listings() -> list[dict[str, object]]:
    return [
        {
            "index": index,
            "name": device.name.strip(),
            "type": type_of(device),
            "platform": device.platform.name.strip(),
            "version": f"{' '.join(device.version.split()[:2])}, driver {device.driver_version.strip()}",
        }
        for index, device in enumerate(_devices())
    ]


def open_device(index: int, host_bytes: int | None = None) -> OpenCLBackend:
    """A backend on a context of its own. `host_bytes` is the process's limit on memory."""
    warnings.simplefilter("ignore", cl.CompilerWarning)
    _enlarge_thread_stacks()
    context = cl.Context([_devices()[index]])
    return OpenCLBackend(cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE), host_bytes)


def _build(backend: OpenCLBackend, name: str, prelude: str = "", *flags: str) -> Kernel:
    """One of this package's small kernels, each of which has a file of its name."""
    text = prelude + files("app.runtime").joinpath(f"{name}.cl").read_text("utf-8")
    return backend.build(text, name, [*Options().for_compiler, *flags])


def warm_up(backend: OpenCLBackend) -> None:
    """Has the driver load its built-ins now, and not in the first build that its own cache cannot answer."""
    if Quirk.SLOW_FIRST_BUILD in backend.device.quirks:
        with contextlib.suppress(BuildError):
            _build(backend, "warm_up")


def _warpgroup_memory(backend: OpenCLBackend) -> int:
    """The local memory of a kernel with Hopper's warpgroups, or 0 if the device has none."""
    prelude = "".join(sources.read(f"common/{name}.cl") for name in ("storage", "warps", "warpgroups"))
    macros = {
        "NATIVE": 1,
        "TILE_N": 64,
        "A_ALONG_K": 1,
        "B_ALONG_K": 1,
        "LOCAL_MEMORY_BYTES": hopper.LOCAL_MEMORY_BYTES,
    }
    flags, result = [f"-D{name}={value}" for name, value in macros.items()], np.zeros(1, np.uint32)
    with contextlib.suppress(BuildError, LaunchError):
        run_into(backend, _build(backend, "warpgroups", prelude, FOR_HOPPER, *flags), result, NDRange((128,), (128,)))
    return hopper.LOCAL_MEMORY_BYTES if result[0] == 128 * 64 else 0


def self_test(backend: OpenCLBackend) -> DeviceTraits:
    """Raises a Refusal if the device fails every build, or builds and then runs nothing."""
    result, items = np.zeros(1, np.uint32), 64
    try:
        run_into(backend, _build(backend, "self_test"), result, NDRange((items,)))
    except BuildError as error:
        raise Refusal.of("no_device", f"it does not build: {str(error)[:500]}") from None
    if result[0] != (expected := sum(item * item for item in range(items))):
        raise Refusal.of("no_device", f"it gave {result[0]} in place of {expected}")
    if Quirk.BUILDS_PTX in backend.device.quirks:
        with contextlib.suppress(BuildError):
            _build(backend, "tensor_cores", sources.read("common/warps.cl"), "-DNATIVE=1")
            return backend.device.traits.model_copy(
                update={"tensor_cores": True, "warpgroup_memory_bytes": _warpgroup_memory(backend)}
            )
    return backend.device.traits
