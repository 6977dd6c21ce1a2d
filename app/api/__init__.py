"""Routes and wire formats. No logic."""
