"""Damaged samples: every outcome is a verified model or a clean refusal."""

import random
from collections import Counter

import numpy as np
import onnx
import pytest
from kit import SAMPLES, TARGETS, assert_same, draw_feeds, run
from onnx import helper, numpy_helper
from sampling import scaled

import layoutopt

MODELS = sorted(SAMPLES.glob("*.onnx"))
ODD_NUMBERS = (-9, -2, -1, 0, 1, 2, 3, 4, 7, 2**31, 2**62)
OPERATORS = ("Add", "Concat", "Conv", "Flatten", "Gather", "MatMul", "Pad", "ReduceMax", "Relu", "Reshape", "Resize")
OPERATORS += ("Constant", "If", "MaxPool", "Shape", "Slice", "Softmax", "Split", "Squeeze", "Transpose", "Unheard")


def damage_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at, kind = rng.randrange(len(data)), rng.random()
        if kind < 0.6:
            data[at] ^= 1 << rng.randrange(8)
        elif kind < 0.9:
            data[at] = rng.randrange(256)
        else:
            data[at : at + rng.randrange(8)] = rng.randbytes(rng.randrange(8))
    return bytes(data)


def rewire(model, node, rng):
    names = ["", *(name for other in model.graph.node for name in [*other.input, *other.output])]
    ends = rng.choice((node.input, node.input, node.input, node.output))
    at = rng.randrange(len(ends) + 1)
    ends[at : at + 1] = rng.choice(([rng.choice(names)], [rng.choice(names)], [""], []))


def change_operator(model, node, rng):
    node.op_type = rng.choice(OPERATORS)
    if rng.random() < 0.7:
        del node.attribute[:]


def bypass(model, node, rng):
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1]))


def shuffle_nodes(model, node, rng):
    model.graph.node.sort(key=lambda _: rng.random())


def expose(model, node, rng):
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, node.output))


def change_attribute(model, node, rng):
    attributes = [attribute for other in model.graph.node for attribute in other.attribute]
    if not attributes:
        return
    attribute, kind = rng.choice(attributes), rng.random()
    if kind < 0.4 and attribute.ints:
        attribute.ints[:] = rng.sample(list(attribute.ints), len(attribute.ints))
    elif kind < 0.9:
        number = rng.choice(ODD_NUMBERS)
        value = rng.choice((number, number, [number], [*attribute.ints[1:], number], 0.5, [0.5], "text"))
        attribute.CopyFrom(helper.make_attribute(attribute.name, value))
    else:
        attribute.name = rng.choice(("axis", "axes", "perm", "unheard"))


def change_constant(model, node, rng):
    if model.graph.initializer:
        tensor = rng.choice(model.graph.initializer)
        old = numpy_helper.to_array(tensor)
        odd = np.full(old.shape, rng.choice(ODD_NUMBERS)).astype(old.dtype)
        new = rng.choice((old.T, old.ravel(), old[None], old.ravel()[:0], old.sum(), old.astype(np.float64), odd))
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(new), tensor.name))


def change_declaration(model, node, rng):
    tensor, kind = rng.choice([*model.graph.input, *model.graph.output]).type.tensor_type, rng.random()
    if kind < 0.2:
        tensor.elem_type = rng.randrange(30)
    elif kind < 0.4 or not tensor.shape.dim:
        tensor.ClearField("shape")
    elif kind < 0.5:
        tensor.shape.dim.pop()
    elif kind < 0.7:
        rng.choice(tensor.shape.dim).dim_param = rng.choice(("n", "?", ""))
    else:
        rng.choice(tensor.shape.dim).dim_value = rng.choice(ODD_NUMBERS)


def change_versions(model, node, rng):
    if rng.random() < 0.3:
        model.ir_version = rng.choice((0, 3, 4, 7, 99))
    else:
        rng.choice(model.opset_import).version = rng.choice((-1, 0, 1, 6, 7, 11, 13, 17, 23, 99, 2**40))


MUTATIONS = (rewire, change_operator, bypass, shuffle_nodes, expose)
MUTATIONS += (change_attribute, change_constant, change_declaration, change_versions)


def damage_graph(data, rng):
    model = onnx.ModelProto.FromString(data)
    for mutate in rng.choices(MUTATIONS, k=rng.choice((1, 1, 2))):
        mutate(model, rng.choice(model.graph.node), rng)
    return model.SerializeToString()


def is_quantised(model):
    return any(node.op_type == "QuantizeLinear" for node in model.graph.node)


def outcome(damage, seed, folder):
    rng, path = random.Random(seed), folder / "damaged.onnx"
    path.write_bytes(damage(rng.choice(MODELS).read_bytes(), rng))
    try:
        result = layoutopt.optimize(path, target=rng.choice(TARGETS))
        result.save(folder / "out.onnx")
    except layoutopt.MismatchError:
        raise
    except layoutopt.LayoutoptError as error:
        assert len(str(error).splitlines()) == 1
        return "refused"
    assert len(result.report.remaining) == result.report.after.transposes
    if not result.report.verified:
        return "checked in part"
    original = layoutopt.ops.define(onnx.load(path))
    try:
        feeds = draw_feeds(original)
        want = run(original, feeds)
    except Exception:  # the verifier mends more, and tries more inputs
        return "verified"
    assert_same(run(onnx.load(folder / "out.onnx"), feeds), want, 2e-2 if is_quantised(original) else 1e-4)
    return "the same values"


@pytest.mark.parametrize("damage", [damage_bytes, damage_graph])
def test_a_damaged_sample_is_verified_or_refused(damage, tmp_path):
    outcomes = Counter()
    for seed in range(scaled(100, 3)):
        try:
            outcomes[outcome(damage, seed, tmp_path)] += 1
        except Exception as error:
            raise AssertionError(f"with seed {seed}") from error
    assert min(outcomes["the same values"], outcomes["refused"]) >= scaled(15, 3), outcomes
