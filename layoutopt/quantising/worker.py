"""All that calls onnxruntime's quantiser. It runs in a child process, as that logs freely and leaves files."""

from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnx

from layoutopt.quantising import preparing
from layoutopt.quantising.masks import Masks, soften_masks
from layoutopt.quantising.probe import Probe, Sums
from layoutopt.runtimes.telemetry import import_onnxruntime
from layoutopt.runtimes.unoptimised import FATAL_ONLY

FLOAT, QUANTISED = "float.onnx", "quantised.onnx"
_FIRST_OPSET_WITH_AXES = 13
_held = SimpleNamespace()
"""What stays in the child from one call to the next."""


class Remarks(NamedTuple):
    masks: Masks
    unbounded: list[str]
    """The nodes that stay in float, as they meet infinity."""


def start(folder: Path, floats: Collection[str]) -> None:
    """Takes the model that is in `folder`."""
    import_onnxruntime()
    from onnxruntime.quantization import create_calibrator
    from onnxruntime.quantization.execution_providers.qnn.fusion_lpnorm import FusionLpNormalization
    from onnxruntime.quantization.fusions import FusionGelu, FusionLayerNormalization
    from onnxruntime.quantization.onnx_model import ONNXModel
    from onnxruntime.quantization.quant_utils import load_model_with_shape_infer

    model = load_model_with_shape_infer(folder / FLOAT)
    if newer := preparing.with_layer_norms(model):
        FusionLayerNormalization(ONNXModel(model := newer)).apply()
    preparing.complete(model, floats)
    # An NPU has kernels for these, and none for the Erf and the ReduceL2 in their formulas.
    FusionLpNormalization(ONNXModel(model)).apply()
    if FusionGelu(ONNXModel(model)).apply():
        ONNXModel(model).set_opset_import("com.microsoft", 1)
    preparing.put_in_order(model.graph)
    _save(model, folder / FLOAT)
    ranges = str(folder / "ranges.onnx")
    _held.calibrator = create_calibrator(folder / FLOAT, None, ranges, use_external_data_format=True)


def calibrate(feeds: dict[str, Any]) -> None:
    """Given one sample at a time, the calibrator keeps nothing but the ranges."""
    left = [None, feeds]
    _held.calibrator.collect_data(SimpleNamespace(get_next=left.pop))


def quantise(folder: Path, bits: int, convs_only: bool) -> Remarks:
    """Leaves the quantised model in `folder`, beside the float one as the quantiser got it."""
    from onnxruntime.quantization import QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorData
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    seen = vars(_held).pop("calibrator").compute_data()
    model = onnx.load(folder / FLOAT)
    ranges = {name: _bounds(*seen[name].range_value) for name in seen}
    if bits > 8:
        ranges = preparing.with_headroom(model.graph, ranges)
    masks = soften_masks(model.graph, ranges)
    unbounded = preparing.on_infinities(model.graph, ranges)
    for name, (low, high) in ranges.items():
        seen[name] = TensorData(lowest=np.float32(low), highest=np.float32(high))
    axes = preparing.channel_axes(model.graph, convs_only)
    _save(model, folder / FLOAT)
    config = get_qnn_qdq_config(
        folder / FLOAT,
        None,
        activation_type=QuantType.QUInt16 if bits > 8 else QuantType.QUInt8,
        init_overrides={
            name: [{"quant_type": QuantType.QInt8, "axis": axis, "symmetric": True}] for name, axis in axes.items()
        },
        add_qtype_converts=False,
    )
    if any(not entry.domain and entry.version < _FIRST_OPSET_WITH_AXES for entry in model.opset_import):
        config.extra_options["UseQDQContribOps"] = True
    left = [*unbounded, *preparing.on_sizes(model.graph)]
    quantised = QDQQuantizer(
        model,
        False,
        False,
        config.weight_type,
        config.activation_type,
        seen,
        [],
        left,
        config.op_types_to_quantize,
        config.extra_options,
    ).quantize_model()
    preparing.put_in_order(quantised.graph)
    _save(quantised, folder / QUANTISED)
    return Remarks(masks, unbounded)


def start_probe(folder: Path, skipped: Collection[str]) -> list[tuple[str, str]]:
    """The tensors that `probe` compares, each with its operator."""
    runtime, model = import_onnxruntime(), onnx.load(folder / FLOAT)
    layers = Probe(model, onnx.load(folder / QUANTISED), skipped).layers
    _save(model, folder / "probe.onnx")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = runtime.ExecutionOrder.PRIORITY_BASED  # as written, which frees each tensor early
    options.enable_mem_pattern, options.log_severity_level = False, FATAL_ONLY
    _held.probe = layers and runtime.InferenceSession(folder / "probe.onnx", options, ["CPUExecutionProvider"])
    return layers


def probe(feeds: dict[str, Any]) -> "np.ndarray":
    """A row of `Sums` for each layer."""
    return np.array(_held.probe.run(None, feeds) if _held.probe else [], np.float64).reshape(-1, len(Sums._fields))


def _bounds(low: Any, high: Any) -> tuple[float, float]:
    is_empty = low.item() > high.item()
    return (0, 0) if is_empty else (low.item(), high.item())


def _save(model: onnx.ModelProto, path: Path) -> None:
    """With its weights apart, so at any size. `model` keeps them."""
    path.with_suffix(".data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=path.with_suffix(".data").name)
    onnx.load_external_data_for_model(model, str(path.parent))
