"""Reads the laws' examples, and mutates them. docs/architecture.md gives their notation."""

import ast
import copy
import re
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from layoutopt import Target
from layoutopt.targets.forms import SWITCHES
from layoutopt.targets.operators import standard_operators

TENSOR = re.compile(r"(\w+)(?::(\w+))?\[([^\]]*)\]")
STATEMENT = re.compile(r"((?:\w+, )*\w+) = (\w+)(<.*?>(?=\())?\((.*?)\)")
OPERAND = re.compile(r"\[.*?\](?=, |$)|[^, ]+")
WORDS = {
    "auto_pad": ["SAME_UPPER", "SAME_LOWER", "VALID"],
    "approximate": ["tanh"],
    "direction": ["reverse"],
    "mode": ["constant", "reflect", "edge", "wrap", "nearest", "linear", "CRD", "DCR"],
    "coordinate_transformation_mode": ["asymmetric", "half_pixel", "align_corners"],
    "nearest_mode": ["floor", "ceil"],
    "reduction": ["add"],
}


@dataclass
class Example:
    settings: dict
    inputs: dict = field(default_factory=dict)  # name: (type, shape)
    constants: dict = field(default_factory=dict)
    nodes: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    in_a_branch: int | None = None  # from this node on

    @property
    def opset(self):
        return int(self.settings.get("opset", 18))

    def target(self, law):
        """With no other form on that has a switch."""
        forms = {name: name in (law.form.name, "free_layouts") for name in SWITCHES}
        limits = {key: int(value) for key, value in self.settings.items() if key.startswith("max_")}
        forbidden = self.settings["forbid"].split(",") if "forbid" in self.settings else []
        for entry in filter(None, self.settings.get("refuse", "").split(",")):
            name, attribute = entry.split(".")
            limits.setdefault("operators", dict.fromkeys(standard_operators(), True))
            terms = limits["operators"][name] if limits["operators"][name] is not True else {}
            limits["operators"][name] = terms | {attribute: [int(attribute == "dilations")]}
        return Target.load(self.settings.get("base", "nchw"), forms=forms, forbidden=forbidden, **limits)

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, type_of(kind), shape) for name, (kind, shape) in self.inputs.items()
        ]
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "example", inputs, outputs, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True, data_prop=True)
        del model.graph.value_info[:]
        for output in model.graph.output:  # only their rank is promised
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()
        return model if self.in_a_branch is None else branched(model, self.in_a_branch)


def type_of(kind):
    return helper.np_dtype_to_tensor_dtype(np.dtype(kind))


def weight(shape, kind="float32"):
    values = np.random.default_rng([len(shape), *shape]).standard_normal(shape)
    return np.asarray(values if "float" in str(kind) else values > 0).astype(kind)


def read(text):
    """`opset=13 x[2,3] i:int64[2] W[3,4]: y = MatMul(x, W)`, with capitals for weights, and numbers as operands."""
    head, body = re.split(r"(?<=\]):", text, maxsplit=1)
    example = Example(dict(re.findall(r"(\w+)=(\S+)", head)))
    for place, (name, kind, sizes) in enumerate(TENSOR.findall(head)):
        shape = [int(size) if size.isdigit() else size for size in sizes.split(",") if size]
        if name[0].isupper():
            example.constants[name] = np.array(np.roll(weight(shape, kind or "float32"), place))
        else:
            example.inputs[name] = kind or "float32", shape
    for results, op_type, attributes, operands in STATEMENT.findall(body):
        node = onnx.parser.parse_node(f"{results} = {op_type}{attributes}()")
        node.input.extend(operand(example, word) for word in OPERAND.findall(operands))
        if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and example.opset < 18 and node.input[1:]:
            node.attribute.append(helper.make_attribute("axes", example.constants.pop(node.input.pop()).tolist()))
        example.nodes.append(node)
    taken = {name for node in example.nodes for name in node.input}
    example.outputs = [name for node in example.nodes for name in node.output if name not in taken]
    return example


def operand(example, word):
    if word == '""' or word[0].isalpha():
        return word.strip('"')
    numbers, name = np.array(ast.literal_eval(word)), f"literal{len(example.constants)}"
    example.constants[name] = numbers.astype(np.float32) if numbers.dtype == float else numbers
    return name


def branched(model, start):
    graph, branches = model.graph, {}
    inner = list(graph.node[start:])
    outputs = [output for output in graph.output if any(output.name in node.output for node in inner)]
    for side in ("then_branch", "else_branch"):
        branches[side] = branch = helper.make_graph(inner, side, [], outputs)
        made = {name: f"{name}_{side}" for node in inner for name in node.output}
        for names in (names for node in branch.node for names in (node.input, node.output)):
            names[:] = [made.get(name, name) for name in names]
        for output in branch.output:
            output.name = made[output.name]
    del graph.node[start:]
    graph.node.append(helper.make_node("If", ["flag"], [output.name for output in outputs], **branches))
    graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    return model


def mutants(example):
    """Each with a line on what changed. Many are invalid, which the caller finds out by running them."""
    for kind in (attributes, optional_inputs, operand_orders, constants, types, readers, sizes, subgraphs):
        for what, change in kind(example):
            mutant = copy.deepcopy(example)
            with suppress(IndexError, KeyError, ValueError):
                change(mutant)
                yield what, mutant


def schemas(example):
    return [(at, node, onnx.defs.get_schema(node.op_type, example.opset)) for at, node in enumerate(example.nodes)]


def attributes(example):
    for at, node, schema in schemas(example):
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        for name, about in schema.attributes.items():
            default = helper.get_attribute_value(about.default_value) if about.default_value.name else None
            for value in other_values(name, about.type.name, given.get(name, default), example, node):
                yield f"{node.op_type} {at} with {name}={value}", lambda e, a=(at, name, value): set_attribute(e, *a)


def other_values(name, kind, old, example, node):
    if kind == "INT":
        return sorted({-1, 0, 1, 2} - {old}) if name != "to" else [TensorProto.INT32]
    if kind == "FLOAT":
        return [(old or 0) + 0.5]
    if kind == "STRING":
        return WORDS.get(name, [])
    if kind == "INTS" and old is None and name in ("pads", "strides", "dilations"):
        kernel = example.constants.get(node.input[-1 if len(node.input) < 2 else 1])
        axes = next((len(a.ints) for a in node.attribute if a.name == "kernel_shape"), np.ndim(kernel) - 2)
        old = [0] * 2 * axes if name == "pads" else [1] * axes
    return list(variations(old)) if kind == "INTS" and old else []


def variations(numbers):
    numbers = list(numbers)
    others = [[n + 1 for n in numbers], [*numbers[:-1], numbers[-1] + 1], [numbers[0] - 1, *numbers[1:]]]
    others += [[numbers[0] + 7, *numbers[1:]], numbers[::-1], [-n for n in numbers]]
    others += [[*numbers[:at], *numbers[at : at + 2][::-1], *numbers[at + 2 :]] for at in range(len(numbers) - 1)]
    return [list(other) for other in dict.fromkeys(map(tuple, others)) if list(other) != numbers]


def set_attribute(example, at, name, value):
    """A weight follows the attributes that decide its shape."""
    node = example.nodes[at]
    kept = [each for each in node.attribute if each.name != name]
    old = next((each.i for each in node.attribute if each.name == name), 1)
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])
    if name == "group" and node.op_type == "Conv" and value > 0:
        first, second, *rest = example.constants[node.input[1]].shape
        example.constants[node.input[1]] = weight([first, second * old // value, *rest])
    if name == "transB" and value and node.input[1] in example.constants:
        example.constants[node.input[1]] = example.constants[node.input[1]].T.copy()


def optional_inputs(example):
    lengths = {size for array in example.constants.values() for size in array.shape[:2]}
    guesses = [np.float32(0.5), np.array([-1]), np.array([2]), *(weight([size]) for size in sorted(lengths))]
    for at, node, schema in schemas(example):
        if len(node.input) > schema.min_input:
            yield f"{node.op_type} {at} without its last input", lambda e, at=at: e.nodes[at].input.pop()
        for guess in guesses if len(node.input) < min(schema.max_input, 6) else ():
            yield f"{node.op_type} {at} with the input {guess}", lambda e, a=(at, guess): add_input(e, *a)


def add_input(example, at, numbers):
    example.constants["added"] = np.asarray(numbers)
    example.nodes[at].input.append("added")


def operand_orders(example):
    for at, node in enumerate(example.nodes):
        if len(node.input) == 2:
            yield f"{node.op_type} {at} with its operands swapped", lambda e, at=at: e.nodes[at].input.reverse()
        if node.op_type == "Slice" and len(node.input) > 3:
            yield f"Slice {at} reversed", lambda e, at=at: reverse_slice(e, e.nodes[at])


def reverse_slice(example, node):
    starts, ends = (example.constants[name] for name in node.input[1:3])
    example.constants |= {"from": ends - 1, "to": np.where(starts, starts - 1, -(2**31)), "back": -np.ones_like(ends)}
    node.input[:] = [node.input[0], "from", "to", node.input[3], "back"]


def constants(example):
    for name, array in example.constants.items():
        if array.dtype.kind == "f":
            others = [array * 2 + 1, -array, array * 0, array[..., None], array[None], *array.ravel()[:1]]
        else:
            others = [np.reshape(numbers, array.shape) for numbers in variations(array.ravel()[:8]) if array.size <= 8]
        for other in others:
            new = np.asarray(other, array.dtype)
            yield (
                f"{name} as {new.tolist() if new.size < 9 else new.shape}",
                lambda e, c={name: new}: e.constants.update(c),
            )
        if array.dtype.kind == "f":
            yield (
                f"{name} as an input",
                lambda e, name=name: e.inputs.update({name: ("float32", e.constants.pop(name).shape)}),
            )


def types(example):
    for kind in ("float16", "float64"):
        yield f"in {kind}", lambda e, kind=kind: retype(e, kind)


def retype(example, kind):
    example.inputs = {n: (kind if old == "float32" else old, shape) for n, (old, shape) in example.inputs.items()}
    example.constants = {n: a.astype(kind) if a.dtype == np.float32 else a for n, a in example.constants.items()}


def readers(example):
    for name in (name for node in example.nodes for name in node.output if name not in example.outputs):
        yield f"{name} as an output", lambda e, name=name: e.outputs.append(name)
        yield f"{name} with a second reader", lambda e, name=name: add_reader(e, name)


def add_reader(example, name):
    example.nodes.append(helper.make_node("Neg", [name], ["second"]))
    example.outputs.append("second")


def sizes(example):
    for name, (_, shape) in example.inputs.items():
        for axis, size in enumerate(shape):
            for new in ("N", 1, size + 1) if isinstance(size, int) else ():
                yield f"{name} with {new} on axis {axis}", lambda e, a=(name, axis, new): resize(e, *a)


def resize(example, name, axis, size):
    if size == "N":
        example.settings["N"] = example.inputs[name][1][axis]
    example.inputs[name][1][axis] = size


def subgraphs(example):
    for start in sorted({0, len(example.nodes) // 2, len(example.nodes) - 1}):
        yield f"in a branch from node {start} on", lambda e, start=start: setattr(e, "in_a_branch", start)
