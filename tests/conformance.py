"""ONNX's own conformance cases, fed through Transposes. `python tests/conformance.py` prints how many lose them all."""

import warnings
from collections import Counter
from functools import cache
from typing import NamedTuple

import kit
import numpy as np
import onnx
import sampling
from onnx import numpy_helper

import layoutopt
from layoutopt.rules.registry import RULES

ONE_IN = 10


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list
    rtol: float
    atol: float

    @property
    def operator(self):
        nodes = self.model.graph.node
        return nodes[0].op_type if len(nodes) == 1 else None

    def check(self, outputs):
        assert len(outputs) == len(self.expected)
        for got, want in zip(outputs, self.expected, strict=True):
            if isinstance(want, np.ndarray) and want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, self.rtol, self.atol, strict=True)
            else:
                kit.assert_same([got], [want])


def _plain(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def runs(case):
    try:
        case.check(kit.run(case.model, case.feeds))
    except Exception:
        return False
    return True


@cache
def _collected():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [_case(found) for found in collect_testcases(None)]


def _case(found):
    inputs, outputs = found.data_sets[0]
    feeds = {value.name: _plain(data) for value, data in zip(found.model.graph.input, inputs, strict=False)}
    return Case(found.name, found.model, feeds, list(map(_plain, outputs)), found.rtol, max(found.atol, 1e-6))


@cache
def cases(operator=None):
    """Those that onnxruntime itself passes: all of one operator, or else the sample."""
    return [
        case
        for case in _collected()
        if (case.operator == operator if operator else sampling.is_drawn(case.name, ONE_IN)) and runs(case)
    ]


def with_constant_parameters(case):
    """The suite feeds axes, pads and scales at run time, and real models have them as constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = max(4, model.ir_version)
    fixed = {
        name: data for name, data in list(case.feeds.items())[1:] if isinstance(data, np.ndarray) and data.ndim < 2
    }
    model.graph.initializer.extend(numpy_helper.from_array(data, name) for name, data in fixed.items())
    del model.graph.input[:]
    model.graph.input.extend(value for value in case.model.graph.input if value.name not in fixed)
    return case._replace(model=model, feeds={name: data for name, data in case.feeds.items() if name not in fixed})


def transposed(case, vector_for):
    """`vector_for(rank)` says how tensors of that rank are stored. None if there is nothing to transpose."""

    def vectors(named):
        arrays = {name: data for name, data in named if isinstance(data, np.ndarray) and data.dtype.kind in "fiubO"}
        return {name: vector_for(data.ndim) for name, data in arrays.items() if data.ndim > 1}

    results = list(zip((value.name for value in case.model.graph.output), case.expected, strict=True))
    inputs, outputs = vectors(case.feeds.items()), vectors(results)
    if not inputs and not outputs:
        return None
    model = kit.through_transposes(case.model, inputs, outputs)
    # A case imports only the opset in which its operator last changed, and we start at 7.
    standard = next((entry for entry in model.opset_import if not entry.domain), None) or model.opset_import.add()
    standard.version = max(standard.version, 7)
    return case._replace(
        model=model,
        feeds=kit.stored_feeds(case.feeds, inputs),
        expected=[data.transpose(outputs[name]) if name in outputs else data for name, data in results],
    )


def reversed_axes(rank):
    return tuple(reversed(range(rank)))


def transposes_left(case, target="nchw"):
    """Raises if the optimised model does not give the suite's expected outputs."""
    optimised = layoutopt.optimize(case.model, target=target, verify=False).model
    onnx.checker.check_model(optimised)
    case.check(kit.run(optimised, case.feeds))
    return kit.transposes(optimised)


def main():
    total, cleared = Counter(), Counter()
    for case in filter(None, (transposed(case, reversed_axes) for case in cases())):
        own = [node.op_type for node in case.model.graph.node if node.op_type != "Transpose"]
        family = "several operators" if len(own) > 1 else RULES[own[0]].family if own and own[0] in RULES else "no rule"
        total[family] += 1
        cleared[family] += transposes_left(case) == 0
    print("| family | cases | left with no Transpose |\n|---|--:|--:|")
    for family, count in [*total.most_common(), ("all", total.total())]:
        print(f"| {family} | {count} | {cleared.get(family, cleared.total())} |")


if __name__ == "__main__":
    main()
