"""Qualcomm's Hexagon NPU, through onnxruntime's QNN execution provider."""
