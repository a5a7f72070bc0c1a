import numpy as np
import onnx
import pytest
from verify_kit import check, floats, model

CHAIN = "(float[n,4] x) => (float[4,n] y) { r = Mul(x, w) t = Transpose(r) y = Neg(t) }"


def same_names(proto):
    for node in proto.graph.node:
        node.name = "twin"


def out_of_order(proto):
    proto.graph.node.reverse()


def stale_shapes(proto):
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.INT8, [7, 7, 7]))
    proto.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 9


def ir_3(proto):
    proto.ir_version, proto.opset_import[0].version = 3, 8
    proto.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [4]))


def spelled_domain(proto):
    for each in [proto.opset_import[0], *proto.graph.node]:
        each.domain = "ai.onnx"


def minus_one(proto):
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1


def from_the_future(proto):
    proto.ir_version, proto.opset_import[0].version = 99, 99


@pytest.mark.parametrize(
    "oddity", [same_names, out_of_order, stale_shapes, ir_3, spelled_domain, minus_one, from_the_future]
)
def test_odd_files_verify_silently_and_are_left_alone(oddity, capfd):
    a = model(CHAIN, w=floats(4))
    oddity(a)
    before = a.SerializeToString()
    result = check(a, model(CHAIN, w=floats(4)), deep=True)
    assert result.verified
    assert bool(result.notes) == (oddity is from_the_future)
    assert not check(a, model(CHAIN, w=floats(4, seed=1)))
    assert a.SerializeToString() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "kind", ["bool", "string", "uint8", "int16", "uint64", "double", "float16", "bfloat16", "float8e4m3fn", "int4"]
)
def test_element_types(kind):
    graph = f"({kind}[6,6] x) => ({kind}[6,6] y) {{{{ t = Transpose(x) y = Transpose<perm={{}}>(t) }}}}"
    right, wrong = (model(graph.format(perm), opset=21) for perm in ([1, 0], [0, 1]))
    result = check(right, deep=True)
    assert result.verified and result.intermediates_compared == 1
    assert check(right, wrong).first_difference.tensor == "y"


@pytest.mark.parametrize(
    "graph",
    [
        "(seq(float[3,n]) s) => (float[?,?] y) { c = ConcatFromSequence<axis=0>(s) y = OP(c) }",
        "(float[3,4] x) => (seq(float[?,?]) y) { r = OP(x) s = SplitToSequence(r) y = Identity(s) }",
        "(optional(float[9]) o) => (float[9] y) { x = OptionalGetElement(o) y = OP(x) }",
        "(float[9] x) => (optional(float[9]) y) { r = OP(x) y = Optional(r) }",
        "(float[9] x, float[0] e) => (float[9] y, float[0] z) { y = OP(x) z = Abs(e) }",
        "(float[9] x) => (float[9] y, float[9] x, float[4] w) { y = OP(x) }",
        """(float[9] x) => (float[9] y) { y = local.F(x) }
           <domain: "local", opset_import: ["": 18]> F (p) => (q) { q = OP(p) }""",
    ],
)
def test_kinds_of_value(graph):
    a, b = (model(graph.replace("OP", op), w=floats(4)) for op in ("Relu", "Neg"))
    assert check(a, deep=True).verified
    assert not check(a, b)


def test_external_data_is_read_in_place(tmp_path):
    path = tmp_path / "model.onnx"
    graph = "(float[2,64] x) => (float[2,64] y) { m = MatMul(x, w) y = Relu(m) }"
    onnx.save(model(graph, w=floats(64, 64)), path, save_as_external_data=True)
    stored = onnx.load(path, load_external_data=False)
    assert check(stored, model(graph, w=floats(64, 64)), path, deep=True).verified
    assert not stored.graph.initializer[0].raw_data


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(float[3,4] z) => (float[3,4] y) { y = Relu(z) }", "only the first model has this input"),
        ("(float[3,4] x) => (double[3,4] y) { y = Cast<to=11>(x) }", "is float64, was float32"),
        ("(float[3,4] x) => (float[4,3] y) { y = Transpose(x) }", "is float32[4,3], was float32[3,4]"),
        ("(float[3,4] x) => (float[3,4] y) { y = vendor.Relu(x) }", "does not run"),
        ("(float[3,4] x) => (float[3,4] y) { y = Reshape(x, five) }", "does not run"),
    ],
)
def test_another_interface_or_a_broken_model_is_a_mismatch(graph, reason):
    result = check(model("(float[3,4] x) => (float[3,4] y) { y = Relu(x) }"), model(graph, five=np.array([5])))
    assert not result and reason in result.summary()
