"""Subgraphs, functions, dynamic shapes, element types and custom operators."""

import numpy as np
import onnx
import pytest
from kit import assert_same, assert_stable, draw_feeds, node_of, operators, optimise, parse, run, transposes
from onnx import helper, numpy_helper

import layoutopt

TO_LAST, TO_FIRST = "Transpose<perm=[0,2,3,1]>", "Transpose<perm=[0,3,1,2]>"


def test_a_pair_cancels_across_the_boundary_of_each_kind_of_body():
    model = parse(
        f"""(float[2,3,4,5] x, bool c, float[6,2,3,4,5] rows) => (float[2,3,4,5] a, float[2,3,4,5] b, float[2,3,4,5] d) {{
        t = {TO_LAST}(x)
        a = If(c) <then_branch = yes () => (float[2,3,4,5] p) {{ m = Mul(t, w) p = {TO_FIRST}(m) }},
                   else_branch = no () => (float[2,3,4,5] q) {{ q = {TO_FIRST}(t) }}>
        b = Loop(n, , x) <body = trip (int64 i, bool go, float[2,3,4,5] s) => (bool more, float[2,3,4,5] next) {{
            more = Identity(go) u = {TO_LAST}(s) v = Add(u, t) next = {TO_FIRST}(v) }}>
        d = Scan(x, rows) <num_scan_inputs = 1, body = step (float[2,3,4,5] sum, float[2,3,4,5] row) => (float[2,3,4,5] new) {{
            back = {TO_FIRST}(t) e = Mul(row, back) new = Add(sum, e) }}>
        }}""",
        w=(3,),
        n=np.int64(3),
    )
    for condition in (True, False):
        optimise(model, left=0, feeds=draw_feeds(model) | {"c": np.array(condition)})


def test_a_transpose_leaves_a_loop_but_stays_in_the_branch_that_needs_it():
    model = parse(
        """(float[3,3] x, bool c) => (float[3,3] a, float[3,3] b) {
        r = Relu(x)
        a = If(c) <then_branch = yes () => (float[3,3] p) { p = Transpose(r) },
                   else_branch = no () => (float[3,3] q) { q = Neg(r) }>
        b = Loop(n, , x) <body = trip (int64 i, bool go, float[3,3] s) => (bool more, float[3,3] next) {
            more = Identity(go) t = Transpose(x) next = Add(s, t) }>
        }""",
        n=np.int64(3),
    )
    result = optimise(model, left=2)
    assert [list(node.input) for node in result.graph.node if node.op_type == "Transpose"] == [["x"]]


def test_what_a_loop_carries_may_grow_beyond_its_declared_size():
    model = parse(
        """(float[1,3] x) => (float[?,?] y) {
        y = Loop(n, , x) <body = trip (int64 i, bool go, float[1,3] s) => (bool more, float[?,?] next) {
            more = Identity(go) t = Transpose(s) f = Reshape(t, rows) next = Concat<axis=0>(s, f) }>
        }""",
        n=np.int64(3),
        rows=np.array([-1, 3]),
    )
    optimise(model, left=1)


FUNCTION = f"""(float[2,3,4,5] x) => (float[2,3,4,5] y) {{ t = {TO_LAST}(x) u = local.Gate(t) y = {TO_FIRST}(u) }}
    <domain: "local", opset_import: ["" : 18]>
    Gate <slope: float = 0.25> (a) => (b) {{ c = LeakyRelu<alpha: float = @slope>(a) b = Tanh(c) }}"""


def test_a_call_is_a_barrier_unless_it_is_inlined():
    model = parse(FUNCTION, domains=["local"])
    assert len(optimise(model, left=2).functions) == 1
    assert not optimise(model, left=0, inline=True).functions
    assert_stable(model, inline=True)


def test_our_operators_are_inlined_only_after_the_layout_has_passed_them():
    body = f"t = {TO_LAST}(x) m = layoutopt.ops.SegmentMax<axis=3, num_segments=3>(t, i) y = {TO_FIRST}(m)"
    model = parse(
        f"(float[2,3,4,5] x) => (float[2,3,4,5] y) {{ {body} }}", domains=["layoutopt.ops"], i=np.array([0, 0, 2])
    )
    result = optimise(model, left=0, inline=True)
    assert not result.functions
    assert [entry.domain for entry in result.opset_import] == [""]


def test_define_refuses_a_bad_call_by_name():
    text = "(float[3,2] x) => (float[3,2] y) { [pool] y = layoutopt.ops.SegmentMax<num_segments=3>(x, i) }"
    model = parse(text, domains=["layoutopt.ops"], i=np.array([0, 7, 9]))
    for entry in (layoutopt.ops.define, layoutopt.optimize):
        with pytest.raises(layoutopt.ModelError, match=r"pool.*7"):
            entry(model)


@pytest.mark.parametrize(
    ("rule", "call", "body", "result"),
    [
        (layoutopt.pointwise(), "", "s = Sigmoid(a) b = Mul(a, s)", "2,3,4,5"),
        (layoutopt.along_axis("dim"), "<dim=3>", "b = Softmax<axis: int = @dim>(a)", "2,3,4,5"),
        (layoutopt.reduction("dim"), "<dim=[3]>", "b = ReduceMax<axes: ints = @dim>(a)", "2,1,4,5"),
    ],
)
def test_a_registered_rule_lets_a_layout_through_a_custom_operator(rule, call, body, result, monkeypatch):
    text = f"""(float[2,3,4,5] x) => (float[{result}] y) {{ t = {TO_LAST}(x) u = com.acme.Op{call}(t) y = {TO_FIRST}(u) }}
        <domain: "com.acme", opset_import: ["" : 17]> Op <dim> (a) => (b) {{ {body} }}"""
    model = parse(text, opset=17, domains=["com.acme"])
    assert transposes(optimise(model)) > 0
    layoutopt.register_rule("com.acme", "Op", rule)
    optimise(model, left=0)


def test_an_unknown_operator_gets_its_operands_as_they_were():
    body = f"t = {TO_LAST}(x) r = Relu(t) u = vendor.Secret(r) v = {TO_LAST}(u) s = Tanh(v) y = {TO_FIRST}(s)"
    model = parse(f"(float[2,3,4,5] x) => (float[?,?,?,?] y) {{ {body} }}", domains=["vendor"])
    result = layoutopt.optimize(model, verify=False).model
    assert [node.op_type for node in result.graph.node] == ["Transpose", "Relu", "Secret", "Tanh"]
    assert [(n.input, n.attribute) for n in result.graph.node[:3]] == [
        (n.input, n.attribute) for n in model.graph.node[:3]
    ]


def test_a_rank_that_only_a_later_perm_gives_away_holds_for_earlier_readers_too():
    model = parse(
        """(seq(float[]) s, bool c) => (float[?,?,?] a, float[?,?,?] b) {
        x = SequenceAt(s, zero)
        a = If(c) <then_branch = yes () => (float[?,?,?] p) {
                       t = Transpose<perm=[1,2,0]>(x) u = Transpose<perm=[2,0,1]>(t) p = Add(x, u) },
                   else_branch = no () => (float[?,?,?] q) { q = Neg(x) }>
        b = Transpose<perm=[0,2,1]>(x) }""",
        zero=np.int64(0),
    )
    optimise(model, left=1, feeds={"s": [np.arange(24, dtype=np.float32).reshape(2, 3, 4)], "c": np.array(True)})


def tokens_and_back(opset, shape):
    """An image becomes tokens, is scaled, and becomes an image again, with its sizes computed as exporters do."""
    return parse(
        f"""(float[{shape}] x) => (float[?,?,?,?] y) {{
        c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, kernel)
        s = Shape(c) lead = Slice(s, zero, two) flat = Concat<axis=0>(lead, rest)
        r = Reshape(c, flat) t = Transpose<perm=[0,2,1]>(r) m = MatMul(t, w) a = Add(m, bias)
        n = Shape(a) batch = Gather(n, zero) h = Gather(s, two) wide = Gather(s, three)
        grid = Concat<axis=0>(batch, h, wide, rest) g = Reshape(a, grid) y = {TO_FIRST}(g) }}""",
        opset,
        kernel=(4, 3, 3, 3),
        w=(4, 6),
        bias=(6,),
        **{name: np.array([n]) for name, n in {"zero": 0, "two": 2, "three": 3, "rest": -1}.items()},
    )


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("shape", ["1,3,8,6", "N,3,H,W"])
def test_a_dynamic_model_does_as_well_as_its_fixed_twin(opset, shape):
    optimise(tokens_and_back(opset, shape), left=0, target="nchw")


def test_a_batch_that_is_1_in_the_sample_is_not_a_size_1_axis():
    model = parse("(float[N,4] x) => (float[4,N] y) { y = Transpose(x) }")
    optimise(model, left=1, input_shapes={"x": [1, 4]})


def test_one_name_for_two_axes_does_not_make_them_equal():
    body = f"t = {TO_FIRST}(x) s = Shape(t) r = Reshape(t, flat) u = Neg(r) v = Reshape(u, s) y = {TO_LAST}(v)"
    model = parse(f"(float[1,any,any,3] x) => (float[?,?,?,?] y) {{ {body} }}", flat=np.array([1, 3, -1]))
    optimise(model, left=0, feeds={"x": np.random.default_rng(0).random((1, 2, 5, 3), np.float32)})


@pytest.mark.parametrize("opset", [13, 18])
def test_a_new_reshape_takes_an_empty_batch(opset):
    model = parse("(float[N,1,M,2] x) => (float[N,M,1,2] y) { y = Transpose<perm=[0,2,1,3]>(x) }", opset)
    optimise(model, left=0, feeds={"x": np.zeros((0, 1, 3, 2), np.float32)})


def test_size_1_axes_move_in_a_tensor_that_the_data_leaves_empty():
    body = "c = Compress<axis=1>(x, keep) y = Transpose<perm=[2,0,1]>(c)"
    model = parse(f"(float[B,N,1] x, bool[N] keep) => (float[?,?,?] y) {{ {body} }}", opset=13)
    optimise(model, left=0, feeds={"x": np.ones((2, 3, 1), np.float32), "keep": np.zeros(3, bool)})


def test_sizes_are_read_right_when_another_layout_of_the_tensor_is_at_hand():
    body = "t = Transpose<perm=[0,2,1]>(x) d = Det(t) s = Shape(t) u = Transpose(t) v = Transpose(u) y = Reshape(v, s)"
    model = parse(f"(float[N,3,3] x, float[N,2,5] z) => (float[?] d, float[?,?,?] y, int64[3] n, float[?,?,?] k) {{ {body} "
                  "k = Transpose<perm=[0,2,1]>(z) n = Shape(k) }")  # fmt: skip
    optimise(model, left=2)


def test_a_recurrent_state_fixes_the_batch():
    body = 'o, last = GRU<hidden_size=2, direction="bidirectional">(x, w, r, , , h) y = Transpose<perm=[0,2,1,3]>(o)'
    model = parse(f"(float[5,N,3] x, float[2,1,2] h) => (float[5,N,2,2] y) {{ {body} }}", w=(2, 6, 3), r=(2, 6, 2))
    optimise(model, left=0, feeds=draw_feeds(model, first_size=1))


TYPES = [
    "float",
    "double",
    "float16",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bool",
    "string",
]


@pytest.mark.parametrize("dtype", TYPES)
def test_every_plain_element_type_passes(dtype):
    model = parse(
        f"({dtype}[2,3,4,1] x) => ({dtype}[2,3,8,1] y) {{ t = {TO_LAST}(x) c = Concat<axis=1>(t, w) y = {TO_FIRST}(c) }}"
    )
    values = draw_feeds(model, seed=1)["x"].reshape(2, 4, 1, 3)
    model.graph.initializer.append(numpy_helper.from_array(values, "w"))
    optimise(model, left=0)


@pytest.mark.parametrize("dtype", ["BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2", "INT4", "UINT4"])
def test_narrow_element_types_come_through_right(dtype):
    to = onnx.TensorProto.DataType.Value(dtype)
    body = f"t = {TO_LAST}(x) n = Cast<to={to}>(t) u = Transpose<perm=[0,2,1,3]>(n) f = Cast<to=1>(u) y = {TO_FIRST}(f)"
    model = parse(f"(float[2,3,4,1] x) => (float[2,3,1,4] y) {{ {body} }}", opset=21)
    optimise(model, feeds={"x": np.arange(24, dtype=np.float32).reshape(2, 3, 4, 1) % 7})


def test_sequences_and_optionals_keep_what_they_hold_as_it_was():
    model = parse(
        f"""(float[2,3,4,5] x) => (seq(float[]) s, optional(float[2,4,5,3]) o, float[2,4,5,3] y) {{
        t = {TO_LAST}(x) r = Relu(t) s = SequenceConstruct(t, r) o = Optional(r)
        e = SequenceAt(s, one) u = {TO_FIRST}(e) v = Neg(u) y = {TO_LAST}(v) }}""",
        one=np.int64(1),
    )
    optimise(model, left=1)


def test_a_sparse_constant_comes_through():
    model = parse(f"(float[1,2,2,3] x) => (float[1,2,2,3] y) {{ t = {TO_LAST}(x) m = Add(t, w) y = {TO_FIRST}(m) }}")
    values, places = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.array([1, 4]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3, 2]))
    result = layoutopt.optimize(model, verify=False).model
    assert result.graph.sparse_initializer == model.graph.sparse_initializer
    assert_same(run(result, draw_feeds(model)), run(model, draw_feeds(model)))


def test_random_operators_and_dropout_in_training_keep_their_layout():
    body = f"t = {TO_LAST}(x) d = Dropout<seed=1>(t, ratio, on) r = RandomUniformLike<seed=2.0>(t) s = Add(d, r) y = {TO_FIRST}(s)"
    model = parse(f"(float[2,3,4,5] x) => (float[2,3,4,5] y) {{ {body} }}", ratio=np.float32(0.5), on=np.True_)
    optimise(model, left=2)


def test_what_survives_keeps_its_name_and_what_is_unread_goes():
    body = f"[there] t = {TO_LAST}(x) [scale] m = Mul(t, w) [shift] a = Add(m, b) [back] y = {TO_FIRST}(a)"
    model = parse(f"(float[2,3,4,5] x, float[3] b) => (float[2,3,4,5] y) {{ {body} }}", w=(3,), b=(3,), unread=(9,))
    model.doc_string, model.producer_name, model.graph.node[1].doc_string = "about", "maker", "why"
    helper.set_model_props(model, {"licence": "none"})
    result = optimise(model, left=0)
    assert (result.doc_string, result.producer_name, result.metadata_props) == ("about", "maker", model.metadata_props)
    assert (node_of(result, "Mul").name, node_of(result, "Mul").doc_string, node_of(result, "Add").name) == (
        "scale",
        "why",
        "shift",
    )
    names = {tensor.name for tensor in result.graph.initializer}
    assert "b" in names
    assert not names & {"w", "unread"}


def test_a_transpose_of_computed_constants_is_folded():
    body = f't = {TO_FIRST}(grid) r = Resize<mode="cubic">(t, , scales) u = {TO_LAST}(r) y = Add(x, u)'
    model = parse(
        f"(float[1,3,3,2] x) => (float[1,3,3,2] y) {{ {body} }}", grid=(1, 6, 6, 2), scales=np.float32([1, 1, 0.5, 0.5])
    )
    assert operators(optimise(model, left=0)) == {"Add": 1}


def test_a_long_chain_needs_no_deep_recursion_and_keeps_two_transposes():
    blocks = [
        f"a{i} = {TO_FIRST}(x{i}) c{i} = Conv<pads=[1,1,1,1]>(a{i}, w) b{i} = {TO_LAST}(c{i}) r{i} = Tanh(b{i}) x{i + 1} = Add(r{i}, x{i})"
        for i in range(400)
    ]
    model = parse(f"(float[1,4,4,2] x0) => (float[1,4,4,2] x400) {{ {' '.join(blocks)} }}", w=(2, 2, 3, 3))
    result = layoutopt.optimize(model)
    assert (transposes(result.model), result.report.optimal, result.report.verified) == (2, True, True)
