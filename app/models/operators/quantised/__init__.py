"""The operators of quantised models."""

from app.models.operators.quantised import in_floats, linear, products  # noqa: F401
