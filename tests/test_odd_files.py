"""Odd but ordinary files work."""

import onnx
import pytest
from kit import TARGETS, parse, transposes
from onnx import helper

import layoutopt
from layoutopt_cli.main import run


def wrapped(**options):
    text = """(float[1,4,5,3] x) => (float[1,4,5,3] y) {
        a = Transpose<perm=[0,3,1,2]>(x)  b = Conv<pads=[1,1,1,1]>(a, w)
        c = Transpose<perm=[0,2,3,1]>(b)  d = Add(c, bias)
        e = Transpose<perm=[0,3,1,2]>(d)  f = Conv<pads=[1,1,1,1]>(e, w)  y = Transpose<perm=[0,2,3,1]>(f) }"""
    return parse(text, w=(3, 3, 3, 3), bias=(3,), **options)


def out_of_order(model):
    model.graph.node.reverse()


def equally_named_nodes(model):
    for node in model.graph.node:
        node.name = "layer"


def stale_value_info(model):
    stale = {"b": [9, 9], "c": [1, 3, 4, 5], "d": [1, 4, 5, 3], "gone": [1]}
    model.graph.value_info.extend(helper.make_tensor_value_info(name, 1, shape) for name, shape in stale.items())


def ir_3(model):
    model.ir_version, model.opset_import[0].version = 3, 8
    model.graph.input.extend(helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)


def domain_spelled_out(model):
    for entry in [*model.opset_import, *model.graph.node]:
        entry.domain = "ai.onnx"


def sizes(**spelling):
    def respell(model):
        for info in [*model.graph.input, *model.graph.output]:
            for dim in info.type.tensor_type.shape.dim[:3]:
                dim.CopyFrom(onnx.TensorShapeProto.Dimension(**spelling))

    return respell


def unknown_rank(model):
    for info in [*model.graph.input, *model.graph.output]:
        info.type.tensor_type.ClearField("shape")


def newer_opset(model):
    model.opset_import[0].version = onnx.defs.onnx_opset_version() + 3


def other_scripts(model):
    for node in model.graph.node:
        node.name = f"слой {node.output[0]}"
        for names in (node.input, node.output):
            names[:] = [f"张量 {name}/:0" if name in "abcdef" else name for name in names]


def repeated_output(model):
    model.graph.output.append(model.graph.output[0])


def latin_1_documentation(model):
    model.doc_string = "caf#"
    model.ParseFromString(model.SerializeToString().replace(b"caf#", "café".encode("latin-1")))


ODDITIES = {
    "unnamed nodes": lambda model: None,
    "size ?": sizes(dim_param="?"),
    "size -1": sizes(dim_value=-1),
    "size left out": sizes(),
    **{odd.__name__: odd for odd in (out_of_order, equally_named_nodes, stale_value_info, ir_3, domain_spelled_out)},
    **{odd.__name__: odd for odd in (unknown_rank, newer_opset, other_scripts, repeated_output, latin_1_documentation)},
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_model_is_optimised_and_verified(oddity, target):
    model = wrapped()
    ODDITIES[oddity](model)
    result = layoutopt.optimize(model, target=target)
    assert result.report.verified
    assert transposes(result.model) == (0 if target == "nhwc" else 2)
    assert result.model.graph.input[0] == model.graph.input[0]
    assert list(result.model.graph.output) == list(model.graph.output)


@pytest.mark.parametrize("body", ["y = Relu(x)", "y = Identity(x)"])
def test_a_model_without_transposes_stays_as_it_is(body):
    model = parse(f"(float[2,3] x) => (float[2,3] y) {{ {body} }}")
    result = layoutopt.optimize(model)
    assert result.report.verified and result.report.before == result.report.after
    assert [node.op_type for node in result.model.graph.node] == [model.graph.node[0].op_type]


@pytest.mark.parametrize("target", TARGETS)
def test_metadata_and_the_names_of_surviving_nodes_are_kept(target):
    model = wrapped()
    model.doc_string, model.producer_name, model.model_version, model.graph.doc_string = "a", "b", 7, "c"
    helper.set_model_props(model, {"labels": "cat,dog"})
    for node in model.graph.node:
        node.name = f"node_{node.output[0]}"
    kept = layoutopt.optimize(model, target=target).model
    assert (kept.doc_string, kept.producer_name, kept.model_version, kept.graph.doc_string) == ("a", "b", 7, "c")
    assert kept.metadata_props == model.metadata_props
    assert {"node_b", "node_d", "node_f"} <= {node.name for node in kept.graph.node}


@pytest.mark.parametrize(
    "name", ["my model.onnx", "模型 é.onnx", "MODEL.ONNX", "model", "model.onnxtxt", "a.textproto"]
)
def test_any_file_name_and_the_text_formats_work(name, tmp_path):
    folder = tmp_path / "фото 文件夹"
    folder.mkdir()
    onnx.save(wrapped(), folder / name)
    assert run(["optimize", str(folder / name), str(folder / f"out {name}")]) == 0
    assert layoutopt.explain(folder / f"out {name}").before.transposes == 2
