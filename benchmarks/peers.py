"""The peers. Each gives its result and its median time in ms, or raises `Absent` with the reason."""

import copy
import ctypes
import os
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from app.workers.discovery import DeviceInfo
from schemas.values import Array

Measured = tuple[Array, float]
_WARM_UPS, _IN_A_ROW = 2, 20
_ROW_MAJOR, _NO_TRANSPOSE = 101, 111


class Absent(Exception):
    """A peer cannot be measured on this machine."""

    pass


def _median(once: Callable[[], float], repeat: int) -> float:
    return statistics.median([once() for _ in range(_WARM_UPS + repeat)][_WARM_UPS:])


def _by_wall_clock(call: Callable[[], object], repeat: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        call()
        return (time.perf_counter() - started) * 1000

    return _median(once, repeat)


def numpy_gemm(a: Array, b: Array, repeat: int) -> Measured:
    dst = np.empty((a.shape[0], b.shape[1]), a.dtype)
    return dst, _by_wall_clock(lambda: np.matmul(a, b, out=dst), repeat)


@cache
def _queue(index: int, environment: tuple[tuple[str, str], ...]) -> Any:
    os.environ.update(environment)
    from app.runtime.device import open_device

    return open_device(index).queue


def clblast_gemm(device: DeviceInfo, a: Array, b: Array, repeat: int) -> Measured:
    """CLBlast's event covers only its last kernel. So calls are timed in a row, which hides the host's share."""
    queue = _queue(device.index, tuple(device.environment.items()))
    import pyopencl as cl

    try:
        library = ctypes.CDLL("libclblast.so.1")
    except OSError as error:
        raise Absent(f"install Debian's libclblast1 ({error})") from None
    (m, k), n = a.shape, b.shape[1]
    dst = np.zeros((m, n), np.float32)
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in (a, b, dst)]
    size, handle = ctypes.c_size_t, ctypes.c_void_p
    left, right, result = (
        (handle(buffer.int_ptr), size(0), size(pitch)) for buffer, pitch in zip(buffers, (k, n, n), strict=True)
    )
    shape = (_ROW_MAJOR, _NO_TRANSPOSE, _NO_TRANSPOSE, size(m), size(n), size(k))
    # Left to itself, CLBlast allocates this in every call, which a careful user would avoid.
    scratch_bytes, queue_handle = size(), ctypes.byref(handle(queue.int_ptr))
    library.CLBlastSGemmTempBufferSize(
        *shape, *left[1:], *right[1:], *result[1:], queue_handle, ctypes.byref(scratch_bytes)
    )
    scratch = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(scratch_bytes.value, 4))

    def call() -> None:
        operands = (ctypes.c_float(1), *left, *right, ctypes.c_float(0), *result)
        arguments = (*shape, *operands, queue_handle, None, handle(scratch.int_ptr))
        for _ in range(_IN_A_ROW):
            if status := library.CLBlastSgemmWithTempBuffer(*arguments):
                raise Absent(f"CLBlastSgemm returned {status}")
        queue.finish()

    elapsed = _by_wall_clock(call, repeat) / _IN_A_ROW
    cl.enqueue_copy(queue, dst, buffers[2])
    return dst, elapsed


def _torch_on(device: DeviceInfo, tf32: bool = False) -> Any:
    """The module, with cuDNN's search on."""
    if "NVIDIA" not in device.platform:
        raise Absent("the device is not an NVIDIA GPU")
    try:
        import torch
    except ImportError:
        raise Absent("torch is not installed") from None
    if not torch.cuda.is_available():
        raise Absent("torch does not see the GPU")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = True
    return torch


def _by_events(torch: Any, call: Callable[[], object], repeat: int) -> float:
    def once() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The first call keeps the GPU busy, so that the host's time to launch the second is not counted.
        call()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    return _median(once, repeat)


def with_torch(device: DeviceInfo, operation: Callable[..., Any], inputs: list[Array], repeat: int) -> Measured:
    """`operation(torch, *tensors)` on the same GPU, timed by CUDA events, with TF32 off."""
    torch = _torch_on(device)
    call = partial(operation, torch, *(torch.from_numpy(array).cuda() for array in inputs))
    with torch.inference_mode():
        return call().cpu().numpy(), _by_events(torch, call, repeat)


def copy_bytes_per_ms(device: DeviceInfo, repeat: int) -> float:
    """Of a copy of 1 GiB on the GPU, counting the bytes read and the bytes written."""
    torch = _torch_on(device)
    source, target = (torch.ones(2**28, device="cuda") for _ in range(2))
    return 2**31 / _by_events(torch, lambda: target.copy_(source), repeat)


def in_float32(module: Any, inputs: list[Array]) -> Array:
    """The result of a float32 torch module, with TF32 off."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = False
    place = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = (torch.from_numpy(each).to(place, torch.float32 if each.dtype.kind == "f" else None) for each in inputs)
    return np.asarray(module.to(place)(*tensors).cpu())


def as_graph(
    device: DeviceInfo, module: Any, inputs: list[Array], dtype: str, tf32: bool, channels_last: bool, repeat: int
) -> Measured:
    """A copy of a torch module, replayed as a CUDA graph. With `channels_last`, its inputs already are so."""
    torch = _torch_on(device, tf32)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    module = copy.deepcopy(module).to("cuda", getattr(torch, dtype), memory_format=layout)
    tensors = [torch.from_numpy(array).to("cuda", memory_format=layout) for array in inputs]
    graph = torch.cuda.CUDAGraph()
    with torch.inference_mode():
        for _ in range(_WARM_UPS):
            module(*tensors)
        with torch.cuda.graph(graph):
            result = module(*tensors)
        elapsed = _by_events(torch, graph.replay, repeat)
        return result.cpu().numpy(), elapsed
