"""What the laws of a matrix product share."""

from typing import NamedTuple

from layoutopt.algebra.sizes import Shape
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import codes_behind
from layoutopt.rules.contractions import N, around_the_sum
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import NotProvenError, Signature


class Linear(NamedTuple):
    """Data of any rank times a plain matrix or vector."""

    signature: Signature
    matrix_slot: int
    data: Value
    matrix: Value
    rest: str
    """The labels of the data's axes that are not summed over."""
    width: str
    """The label of the matrix's other axis, unless it is a vector."""

    @property
    def with_weight_first(self) -> Signature:
        return self.signature._replace(grouping=f"({self.rest}[({self.width})(k)])")

    @property
    def with_weight_last(self) -> Signature:
        return self.signature._replace(grouping=f"[({self.rest})(k)({self.width})]")


def as_linear(node: Node, own: Signature | None) -> Linear:
    if own is None or own.kernel != "product":
        raise NotProvenError
    slot, result = int("A" in (own.inputs[0] or "")), own.outputs[0] or ""
    return Linear(
        own, slot, node.operand(1 - slot), node.operand(slot), result.replace(N, ""), N if N in result else ""
    )


def is_quantised(node: Node) -> bool:
    """Runtimes fuse a quantised product only as it stands, with its weight last."""
    return bool(codes_behind(node.operand(0)) or codes_behind(node.operand(1)))


def after_the_sum(frame: Frame, layout: Layout) -> Shape:
    """The sizes that follow the contracted axis in the data."""
    return around_the_sum(frame, layout)[2]
