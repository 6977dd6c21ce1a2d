"""The schemas of the operators that ONNX Runtime's quantisers write."""

from collections.abc import Mapping, Sequence
from typing import Any

from app.models.contrib.schema import INT, Typed, declare


@declare(
    "com.microsoft.MatMulNBits",
    "A B scales zero_points? g_idx? bias?",
    "Y",
    {"K": INT, "N": INT, "block_size": INT},
    bits=4,
    accuracy_level=0,
    weight_prepacked=0,
)
def matmul_n_bits(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    a = inputs[0]
    return [a.shaped(a.shape and [*a.shape[:-1], attributes["N"]])]
