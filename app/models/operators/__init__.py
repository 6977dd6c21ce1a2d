"""ONNX's operators, lowered to launches. Each module adds a family to the table."""

from app.models.operators import (
    activations,
    arithmetic,
    einsum,
    indexing,
    layers,
    logic,
    moves,
    normalisations,
    patterns,
    pools,
    reductions,
    resizing,
    transposed,
    views,
)
from app.models.operators.table import OPERATORS

__all__ = [
    "OPERATORS",
    "activations",
    "arithmetic",
    "einsum",
    "indexing",
    "layers",
    "logic",
    "moves",
    "normalisations",
    "patterns",
    "pools",
    "reductions",
    "resizing",
    "transposed",
    "views",
]
