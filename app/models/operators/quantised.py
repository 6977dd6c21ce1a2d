"""The operators of quantised models."""
