"""Models of one node each, which try an operator with the attributes, types and ranks that a chip may mind."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Data(NamedTuple):
    """An input that is fed. Any other operand is a constant."""

    shape: tuple[int, ...]
    dtype: str = "float32"


def data(*shape: int, dtype: str = "float32") -> Data:
    return Data(shape, dtype)


def weight(*shape: int) -> Any:
    return np.random.default_rng(0).uniform(0.5, 1, shape).astype(np.float32)


def floats(*numbers: float) -> Any:
    return np.array(numbers, np.float32)


def probe(op_type: str, *operands: Any, opset: int = 21, outputs: int = 1, **attributes: Any) -> onnx.ModelProto:
    """The graph's name says what is tried."""
    names = ["" if operand is None else f"x{slot}" for slot, operand in enumerate(operands)]
    node = helper.make_node(op_type, names, [f"y{slot}" for slot in range(outputs)], **attributes)
    graph, words = helper.make_graph([node], op_type, [], []), []
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, Data):
            dtype = helper.np_dtype_to_tensor_dtype(np.dtype(operand.dtype))
            graph.input.append(helper.make_tensor_value_info(name, dtype, operand.shape))
            words.append(f"{operand.dtype}{list(operand.shape)}")
        elif name:
            graph.initializer.append(numpy_helper.from_array(array := np.asarray(operand), name))
            words.append(str(array.tolist()) if array.size <= 10 else f"constant{list(array.shape)}")
        else:
            words.append("_")
    words += [f"{key}={value}" for key, value in attributes.items()] + [f"outputs={outputs}"] * (outputs > 1)
    graph.name = f"{op_type}-{opset}({', '.join(word.replace(', ', ',') for word in words)})"
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    model.graph.output.extend(model.graph.value_info)
    del model.graph.value_info[:]
    return model


ROW, LINE, IMAGE, VOLUME = data(4, 16), data(1, 4, 16), data(1, 4, 8, 8), data(1, 4, 6, 8, 8)
FLAGS, INTS, LONGS = (data(1, 4, 8, 8, dtype=dtype) for dtype in ("bool", "int32", "int64"))
RANKS = (ROW, LINE, IMAGE, VOLUME)
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    Hardmax IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Tan Tanh ThresholdedRelu Flatten Transpose Trilu"""
BINARY = "Add Sub Mul Div Pow Max Min Sum Mean Equal Greater GreaterOrEqual Less LessOrEqual MatMul"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def pointwise() -> Iterator[onnx.ModelProto]:
    yield from (probe(name, x) for name in UNARY.split() for x in (IMAGE, VOLUME))
    yield from (probe(name, x, x) for name in BINARY.split() for x in (IMAGE, VOLUME))
    for x in (INTS, LONGS):
        yield from (probe(name, x) for name in ("Abs", "Neg", "Sign", "Transpose", "Trilu"))
        yield from (probe(name, x, x) for name in (*BINARY.split(), "Mod", "BitwiseAnd") if name not in ("Sum", "Mean"))
        yield probe("Where", FLAGS, x, x)
    yield from (probe(name, IMAGE, IMAGE, IMAGE) for name in ("Max", "Min", "Sum", "Mean"))
    for flags in (FLAGS, data(*VOLUME.shape, dtype="bool")):
        yield from (probe(name, flags, flags) for name in ("And", "Or", "Xor", "Equal"))
        yield from (probe("Not", flags), probe("Where", flags, *[data(*flags.shape)] * 2))
    yield from (probe("Cast", x, to=to) for x in (IMAGE, FLAGS, LONGS) for to in (1, 6, 7, 9, 10))
    yield probe("Transpose", FLAGS)
    yield from (probe("Gelu", IMAGE, approximate="tanh"), probe("Swish", IMAGE, opset=24))
    yield from (probe("Mod", IMAGE, IMAGE, fmod=1), probe("Mod", INTS, INTS, fmod=1))
    yield from (probe("Clip", IMAGE, np.float32(0), bound) for bound in (np.float32(1), data()))
    yield from (probe("PRelu", x, weight(4, *[1] * (len(x.shape) - 2))) for x in (LINE, IMAGE, VOLUME))
    yield from (probe("PRelu", IMAGE, IMAGE), probe("Relu", data(1, 2, 2, 2, 4, 4)))


def along_axes() -> Iterator[onnx.ModelProto]:
    for name in REDUCTIONS.split():
        yield from (probe(f"Reduce{name}", x, [1]) for x in (IMAGE, VOLUME))
        yield probe(f"Reduce{name}", VOLUME, [2, 3, 4])
    yield from (probe(f"Reduce{name}", x, [1]) for name in ("Max", "Sum") for x in (INTS, LONGS))
    yield from (probe("ReduceSum", IMAGE), probe("ReduceMax", FLAGS, [1]))
    for name in ("Softmax", "LogSoftmax", "ArgMax", "ArgMin", "LpNormalization"):
        yield from (probe(name, x, axis=axis) for x in (IMAGE, VOLUME) for axis in (1, -1))
    yield from (probe("ArgMax", IMAGE, select_last_index=1), probe("LpNormalization", IMAGE, p=1))
    yield from (probe("TopK", x, [2], axis=axis, outputs=2) for x in (IMAGE, VOLUME) for axis in (1, -1))
    yield probe("TopK", IMAGE, [2], largest=0, outputs=2)
    yield from (probe("CumSum", x, 1) for x in (ROW, IMAGE, VOLUME, INTS, LONGS))
    yield from (probe("CumSum", IMAGE, 1, **{name: 1}) for name in ("reverse", "exclusive"))


def normalisations() -> Iterator[onnx.ModelProto]:
    for name, opset in (("LayerNormalization", 21), ("RMSNormalization", 23)):
        yield from (probe(name, x, weight(x.shape[-1]), opset=opset) for x in RANKS)
        yield probe(name, IMAGE, weight(8, 8), axis=-2, opset=opset)
        yield from (probe(name, IMAGE, scale, opset=opset) for scale in (data(8), weight(8, 8)))
    yield probe("LayerNormalization", IMAGE, weight(8), outputs=3)
    for x in (LINE, IMAGE, VOLUME):
        yield probe("InstanceNormalization", x, weight(4), weight(4))
        yield probe("BatchNormalization", x, *[weight(4)] * 4)
    yield probe("InstanceNormalization", data(2, 4, 16), weight(4), weight(4))
    yield probe("BatchNormalization", IMAGE, *[data(4)] * 4)
    yield from (probe("LRN", IMAGE, size=size) for size in (3, 4))
    yield probe("MeanVarianceNormalization", IMAGE, axes=[0, 2, 3])


def windows() -> Iterator[onnx.ModelProto]:
    for x in (LINE, IMAGE, VOLUME):
        twos = [2] * (len(x.shape) - 2)
        for name in ("Conv", "ConvTranspose"):
            yield from (probe(name, x, weight(4, 4, *twos), **{key: twos}) for key in ("strides", "dilations"))
            yield from (probe(name, x, weight(4, 4 // group, *twos), group=group) for group in (2, 4))
            yield probe(name, x, data(4, 4, *twos))
        for name in ("MaxPool", "AveragePool", "LpPool"):
            yield from (probe(name, x, kernel_shape=twos, **{key: twos}) for key in ("strides", "dilations"))
            yield probe(f"Global{name}", x)
    yield probe("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2)
    yield from (
        probe(name, IMAGE, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1) for name in ("MaxPool", "AveragePool")
    )
    yield from (probe("DepthToSpace", IMAGE, blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield probe("SpaceToDepth", IMAGE, blocksize=2)
    yield from (probe("Col2Im", data(1, 8, blocks), [8, 8], [2, 2], strides=[s, s]) for blocks, s in ((16, 2), (49, 1)))
    yield from (probe("GridSample", IMAGE, data(1, 6, 6, 2), mode=mode) for mode in ("linear", "nearest", "cubic"))
    yield probe("GridSample", VOLUME, data(1, 4, 4, 4, 3))
    for way in ("half_pixel", "output_half_pixel"):
        rois = data(2, 4), data(2, dtype="int64")
        yield probe("RoiAlign", IMAGE, *rois, sampling_ratio=2, coordinate_transformation_mode=way)


def resizes() -> Iterator[onnx.ModelProto]:
    twice = floats(1, 1, 2, 2)
    for way in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"):
        for mode in ("linear", "cubic"):
            yield probe("Resize", IMAGE, None, twice, mode=mode, coordinate_transformation_mode=way)
        for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
            yield probe("Resize", IMAGE, None, twice, nearest_mode=rounding, coordinate_transformation_mode=way)
    for mode in ("nearest", "linear"):
        yield probe("Resize", LINE, None, floats(1, 1, 2), mode=mode)
        yield probe("Resize", VOLUME, None, floats(1, 1, 2, 2, 2), mode=mode)
    yield probe("Resize", IMAGE, None, None, [1, 4, 4, 4], mode="linear", antialias=1)
    yield probe("Resize", IMAGE, None, None, [16, 16], mode="linear", axes=[2, 3])
    yield probe("Resize", IMAGE, None, twice, mode="cubic", exclude_outside=1)
    yield probe("Resize", ROW, None, floats(1, 2))


def moves() -> Iterator[onnx.ModelProto]:
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield from (probe("Pad", x, [0, 0, *[1] * (len(x.shape) - 2)] * 2, mode=mode) for x in (LINE, IMAGE, VOLUME))
    yield from (probe("Pad", IMAGE, [1, 1], None, [2]), probe("Pad", IMAGE, [0, 0, -1, 1] * 2))
    yield probe("Pad", IMAGE, [0, 0, 1, 1] * 2, np.float32(-3))
    for x in (IMAGE, VOLUME, FLAGS, LONGS):
        yield from (probe("Slice", x, [1], [3], [2]), probe("Slice", x, [-1], [-99], [2], [-1]))
        yield from (probe("Concat", x, x, axis=1), probe("Split", x, [1, 3], axis=1, outputs=2))
        yield from (probe("Tile", x, [2] * len(x.shape)), probe("Expand", x, [2, *x.shape[1:]]))
        yield from (probe("Gather", x, at, axis=1) for at in ([0, -1], data(3, dtype="int64")))
        yield probe("GatherElements", x, data(*x.shape, dtype="int64"), axis=1)
        yield from (probe("GatherND", x, at) for at in ([[0, 1], [0, 3]], data(3, 2, dtype="int64")))
        yield probe("Reshape", x, [4, -1])
    yield from (probe("Squeeze", IMAGE, [0]), probe("Unsqueeze", IMAGE, [0]))
    for how in ("none", "add", "mul", "max", "min"):
        yield probe("ScatterND", IMAGE, data(2, 2, dtype="int64"), data(2, 8, 8), reduction=how)
        yield probe("ScatterElements", IMAGE, LONGS, IMAGE, axis=1, reduction=how)
    yield probe("OneHot", data(4, 8, dtype="int64"), 5, floats(0, 1))
    yield probe("TensorScatter", IMAGE, data(1, 4, 1, 8), data(1, dtype="int64"), opset=24)


def products() -> Iterator[onnx.ModelProto]:
    for changes in ({}, {"transA": 1}, {"transB": 1}, {"alpha": 2.0}, {"beta": 2.0}):
        yield probe("Gemm", data(16, 16), weight(16, 16), weight(16), **changes)
    yield probe("Gemm", ROW, weight(16, 16), ROW)
    yield from (probe("Einsum", IMAGE, IMAGE, equation=e) for e in ("bhqc,bhkc->bhqk", "bchw,bdhw->bcd"))
    yield probe("DFT", data(1, 4, 16, 1), onesided=1)
    yield probe("STFT", data(1, 64, 1), 8, weight(16), 16)
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        yield probe(name, data(3, 1, 8), weight(1, gates * 4, 8), weight(1, gates * 4, 4), hidden_size=4)
    yield probe("Attention", IMAGE, IMAGE, IMAGE, opset=23)
    yield probe("Attention", IMAGE, data(1, 2, 8, 8), data(1, 2, 8, 8), is_causal=1, opset=23)
    yield probe("RotaryEmbedding", IMAGE, data(1, 8, 4), data(1, 8, 4), opset=23)


def all_probes() -> list[onnx.ModelProto]:
    groups = (pointwise, along_axes, normalisations, windows, resizes, moves, products)
    models = [model for group in groups for model in group()]
    # ONNX infers no shape for this one.
    grouped = probe("InstanceNormalization", IMAGE, weight(4), weight(4))
    grouped.graph.node[0].op_type, grouped.graph.name = "GroupNormalization", "GroupNormalization-21(float32[1,4,8,8])"
    grouped.graph.node[0].attribute.append(helper.make_attribute("num_groups", 2))
    return [*models, grouped]
