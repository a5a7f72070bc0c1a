"""Writes synthetic models of any size.

python benchmarks/generate.py chain chain.onnx --nodes 10000
python benchmarks/generate.py transformer transformer.onnx --nodes 10000
python benchmarks/generate.py heavy heavy.onnx
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
TOKENS, HEADS, HEAD_WIDTH = 6, 2, 4
WIDTH = HEADS * HEAD_WIDTH


class Builder:
    """Collects the nodes and weights of a graph with one input, "x", and one output of the same shape."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.rng = np.random.default_rng(0)

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, values: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape: int, spread: float = 0.2) -> str:
        return self.constant(spread * self.rng.standard_normal(shape, dtype=np.float32))

    def model(self, name: str, shape: tuple[int, ...]) -> onnx.ModelProto:
        self.nodes[-1].output[0] = "y"
        x, y = (helper.make_tensor_value_info(end, TensorProto.FLOAT, shape) for end in "xy")
        graph = helper.make_graph(self.nodes, name, [x], [y], self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def chain(nodes: int) -> onnx.ModelProto:
    """Residual blocks of five nodes, each with a wrapped Conv. At most two Transposes are needed, at any length."""
    net, x, channels = Builder(), "x", 4
    blocks = max(1, nodes // 5)
    for _ in range(blocks):
        # Weights shrink with the depth, or the sum would overflow and verification would compare infinities.
        kernel = net.random(channels, channels, 1, 1, spread=1 / blocks)
        convolved = net.add("Conv", net.add("Transpose", x, perm=TO_NCHW), kernel)
        x = net.add("Add", net.add("Relu", net.add("Transpose", convolved, perm=TO_NHWC)), x)
    return net.model("chain", (1, 8, 6, channels))


def transformer(nodes: int) -> onnx.ModelProto:
    """Layers of attention and a wrapped Conv, 24 nodes each, that fork into query, key, value and two skip paths."""
    net, x = Builder(), "x"
    split, merged = net.constant(np.array([1, TOKENS, HEADS, HEAD_WIDTH])), net.constant(np.array([1, TOKENS, WIDTH]))

    def heads(tokens: str, *perm: int) -> str:
        projected = net.add("MatMul", tokens, net.random(WIDTH, WIDTH))
        return net.add("Transpose", net.add("Reshape", projected, split), perm=perm)

    for _ in range(math.ceil(nodes / 24)):
        normed = net.add("LayerNormalization", x, net.random(WIDTH, spread=1))
        scores = net.add("MatMul", heads(normed, 0, 2, 1, 3), heads(normed, 0, 2, 3, 1))
        mixed = net.add("MatMul", net.add("Softmax", scores), heads(normed, 0, 2, 1, 3))
        joined = net.add("Reshape", net.add("Transpose", mixed, perm=(0, 2, 1, 3)), merged)
        x = net.add("Add", x, net.add("MatMul", joined, net.random(WIDTH, WIDTH)))
        normed = net.add("LayerNormalization", x, net.random(WIDTH, spread=1))
        columns = net.add("Transpose", normed, perm=(0, 2, 1))
        convolved = net.add("Conv", columns, net.random(WIDTH, WIDTH, 3), pads=(1, 1))
        activated = net.add("Relu", net.add("Transpose", convolved, perm=(0, 2, 1)))
        x = net.add("Add", x, net.add("MatMul", activated, net.random(WIDTH, WIDTH)))
    return net.model("transformer", (1, TOKENS, WIDTH))


def heavy(path: Path, tensors: int = 40, megabytes: int = 64) -> None:
    """Writes a sum of large weights between two Transposes, which cancel only if every weight is permuted."""
    net, shape = Builder(), (1, megabytes, 256, 1024)
    data_path = path.with_name(f"{path.name}.data")
    x = net.add("Transpose", "x", perm=TO_NHWC)
    weight_shape = [shape[axis] for axis in TO_NHWC]
    with data_path.open("wb") as data:
        for index in range(tensors):
            weight = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=weight_shape)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": data_path.name, "offset": data.tell(), "length": 4 * math.prod(shape)}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            net.rng.random(weight_shape, dtype=np.float32).tofile(data)
            net.weights.append(weight)
            x = net.add("Add", x, weight.name)
    net.add("Transpose", x, perm=TO_NCHW)
    path.write_bytes(net.model("heavy", shape).SerializeToString())


GRAPHS = {"chain": chain, "transformer": transformer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=[*GRAPHS, "heavy"])
    parser.add_argument("output", type=Path)
    parser.add_argument("--nodes", type=int, default=1000, help="of chain and transformer (default: %(default)s)")
    parser.add_argument("--tensors", type=int, default=40, help="of heavy (default: %(default)s, which make 2.7 GB)")
    parser.add_argument("--megabytes", type=int, default=64, help="MiB in each tensor of heavy (default: %(default)s)")
    args = parser.parse_args()
    if args.kind == "heavy":
        heavy(args.output, args.tensors, args.megabytes)
    else:
        onnx.save(GRAPHS[args.kind](args.nodes), args.output)


if __name__ == "__main__":
    main()
