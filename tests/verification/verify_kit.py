"""Builds small models from ONNX's text format, and compares them."""

from pathlib import Path

import numpy as np
import onnx

from layoutopt.files.source import Source
from layoutopt.interface import Interface
from layoutopt.verification import Settings, Verification, compare


def model(graph: str, opset: int = 18, ir: int = 10, **constants: np.ndarray) -> onnx.ModelProto:
    """Each node is named after its first output."""
    imports = f'"": {opset}, "vendor": 1, "local": 1, "layoutopt.ops": 1'
    proto = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> g {graph}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    for node in proto.graph.node:
        node.name = f"make_{node.output[0]}"
    return proto


def settings_of(**given) -> Settings:
    described = {key: given.pop(key) for key in list(given) if key.startswith(("input_", "output_"))}
    return Settings(Interface(**described), **given)


def check(a: onnx.ModelProto, b: onnx.ModelProto | None = None, path: Path | None = None, **settings) -> Verification:
    return compare(Source(a, path), Source(a if b is None else b, path), settings_of(**settings))


def floats(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def scalar(value: float, dtype: type = np.float32) -> np.ndarray:
    return np.array(value, dtype)
