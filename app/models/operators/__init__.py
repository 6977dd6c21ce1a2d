"""ONNX's operators, lowered to launches. Each module adds a family to the table."""

from app.models.operators import (
    activations,
    arithmetic,
    layers,
    logic,
    moves,
    normalisations,
    patterns,
    pools,
    reductions,
    views,
)
from app.models.operators.table import OPERATORS

__all__ = [
    "OPERATORS",
    "activations",
    "arithmetic",
    "layers",
    "logic",
    "moves",
    "normalisations",
    "patterns",
    "pools",
    "reductions",
    "views",
]
