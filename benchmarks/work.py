"""What is measured, and what each result must be."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from app.device.discovery import DeviceInfo
from benchmarks import peers
from kernels.registry import OPS
from schemas.base import parse
from schemas.tensor import Tensor
from schemas.values import Array


@dataclass(frozen=True)
class Work:
    title: str
    op: str
    body: dict[str, Any]
    expected: Array
    tolerance: float
    # The rate is `amount` for each millisecond, in `unit`.
    amount: float
    unit: str
    peers: dict[str, Callable[[], peers.Measured]]


def _random(shape: list[int], seed: int, **more: Any) -> dict[str, Any]:
    return {"dtype": more.pop("dtype", "float32"), "shape": shape, "fill": {"kind": "random", "seed": seed, **more}}


def gemm(device: DeviceInfo, m: int, n: int, k: int, repeat: int) -> Work:
    body = {"a": _random([m, k], 1), "b": _random([k, n], 2)}
    a, b = (Tensor.model_validate(tensor).array() for tensor in body.values())
    expected = a.astype(np.float64) @ b.astype(np.float64)
    return Work(
        title=f"GEMM float32 {m}x{n}x{k}",
        op="gemm",
        body=body,
        expected=expected,
        tolerance=1e-4 * np.abs(expected).max(),
        amount=2 * m * n * k / 1e6,
        unit="GFLOPS",
        peers={
            "cuBLAS": partial(peers.with_torch, device, lambda torch, a, b: torch.mm(a, b), [a, b], repeat),
            "CLBlast": partial(peers.clblast_gemm, device, a, b, repeat),
            "NumPy (CPU)": partial(peers.numpy_gemm, a, b, repeat),
        },
    )


def gather(device: DeviceInfo, rows: int, width: int, repeat: int) -> Work:
    """The table has as many rows as are gathered, which is far more than a cache holds."""
    body = {"x": _random([rows, width], 1), "indices": _random([rows], 2, dtype="int64", low=0, high=rows)}
    x, indices = (Tensor.model_validate(tensor).array() for tensor in body.values())
    return Work(
        title=f"Gather {rows:,} rows of {width:,} floats",
        op="gather",
        body=body,
        expected=x[indices],
        tolerance=0,
        amount=2 * rows * width * x.itemsize / 1e6,
        unit="GB/s",
        peers={
            "torch": partial(
                peers.with_torch, device, lambda torch, x, i: torch.index_select(x, 0, i), [x, indices], repeat
            ),
            "NumPy (CPU)": partial(peers.numpy_gather, x, indices, repeat),
        },
    )


def _convolution(op: str, x: list[int], weights: list[int]) -> tuple[dict[str, Any], list[Array], Array]:
    """3x3 with a padding of 1: the body, its tensors, and the result in float64."""
    body = {"x": _random(x, 1), "weights": _random(weights, 2), "padding": 1}
    request: Any = parse(OPS[op].request, body)
    return body, [request.x.array(), request.weights.array()], OPS[op].reference(request)["dst"]


def conv2d(device: DeviceInfo, images: int, channels: int, side: int, repeat: int) -> Work:
    body, arrays, expected = _convolution("conv2d", [images, channels, side, side], [channels, channels, 3, 3])

    def in_torch(torch: Any, x: Any, weights: Any) -> Any:
        return torch.nn.functional.conv2d(x, weights, padding=1)

    return Work(
        title=f"Convolution 3x3 float32 {images}x{channels}x{side}x{side}, {channels} filters",
        op="conv2d",
        body=body,
        expected=expected,
        tolerance=1e-4 * np.abs(expected).max(),
        amount=2 * expected.size * channels * 9 / 1e6,
        unit="GFLOPS",
        peers={"cuDNN": partial(peers.with_torch, device, in_torch, arrays, repeat)},
    )


def depthwise(device: DeviceInfo, images: int, channels: int, side: int, repeat: int) -> Work:
    body, arrays, expected = _convolution("depthwise_conv2d", [images, channels, side, side], [channels, 3, 3])

    def in_torch(torch: Any, x: Any, weights: Any) -> Any:
        return torch.nn.functional.conv2d(x, weights[:, None], padding=1, groups=channels)

    return Work(
        title=f"Depthwise 3x3 float32 {images}x{channels}x{side}x{side}",
        op="depthwise_conv2d",
        body=body,
        expected=expected,
        tolerance=1e-4 * np.abs(expected).max(),
        amount=2 * arrays[0].nbytes / 1e6,
        unit="GB/s",
        peers={"torch": partial(peers.with_torch, device, in_torch, arrays, repeat)},
    )
