"""Seeded random graphs with forks, joins, equal-sized axes and symbolic sizes."""

import math
import random
from typing import NamedTuple

import examples
import numpy as np
from onnx import TensorProto, compose, helper, numpy_helper, shape_inference

from layoutopt.targets.forms import LAWS


class Tensor(NamedTuple):
    name: str
    shape: tuple  # of ints, and of tuples of symbols for their product


class RandomGraph:
    """Each `_step_*` method adds an operator on `x`, or returns None if none fits."""

    def __init__(self, seed, *, steps=None, symbolic=None, opset=None, rank=None, shape=()):
        self.rng = rng = random.Random(seed)
        self.data = np.random.default_rng(seed)
        self.opset = opset or rng.choice([7, 8, 9, 10, 11, 12, 13, 14, 17, 18, 21])
        self.nodes, self.constants, self.count = [], [], 0
        self.steps = [getattr(self, name) for name in dir(self) if name.startswith("_step_")]
        self.steps = [step for step in self.steps if not steps or step.__name__[6:] in steps]
        shape = list(shape) or [
            rng.choice([1, 2, 2, 3, 4, 4, 6]) for _ in range(rank or rng.choice([2, 3, 3, 4, 4, 5]))
        ]
        if rng.random() < 0.35 if symbolic is None else symbolic:
            for axis, name in zip(rng.sample(range(len(shape)), rng.randint(1, 2)), "NM", strict=False):
                shape[axis] = (name,)
        self.inputs = [Tensor(f"x{index}", tuple(shape)) for index in range(rng.randint(1, 2))]
        self.pool = list(self.inputs)

    def build(self, length):
        self._grow(length)
        read = {name for node in self.nodes for name in node.input}
        ends = [x for x in self.pool if x not in self.inputs and (x.name not in read or self.rng.random() < 0.1)]
        outputs = [(self.rng.random() < 0.6 and self._step_transpose(x)) or x for x in ends] or self.inputs[:1]
        declared = [[d if isinstance(d, int) else d[0] for d in x.shape] for x in self.inputs]
        inputs = [helper.make_tensor_value_info(x.name, 1, dims) for x, dims in zip(self.inputs, declared, strict=True)]
        graph = helper.make_graph(self.nodes, "random", inputs, [self._info(x) for x in outputs], self.constants)
        if self.opset < 9:  # of IR 3, which lists the constants among the inputs
            graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in self.constants)
        imports = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=imports, ir_version=3 if self.opset < 9 else 10)

    def with_examples(self, count):
        """Some laws' examples, fed through Transposes. Later steps may read any of their tensors."""
        found = [examples.read(text) for law in LAWS for text in law.examples]
        plain = [e for e in found if e.opset == self.opset and {kind for kind, _ in e.inputs.values()} == {"float32"}]
        for example in self.rng.sample([e for e in plain if "QuantizeLinear" not in str(e.nodes)], count):
            graph = shape_inference.infer_shapes(compose.add_prefix(example.model(), f"{self._name()}_")).graph
            for tensor in map(_tensor, graph.input):
                self.inputs.append(turned := Tensor(self._name(), tensor.shape[::-1]))
                self.nodes.append(helper.make_node("Transpose", [turned.name], [tensor.name]))
            self.nodes += graph.node
            self.constants += graph.initializer
            floats = [v for v in (*graph.value_info, *graph.output) if v.type.tensor_type.elem_type == 1]
            self.pool += [tensor for tensor in map(_tensor, floats) if all(tensor.shape)]
        return self

    def _grow(self, length):
        for _ in range(length):
            x = self.pool[-1] if self.rng.random() < 0.7 else self.rng.choice(self.pool)
            step = self._step_transpose if self.rng.random() < 0.3 else self.rng.choice(self.steps)
            if x.shape and (result := step(x)):
                self.pool.append(result)

    def _info(self, x):
        return helper.make_tensor_value_info(x.name, 1, [d if isinstance(d, int) else None for d in x.shape])

    def _name(self):
        self.count += 1
        return f"t{self.count}"

    def _add(self, op_type, inputs, shape=(), **attributes):
        name = self._name()
        self.nodes.append(
            helper.make_node(op_type, [getattr(x, "name", x) for x in inputs], [name], name, **attributes)
        )
        return Tensor(name, tuple(shape))

    def _constant(self, values, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), self._name()))
        return self.constants[-1].name

    def _weight(self, *shape):
        return self._constant(self.data.uniform(-1, 1, shape), np.float32)

    def _with_axes(self, op_type, x, axes, shape, since, **attributes):
        if self.opset >= since:
            return self._add(op_type, [x, self._constant(axes)], shape, **attributes)
        return self._add(op_type, [x], shape, axes=axes, **attributes)

    def _fixed_axis(self, x):
        return self.rng.choice([axis for axis, size in enumerate(x.shape) if isinstance(size, int)] or [None])

    def _spelled(self, axis, x):
        return axis - len(x.shape) if self.opset >= 11 and self.rng.random() < 0.3 else axis

    def _like(self, x):
        """Another tensor of this shape, transposed if need be."""
        other = self.rng.choice([y for y in self.pool if sorted(map(str, y.shape)) == sorted(map(str, x.shape))] or [x])
        free = self.rng.sample(range(len(x.shape)), len(x.shape))
        perm = [free.pop(next(i for i, axis in enumerate(free) if other.shape[axis] == size)) for size in x.shape]
        return other if perm == sorted(perm) else self._add("Transpose", [other], x.shape, perm=perm)

    def _step_transpose(self, x):
        perm = self.rng.sample(range(len(x.shape)), len(x.shape))
        return perm and self._add("Transpose", [x], [x.shape[axis] for axis in perm], perm=perm)

    def _step_unary(self, x):
        return self._add(self.rng.choice(["Tanh", "Neg", "Sigmoid", "Identity"]), [x], x.shape)

    def _step_join(self, x):
        return self._add(
            self.rng.choice(["Add", "Sub", "Max" if self.opset > 7 else "Mul"]), [x, self._like(x)], x.shape
        )

    def _step_scale(self, x):
        sizes = x.shape[self.rng.randint(0, len(x.shape)) :]
        weight = self._weight(*(d if isinstance(d, int) and self.rng.random() < 0.7 else 1 for d in sizes))
        return self._add(self.rng.choice(["Add", "Mul"]), self.rng.sample([x, weight], 2), x.shape)

    def _step_reduce(self, x):
        axes, keep = (
            self.rng.sample(range(len(x.shape)), self.rng.randint(1, min(2, len(x.shape)))),
            self.rng.randint(0, 1),
        )
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        op_type = self.rng.choice(["ReduceMean", "ReduceMax"])
        reduced = self._with_axes(op_type, x, [self._spelled(axis, x) for axis in axes], shape, 18, keepdims=keep)
        return self._add("Sub", [x, reduced], x.shape) if keep and self.rng.random() < 0.5 else reduced

    def _step_softmax(self, x):
        return self._add("Softmax", [x], x.shape, axis=self._spelled(self.rng.randrange(len(x.shape)), x))

    def _step_concat(self, x):
        if (axis := self._fixed_axis(x)) is None or x.shape[axis] > 8:
            return None
        return self._add(
            "Concat", [x, self._like(x)], _set(x.shape, axis, 2 * x.shape[axis]), axis=self._spelled(axis, x)
        )

    def _step_slice(self, x):
        if (axis := self._fixed_axis(x)) is None or x.shape[axis] < 2:
            return None
        shape = _set(x.shape, axis, x.shape[axis] - 1)
        if self.opset < 10:
            return self._add("Slice", [x], shape, starts=[1], ends=[999], axes=[axis])
        return self._add("Slice", [x, *map(self._constant, ([1], [999], [self._spelled(axis, x)]))], shape)

    def _step_pad(self, x):
        if (axis := self._fixed_axis(x)) is None:
            return None
        pads, shape = list(_set([0] * 2 * len(x.shape), axis, 2)), _set(x.shape, axis, x.shape[axis] + 2)
        return (
            self._add("Pad", [x, self._constant(pads)], shape)
            if self.opset >= 11
            else self._add("Pad", [x], shape, pads=pads)
        )

    def _step_gather(self, x):
        if (axis := self._fixed_axis(x)) is None or len(x.shape) > 4:
            return None
        picks = self.data.integers(0, x.shape[axis], self.rng.choice([(), (3,), (2, 2), (1, 2)]))
        return self._add(
            "Gather", [x, self._constant(picks)], (*x.shape[:axis], *picks.shape, *x.shape[axis + 1 :]), axis=axis
        )

    def _step_unit_axis(self, x):
        if 1 in x.shape and self.rng.random() < 0.6:
            axis = x.shape.index(1)
            return self._with_axes("Squeeze", x, [axis], x.shape[:axis] + x.shape[axis + 1 :], 13)
        axis = self.rng.randint(0, len(x.shape))
        return len(x.shape) < 5 and self._with_axes("Unsqueeze", x, [axis], (*x.shape[:axis], 1, *x.shape[axis:]), 13)

    def _step_split_axis(self, x):
        axis = self._fixed_axis(x)
        if axis is None or len(x.shape) > 5 or not (parts := [p for p in (2, 3) if x.shape[axis] % p == 0]):
            return None
        part = self.rng.choice(parts)
        return self._reshape(x, (*x.shape[:axis], part, x.shape[axis] // part, *x.shape[axis + 1 :]))

    def _step_merge_axes(self, x):
        axis = self.rng.randrange(len(x.shape))
        pair = x.shape[axis : axis + 2]
        if all(isinstance(size, int) for size in pair):
            merged = math.prod(pair)
        else:
            merged = tuple(part for size in pair for part in (size if isinstance(size, tuple) else (size,)))
        return self._reshape(x, (*x.shape[:axis], merged, *x.shape[axis + 2 :]))

    def _step_reshape_back(self, x):
        """To the shape of any other tensor with as many elements, which may cut across the axes."""
        return self._reshape(x, self.rng.choice([y.shape for y in self.pool if _total(y.shape) == _total(x.shape)]))

    def _reshape(self, x, shape):
        symbolic = [size for size in shape if not isinstance(size, int)]
        if len(symbolic) < 2 and self.rng.random() < 0.7:
            return self._add("Reshape", [x, self._constant([d if isinstance(d, int) else -1 for d in shape])], shape)
        parts = [self._size(size) for size in shape]
        return parts and self._add("Reshape", [x, self._add("Concat", parts, axis=0)], shape)

    def _size(self, size):
        if isinstance(size, int):
            return self._constant([size])
        if holders := [y for y in self.pool if size in y.shape]:
            holder = self.rng.choice(holders)
            return self._add("Gather", [self._add("Shape", [holder]), self._constant([holder.shape.index(size)])])
        first = size[0] if isinstance(size[0], int) else size[:1]
        return self._add(
            "Mul", [self._size(first), self._size(size[1:] if size[2:] or isinstance(size[1], str) else size[1])]
        )

    def _step_linear(self, x):
        width = self.rng.choice([2, 3, 4, 6])
        if len(x.shape) > 1 and isinstance(x.shape[-2], int) and self.rng.random() < 0.25:
            return self._add("MatMul", [self._weight(width, x.shape[-2]), x], _set(x.shape, len(x.shape) - 2, width))
        if not isinstance(depth := x.shape[-1], int):
            return None
        if len(x.shape) == 2 and self.rng.random() < 0.6:
            return self._add(
                "Gemm", [x, self._weight(width, depth), self._weight(width)], (x.shape[0], width), transB=1, beta=0.5
            )
        if self.rng.random() < 0.15:
            return self._add("MatMul", [x, self._weight(depth)], x.shape[:-1])
        return self._add("MatMul", [x, self._weight(depth, width)], (*x.shape[:-1], width))

    def _step_attend(self, x):
        if len(x.shape) < 2:
            return None
        last = len(x.shape) - 1
        keys = self._add("Transpose", [self._like(x)], perm=[*range(last - 1), last, last - 1])
        return self._add("Tanh", [self._add("MatMul", [x, keys])], (*x.shape[:-1], x.shape[-2]))

    def _step_conv(self, x):
        if len(x.shape) not in (3, 4) or not isinstance(x.shape[1], int):
            return None
        space, pad = len(x.shape) - 2, self.rng.choice([0, 1, 1])
        inputs = [x, self._weight(4, x.shape[1], *[2 * pad + 1] * space), *[self._weight(4)] * self.rng.randint(0, 1)]
        return self._add("Conv", inputs, _set(x.shape, 1, 4), pads=[pad] * 2 * space)

    def _step_spatial(self, x):
        if len(x.shape) not in (3, 4) or not isinstance(channels := x.shape[1], int):
            return None
        space, vector = len(x.shape) - 2, self._weight(channels)
        match self.rng.randrange(4):
            case 0:
                return self._add("GlobalAveragePool", [x], (*x.shape[:2], *[1] * space))
            case 1:
                return self._add("MaxPool", [x], x.shape, kernel_shape=[3, 1][:space], pads=[1, 0][:space] * 2)
            case 2:
                return self._add("InstanceNormalization", [x, vector, self._weight(channels)], x.shape, epsilon=0.1)
        variance = self._constant(self.data.uniform(0.5, 2, channels), np.float32)
        return self._add("BatchNormalization", [x, vector, vector, self._weight(channels), variance], x.shape)

    def _step_spelled_out_norm(self, x):
        axes = sorted(self.rng.sample(range(len(x.shape)), self.rng.randint(1, min(2, len(x.shape)))))
        centred = self._add("Sub", [x, self._with_axes("ReduceMean", x, axes, (), 18)])
        variance = self._with_axes("ReduceMean", self._add("Mul", [centred, centred]), axes, (), 18)
        spread = self._add("Sqrt", [self._add("Add", [variance, self._constant(0.1, np.float32)])])
        return self._step_scale(self._add("Div", [centred, spread], x.shape))

    def _step_halves(self, x):
        if (axis := self._fixed_axis(x)) is None or x.shape[axis] % 2:
            return None
        parts = {"num_outputs": 2} if self.opset >= 18 else {}
        first = self._add("Split", [x], _set(x.shape, axis, x.shape[axis] // 2), axis=axis, **parts)
        self.nodes[-1].output.append(second := self._name())
        return self._add("Mul", [self._step_unary(first), second], first.shape)

    def _step_einsum(self, x):
        if self.opset < 12 or len(x.shape) > 4:
            return None
        labels = "abcd"[: len(x.shape)]
        kept = self.rng.sample(range(len(labels)), self.rng.randint(1, len(labels)))
        operands = [x, self._like(x)][: self.rng.randint(1, 2)]
        equation = f"{','.join([labels] * len(operands))}->{''.join(labels[axis] for axis in kept)}"
        return self._add("Einsum", operands, [x.shape[axis] for axis in kept], equation=equation)

    def _step_layer_norm(self, x):
        sizes = x.shape[-self.rng.randint(1, 2) :]
        if self.opset < 17 or not all(isinstance(size, int) for size in sizes):
            return None
        inputs = [x, self._weight(*sizes), self._weight(*sizes)]
        return self._add("LayerNormalization", inputs, x.shape, axis=-len(sizes), epsilon=0.1)

    def _step_quantise(self, x):
        """Only on inputs and their views: elsewhere rounding could flip a step, and hide real faults."""
        source = self.rng.choice(self.inputs)
        if self.opset < 13:
            return None
        parameters = [self._constant(0.05, np.float32), self._constant(3, np.int8)]
        for _ in range(2):
            source = self._add(
                "DequantizeLinear", [self._add("QuantizeLinear", [source, *parameters]), *parameters], source.shape
            )
            source = self._step_transpose(source)
        return source

    def _step_quantised_weight(self, x):
        if self.opset < 13 or not isinstance(depth := x.shape[-1], int):
            return None
        codes, scales = (
            self._constant(self.data.integers(-9, 9, (depth, 4)), np.int8),
            self._constant([0.1, 0.2, 0.05, 0.15], np.float32),
        )
        return self._add("MatMul", [x, self._add("DequantizeLinear", [codes, scales], axis=1)], (*x.shape[:-1], 4))

    def _body(self, x, inputs=(), outputs=()):
        outer, self.nodes, pool = self.nodes, [], list(self.pool)
        self.pool.append(x)
        self._grow(2)
        result = self._add("Tanh", [self._add("Add", [x, self._like(x)])], x.shape)
        body = helper.make_graph(self.nodes, self._name(), list(inputs), [*outputs, self._info(result)])
        self.nodes, self.pool = outer, pool
        return body

    def _step_branch(self, x):
        condition = self._constant(self.rng.random() < 0.5, bool)
        return self._add("If", [condition], x.shape, then_branch=self._body(x), else_branch=self._body(x))

    def _step_loop(self, x):
        state, go = Tensor(self._name(), x.shape), helper.make_tensor_value_info(self._name(), TensorProto.BOOL, [])
        trip = helper.make_tensor_value_info(self._name(), TensorProto.INT64, [])
        body = self._body(state, [trip, go, self._info(state)], [go])
        return self._add("Loop", [self._constant(2), self._constant(True, bool), x], x.shape, body=body)


def _tensor(info):
    return Tensor(info.name, tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim))


def _set(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _total(shape):
    parts = [part for size in shape for part in (size if isinstance(size, tuple) else (size,))]
    return math.prod(part for part in parts if isinstance(part, int)), sorted(p for p in parts if isinstance(p, str))
