"""What most tests need: models from text, onnxruntime with its optimisations off, and the checks on a result."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

import layoutopt
from layoutopt.files.protos import all_nodes, nested_nodes

SAMPLES = Path(__file__).parent.parent / "models"
TARGETS = ("onnx", "nchw", "nhwc", "qnn")


def parse(text, opset=18, ir=10, domains=(), **constants):
    """Constants are arrays, or shapes to fill with random floats."""
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> test {text}")
    rng = np.random.default_rng(1)
    for name, given in constants.items():
        values = rng.standard_normal(given).astype(np.float32) if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def session(model, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL, options=None):
    options = options or ort.SessionOptions()
    options.graph_optimization_level = level
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model, feeds):
    return session(model).run(None, feeds)


def draw_feeds(model, first_size=3, seed=0):
    """Each symbolic size gets its own value. Integers are 0 or 1, which suits most uses."""
    rng, sizes, feeds = np.random.default_rng(seed), {}, {}
    constants = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else ()
    for value in model.graph.input:
        if value.name not in constants:
            tensor = value.type.tensor_type
            shape = [d.dim_value or sizes.setdefault(d.dim_param, first_size + len(sizes)) for d in tensor.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
            feeds[value.name] = np.asarray(values.astype(str) if dtype.kind == "O" else values).astype(dtype)
    return feeds


def assert_same(got, want, tolerance=1e-4):
    assert len(got) == len(want)
    for a, b in zip(got, want, strict=True):
        if isinstance(b, list):
            assert_same(a, b, tolerance)
        elif b is None:
            assert a is None
        elif b.dtype.kind == "f":
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            scale = float(np.abs(b[np.isfinite(b)]).max(initial=1))
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def operators(model):
    """Counted by type, in the graph and its subgraphs."""
    return Counter(node.op_type for node in nested_nodes(model.graph.node))


def transposes(model):
    return operators(model)["Transpose"]


def node_of(model, op_type):
    (node,) = (node for node in all_nodes(model) if node.op_type == op_type)
    return node


def attribute(node, name):
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), None)


def optimise(model, left=None, feeds=None, tolerance=1e-4, **options):
    """Optimises, and checks all that holds for any result. `left` is the number of Transposes expected."""
    before = model.SerializeToString()
    result = layoutopt.optimize(model, verify=False, **options)
    assert model.SerializeToString() == before
    optimised = result.model
    onnx.checker.check_model(optimised)
    assert list(optimised.graph.output) == list(model.graph.output)
    if model.ir_version >= 4:
        assert list(optimised.graph.input) == list(model.graph.input)

    is_symbolic = any(d.dim_param for value in model.graph.input for d in value.type.tensor_type.shape.dim)
    trials = (
        [feeds] if feeds is not None else [draw_feeds(model, size) for size in ((3, 1, 6) if is_symbolic else (3,))]
    )
    old, new = session(layoutopt.ops.define(model)), session(optimised)
    for trial in trials:
        assert_same(new.run(None, trial), old.run(None, trial), tolerance)

    assert len(result.report.remaining) == result.report.after.transposes
    assert left in (None, transposes(optimised)), onnx.printer.to_text(optimised.graph)
    return optimised


def assert_stable(model, **options):
    """The same input gives the same bytes, and a second run changes nothing."""
    first, again = (layoutopt.optimize(model, verify=False, **options).model for _ in range(2))
    assert first.SerializeToString() == again.SerializeToString()
    second = layoutopt.optimize(first, verify=False, **options).model
    assert second.SerializeToString() == first.SerializeToString()


def through_transposes(model, input_vectors, output_vectors):
    """A model that takes `input.transpose(vector)` and gives `output.transpose(vector)`, by adding Transposes."""
    wrapped = onnx.ModelProto()
    wrapped.CopyFrom(model)
    graph, before, after = wrapped.graph, [], []
    for value in [*graph.input, *graph.output]:
        is_input = value.name in input_vectors
        vector = (input_vectors if is_input else output_vectors).get(value.name)
        if vector is None:
            continue
        inner, value.name = value.name, f"stored_{value.name}"
        dims = value.type.tensor_type.shape.dim
        old = [onnx.TensorShapeProto.Dimension.FromString(dim.SerializeToString()) for dim in dims]
        for dim, axis in zip(dims, vector, strict=False):
            dim.CopyFrom(old[axis])
        if is_input:
            before.append(helper.make_node("Transpose", [value.name], [inner], perm=np.argsort(vector).tolist()))
        else:
            after.append(helper.make_node("Transpose", [inner], [value.name], perm=list(vector)))
    del graph.node[:]
    graph.node.extend([*before, *model.graph.node, *after])
    return wrapped


def stored_feeds(feeds, vectors):
    return {
        f"stored_{name}" if name in vectors else name: data.transpose(vectors[name]).copy() if name in vectors else data
        for name, data in feeds.items()
    }


def with_forms(model, target, *families, **options):
    """Optimises and verifies, step by step too. Returns the model, and how often each form was applied."""
    target = layoutopt.Target.load(target, forms=dict.fromkeys(families, True))
    optimised = optimise(model, target=target, **options)
    report = layoutopt.optimize(model, target=target, deep=True).report
    assert report.verified
    assert layoutopt.optimize(optimised, target=target, verify=False).model == optimised
    return optimised, Counter({form.name: form.count for form in report.forms})


def highest_rank(model):
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    return max(len(value.type.tensor_type.shape.dim) for value in [*graph.value_info, *graph.input, *graph.output])
