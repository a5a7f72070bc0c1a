"""Sizes and stored orders, and all arithmetic on them. Nothing here knows ONNX."""
