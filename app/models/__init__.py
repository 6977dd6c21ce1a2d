"""ONNX import, and the repository of models."""
