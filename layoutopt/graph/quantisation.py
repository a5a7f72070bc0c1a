"""Questions about QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Iterable

from onnx import TensorProto

from layoutopt.graph.dtypes import QUANTISED
from layoutopt.graph.index import Index
from layoutopt.graph.model import RESHAPES, Node, Value


def is_per_tensor(node: Node) -> bool:
    """Whether a QuantizeLinear or DequantizeLinear has one scale for all elements."""
    scale = node.input(1)
    return scale is not None and scale.shape in ((), (1,)) and not node.attributes.get("block_size")


def has_axis(node: Node, opset: int) -> bool:
    """Whether it may be given an `axis`. Before that, onnxruntime still takes several scales, along axis 1."""
    return opset >= 13 or bool(node.domain)


def round_trip_parameters(node: Node) -> tuple[float, int] | None:
    """The scale and zero point of a (de)quantisation, if quantising gives back exactly the integers dequantised."""
    real, codes = (node.result, node.operand()) if node.op_type == "DequantizeLinear" else (node.operand(), node.result)
    scale, zero = node.input(1), node.input(2)
    if not (scale and scale.weight and is_per_tensor(node)) or node.attributes.get("precision"):
        return None
    if {real.dtype, scale.dtype} != {TensorProto.FLOAT} or codes.dtype not in QUANTISED:
        return None
    if not (zero.weight and zero.weight.size == 1 if zero else codes.dtype == TensorProto.UINT8):
        return None
    step = float(scale.weight.array().item())
    return (step, int(zero.weight.array().item()) if zero and zero.weight else 0) if 1e-30 < step < 1e30 else None


def quantisation(node: Node) -> tuple[object, int]:
    """Equal for a QuantizeLinear and a DequantizeLinear that undo each other."""
    return round_trip_parameters(node), (node.result if node.op_type == "QuantizeLinear" else node.operand()).dtype


def rounded_alike(mover: Node | None, quantiser: Node | None) -> bool:
    """Whether a Transpose or Reshape moves dequantised values, which this QuantizeLinear turns into their old codes."""
    first = mover.operand().producer if mover and mover.is_a("Transpose", *RESHAPES) else None
    if not (first and first.is_a("DequantizeLinear") and quantiser and quantiser.is_a("QuantizeLinear")):
        return False
    return bool(round_trip_parameters(first)) and quantisation(first) == quantisation(quantiser)


def unrounded(value: Value) -> Value:
    """Looks through a QuantizeLinear and back, where the two change nothing as they stand behind such a node."""
    back = value.producer
    there = back.operand().producer if back and back.is_a("DequantizeLinear") else None
    if back and there and there.is_a("QuantizeLinear") and quantisation(there) == quantisation(back):
        return there.operand() if rounded_alike(there.operand().producer, there) else value
    return value


def borders_quantisers(nodes: Iterable[Node], index: Index) -> bool:
    """Whether any of them belongs to a quantised group, which a runtime fuses only as it stands."""
    for node in nodes:
        makers = [value.producer for value in node.inputs if value and value.producer]
        readers = [reader for value in node.outputs if value for reader in index.readers[value]]
        if any(other.op_type in ("QuantizeLinear", "DequantizeLinear") for other in makers + readers):
            return True
    return False


def codes_behind(value: Value) -> Value | None:
    """The integers behind a value, looking through Transposes."""
    while value.producer and value.producer.is_a("Transpose"):
        value = value.producer.operand()
    return value.producer.input(0) if value.producer and value.producer.op_type == "DequantizeLinear" else None
