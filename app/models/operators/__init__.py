"""ONNX's operators, lowered to launches. Importing a module adds its operators to the table."""

from app.models.operators import (  # noqa: F401
    einsum,
    elementwise,
    generators,
    indexing,
    layers,
    movement,
    normalisations,
    quantised,
    reductions,
    resizing,
    selection,
)
from app.models.operators.table import OPERATORS

__all__ = ["OPERATORS"]
