"""Batch normalisation, for inference and for training."""

from kernels.batch_norm.plan import backward, forward
from kernels.batch_norm.reference import reference
from kernels.op import Op
from schemas.batch_norm import BatchNorm

BATCH_NORM = Op(
    name="batch_norm",
    body=BatchNorm,
    forward=forward,
    backward=backward,
    weights=("gamma", "beta"),
    in_place={"dst": ("x",), "running_mean": ("mean",), "running_var": ("var",)},
    reference=reference,
    example={
        "x": {"data": [[1, 10], [3, 30]]},
        "gamma": {"data": [1, 1]},
        "beta": {"data": [0, 0]},
        "mean": {"data": [0, 0]},
        "var": {"data": [1, 1]},
        "training": True,
    },
)
