"""ONNX's operators, lowered to launches. Importing a module adds its operators to the table."""

from app.models.operators import (  # noqa: F401
    attention,
    einsum,
    elementwise,
    fused,
    generators,
    indexing,
    layers,
    movement,
    normalisations,
    quantised,
    randomness,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    signals,
)
from app.models.operators.table import OPERATORS

__all__ = ["OPERATORS"]
