"""Nodes to a plan: wiring, shapes, the backward pass and the memory plan. No device, no HTTP."""
