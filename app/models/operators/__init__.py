"""ONNX's operators, lowered to launches. Each module adds a family to the table."""

from app.models.operators import arithmetic, layers, moves, patterns, views
from app.models.operators.table import OPERATORS

__all__ = ["OPERATORS", "arithmetic", "layers", "moves", "patterns", "views"]
