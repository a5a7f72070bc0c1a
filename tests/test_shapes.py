"""What inference takes for proved must be what onnxruntime computes, as it gets written into models."""

from itertools import product

import conformance
import numpy as np
import pytest
from kit import draw_feeds, optimise, parse, run

from layoutopt import Target
from layoutopt.algebra.sizes import is_positive, sample
from layoutopt.files import Source
from layoutopt.graph.model import Node
from layoutopt.interface import Interface
from layoutopt.pipeline import Options, read_graph
from layoutopt.rules.registry import RULES
from layoutopt.shapes import infer_node


def wrong_sizes(model, outputs):
    inferred = [value.shape for value, _ in read_graph(Source(model), Options(Target())).main.outputs]
    return [
        (shape, real.shape)
        for shape, real in zip(inferred, outputs, strict=True)
        if shape is not None
        and (
            len(shape) != real.ndim
            or any(isinstance(a, int) and a != b for a, b in zip(shape, real.shape, strict=True))
        )
    ]


def windows():
    paddings = [
        'auto_pad="SAME_UPPER"',
        'auto_pad="SAME_LOWER"',
        'auto_pad="VALID"',
        "pads=[0,0]",
        "pads=[1,1]",
        "pads=[0,1]",
    ]
    for kernel, stride, dilation, padding, extra in product((1, 2, 3), (1, 2, 3), (1, 2), paddings, (0, 1)):
        common = f"kernel_shape=[{kernel}], strides=[{stride}], dilations=[{dilation}], {padding}"
        yield f"MaxPool<{common}, ceil_mode={extra}>(x)", {}
        yield f"AveragePool<{common}, ceil_mode={extra}>(x)", {}
        yield f"ConvTranspose<{common}, output_padding=[{extra}]>(x, w)", {"w": (1, 2, kernel)}
        if extra:
            yield f"Conv<{common}>(x, w)", {"w": (2, 1, kernel)}


def others():
    for scale in (0.35, 0.7, 0.9, 1.3, 5 / 3, 9 / 7, 2):
        yield "Resize(x, , s)", {"s": np.float32([1, 1, scale])}
    for start, end, step in product((-99, -1, 0, 3, 99), (-99, -1, 3, 2**31 - 1, 2**63 - 1), (1, 2, -1)):
        yield (
            "Slice(x, a, b, c, d)",
            {name: np.array([n]) for name, n in zip("abcd", (start, end, 2, step), strict=True)},
        )
    yield 'Einsum<equation="bij,bjk->bik">(x, w)', {"w": (3, 10, 5)}


@pytest.mark.parametrize("length", [9, 10])
def test_fixed_sizes_are_those_of_onnxruntime_and_symbolic_ones_are_sampled_near_them(length):
    checked = 0
    for call, constants in [*windows(), *others()]:
        model = parse(f"(float[1,1,{length}] x) => (float[?,?,?] y) {{ y = {call} }}", opset=19, **constants)
        try:
            (real,) = run(model, draw_feeds(model))
        except Exception:
            continue
        checked += 1
        assert not wrong_sizes(model, [real]), call
        model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "L"
        ((value, _),) = read_graph(
            Source(model), Options(Target(), interface=Interface({"x": [1, 1, length]}))
        ).main.outputs
        assert abs(sample(value.shape[2]) - real.shape[2]) <= 3 or "Slice" in call, call
    assert checked > 400


def test_no_conformance_case_gets_a_wrong_size():
    cases = [case for case in conformance.cases() if all(isinstance(data, np.ndarray) for data in case.expected)]
    models = {case.name: (conformance.with_constant_parameters(case).model, case.expected) for case in cases}
    assert {name: wrong for name, pair in models.items() if (wrong := wrong_sizes(*pair))} == {}


def test_a_size_that_runtimes_round_differently_is_not_written_into_a_reshape():
    body = "u = Transpose<perm=[0,3,1,2]>(x) s = Resize(u, , k) r = Reshape(s, flat) y = Transpose<perm=[0,2,1]>(r)"
    constants = {"k": np.float32([1, 1, 0.7, 0.7]), "flat": np.array([1, 3, -1])}
    target = Target.load("onnx", forms={"channels_last_resize": True})
    optimise(parse(f"(float[1,10,10,3] x) => (float[1,?,3] y) {{ {body} }}", **constants), left=0, target=target)


def test_a_new_node_is_inferred_alone_and_proves_nothing_about_other_values():
    text = "(float[1,1,L] x) => (float[1,1,?] y) { y = MaxPool<kernel_shape=[3]>(x) z = Identity(w) }"
    graph = read_graph(Source(parse(text, w=(2, 1, 3))), Options(Target()))
    pool, identity = graph.main.nodes
    conv = Node("Conv", [pool.operand(), identity.operand()], graph.main)
    result = conv.add_output("new")
    infer_node(graph, RULES, conv)
    assert (result.dtype, result.shape, result.varies) == (pool.result.dtype, (1, 2, pool.result.shape[2]), True)
    assert not is_positive(*pool.operand().shape)
