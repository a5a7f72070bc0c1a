"""Plants an optimiser's typical mistakes in our own results. The verifier must catch each that changes a value."""

import random

import numpy as np
import onnx
import pytest
from kit import assert_same, draw_feeds, run
from onnx import helper, numpy_helper
from random_graphs import RandomGraph
from sampling import scaled

import layoutopt

STEPS = ["unary", "join", "scale", "reduce", "softmax", "concat", "gather", "linear", "conv"]


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def wrong_axis(model, rng):
    for attribute in (a for node in model.graph.node for a in node.attribute if a.name in ("axis", "axes")):
        if rng.random() < 0.5:
            wrong = np.bitwise_xor(helper.get_attribute_value(attribute), 1).tolist()
            attribute.CopyFrom(helper.make_attribute(attribute.name, wrong))
            return


def inverse_perm(model, rng):
    perms = [node.attribute[0] for node in model.graph.node if node.op_type == "Transpose"]
    for perm in rng.sample(perms, min(1, len(perms))):
        perm.ints[:] = np.argsort(perm.ints).tolist()


def unpermuted_constant(model, rng):
    weights = [tensor for tensor in model.graph.initializer if tensor.data_type == 1 and len(tensor.dims) > 1]
    for tensor in rng.sample(weights, min(1, len(weights))):
        array = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(array.T.reshape(array.shape), tensor.name))


def saturated(model):
    """Every output becomes all ones, whatever went wrong before it."""
    model = copy_of(model)
    model.graph.initializer.append(numpy_helper.from_array(np.float32(1000), "huge"))
    for output in model.graph.output:
        model.graph.node.append(helper.make_node("Add", [output.name, "huge"], [f"{output.name}_high"]))
        model.graph.node.append(helper.make_node("Tanh", [f"{output.name}_high"], [f"{output.name}_flat"]))
        output.name += "_flat"
    return model


def changes_a_value(model, mutant):
    """Mutants that no longer run are left out, as anything would catch those."""
    feeds = draw_feeds(model)
    try:
        got = run(mutant, feeds)
    except Exception:
        return False
    try:
        assert_same(got, run(model, feeds), tolerance=1e-2)
    except AssertionError:
        return True
    return False


@pytest.mark.parametrize("mutate", [wrong_axis, inverse_perm, unpermuted_constant])
def test_a_mutant_that_changes_a_value_is_caught_even_behind_a_saturated_output(mutate):
    tried, missed = 0, []
    for seed in range(scaled(50, 3)):
        graph = RandomGraph(seed, steps=STEPS, symbolic=False, opset=13, shape=(3, 3, 3))
        model = graph.build(8)
        mutant = layoutopt.optimize(model, target="nchw", verify=False).model
        mutate(mutant, random.Random(seed))
        if changes_a_value(model, mutant):
            tried += 1
            pairs = {"plain": (model, mutant), "saturated": (saturated(model), saturated(mutant))}
            missed += [(seed, name) for name, pair in pairs.items() if layoutopt.verify(*pair)]
    assert tried >= scaled(6, 3)
    assert missed == []
