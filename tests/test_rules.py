"""Wraps every rule's operator in all permutations of small rank.

A new rule needs no entry here if it is pointwise, or if ONNX's conformance suite has a case for its operator.
"""

import re
from itertools import permutations
from typing import NamedTuple

import conformance
import numpy as np
import onnx
import pytest
from kit import assert_same, draw_feeds, optimise, parse, run, stored_feeds, through_transposes, transposes
from onnx.reference import ReferenceEvaluator

import layoutopt
from layoutopt.laws.by_layout.hazards import HAZARDS
from layoutopt.rules.registry import RULES

ANY_FORM = layoutopt.Target.load(
    "nchw", forms={hazard.form.name: True for hazard in HAZARDS} | {"gemm_on_transposed_data": True}
)
DOMAINS = ("com.microsoft", "layoutopt.ops")


class Example(NamedTuple):
    """Inputs named x... and all outputs are stored permuted. `free` means that any permutation passes."""

    body: str
    opset: int = 18
    free: bool = True
    inputs: str = "float[2,3,3,4] x"
    constants: dict | None = None

    def model(self):
        outputs = [name for name in ("y", "z") if re.search(rf"\b{name}\b", self.body)]
        domains = [domain for domain in DOMAINS if domain in self.body]
        text = f"({self.inputs}) => ({', '.join(outputs)}) {{ {self.body} }}"
        return parse(text, self.opset, domains=domains, **(self.constants or {}))


def ints(*numbers, dtype=np.int64):
    return np.array(numbers, dtype)


def floats(*numbers):
    return np.array(numbers, np.float32)


def example(body, opset=18, free=True, inputs="float[2,3,3,4] x", **constants):
    return Example(body, opset, free, inputs, constants)


SCALE = {"s": np.float32(0.05), "p": np.uint8(128)}
BYTES = "uint8[2,3,3,4] x"
PICKS = np.random.default_rng(0).integers(0, 3, (2, 2, 3, 4))
EXAMPLES = [
    example("y = Add(x, w)", w=(3, 1, 4)),
    example("y = Sub(w, x)", opset=7, w=(4,)),
    example("y = Mul(x, w)", inputs="float[2,3,3,4] x, float[4] w"),
    example("y = Where(c, x, w)", c=np.eye(3, 4, dtype=bool), w=(2, 1, 1, 1)),
    example("y = Clip(x, a, b)", a=np.float32(-1), b=np.float32(0.5)),
    example("y = CastLike(x, x2)", inputs="float[2,3,3,4] x, double[2,3,3,4] x2"),
    example("y, z = Dropout(x)"),
    example("y = Concat<axis=-2>(x, w, x)", w=(2, 3, 1, 4)),
    example("y, z = Split<axis=3>(x, n)", n=ints(1, 3)),
    example("y, z = Split<axis=1, split=[2, 1]>(x)", opset=11),
    example("y = Slice(x, a, b)", a=ints(1, -1, dtype=np.int32), b=ints(9, 9, dtype=np.int32)),
    example("y = Slice(x, a, b, c, d)", a=ints(-1, 0), b=ints(-9, 2), c=ints(3, -3), d=ints(-2, 1)),
    example("y = Slice(x, a, b, c)", inputs="float[2,3,3,4] x, int64[1] c", a=ints(1), b=ints(9)),
    example("y = Slice<starts=[1], ends=[3], axes=[3]>(x)", opset=9),
    example("y = Pad<pads=[0,1,0,2,1,0,0,0]>(x)", opset=10),
    example('y = Pad<mode="reflect">(x, n)', n=ints(0, 1, 0, 2, 1, 0, 0, 0)),
    example("y = Pad(x, n, , a)", n=ints(1, 0, 0, 2), a=ints(-1, 1)),
    example("y = Pad(x, n)", opset=11, inputs="float[2,3,3,4] x, int64[8] n"),
    example("y = Tile(x, n)", n=ints(1, 2, 1, 3)),
    example("y = Expand(x, n)", inputs="float[2,1,3,1] x", n=ints(3, 1, 4)),
    example("m = Add(n, one) y = Expand(x, m)", inputs="float[2,1,3,1] x, int64[1] n", one=ints(2)),
    example("n = Shape(x) c = ConstantOfShape(n) y = Add(x, c)", inputs="float[N,3,M,4] x"),
    example("y = CenterCropPad<axes=[1, 3]>(x, n)", n=ints(5, 2)),
    example("y = Resize(x, , s)", s=floats(1, 2, 1, 1.5)),
    example("y = Resize<axes=[3, 1]>(x, , , n)", n=ints(7, 2)),
    example('y = Resize<mode="linear">(x, , s)', free=False, s=floats(1, 1, 2, 0.5)),
    example('y = Resize<mode="linear">(x, , , n)', free=False, n=ints(2, 5, 6, 4)),
    example('y = Resize<mode="linear", antialias=1>(x, , s)', free=False, s=floats(1, 1, 0.7, 0.5)),
    example('y = Resize<mode="linear">(x, , s)', free=False, inputs=BYTES, s=floats(1, 1, 2, 3)),
    example('y = Resize<mode="cubic">(x, , s)', free=False, s=floats(1, 1, 2, 0.5)),
    example('y = Resize<mode="linear">(x, , s)', inputs="float[2,3,4] x", s=floats(1, 2, 2)),
    example(
        'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, r, , n)',
        free=False,
        r=floats(0, 0, 0.2, 0.4, 1, 1, 0.9, 1.3),
        n=ints(2, 3, 5, 6),
    ),
    example("y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)", opset=7),
    example("y = Upsample(x, s)", opset=9, s=floats(1, 1, 2, 3)),
    example("y = Softmax(x)"),
    example("y = LogSoftmax<axis=2>(x)", opset=11, free=False),
    example("s = Sign(x) y = Hardmax<axis=1>(s)"),
    example("s = Sign(x) y = Hardmax<axis=2>(s)", opset=11, free=False),
    example("y = LpNormalization<axis=1, p=1>(x)"),
    example("s = Sign(x) y, z = TopK<axis=1>(s, k)", k=ints(2)),
    example("y = CumSum<reverse=1>(x, a)", a=np.int32(-3)),
    example("y = CumSum(x, a)", inputs="float[2,3,3,4] x, int64 a"),
    example("y = Compress<axis=2>(x, c)", c=np.array([True, False, True])),
    example("y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", free=False, n=ints(3, 2)),
    example("y = Trilu(x, k)", free=False, k=np.int64(1)),
    example("y = Det(x)", free=False, inputs="float[2,3,3,3] x"),
    example("y = DFT<axis=1>(x)", opset=17, free=False, inputs="float[2,4,3,2] x"),
    example("y = ReduceMean<axes=[-1, 1]>(x)", opset=13),
    example("y = ReduceSum<noop_with_empty_axes=1>(x)", opset=13),
    example("y = ReduceL2(x)"),
    example("y = ReduceMax(x, a)", inputs="float[2,3,3,4] x, int64[1] a"),
    example("s = Sign(x) y = ArgMax<axis=1, select_last_index=1>(s)"),
    example("s = Sign(x) y = ArgMin<keepdims=0>(s)"),
    example("y = MeanVarianceNormalization(x)"),
    example("y = LayerNormalization(x, w, b)", w=(4,), b=(4,)),
    example("y = LayerNormalization<axis=2>(x, w)", w=(3, 4)),
    example("y = LayerNormalization<axis=2>(x, w)", w=(4,)),
    example("y = LayerNormalization(x, w)", w=(3, 1, 4)),
    example("y, z = LayerNormalization<axis=2>(x, w)", free=False, w=(3, 4)),
    example("y = RMSNormalization<axis=-2>(x, w)", opset=23, w=(3, 4)),
    example("y = InstanceNormalization(x, w, w)", free=False, w=(3,)),
    example("y = GlobalMaxPool(x)", free=False),
    example("y = GlobalLpPool(x)", free=False),
    example("y = Gather<axis=2>(x, i)", i=ints(2, 0, -1, 2)),
    example("y = Gather<axis=1>(x, i)", i=np.int64(2)),
    example("y = Gather<axis=1>(x, i)", inputs="float[2,3,4] x", i=ints([0, 1], [2, 2])),
    example("y = Gather(w, x)", free=False, inputs="int64[2,3,4] x", w=(2, 5)),
    example("y = GatherElements<axis=1>(x, i)", i=PICKS),
    example('y = ScatterElements<axis=1, reduction="add">(x, i, w)', i=PICKS, w=PICKS.shape),
    example("y = Scatter<axis=1>(x, i, w)", opset=9, i=PICKS[:, :1], w=(2, 1, 3, 4)),
    example("y = GatherND(x, i)", free=False, i=ints([1, 2], [0, 1], [1, 0])),
    example("y = GatherND<batch_dims=1>(x, i)", free=False, inputs="float[2,3,3,4] x, int64[2,5,2] i"),
    example("y = ScatterND(x, i, w)", free=False, i=ints([1, 2], [0, 1]), w=(2, 3, 4)),
    example("y = OneHot<axis=1>(x, n, v)", inputs="int64[2,3,4] x", n=np.int64(3), v=floats(-1, 1)),
    example("y = Reshape(x, n)", free=False, n=ints(0, -1, 2, 2)),
    example("y = Flatten<axis=2>(x)", free=False),
    example("y = Squeeze(x)", inputs="float[2,1,3,4] x"),
    example("y = Unsqueeze<axes=[1]>(x)", opset=11, inputs="float[N,3,M] x"),
    example("y = Shape<start=1, end=-1>(x) z = Size(x)", inputs="float[N,3,M,4] x"),
    example("y = MatMul(x, w)", w=(4, 5)),
    example("y = MatMul(w, x)", w=(5, 3)),
    example("y = MatMul(x, w)", w=(4,)),
    example("y = MatMul(x, w)", free=False, w=(3, 4, 2)),
    example("y = MatMul(x, x2)", free=False, inputs="float[2,2,3,4] x, float[2,2,4,3] x2"),
    example("y = MatMul(x, x2)", opset=9, inputs="float[3,4] x, float[4,3] x2"),
    example("y = Gemm<transA=1, alpha=2.0>(x, x2, w)", inputs="float[3,3] x, float[3,3] x2", w=(3,)),
    example("y = MatMulInteger(x, w)", free=False, inputs=BYTES, w=np.arange(8, dtype=np.uint8).reshape(4, 2)),
    example("y = QuantizeLinear<axis=-1>(x, s)", s=floats(0.1, 0.2, 0.3, 0.4)),
    example("y = DequantizeLinear<axis=3, block_size=2>(x, s)", opset=21, inputs=BYTES, s=(2, 3, 3, 2)),
    example("y, scale, point = DynamicQuantizeLinear(x)"),
    example('y = BitShift<direction="LEFT">(x, w)', inputs=BYTES, w=ints(0, 1, 2, 3, dtype=np.uint8)),
    example("y = com.microsoft.Gelu(x) z = com.microsoft.QuickGelu(x)"),
    example("y = com.microsoft.FastGelu(x)"),
    example("q = com.microsoft.QuantizeLinear(x, s, p) y = com.microsoft.DequantizeLinear(q, s, p)", **SCALE),
    example(
        "y = com.microsoft.QLinearAdd(x, s, p, w, s, p, s, p)",
        inputs=BYTES,
        w=ints(1, 9, 99, 200, dtype=np.uint8),
        **SCALE,
    ),
    example("y = com.microsoft.QLinearMul(x, s, p, x, s, p, s, p)", inputs=BYTES, **SCALE),
    example(
        "y = com.microsoft.QLinearSigmoid(x, s, p, s, p) z = com.microsoft.QLinearLeakyRelu(x, s, p, s, p)",
        inputs=BYTES,
        **SCALE,
    ),
    example("y = com.microsoft.BiasGelu(x, w) z = com.microsoft.FastGelu(x, w)", free=False, w=(4,)),
    example(
        "y = com.microsoft.QLinearConcat<axis=1>(s, p, x, s, p, x, t, p)", inputs=BYTES, t=np.float32(0.1), **SCALE
    ),
    example("y = com.microsoft.QLinearSoftmax<axis=2, opset=13>(x, s, p, s, p)", inputs=BYTES, **SCALE),
    example("y = com.microsoft.QLinearSoftmax<axis=2, opset=11>(x, s, p, s, p)", free=False, inputs=BYTES, **SCALE),
    example(
        "y = com.microsoft.QLinearWhere(x2, x, s, p, x, t, p, s, p)",
        inputs=f"{BYTES}, bool[2,3,3,4] x2",
        t=np.float32(0.1),
        **SCALE,
    ),
    example(
        "y = com.microsoft.MatMulNBits<K=16, N=3, bits=4, block_size=16>(x, w, s)",
        free=False,
        inputs="float[2,3,3,16] x",
        w=np.arange(24, dtype=np.uint8).reshape(3, 1, 8) * 7,
        s=floats(0.1, 0.2, 0.3),
    ),
    example("y = com.microsoft.QLinearGlobalAveragePool(x, s, p, s, p)", free=False, inputs=BYTES, **SCALE),
    example("y = layoutopt.ops.SegmentMax<axis=1, num_segments=4>(x, i)", i=ints(0, 0, 2)),
    example("y = layoutopt.ops.BatchReindex(x, i)", i=ints(1, 1, 0)),
    example("y = layoutopt.ops.Xdivy(x, w)", w=(3, 4)),
    example("s = Sign(x) y = layoutopt.ops.ArgMax<axis=-2, dtype=6>(s)"),
    example("s = Sign(x) y = layoutopt.ops.ArgMax<flatten=1>(s)", free=False),
    example("y = layoutopt.ops.ReduceAny<axes=[1, -1], keepdims=0>(x)", inputs="bool[2,3,3,4] x"),
    example("y = layoutopt.ops.ReduceAll<axes=[0]>(x)", inputs="bool[2,3,3,4] x"),
]
# onnxruntime cannot run these yet, so ONNX's reference implementation does.
NOT_RUNNABLE = ["Expm1(x)", "GeGLU(x, x)", "Log1p(x)", "LogCumSumExp<axis=1>(x)", "SwiGLU(x, x)", "Swish<alpha=2.0>(x)"]


def declare_outputs(model):
    """From a run, as most of these are written without types."""
    results = run(layoutopt.ops.define(model), draw_feeds(model))
    for value, result in zip(model.graph.output, results, strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(result.dtype)
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, dtype, [None] * result.ndim))


def rank_of(value):
    return len(value.type.tensor_type.shape.dim)


@pytest.mark.one_in(6)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.body[:60])
def test_an_operator_in_every_permutation(example):
    model = example.model()
    declare_outputs(model)
    rank, result_rank = rank_of(model.graph.input[0]), rank_of(model.graph.output[0])
    for vector in permutations(range(rank)):
        inputs = {value.name: vector for value in model.graph.input if value.name[0] == "x"}
        same_rank = {value.name: vector for value in model.graph.output if rank_of(value) == rank}
        result = optimise(through_transposes(model, inputs, same_rank), target=ANY_FORM)
        if example.free:
            # Where the rank changes the result is wanted as it was, which may take one Transpose, on the result.
            assert transposes(result) <= (result_rank != rank), vector


def has_example(operator):
    bodies = [example.body for example in EXAMPLES] + [f"= {call}" for call in NOT_RUNNABLE]
    return any(f"= {operator}{opening}" in body for body in bodies for opening in "(<")


@pytest.mark.parametrize("call", NOT_RUNNABLE)
def test_an_operator_that_only_the_reference_runs(call):
    model = parse(f"(float[2,3,3] x) => (float[2,3,3] y) {{ y = {call} }}", opset=29)
    feeds = {"x": np.abs(draw_feeds(model)["x"])}
    (want,) = ReferenceEvaluator(model).run(None, feeds)
    for vector in permutations(range(3)):
        result = layoutopt.optimize(through_transposes(model, {"x": vector}, {"y": vector}), verify=False).model
        assert transposes(result) == 0
        assert_same(ReferenceEvaluator(result).run(None, stored_feeds(feeds, {"x": vector})), [want.transpose(vector)])


def suite_case(operator):
    def rank(case):
        return getattr(next(iter(case.feeds.values()), None), "ndim", 0)

    fitting = [case for case in conformance.cases(operator) if 2 <= rank(case) <= 4]
    return max(fitting, key=rank, default=None)


def pointwise_model(operator):
    """Built from the operator's schema, at the newest opset and the first type with which onnxruntime runs it."""
    for opset in (28, 22, 18):
        for dtype in ("float", "int32", "uint8", "bool", "string"):
            try:
                schema = onnx.defs.get_schema(operator, opset)
                names = [f"x{index}" for index in range(schema.min_input)]
                inputs = ", ".join(f"{dtype}[2,3,3] {name}" for name in names)
                model = parse(f"({inputs}) => (y) {{ y = {operator}({', '.join(names)}) }}", opset)
                declare_outputs(model)
            except Exception:
                continue
            return model
    return None


@pytest.mark.parametrize("operator", sorted(name for name in RULES if not has_example(name)))
def test_every_other_rule_in_every_permutation(operator):
    if case := suite_case(operator):
        rank = next(iter(case.feeds.values())).ndim
        for vector in permutations(range(rank)):
            stored = conformance.transposed(case, lambda other, v=vector: v if other == len(v) else tuple(range(other)))
            conformance.transposes_left(stored)
    elif model := RULES[operator].family == "pointwise" and pointwise_model(operator):
        feeds = {name: data + 1 if data.dtype.kind in "iu" else data for name, data in draw_feeds(model).items()}
        for vector in permutations(range(3)):
            inputs = dict.fromkeys(feeds, vector)
            optimise(through_transposes(model, inputs, {"y": vector}), left=0, feeds=stored_feeds(feeds, inputs))
    else:
        pytest.fail("add an example for this rule")


@pytest.mark.one_in(4)
@pytest.mark.parametrize("rank", [2, 3, 4, 5])
@pytest.mark.parametrize("op_type", ["ReduceSum", "ArgMax"])
def test_axes_that_survive_a_reduction_keep_their_stored_order(rank, op_type):
    shape = ",".join("2" * rank)
    for vector in list(permutations(range(rank)))[:: 1 if rank < 5 else 7]:
        for dropped in [(axis,) for axis in range(rank)] + [(0, rank - 1)] * (op_type == "ReduceSum"):
            survivors = [axis for axis in range(rank) if axis not in dropped]
            order = [survivors.index(axis) for axis in vector if axis in survivors]
            axes = f"axis={dropped[0]}" if op_type == "ArgMax" else f"axes={list(dropped)}"
            model = parse(f"(float[{shape}] x) => (y) {{ y = {op_type}<{axes}, keepdims=0>(x) }}", opset=12)
            declare_outputs(model)
            optimise(through_transposes(model, {"x": vector}, {"y": order} if order else {}), left=0)
