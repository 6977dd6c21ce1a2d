"""Resampling along one axis, by a table of taps. Models use it; it is not an op."""
