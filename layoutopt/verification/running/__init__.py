"""Runs any part of a model in onnxruntime."""
