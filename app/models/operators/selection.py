"""The operators that select elements by their values."""
