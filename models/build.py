"""Builds the sample models beside this file. Every run writes the same bytes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from layoutopt import ops

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class Sketch:
    """A model in the making. Each node is named after the one tensor that it makes."""

    def __init__(self, name: str) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._random = np.random.RandomState(0)  # unlike a Generator's, its stream is frozen across NumPy versions

    def input(self, name: str, shape: Sequence[int], dtype: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, shape: Sequence[int], dtype: int = TensorProto.FLOAT) -> None:
        self._graph.output.append(helper.make_tensor_value_info(name, dtype, shape))

    def constant(self, name: str, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, name: str, *shape: int, scale: float = 1 / 256, dtype: DTypeLike = np.float32) -> str:
        return self.constant(name, self._random.randint(-100, 101, shape) * scale, dtype)

    def append(self, node: onnx.NodeProto) -> str:
        node.name = node.output[0]
        self._graph.node.append(node)
        return node.name

    def add(self, op_type: str, name: str, *inputs: str, **attributes: Any) -> str:
        return self.append(helper.make_node(op_type, inputs, [name], **attributes))

    def wrapped_conv(self, name: str, image: str, shape: Sequence[int], **attributes: Any) -> str:
        """A Conv on a channels-last image, as converters from TensorFlow write it."""
        first = self.add("Transpose", f"{name}_in", image, perm=TO_NCHW)
        parameters = self.weight(f"{name}_weight", *shape), self.weight(f"{name}_bias", shape[0])
        result = self.add("Conv", name, first, *parameters, pads=[shape[-1] // 2] * 4, **attributes)
        return self.add("Transpose", f"{name}_out", result, perm=TO_NHWC)

    def dense(self, name: str, rows: str, inputs: int, outputs: int) -> str:
        return self.add("MatMul", name, rows, self.weight(f"{name}_weight", inputs, outputs))

    def model(self) -> onnx.ModelProto:
        return ops.define(helper.make_model(self._graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]))


def channels_last() -> onnx.ModelProto:
    net = Sketch("channels_last")
    stem = net.add("Relu", "stem_relu", net.wrapped_conv("stem", net.input("image", [1, 32, 32, 3]), [8, 3, 3, 3]))
    block = net.add("Relu", "block_relu", net.wrapped_conv("block", stem, [8, 8, 3, 3]))
    features = net.add("Add", "residual", stem, block)

    squeezed = net.add("ReduceMean", "squeeze", features, net.constant("spatial_axes", [1, 2]))
    gate = net.add("Sigmoid", "gate", net.wrapped_conv("excite", squeezed, [8, 8, 1, 1]))
    gated = net.add("Mul", "gated", features, gate)

    shuffled = net.add("Gather", "reindex", gated, net.constant("channel_order", [0, 4, 1, 5, 2, 6, 3, 7]), axis=3)
    labels = net.add("ArgMax", "labels", net.wrapped_conv("head", shuffled, [5, 8, 1, 1]), axis=3, keepdims=0)
    net.output(labels, [1, 32, 32], TensorProto.INT64)
    return net.model()


def attention() -> onnx.ModelProto:
    net = Sketch("attention")
    image = net.input("image", [1, 8, 6, 6])
    mixed = net.add("Conv", "depthwise", image, net.weight("depthwise_weight", 8, 1, 3, 3), group=8, pads=[1] * 4)
    pixels = net.add("Transpose", "pixels", mixed, perm=TO_NHWC)
    normed = net.add("LayerNormalization", "norm", pixels, net.weight("norm_scale", 8), net.weight("norm_bias", 8))
    hidden = net.add("Gelu", "gelu", net.dense("expand", normed, 8, 16))
    update = net.add("Transpose", "update", net.dense("contract", hidden, 16, 8), perm=TO_NCHW)
    features = net.add("Add", "residual", image, update)

    flat = net.add("Reshape", "flat", features, net.constant("flat_shape", [1, 8, 36]))
    tokens = net.add("Transpose", "tokens", flat, perm=(0, 2, 1))
    heads_shape = net.constant("heads_shape", [1, 36, 2, 4])

    def heads(name: str, perm: Sequence[int]) -> str:
        split = net.add("Reshape", f"{name}_split", net.dense(name, tokens, 8, 8), heads_shape)
        return net.add("Transpose", f"{name}_heads", split, perm=perm)

    scores = net.add("MatMul", "scores", heads("query", (0, 2, 1, 3)), heads("key", (0, 2, 3, 1)))
    context = net.add("MatMul", "context", net.add("Softmax", "weights", scores), heads("value", (0, 2, 1, 3)))
    by_token = net.add("Transpose", "context_by_token", context, perm=(0, 2, 1, 3))
    grid = net.add("Reshape", "grid", by_token, net.constant("grid_shape", [1, 6, 6, 8]))
    planes = net.add("Transpose", "planes", grid, perm=TO_NCHW)
    net.output(net.add("Conv", "head", planes, net.weight("head_weight", 4, 8, 1, 1)), [1, 4, 6, 6])
    return net.model()


def for_an_npu() -> onnx.ModelProto:
    net = Sketch("for_an_npu")

    def conv(name: str, image: str, *shape: int, **attributes: Any) -> str:
        weight = net.weight(f"{name}_weight", *shape, scale=1 / 1024)
        return net.add("Conv", name, image, weight, pads=[shape[-1] // 2] * 4, **attributes)

    image = net.input("image", [1, 3, 112, 112])
    stem = net.add("Relu", "stem/relu", conv("stem/conv", image, 32, 3, 7, 7, strides=[2, 2]))
    mixed = net.add("Gelu", "mixer/gelu", conv("mixer/grouped", stem, 32, 8, 3, 3, group=4))
    features = net.add("Add", "mixer/residual", stem, conv("mixer/out", mixed, 32, 32, 1, 1))
    norm = net.add("ReduceL1", "head/norm", features, net.constant("channels", [1]))
    scaled = net.add("Mul", "head/scaled", features, net.add("Sigmoid", "head/gate", norm))
    pooled = net.add("Flatten", "head/flat", net.add("GlobalMaxPool", "head/pool", scaled))
    net.output(net.dense("head/scores", pooled, 32, 10), [1, 10])
    return net.model()


def quantised() -> onnx.ModelProto:
    net = Sketch("quantised")
    grid = net.constant("scale", 1 / 16, np.float32), net.constant("zero_point", 128, np.uint8)
    weight_grid = net.constant("weight_scale", 1 / 256, np.float32), net.constant("weight_zero_point", 0, np.int8)

    def rounded(real: str) -> str:
        return net.add("DequantizeLinear", f"{real}_dq", net.add("QuantizeLinear", f"{real}_q", real, *grid), *grid)

    def conv(name: str, image: str, channels: int) -> str:
        integers = net.weight(f"{name}_weight_q", 8, channels, 3, 3, scale=1, dtype=np.int8)
        weight = net.add("DequantizeLinear", f"{name}_weight", integers, *weight_grid)
        first = rounded(net.add("Transpose", f"{name}_in", image, perm=TO_NCHW))
        result = rounded(net.add("Conv", name, first, weight, pads=[1] * 4))
        return rounded(net.add("Transpose", f"{name}_out", result, perm=TO_NHWC))

    stem = conv("stem", rounded(net.input("image", [1, 16, 16, 3])), 3)
    features = rounded(net.add("Add", "residual", stem, conv("block", stem, 8)))
    net.output(conv("head", features, 8), [1, 16, 16, 8])
    return net.model()


def _between_transposes(
    name: str,
    call: Callable[[Sketch, str], onnx.NodeProto],
    shape: Sequence[int],
    takes: int = TensorProto.FLOAT,
    gives: int = TensorProto.FLOAT,
) -> onnx.ModelProto:
    net = Sketch(name)
    first = net.add("Transpose", "channels_first", net.input("data", [2, 4, 5, 6], takes), perm=TO_NCHW)
    net.output(net.add("Transpose", "result", net.append(call(net, first)), perm=TO_NHWC), shape, gives)
    return net.model()


def segment_max() -> onnx.ModelProto:
    def call(net: Sketch, data: str) -> onnx.NodeProto:
        ids = net.constant("segment_ids", [0, 0, 1, 1, 1, 3])
        return ops.make_segment_max(data, ids, "peaks", num_segments=4, axis=1)

    return _between_transposes("segment_max", call, [2, 4, 5, 4])


def batch_reindex() -> onnx.ModelProto:
    def call(net: Sketch, data: str) -> onnx.NodeProto:
        return ops.make_batch_reindex(data, net.constant("indices", [1, 0, 1]), "reindexed")

    return _between_transposes("batch_reindex", call, [3, 4, 5, 6])


def xdivy() -> onnx.ModelProto:
    def call(net: Sketch, data: str) -> onnx.NodeProto:
        return ops.make_xdivy(data, net.constant("divisors", np.arange(1, 7).reshape(6, 1, 1), np.float32), "ratios")

    return _between_transposes("xdivy", call, [2, 4, 5, 6])


def argmax() -> onnx.ModelProto:
    def call(net: Sketch, data: str) -> onnx.NodeProto:
        return ops.make_argmax(data, "best_channel", axis=1, keepdims=1)

    return _between_transposes("argmax", call, [2, 4, 5, 1], gives=TensorProto.INT64)


def reduce_any() -> onnx.ModelProto:
    def call(net: Sketch, data: str) -> onnx.NodeProto:
        return ops.make_reduce_any(data, "in_any_row", axes=[2])

    return _between_transposes("reduce_any", call, [2, 1, 5, 6], TensorProto.BOOL, TensorProto.BOOL)


def reduce_all() -> onnx.ModelProto:
    def call(net: Sketch, data: str) -> onnx.NodeProto:
        return ops.make_reduce_all(data, "in_all_rows", axes=[2])

    return _between_transposes("reduce_all", call, [2, 1, 5, 6], TensorProto.BOOL, TensorProto.BOOL)


SAMPLES: dict[str, Callable[[], onnx.ModelProto]] = {
    build.__name__: build
    for build in (
        channels_last,
        attention,
        for_an_npu,
        quantised,
        segment_max,
        batch_reindex,
        xdivy,
        argmax,
        reduce_any,
        reduce_all,
    )
}

if __name__ == "__main__":
    for stem, build in SAMPLES.items():
        onnx.save(build(), Path(__file__).with_name(f"{stem}.onnx"))
