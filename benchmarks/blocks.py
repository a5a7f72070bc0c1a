"""Small random models of the kinds of work that an NPU gets, between two layers that keep their data on the chip."""

import math
import random
from itertools import permutations
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Block:
    """Appends operators to one chain."""

    def __init__(self, shape: list[int]) -> None:
        self.graph = helper.make_graph([], "block", [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], [])
        self.last = "x"

    def add(self, op_type: str, *operands: Any, **attributes: Any) -> str:
        """A tuple stands for a weight of that shape, and a string for an earlier result."""
        names = [self.last, *map(self._named, operands)]
        self.last = f"t{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op_type, names, [self.last], **attributes))
        return self.last

    def _named(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        name = f"c{len(self.graph.initializer)}"
        if isinstance(operand, tuple):
            operand = np.random.default_rng(len(name) + len(self.graph.node)).uniform(0.1, 1, operand).astype("f")
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(operand), name))
        return name

    def model(self) -> onnx.ModelProto:
        model = helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        model.graph.output.append(next(value for value in model.graph.value_info if value.name == self.last))
        del model.graph.value_info[:]
        return model

    @property
    def shape(self) -> list[int]:
        return [dim.dim_value for dim in self.model().graph.output[0].type.tensor_type.shape.dim]


def image(pick: Any) -> Block:
    side = pick([7, 14, 16, 28, 32, 56, 64])
    width = pick([size for size in (16, 24, 32, 48, 64, 96, 104, 128, 192, 240, 320, 512) if size * side**2 < 400_000])
    block, kernel, even = Block([1, 8, side, side]), pick([3, 3, 5, 7]), side % 2 == 0
    first, same, ones = block.add("Conv", (width, 8, 1, 1)), [kernel // 2] * 4, [(width,)] * 4
    block.add("Relu")
    steps = [
        [("Conv", [(width, width, 1, 1)], {}), ("Gelu", [], {})],
        [("Conv", [(width, width, 3, 3)], {"pads": [1] * 4, "strides": [pick([1, 2])] * 2})],
        [("Conv", [(width, 1, kernel, kernel)], {"pads": same, "group": width, "strides": [pick([1, 2])] * 2})],
        [("Conv", [(width, width // 4, 3, 3)], {"pads": [1] * 4, "group": 4}), ("Gelu", [], {})],
        [("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": pick([0, 1])})],
        [("MaxPool", [], {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]})],
        [("Mul", [pick([(width, 1, 1), (1, 1, side, side)])], {}), ("Add", [first], {})],
        [("BatchNormalization", ones, {}), (pick(["Add", "Mul"]), [first], {})],
        [("InstanceNormalization", ones[:2], {}), (pick(["Relu", "Gelu"]), [], {})],
        [(pick(["GlobalAveragePool", "GlobalMaxPool"]), [], {})],
        [("Resize", ["", np.float32([1, 1, 2, 2])], {"mode": pick(["nearest", "linear"])})],
        [
            (
                "Resize",
                ["", "", [1, width, side + 3, side + 3]],
                {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
            )
        ],
        [("Conv", [(width, 8, 3, 3)], {"pads": [1] * 4, "group": width // 8}), ("Relu", [], {})],
        [("Conv", [(width, 1, 2 * kernel + 1, kernel)], {"pads": [kernel, kernel // 2] * 2, "group": width})],
        [("Pad", [[0, 0, 1, 1] * 2], {"mode": "reflect"}), ("Conv", [(width, width, 3, 3)], {})],
        [("Concat", [first], {"axis": pick([1, 2])})],
        [("Slice", [[1], [side], [pick([1, 2, 3])], [pick([1, 2])]], {})],
        *[[("SpaceToDepth", [], {"blocksize": 2})]] * even,
    ]
    chosen, shape = pick(steps), block.shape
    for _ in range(3):
        for op_type, operands, attributes in chosen:
            block.add(op_type, *operands, **attributes)
        if block.shape != shape:
            break
        block.add("Conv", (width, width, 1, 1))
    block.add("Conv", (8, block.shape[1], 1, 1))
    return block


def branches(pick: Any) -> Block:
    """Parts that are joined or summed, and what stands behind them."""
    side, growth = pick([7, 14, 28, 56]), pick([12, 16, 26, 32, 48, 64, 80])
    width = growth * pick([2, 3, 4] if side > 28 else [2, 4, 6, 8])
    block, is_split = Block([1, 8, side, side]), pick([False, True])
    block.add("Conv", (width, 8, 1, 1), (width,))
    for _ in range(pick([1, 2, 3])):
        whole, width = block.last, block.shape[1]
        if is_split:
            rest = block.add("Slice", [growth], [width], [1])
            block.last = whole
            block.add("Slice", [0], [growth], [1])
        elif pick([False, True]):
            block.add("BatchNormalization", *[(width,)] * 4)
            block.add("Relu")
        depth, kernel = block.shape[1], pick([1, 3, 3])
        groups = pick([1, 1, growth]) if depth == growth else 1
        block.add("Conv", (growth, depth // groups, kernel, kernel), (growth,), pads=[kernel // 2] * 4, group=groups)
        if pick([False, True]):
            block.add(pick(["Relu", "Relu", "HardSwish"]))
        block.add("Concat", rest if is_split else whole, axis=1)
        if is_split and pick([False, True]):
            block.add("Add", whole)
    if pick([False, True]):
        block.add("BatchNormalization", *[(block.shape[1],)] * 4)
    block.add("Relu")
    if pick([False, False, True]):
        block.add(pick(["AveragePool", "MaxPool"]), kernel_shape=[2, 2], strides=[2, 2])
    block.add("Conv", (32, block.shape[1], 1, 1))
    return block


def stem(pick: Any) -> Block:
    block, (kernel, stride) = Block([1, 3, *[pick([96, 160, 224])] * 2]), pick([(3, 2), (5, 2), (7, 2), (7, 4), (4, 4)])
    if is_stacked := pick([False, True]):
        block.add("SpaceToDepth", blocksize=stride)
    kernel, depth, stride = (math.ceil(kernel / stride), 3 * stride**2, 1) if is_stacked else (kernel, 3, stride)
    block.add("Conv", (pick([16, 32, 64]), depth, kernel, kernel), strides=[stride] * 2, pads=[kernel // 2] * 4)
    block.add("GlobalAveragePool")
    return block


def signal(pick: Any) -> Block:
    width, kernel, dilation = pick([8, 16, 32, 64, 128, 256]), pick([3, 3, 5, 7, 9, 11, 15, 31, 63]), pick([1, 1, 3])
    sizes = [size for size in (64, 256, 1024, 2048, 4096, 8192, 16384, 32768) if size * width <= 1 << 20]
    size, rows, reach = pick(sizes), pick([1, 1, 1, 8]), kernel // 2 * dilation
    block, flat = Block([1, width, *[rows] * (rows > 1), size // rows]), slice(rows == 1, None)
    is_residual = pick([False, False, True])
    for stride in (pick([1, 1, 2]) if dilation == 1 and not is_residual else 1, 1):
        settings = {"pads": [0, reach][flat] * 2, "dilations": [1, dilation][flat], "strides": [1, stride][flat]}
        start = block.last
        if is_residual:
            block.add("LeakyRelu")
        block.add("Conv", (width, width, *(1, kernel)[flat]), **settings)
        block.add(*("Add", start) if is_residual else [pick(["LeakyRelu", "LeakyRelu", "Gelu"])])
    return block


def tokens(pick: Any) -> Block:
    count, width = pick([49, 128, 196, 197, 784, 3136]), pick([24, 48, 64, 80, 96, 128, 192, 384, 768])
    block = Block([1, count, 32])
    first = block.add("MatMul", (32, width := min(width, 600_000 // count // 8 * 8)))
    steps = [
        [("Relu", []), ("MatMul", [(width, pick([width, 2 * width]))]), ("Gelu", [])],
        [("LayerNormalization", [(width,), (width,)])],
        [("LayerNormalization", [(width,), (width,)]), ("Gelu", [])],
        [("Relu", []), ("Mul", [(width,)]), ("Add", [first])],
        [("Softmax", [])],
        [("LpNormalization", [])],
        [("Relu", []), ("Pow", [np.float32(2)])],
        [("Softmax", []), ("Mul", [np.float32(2)]), ("ReduceSum", [[2]])],
        [("Tanh", []), ("Gelu", [])],
        [("Tanh", []), ("Mul", [first])],
        [("Relu", []), ("Gather", [[0, 0]])],
        [(pick(["ReduceMax", "ReduceMin", "ReduceSum"]), [[1]])],
    ]
    chosen, shape = pick(steps), block.shape
    for _ in range(3):
        for op_type, operands in chosen:
            block.add(op_type, *operands)
        if block.shape != shape:
            break
        block.add("MatMul", (width, width))
    block.add("MatMul", (block.shape[-1], 32))
    return block


def heads(pick: Any) -> Block:
    side, count, size = pick([7, 8, 14, 16, 28]), pick([2, 4, 8]), pick([8, 16, 32, 64])
    block, length = Block([1, side**2, 32]), side**2
    block.add("MatMul", (32, count * size))
    cut = block.add("Reshape", pick([[1, length, count, size], [length, count, size], [side, side, count, size]]))
    for _ in range(pick([1, 2])):
        rank = len(block.shape)
        match pick(["move", "move", "turn", "add", "slice", "softmax", "product"]):
            case "move":
                block.add("Transpose", perm=[*range(rank - 3), rank - 2, rank - 3, rank - 1])
            case "turn":
                last_three = pick([(2, 1, 3), (3, 1, 2)])
                block.add("Transpose", perm=[*range(rank - 3), *(rank - back for back in last_three)])
            case "add" if block.last == cut:
                block.add("Tanh")
                block.add("Add", cut)
            case "slice":
                block.add("Slice", [1], [1 << 20], [pick([-1, -3])])
            case "softmax":
                block.add("Softmax", axis=pick([-1, -2]))
            case "product" if block.shape[-2] <= 256:
                rows = block.last
                turned = block.add("Transpose", perm=[*range(rank - 2), rank - 1, rank - 2])
                block.last = rows
                block.add("MatMul", turned)
                block.add("Softmax")
                block.add("MatMul", rows)
    shape = block.shape
    block.add(
        "Reshape", [1, -1, pick([shape[-1], math.prod(shape[-2:])] if math.prod(shape[-2:]) < 2048 else shape[-1:])]
    )
    block.add("MatMul", (block.shape[-1], 32))
    return block


def windows(pick: Any) -> Block:
    count, size, width = pick([2, 4]), pick([7, 8]), pick([32, 64, 128])
    block = Block([1, count * size, count * size, 32])
    block.add("MatMul", (32, width))
    shapes = [count, size, count, size, width], [count, size, count, size * width]
    shape = pick([*shapes, shapes[1]])
    block.add("Reshape", shape)
    block.add("Transpose", perm=[0, 2, 1, *range(3, len(shape))])
    block.add("Reshape", [count**2, size**2, width])
    block.add("MatMul", (width, 32))
    return block


def shuffles(pick: Any) -> Block:
    shape = [pick([1, 2, 4, 16]), pick([4, 8, 14, 16]), pick([4, 8, 14, 49]), pick([16, 32, 64, 128])]
    perm = pick([order for order in permutations(range(4)) if order != (0, 1, 2, 3) and shape[order[-1]] > 7])
    block = Block([1, math.prod(shape[:-1]), 32])
    block.add("MatMul", (32, shape[-1]))
    block.add("Reshape", shape)
    block.add("Transpose", perm=perm)
    block.add("Reshape", [1, -1, shape[perm[-1]]])
    block.add("MatMul", (shape[perm[-1]], 32))
    return block


def block(seed: str) -> onnx.ModelProto:
    pick = random.Random(seed).choice
    kinds = [*[image] * 7, *[branches] * 4, stem, *[signal] * 7, *[tokens] * 5, *[heads] * 3, windows, *[shuffles] * 2]
    return pick(kinds)(pick).model()
