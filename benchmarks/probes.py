"""Models of one node each, which try an operator with the attributes, types and ranks that a chip may mind."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Data(NamedTuple):
    """An input that is fed. Any other operand is a constant."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    within: tuple[float, float] | None = None
    """For what must stay between two bounds, as an index must. All else is fed at each size in turn."""


class Probe(NamedTuple):
    model: onnx.ModelProto
    bounds: dict[str, tuple[float, float]]


def data(*shape: int, dtype: str = "float32", within: tuple[float, float] | None = None) -> Data:
    return Data(shape, dtype, within)


def indices(*shape: int, below: int) -> list[Data]:
    """Counted from the front, and from either end."""
    return [Data(shape, "int64", (least, below)) for least in (0, -below)]


def weight(*shape: int) -> Any:
    return np.random.default_rng(0).uniform(0.5, 1, shape).astype(np.float32)


def floats(*numbers: float) -> Any:
    return np.array(numbers, np.float32)


def probe(op_type: str, *operands: Any, opset: int = 21, outputs: int = 1, **attributes: Any) -> Probe:
    """The graph's name says what is tried."""
    names = ["" if operand is None else f"x{slot}" for slot, operand in enumerate(operands)]
    node = helper.make_node(op_type, names, [f"y{slot}" for slot in range(outputs)], **attributes)
    graph, words = helper.make_graph([node], op_type, [], []), []
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, Data):
            dtype = helper.np_dtype_to_tensor_dtype(np.dtype(operand.dtype))
            graph.input.append(helper.make_tensor_value_info(name, dtype, operand.shape))
            words.append(f"{operand.dtype}{list(operand.shape)}" + f" in {operand.within}" * bool(operand.within))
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
    fed = {name: operand for name, operand in zip(names, operands, strict=True) if isinstance(operand, Data)}
    return Probe(model, {name: operand.within for name, operand in fed.items() if operand.within})


ROW, LINE, IMAGE, VOLUME = data(4, 16), data(1, 4, 16), data(1, 4, 8, 8), data(1, 4, 6, 8, 8)
FLAGS, INTS, LONGS = (data(1, 4, 8, 8, dtype=dtype) for dtype in ("bool", "int32", "int64"))
RANKS = (ROW, LINE, IMAGE, VOLUME)
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    Hardmax IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Tan Tanh ThresholdedRelu Flatten Transpose Trilu"""
BINARY = "Add Sub Mul Div Pow Max Min Sum Mean Equal Greater GreaterOrEqual Less LessOrEqual MatMul"
PRODUCTS = ("Mul", "Pow", "MatMul")
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def pointwise() -> Iterator[Probe]:
    yield from (probe(name, x) for name in UNARY.split() for x in (IMAGE, VOLUME))
    yield from (probe(name, x, x) for name in BINARY.split() for x in (IMAGE, VOLUME))
    for x in (INTS, LONGS):
        yield from (probe(name, x) for name in ("Abs", "Neg", "Sign", "Transpose", "Trilu"))
        yield from (probe(name, x, x) for name in BINARY.split() if name not in ("Sum", "Mean", "Div", *PRODUCTS))
        yield from (probe(name, x._replace(within=(-9999, 9999)), x._replace(within=(0, 3))) for name in PRODUCTS)
        divisors = [x._replace(within=bounds) for bounds in ((1, 99), (-9999, -1))]
        divisors += [np.array(number, x.dtype) for number in (80, -7)]
        yield from (probe(name, x, divisor) for name in ("Div", "Mod") for divisor in divisors)
        yield from (probe("Where", FLAGS, x, x), probe("BitwiseAnd", x, x), probe("Mod", x, divisors[0], fmod=1))
        yield from (probe("Relu", x), probe("Clip", x, *np.array([-3001, 70001], x.dtype)))
    yield from (probe(name, IMAGE, IMAGE, IMAGE) for name in ("Max", "Min", "Sum", "Mean"))
    for flags in (FLAGS, data(*VOLUME.shape, dtype="bool")):
        yield from (probe(name, flags, flags) for name in ("And", "Or", "Xor", "Equal"))
        yield from (probe("Not", flags), probe("Where", flags, *[data(*flags.shape)] * 2))
    yield from (probe("Cast", x, to=to) for x in (IMAGE, FLAGS, LONGS) for to in (1, 6, 7, 9, 10))
    yield probe("Transpose", FLAGS)
    yield from (probe("Gelu", IMAGE, approximate="tanh"), probe("Swish", IMAGE, opset=24))
    yield from (probe("Mod", IMAGE, divisor, fmod=1) for divisor in (IMAGE, np.float32(0.7), np.float32(0.25)))
    yield from (probe("Pow", IMAGE, np.float32(power)) for power in (2, 3, 4, 0.5, -0.5, -1, -2, 1.5, 1 / 3))
    yield from (probe("Pow", np.float32(2), IMAGE), probe("Pow", IMAGE, np.int64(3)))
    yield from (probe(name, IMAGE, np.float32(n)) for name in ("Mul", "Div") for n in (1e-6, 255, 1e6))
    for name in ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "ThresholdedRelu"):
        yield from (probe(name, IMAGE, alpha=alpha) for alpha in (0.125, 2.0))
    yield from (probe("Swish", IMAGE, alpha=2.0, opset=24), probe("Shrink", IMAGE, bias=0.5))
    yield from (probe(name, data(1, 4, 8, 8, within=(-1, 1))) for name in ("Acos", "Asin", "Atanh"))
    yield from (probe("Clip", IMAGE, np.float32(0), bound) for bound in (np.float32(1), data()))
    yield from (probe("PRelu", x, weight(4, *[1] * (len(x.shape) - 2))) for x in (LINE, IMAGE, VOLUME))
    yield from (probe("PRelu", IMAGE, IMAGE), probe("Relu", data(1, 2, 2, 2, 4, 4)))


def along_axes() -> Iterator[Probe]:
    for name in REDUCTIONS.split():
        yield from (probe(f"Reduce{name}", x, [1]) for x in (IMAGE, VOLUME))
        yield probe(f"Reduce{name}", VOLUME, [2, 3, 4])
    yield from (probe(f"Reduce{name}", x, [1]) for name in ("Max", "Min", "Sum", "Mean") for x in (INTS, LONGS))
    yield from (probe(f"Reduce{name}", data(1, 4, 64, 64), [2, 3]) for name in ("L2", "Mean", "LogSumExp"))
    yield from (probe(name, LONGS, axis=1) for name in ("ArgMax", "ArgMin"))
    yield from (probe("ArgMax", data(2, 5000), axis=1), probe("TopK", data(2, 5000), [9], outputs=2))
    yield from (
        probe("TopK", LONGS, [2], outputs=2),
        probe("Softmax", data(2, 5000)),
        probe("CumSum", data(2, 3000), 1),
    )
    yield from (probe(name, IMAGE, axis=1, opset=11) for name in ("Softmax", "LogSoftmax", "Hardmax"))
    yield from (probe("ReduceSum", IMAGE), probe("ReduceMax", FLAGS, [1]), probe("ReduceMin", FLAGS, [1]))
    for name in ("Softmax", "LogSoftmax", "ArgMax", "ArgMin", "LpNormalization"):
        yield from (probe(name, x, axis=axis) for x in (IMAGE, VOLUME) for axis in (1, -1))
    yield from (probe("ArgMax", IMAGE, select_last_index=1), probe("LpNormalization", IMAGE, p=1))
    yield from (probe("TopK", x, [2], axis=axis, outputs=2) for x in (IMAGE, VOLUME) for axis in (1, -1))
    yield probe("TopK", IMAGE, [2], largest=0, outputs=2)
    yield from (probe("CumSum", x, 1) for x in (ROW, IMAGE, VOLUME, INTS, LONGS))
    yield from (probe("CumSum", IMAGE, 1, **{name: 1}) for name in ("reverse", "exclusive"))


def normalisations() -> Iterator[Probe]:
    for name, opset in (("LayerNormalization", 21), ("RMSNormalization", 23)):
        yield from (probe(name, x, weight(x.shape[-1]), opset=opset) for x in RANKS)
        yield probe(name, IMAGE, weight(8, 8), axis=-2, opset=opset)
        yield from (probe(name, IMAGE, scale, opset=opset) for scale in (data(8), weight(8, 8)))
    yield probe("LayerNormalization", IMAGE, weight(8), outputs=3)
    for x in (LINE, IMAGE, VOLUME):
        yield probe("InstanceNormalization", x, weight(4), weight(4))
        yield probe("BatchNormalization", x, *[weight(4)] * 4)
    yield probe("InstanceNormalization", data(2, 4, 16), weight(4), weight(4))
    yield probe("BatchNormalization", IMAGE, *[data(4, within=(0.5, 2))] * 4)
    yield from (probe("LRN", IMAGE, size=size) for size in (3, 5))
    yield probe("LRN", IMAGE, size=3, alpha=0.5, beta=0.5, bias=2.0)
    yield probe("MeanVarianceNormalization", IMAGE, axes=[0, 2, 3])


def windows() -> Iterator[Probe]:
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
    paddings = [{"ceil_mode": 1}, {"pads": [1] * 4}, {"pads": [1] * 4, "ceil_mode": 1}, {"pads": [0, 1, 2, 0]}]
    for padding in [*paddings, *({"auto_pad": way} for way in ("SAME_UPPER", "SAME_LOWER", "VALID"))]:
        window = {"kernel_shape": [3, 3], "strides": [2, 2], **padding}
        yield from (probe(name, IMAGE, **window) for name in ("MaxPool", "AveragePool", "LpPool"))
        yield probe("AveragePool", IMAGE, count_include_pad=1, **window)
        if "ceil_mode" not in padding:
            yield from (probe(name, IMAGE, weight(4, 4, 3, 3), **window) for name in ("Conv", "ConvTranspose"))
    for ending in ({"output_padding": [1, 1]}, {"output_shape": [16, 16]}):
        yield probe("ConvTranspose", IMAGE, weight(4, 4, 3, 3), strides=[2, 2], **ending)
    for power in (1, 3):
        yield from (probe("LpPool", IMAGE, kernel_shape=[2, 2], p=power), probe("GlobalLpPool", IMAGE, p=power))
    yield from (probe("DepthToSpace", IMAGE, blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield probe("SpaceToDepth", IMAGE, blocksize=2)
    yield from (probe("Col2Im", data(1, 8, blocks), [8, 8], [2, 2], strides=[s, s]) for blocks, s in ((16, 2), (49, 1)))
    grid = data(1, 6, 6, 2, within=(-1.4, 1.4))
    for mode, edge, corners in product(("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)):
        yield probe("GridSample", IMAGE, grid, mode=mode, padding_mode=edge, align_corners=corners)
    yield probe("GridSample", VOLUME, data(1, 4, 4, 4, 3, within=(-1, 1)))
    for way, mode, samples in product(("half_pixel", "output_half_pixel"), ("avg", "max"), (0, 2)):
        rois = np.array([[0.5, 1, 6, 7], [2, 2.25, 4, 7.5]], np.float32), [0, 0]
        cells = {"output_height": 2, "output_width": 2, "sampling_ratio": samples}
        yield probe("RoiAlign", IMAGE, *rois, mode=mode, coordinate_transformation_mode=way, **cells)


def resizes() -> Iterator[Probe]:
    twice = floats(1, 1, 2, 2)
    for way in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"):
        modes = [{"mode": "linear"}, {"mode": "cubic"}]
        modes += [{"nearest_mode": name} for name in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
        # Whole factors up and down, odd ones, a single row, and scales that the sizes do not bear out.
        wanted = [(None, [1, 4, *sizes]) for sizes in ((16, 24), (4, 2), (13, 6), (1, 12))] + [
            (floats(1, 1, 1.7, 0.7),)
        ]
        for mode, sizes in product(modes, wanted):
            yield probe("Resize", IMAGE, None, *sizes, coordinate_transformation_mode=way, **mode)
        for x in (LINE, VOLUME):
            sizes = [1, 4, *[11] * len(x.shape[2:])]
            yield probe("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=way)
    for mode in ("nearest", "linear"):
        yield probe("Resize", LINE, None, floats(1, 1, 2), mode=mode)
        yield probe("Resize", VOLUME, None, floats(1, 1, 2, 2, 2), mode=mode)
    yield probe("Resize", IMAGE, None, None, [1, 4, 4, 4], mode="linear", antialias=1)
    yield probe("Resize", IMAGE, None, None, [16, 16], mode="linear", axes=[2, 3])
    yield probe("Resize", IMAGE, None, twice, mode="cubic", exclude_outside=1)
    yield probe("Resize", IMAGE, None, twice, mode="cubic", cubic_coeff_a=-0.5)
    yield from (
        probe("Resize", ROW, None, floats(1, 2)),
        probe("Resize", IMAGE, None, floats(1, 2, 1, 1), mode="linear"),
    )
    yield probe("Resize", INTS, None, twice, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for mode, scales in product(("nearest", "linear"), (twice, floats(1, 1, 1.7, 1.5))):
        yield from (probe(name, IMAGE, scales, mode=mode, opset=at) for name, at in (("Upsample", 9), ("Resize", 10)))
    yield probe("Resize", IMAGE, floats(1, 1, 0.5, 0.75), opset=10)


def moves() -> Iterator[Probe]:
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield from (probe("Pad", x, [0, 0, *[1] * (len(x.shape) - 2)] * 2, mode=mode) for x in (LINE, IMAGE, VOLUME))
    yield from (probe("Pad", IMAGE, [1, 1], None, [2]), probe("Pad", IMAGE, [0, 0, -1, 1] * 2))
    yield from (probe("Pad", IMAGE, [0, 0, 1, 1] * 2, np.float32(-3)), probe("Pad", LONGS, [0, 0, 1, 1] * 2, 4097))
    yield from (probe("Pad", IMAGE, [0, 2, 3, 0, 0, 1, 0, 2], mode=mode) for mode in ("constant", "reflect", "edge"))
    for x in (IMAGE, VOLUME, FLAGS, LONGS):
        yield from (probe("Slice", x, [1], [3], [2]), probe("Slice", x, [-1], [-99], [2], [-1]))
        yield from (probe("Concat", x, x, axis=1), probe("Split", x, [1, 3], axis=1, outputs=2))
        yield from (probe("Tile", x, [2] * len(x.shape)), probe("Expand", x, [2, *x.shape[1:]]))
        yield from (probe("Gather", x, at, axis=1) for at in ([0, -1], *indices(9, below=4)))
        yield from (probe("GatherElements", x, at, axis=1) for at in indices(*x.shape, below=4))
        yield from (probe("GatherND", x, at) for at in ([[0, 1], [0, -1]], *indices(3, 2, below=1)))
        yield probe("Reshape", x, [4, -1])
    yield from (probe("Squeeze", IMAGE, [0]), probe("Unsqueeze", IMAGE, [0]))
    for how in ("none", "add", "mul", "max", "min"):
        yield probe("ScatterND", IMAGE, [[0, 1], [0, -1]], data(2, 8, 8), reduction=how)
        yield probe("ScatterElements", IMAGE, indices(1, 1, 8, 8, below=4)[0], data(1, 1, 8, 8), axis=1, reduction=how)
    yield from (probe("ScatterND", ROW, at, data(1, 16)) for at in indices(1, 1, below=4))
    yield probe("ScatterND", ROW, [[1], [1], [2]], data(3, 16), reduction="add")
    yield probe("ScatterElements", ROW, indices(1, 16, below=4)[1], data(1, 16))
    yield from (probe("OneHot", at, 5, floats(-1, 2), axis=axis) for at in indices(4, 8, below=5) for axis in (1, -1))
    yield probe("OneHot", indices(8, below=5000)[0], 5000, floats(0, 1))
    yield from (probe("Gather", weight(5000, 4), at) for at in indices(32, below=5000))
    yield probe("GatherElements", data(2, 5000), indices(2, 32, below=5000)[0], axis=1)
    yield from (probe("GatherND", data(80, 80, 4), at) for at in indices(32, 2, below=80))
    yield probe("TensorScatter", IMAGE, data(1, 4, 1, 8), indices(1, below=8)[0], opset=24)


def products() -> Iterator[Probe]:
    for changes in ({}, {"transA": 1}, {"transB": 1}, {"alpha": 2.0}, {"beta": 2.0}):
        yield probe("Gemm", data(16, 16), weight(16, 16), weight(16), **changes)
    yield probe("Gemm", ROW, weight(16, 16), ROW)
    yield from (probe("Einsum", IMAGE, IMAGE, equation=e) for e in ("bhqc,bhkc->bhqk", "bchw,bdhw->bcd"))
    yield probe("DFT", data(1, 4, 16, 1), onesided=1)
    yield probe("STFT", data(1, 64, 1), 8, weight(16), 16)
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for sides, way in ((1, "forward"), (1, "reverse"), (2, "bidirectional")):
            weights = [weight(sides, *sizes) - 0.75 for sizes in ((gates * 4, 8), (gates * 4, 4), (gates * 8,))]
            yield probe(name, data(3, 2, 8), *weights, hidden_size=4, direction=way)
        changes = [{"clip": 0.5}, {"activations": ["Relu"] * {1: 1, 3: 2, 4: 3}[gates]}]
        changes += {"GRU": [{"linear_before_reset": 1}], "LSTM": [{"input_forget": 1}]}.get(name, [])
        yield from (probe(name, data(3, 2, 8), *(w[:1] for w in weights), hidden_size=4, **c) for c in changes)
    yield probe("Attention", IMAGE, IMAGE, IMAGE, opset=23)
    yield probe("Attention", IMAGE, data(1, 2, 8, 8), data(1, 2, 8, 8), is_causal=1, opset=23)
    yield from (probe("Attention", IMAGE, IMAGE, IMAGE, opset=23, **{name: 0.5}) for name in ("scale", "softcap"))
    yield from (probe("Attention", IMAGE, IMAGE, IMAGE, data(8, 8, dtype=t), opset=23) for t in ("float32", "bool"))
    for turned, pairs in product((2, 4), (0, 1)):
        table = data(1, 8, turned, within=(-1, 1))
        yield probe(
            "RotaryEmbedding", IMAGE, table, table, interleaved=pairs, rotary_embedding_dim=2 * turned, opset=23
        )


def all_probes() -> list[Probe]:
    groups = (pointwise, along_axes, normalisations, windows, resizes, moves, products)
    models = [model for group in groups for model in group()]
    # ONNX infers no shape for this one.
    grouped = probe("InstanceNormalization", IMAGE, weight(4), weight(4)).model
    grouped.graph.node[0].op_type, grouped.graph.name = "GroupNormalization", "GroupNormalization-21(float32[1,4,8,8])"
    grouped.graph.node[0].attribute.append(helper.make_attribute("num_groups", 2))
    return [*models, Probe(grouped, {})]
