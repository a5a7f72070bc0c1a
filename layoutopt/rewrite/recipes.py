"""Writes the nodes that change by more than their parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.algebra.sizes import Shape, product
from layoutopt.choice.candidates import Candidate
from layoutopt.choice.views import View
from layoutopt.graph.model import Node, Value
from layoutopt.rewrite.builder import Builder
from layoutopt.rewrite.store import Store
from layoutopt.rules.contractions import around_the_sum, data_slot
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import Recipe


@dataclass
class Job:
    """One node to write."""

    node: Node
    candidate: Candidate
    frame: Frame
    layout: Layout
    builder: Builder
    store: Store
    max_rank: int

    def form(self, slot: int) -> Order:
        return self.candidate.forms[slot] or LOGICAL

    def operand(self, slot: int, shape: Shape | None = None) -> Value:
        shape = self.frame.shape(slot, self.layout) if shape is None else shape
        return self.store.get(self.node.operand(slot), self.form(slot), shape)

    @property
    def result_shape(self) -> Shape:
        return self.frame.shape(self.frame.first_output, self.layout)

    def name(self, shape: Shape) -> str:
        return self.store.names.tensor(View(self.node.result), self.form(self.frame.first_output), shape)

    def finish(self, op_type: str, inputs: list[Value], shape: Shape, **attributes: Any) -> Value:
        """Adds the node that takes over the old one's name and result."""
        result = self.builder.add(op_type, inputs, self.name(shape), shape, **attributes)
        assert result.producer
        result.producer.name, result.producer.proto = self.node.name, self.node.proto
        return result


def _reshape(job: Job) -> Value:
    source = job.store.get(job.node.operand(), job.form(0), None)
    shape = orders.stored_shape(job.form(job.frame.first_output), job.node.result.shape or ()) or ()
    return job.store.sizes.reshape(source, shape, job.name(shape), job.node.name)


def _sizes(job: Job) -> Value:
    attributes = job.node.attributes
    sizes = (job.node.operand().shape or ())[attributes.get("start", 0) : attributes.get("end")]
    return job.store.sizes.vector(sizes) if sizes else job.builder.integers([], "sizes")


def _swapped_matmul(job: Job) -> Value:
    return job.finish("MatMul", [job.operand(1), job.operand(0)], job.result_shape)


def _weight_first(job: Job) -> Value:
    data = data_slot(job.frame)
    before, depth, after = around_the_sum(job.frame, job.layout)
    weight = job.operand(1 - data)
    operands = [weight, job.operand(data, (*before, depth, product(after)))]
    return job.finish("MatMul", operands, (*before, *(weight.shape or ())[:-1], product(after)))


def _conv(job: Job) -> Value:
    data = data_slot(job.frame)
    before, depth, space = around_the_sum(job.frame, job.layout)
    if len(space) > min(3, job.max_rank - 2):
        space = (product(space),)
    weight = job.frame.shape(1 - data, job.layout)
    operands = [job.operand(data, (product(before), depth, *space)), job.operand(1 - data, weight + (1,) * len(space))]
    return job.finish("Conv", operands, (product(before), weight[0], *space), kernel_shape=[1] * len(space))


def _gemm(job: Job) -> Value:
    data = data_slot(job.frame)
    before, depth, after = around_the_sum(job.frame, job.layout)
    rows, width = product(before + after), job.frame.operands[1 - data].sizes["n"]
    flip_data, flip_matrix, swap = (bool(job.frame.operands[s].front) for s in (data, 1 - data, job.frame.first_output))
    operands = [job.operand(data, (depth, rows) if flip_data else (rows, depth)), job.operand(1 - data)]
    flips = [flip_data, flip_matrix]
    if swap:
        operands, flips = operands[::-1], [not flip for flip in flips[::-1]]
    if job.node.input(2):
        operands.append(job.operand(2))
    elif job.builder.opset < 11:
        operands.append(job.builder.scalar(0, operands[0].dtype, "zero"))
    attributes = {name: value for name, value in job.node.attributes.values.items() if name in ("alpha", "beta")}
    attributes |= {name: 1 for name, flip in zip(("transA", "transB"), flips, strict=True) if flip}
    return job.finish("Gemm", operands, (width, rows) if swap else (rows, width), **attributes)


def _spelled_out_norm(job: Job) -> Value:
    """With Pow and Div, which is the spelling that compilers recognise."""
    builder, node, x = job.builder, job.node, job.operand(0)
    axes = [at for at, label in enumerate(job.frame.labels(0, job.layout)) if label in job.frame.signature.works_on]
    dtype = x.dtype
    if dtype == TensorProto.FLOAT16:  # squares overflow in it
        x = builder.add("Cast", [x], to=TensorProto.FLOAT)
    if node.op_type == "LayerNormalization":
        x = builder.add("Sub", [x, builder.on_axes("ReduceMean", x, axes)])
    variance = builder.on_axes("ReduceMean", builder.add("Pow", [x, builder.scalar(2, x.dtype, "two")]), axes)
    epsilon = builder.scalar(node.attributes.get("epsilon", 1e-5), x.dtype, "epsilon")
    x = builder.add("Div", [x, builder.add("Sqrt", [builder.add("Add", [variance, epsilon])])])
    if x.dtype != dtype:
        x = builder.add("Cast", [x], to=dtype)
    if not node.input(2):
        return job.finish("Mul", [x, job.operand(1)], job.result_shape)
    return job.finish("Add", [builder.add("Mul", [x, job.operand(1)]), job.operand(2)], job.result_shape)


RECIPES: dict[Recipe, Callable[[Job], Value]] = {
    Recipe.RESHAPE: _reshape,
    Recipe.SIZES: _sizes,
    Recipe.MATMUL: _swapped_matmul,
    Recipe.WEIGHT_FIRST: _weight_first,
    Recipe.CONV: _conv,
    Recipe.QUANTISED_CONV: _conv,
    Recipe.GEMM: _gemm,
    Recipe.SPELLED_OUT_NORM: _spelled_out_norm,
}
