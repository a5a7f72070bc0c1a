"""Every node of a result knows the original nodes that it stands for, and the file says where it came from."""

import numpy as np
import onnx
import pytest
from kit import TARGETS, operators, optimise, parse
from random_graphs import RandomGraph

import layoutopt
from layoutopt.files.protos import nested_nodes


def labelled(model):
    for number, node in enumerate(nested_nodes(model.graph.node)):
        node.name = node.doc_string = f"{node.op_type}{number}"
        node.metadata_props.add(key="line", value=node.name)
    return model


def sources(model, **options):
    """The result's operators, each with the names of its origins."""
    result = layoutopt.optimize(labelled(model), verify=False, **options)
    known = {node.name for node in nested_nodes(model.graph.node)}
    nodes = list(result._graph.main.all_nodes())
    assert all(node.origins and known.issuperset(origin.name for origin in node.origins) for node in nodes)
    for node in nested_nodes(result.model.graph.node):
        assert node.name and node.doc_string in known
        assert [entry.value for entry in node.metadata_props] == [node.doc_string]
    assert len({node.name for node in result.model.graph.node}) == len(result.model.graph.node)
    return [(node.op_type, *(origin.name for origin in node.origins)) for node in nodes]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(6))
def test_every_node_of_a_random_result_has_a_source(seed, target):
    sources(RandomGraph(seed, symbolic=seed % 3 == 0).build(6 + seed), target=target)


def test_a_transpose_stands_for_those_that_it_replaces():
    text = "(float[2,3,4] x) => (float[4,2,3] y) { a = Transpose<perm=[1,0,2]>(x)  y = Transpose<perm=[2,1,0]>(a) }"
    ((op_type, *origins),) = sources(parse(text))
    assert op_type == "Transpose" and "Transpose1" in origins


def test_a_layer_that_takes_in_a_bias_and_a_scale_keeps_its_name_and_its_source():
    text = "(float[1,64,32] x) => (float[1,64,32] y) { p = MatMul(x, w)  q = Add(p, b)  y = Mul(q, half) }"
    model = labelled(parse(text, w=(32, 32), b=(32,), half=np.float32(0.5)))
    nodes = layoutopt.optimize(model, target="qnn", verify=False).model.graph.node
    assert [(node.name, node.doc_string) for node in nodes if node.op_type != "Reshape"] == [("MatMul0", "MatMul0")]


@pytest.mark.parametrize("path", ["/home/me/site-packages/bert/modeling.py", r"C:\Users\me\modeling.py"])
def test_a_reason_speaks_of_the_users_module_and_a_short_line_of_code(path):
    model = parse(
        "(float[1,4,4,4] x) => (float[1,4,2,2] y) { t = Transpose<perm=[0,3,1,2]>(x)  y = Conv(t, w) }", w=(4, 4, 3, 3)
    )
    conv = model.graph.node[1]
    conv.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'encoder', 'encoder.stem', 'conv2d']")
    conv.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f'File "{path}", line 350, in forward')
    (entry,) = layoutopt.explain(model).remaining
    assert entry.reason == "input `x` is NHWC, and Conv `encoder.stem` needs NCHW"
    assert (str(entry.source), entry.source.file) == ("encoder.stem at modeling.py:350", path)


def test_all_nodes_of_a_variant_stand_for_its_operator():
    text = """(float[2,3,5,4] x) => (float[2,3,5,4] y) { t = Transpose<perm=[0,3,1,2]>(x)
        z = BatchNormalization(t, c, c, c, c)  y = Transpose<perm=[0,2,3,1]>(z) }"""
    found = sources(parse(text, c=np.float32([1, 2, 3, 4])), target="nchw")
    assert found == [("Mul", "BatchNormalization1"), ("Add", "BatchNormalization1")]


def test_the_transposes_of_a_new_interface_stand_for_the_nodes_that_they_serve():
    model = parse("(float[1,2,4,5] x) => (float[1,2,2,3] y) { c = Conv(x, w)  y = Conv(c, w) }", w=(2, 2, 2, 2))
    found = sources(model, input_layouts={"x": "nchw:nhwc"}, output_layouts={"y": "nchw:nhwc"})
    assert found == [("Transpose", "Conv0"), ("Conv", "Conv0"), ("Conv", "Conv1"), ("Transpose", "Conv1")]


def test_the_nodes_of_an_opened_function_stand_for_its_call():
    text = """(float[2,3] x) => (float[2,3] y) { a = Abs(x)  b = mine.Twice(a)  y = Neg(b) }
        <domain: "mine", opset_import: ["" : 18]> Twice (p) => (q) { r = Sin(p)  q = Cos(r) }"""
    found = sources(parse(text, domains=["mine"]), inline=True)
    assert found == [("Abs", "Abs0"), ("Sin", "Twice1"), ("Cos", "Twice1"), ("Neg", "Neg2")]


def test_a_turned_loop_state_has_sources():
    text = """(float[1,4,5,2] x) => (float[1,4,5,2] y) { y = Loop(trips, , x) <body =
        step (int64 i, bool on, float[1,4,5,2] state) => (bool more, float[1,4,5,2] next) { more = Identity(on)
            t = Transpose<perm=[0,3,1,2]>(state)  c = Conv(t, w)  next = Transpose<perm=[0,2,3,1]>(c) }> }"""
    found = sources(parse(text, w=(2, 2, 1, 1), trips=4), target=layoutopt.Target.load("nchw", forbidden=["MatMul"]))
    assert found[0][0] == found[-1][0] == "Transpose"


def test_a_node_without_a_name_that_stays_gets_none():
    model = parse("(float[2,3] x) => (float[2,3] y) { t = Transpose(x)  r = Relu(t)  y = Transpose(r) }")
    assert list(optimise(model).graph.node) == [onnx.helper.make_node("Relu", ["x"], ["y"])]


def test_an_output_is_copied_without_a_forbidden_identity():
    model = parse("(float[N,3] x) => (float[N,3] y) { t = Transpose(x)  y = Transpose(t) }")
    assert operators(optimise(model, target=layoutopt.Target.load("onnx", forbidden=["Identity"]))) == {"Reshape": 1}
