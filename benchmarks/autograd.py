"""Compares a network's gradients with those of PyTorch's autograd, in float64."""

import sys
from typing import Any

import numpy as np

from app.graph.request import GraphRequest
from app.service.runs import Service
from schemas.base import parse
from schemas.tensor import Tensor

_TOLERANCE = 1e-4
_SHAPES = {
    "x": [8, 6, 19, 23],
    "w1": [20, 3, 3, 3],
    "b1": [20],
    "gamma": [20],
    "beta": [20],
    "d": [40, 3, 3],
    "b2": [40],
}
_NODES: list[dict[str, Any]] = [
    {
        "op": "conv2d",
        "x": "x",
        "weights": "w1",
        "bias": "b1",
        "groups": 2,
        "stride": [2, 1],
        "padding": 1,
        "post_ops": [{"op": "activation", "function": "gelu"}],
    },
    {"op": "batch_norm", "x": "h0", "gamma": "gamma", "beta": "beta", "mean": "beta", "var": "gamma", "training": True},
    {"op": "depthwise_conv2d", "x": "h1", "weights": "d", "bias": "b2", "depth_multiplier": 2, "stride": 2},
    {"op": "pow", "x": "h2", "exponent": 3},
    {"op": "sum", "x": "h3", "axes": [2, 3]},
]


def _in_torch(torch: Any, given: dict[str, Any]) -> Any:
    layers = torch.nn.functional
    h = layers.gelu(layers.conv2d(given["x"], given["w1"], given["b1"], stride=(2, 1), padding=1, groups=2))
    h = layers.batch_norm(h, None, None, given["gamma"], given["beta"], training=True)
    h = layers.conv2d(h, given["d"][:, None], given["b2"], stride=2, groups=20)
    return (h**3).sum((2, 3))


def compare(service: Service) -> None:
    print("\nGradients of conv2d, batch_norm, depthwise_conv2d, pow and sum: largest error over largest gradient")
    try:
        import torch
    except ImportError:
        print("  not measured: torch is not installed")
        return
    shapes = enumerate({**_SHAPES, "seed": [8, 40]}.items())
    tensors = {name: {"shape": shape, "fill": {"kind": "random", "seed": seed}} for seed, (name, shape) in shapes}
    given = {
        name: torch.tensor(Tensor.model_validate(each).array(), dtype=torch.float64) for name, each in tensors.items()
    }
    body = {
        "nodes": [{"name": f"n{i}", "outputs": {"dst": f"h{i}"}, **node} for i, node in enumerate(_NODES)],
        "backward": {"output_grads": {"h4": tensors.pop("seed")}, "wrt": list(_SHAPES)},
    }
    outcome = service.run_graph(parse(GraphRequest, {**body, "tensors": tensors, "outputs": [], "checks": "full"}))
    if outcome.diagnostics.status != "clean" or outcome.gradients is None:
        sys.exit(f"Fencepost is not clean on the network: {outcome.diagnostics.findings}")
    wrt = [given[name].requires_grad_() for name in _SHAPES]
    for name, expected in zip(_SHAPES, torch.autograd.grad(_in_torch(torch, given), wrt, given["seed"]), strict=True):
        error = np.abs(outcome.gradients[name] - expected.numpy()).max() / expected.abs().max().item()
        print(f"  {name:<8}{error:.1e}")
        if not error <= _TOLERANCE:
            sys.exit(f"the gradient of {name} is further than {_TOLERANCE} from PyTorch's")
