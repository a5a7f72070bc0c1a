import numpy as np
import onnx
import pytest
from ops_reference import run

from layoutopt import ops
from layoutopt.domains.ops.bodies import ARGMAX_WITH_FLATTEN, BODIES
from layoutopt.errors import ModelError

X = np.float32([[1, 5], [7, 2]])


def parse(body, imports='"" : 18', ir_version=8, inputs="float[2,2] x", initializers="", functions=""):
    header = f"<ir_version: {ir_version}, opset_import: [{imports}]>"
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (int64[2] y) {initializers} {{ {body} }} {functions}")


def defined_and_checked(model):
    defined = ops.define(model)
    onnx.checker.check_model(defined, full_check=True)
    assert ops.define(defined).SerializeToString() == defined.SerializeToString()
    return defined


def test_define_returns_a_copy_with_defaults_filled_in():
    model = parse("y = layoutopt.ops.ArgMax (x)")
    before = model.SerializeToString()
    defined = defined_and_checked(model)
    assert model.SerializeToString() == before
    assert {a.name: a.i for a in defined.graph.node[0].attribute} == {
        "axis": 0,
        "keepdims": 0,
        "flatten": 0,
        "dtype": 7,
    }
    assert run(defined, {"x": X})[0].tolist() == [1, 0]


def test_absent_axes_mean_all():
    model = parse(
        "a = layoutopt.ops.ReduceAny (x) b = Where (a, v, v) y = Squeeze (b)", inputs="bool[2,2] x, int64[2] v"
    )
    model.graph.output.add(name="a").type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.BOOL, [1, 1]))
    assert run(defined_and_checked(model), {"x": X > 6, "v": np.int64([1, 2])})[1].tolist() == [[True]]


def test_a_model_without_calls_stays_as_it_is():
    model = parse("y = Shape (x)", imports='"" : 9', ir_version=3)
    assert ops.define(model) == model


def test_calls_in_subgraphs_are_found():
    branch = "b () => (int64[2] {0}) {{ {0} = layoutopt.ops.ArgMax <axis = {1}> (x) }}".format
    body = f"y = If <then_branch = {branch('p', 0)}, else_branch = {branch('q', 1)}> (c)"
    defined = defined_and_checked(parse(body, inputs="float[2,2] x, bool c"))
    assert run(defined, {"x": np.float32([[1, 2], [3, 4]]), "c": np.array(False)})[0].tolist() == [1, 1]


def test_calls_in_functions_are_found_and_may_take_attributes_by_reference():
    function = """<domain: "mine", opset_import: ["" : 18]>
        Peak <flat> (a) => (b) { b = layoutopt.ops.ArgMax <flatten: int = @flat> (a) }"""
    body = "i = mine.Peak <flat = 1> (x) j = mine.Peak <flat = 0> (x) y = Add (i, j)"
    defined = defined_and_checked(parse(body, imports='"" : 18, "mine" : 1', functions=function))
    assert run(defined, {"x": X})[0].tolist() == [3, 2]


def test_earlier_definitions_are_replaced():
    header = '<domain: "layoutopt.ops", opset_import: ["" : 18]>'
    stale = f"{header} ArgMax (a) => (b) {{ b = Shape (a) }} {header} Xdivy (a, b) => (c) {{ c = Div (a, b) }}"
    defined = defined_and_checked(parse("y = layoutopt.ops.ArgMax (x)", functions=stale))
    assert [function.name for function in defined.functions] == ["ArgMax"]
    assert run(defined, {"x": X})[0].tolist() == [1, 0]


@pytest.mark.parametrize(("before", "after", "inputs"), [(3, 8, []), (7, 8, ["x"]), (10, 10, ["x"])])
def test_ir_version_is_raised_without_making_constants_overridable(before, after, inputs):
    model = parse("y = layoutopt.ops.ArgMax (x)", ir_version=before, initializers="<float[2,2] x = {1, 5, 7, 2}>")
    defined = defined_and_checked(model)
    assert (defined.ir_version, [value.name for value in defined.graph.input]) == (after, inputs)


@pytest.mark.parametrize(
    ("body", "imports", "message"),
    [
        ("y = layoutopt.ops.ArgMax (x)", '"" : 17', "needs opset 18 or later, but the model has 17"),
        ("y = layoutopt.ops.ArgMax (x)", '"" : 18, "layoutopt.ops" : 2', "version 2 of layoutopt.ops"),
        ("y = layoutopt.ops.ArgMin (x)", '"" : 18', "ArgMin node 'y'.*no such operator"),
        ("y = layoutopt.ops.SegmentMax (x, x)", '"" : 18', "'num_segments' is missing"),
        ("y, z = layoutopt.ops.ArgMax (x)", '"" : 18', "2 outputs"),
    ],
)
def test_refusals(body, imports, message):
    with pytest.raises(ModelError, match=message):
        ops.define(parse(body, imports))


@pytest.mark.parametrize("body", [*BODIES.values(), ARGMAX_WITH_FLATTEN], ids=[*BODIES, "flatten"])
def test_bodies_suit_accelerators(body):
    nodes = parse(body).graph.node
    assert not {node.op_type for node in nodes} & {"Transpose", "If", "Loop"}
    assert all(node.attribute[0].i != onnx.TensorProto.DOUBLE for node in nodes if node.op_type == "Cast")
