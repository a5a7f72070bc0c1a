"""Measures the table in layoutopt/targets/onnxruntime_costs.toml.

    python benchmarks/kernel_times.py

Each figure is a kernel's time in onnxruntime (one thread, all its optimisations on), divided by the time of an
NCHW to NHWC Transpose of as many elements as the kernel's largest operand has.
"""

import math

import numpy as np
import onnx

import layoutopt

FIRST, LAST = (1, 64, 56, 56), (1, 56, 56, 64)
NARROW = (1, 259, 259, 3)
TOKENS, COLUMNS = (1, 784, 256), (1, 256, 784)
NORM = """m = ReduceMean<axes=[{0}]>(x) d = Sub(x, m) two = Constant<value_float=2.0>() p = Pow(d, two)
    v = ReduceMean<axes=[{0}]>(p) e = Constant<value_float=0.00001>() s = Add(v, e) r = Sqrt(s) n = Div(d, r)
    g = Mul(n, w) y = Add(g, w)"""


def ints(name: str, *numbers: int) -> str:
    return f"{name} = Constant<value_ints={list(numbers)}>() "


def resize(mode: str, *scales: float) -> str:
    options = f'mode="{mode}", coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    return f"s = Constant<value_floats={list(map(float, scales))}>() y = Resize<{options}>(x, , s)"


def sliced(axis: int, end: int) -> str:
    return ints("a", 0) + ints("b", end) + ints("c", axis) + "y = Slice(x, a, b, c)"


# What is measured: the body, the input's shape, and the shape of the constant `w`.
KERNELS: dict[str, tuple[str, tuple[int, ...], tuple[int, ...]]] = {
    "Transpose": ("y = Transpose<perm=[0,2,3,1]>(x)", FIRST, ()),
    "Transpose of rows": ("y = Transpose<perm=[0,2,1,3]>(x)", LAST, ()),
    "Transpose, scattered": ("y = Transpose<perm=[0,3,2,1]>(x)", FIRST, ()),
    "DepthToSpace": ("y = DepthToSpace<blocksize=2>(x)", FIRST, ()),
    "its Transpose": ("y = Transpose<perm=[0,3,4,1,5,2]>(x)", (1, 2, 2, 16, 56, 56), ()),
    "softmax, last": ("y = Softmax<axis=3>(x)", LAST, ()),
    "softmax, second last": ("y = Softmax<axis=2>(x)", LAST, ()),
    "softmax, other": ("y = Softmax<axis=1>(x)", FIRST, ()),
    "gather, last": (ints("i", *range(63, -1, -1)) + "y = Gather<axis=3>(x, i)", LAST, ()),
    "gather, other": (ints("i", *range(63, -1, -1)) + "y = Gather<axis=1>(x, i)", FIRST, ()),
    "reduce, last": ("y = ReduceMean<axes=[3]>(x)", LAST, ()),
    "reduce, other": ("y = ReduceMean<axes=[1]>(x)", FIRST, ()),
    "scan, last": ("a = Constant<value_int=3>() y = CumSum(x, a)", LAST, ()),
    "scan, other": ("a = Constant<value_int=1>() y = CumSum(x, a)", FIRST, ()),
    "resize nearest, last": (resize("nearest", 1, 1, 2, 2), (1, 64, 28, 28), ()),
    "resize nearest, other": (resize("nearest", 1, 2, 2, 1), (1, 28, 28, 64), ()),
    "resize linear, last": (resize("linear", 1, 1, 2, 2), (1, 64, 28, 28), ()),
    "resize linear, other": (resize("linear", 1, 2, 2, 1), (1, 28, 28, 64), ()),
    "pointwise, long runs": ("y = Add(x, w)", FIRST, (64, 1, 1)),
    "pointwise, runs of 64": ("y = Add(x, w)", LAST, (64,)),
    "pointwise, runs of 3": ("y = Add(x, w)", NARROW, (3,)),
    "copy, long runs": (sliced(1, 63), FIRST, ()),
    "copy, runs of 2": (sliced(3, 2), NARROW, ()),
    "LayerNorm spelled out, last": (NORM.format(-1), LAST, (64,)),
    "LayerNorm spelled out, other": (NORM.format(1), FIRST, (64, 1, 1)),
    "MatMul, weight last": ("y = MatMul(x, w)", TOKENS, (256, 256)),
    "MatMul, weight first": ("y = MatMul(w, x)", COLUMNS, (256, 256)),
    "MatMul as Conv": ("y = Conv(x, w)", (1, 256, 28, 28), (256, 256, 1, 1)),
    "MatMul as Gemm, data transposed": ("y = Gemm<transA=1>(x, w)", COLUMNS[1:], (256, 256)),
    "MatMul as Gemm, result transposed": ("y = Gemm<transB=1>(w, x)", TOKENS[1:], (256, 256)),
}


def build(body: str, shape: tuple[int, ...], weight: tuple[int, ...]) -> onnx.ModelProto:
    signature = f"(float{list(shape)} x) => (float[{','.join('?' * len(shape))}] y)"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> kernel {signature} {{ {body} }}')
    values = np.random.default_rng(0).standard_normal(weight, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, "w"))
    return model


def main() -> None:
    readings = layoutopt.measure([build(*kernel) for kernel in KERNELS.values()], on="onnxruntime").tried
    print(f"One Transpose of {math.prod(FIRST):,} floats takes {readings[0].cost:.3f} ms.")
    for name, reading in zip(KERNELS, readings, strict=True):
        print(f"{name:36}{reading.ratio:6.1f}")


if __name__ == "__main__":
    main()
