"""Measures Fencepost beside its peers: `python -m benchmarks`."""
