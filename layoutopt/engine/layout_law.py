"""A law whose form depends on the layout, so that the solver chooses both at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from layoutopt.algebra.sizes import Shape
from layoutopt.engine.forms import Form, Limits
from layoutopt.graph.builder import Builder
from layoutopt.graph.model import Node, Value
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import Signature


@dataclass
class Emitter(ABC):
    """One node to write, in the layout that was chosen for it."""

    node: Node
    frame: Frame
    layout: Layout
    builder: Builder
    limits: Limits

    @property
    def result_shape(self) -> Shape:
        return self.frame.shape(self.frame.first_output, self.layout)

    @property
    def working_axes(self) -> list[int]:
        """Where the axes that the signature `works_on` are in the first input."""
        labels = self.frame.labels(0, self.layout)
        return [axis for axis, label in enumerate(labels) if label in self.frame.signature.works_on]

    def operand(self, slot: int, shape: Shape | None = None) -> Value:
        """An input, stored as the layout says. Any shape with as many elements may be asked for."""
        if shape is None and slot in self.frame.operands:
            shape = self.frame.shape(slot, self.layout)
        return self._input(slot, self.node.operand(slot).shape if shape is None else shape)

    def finish(self, op_type: str, inputs: Sequence[Value | None], shape: Shape, **attributes: Any) -> Value:
        """Adds the node that takes over the old one's name and first result, in any shape with as many elements."""
        return self.adopt(self.builder.add(op_type, inputs, "", shape, **attributes))

    @abstractmethod
    def weight(self, slot: int, layout: Layout, shape: Shape) -> Value:
        """A constant input in a layout of its own, which costs nothing."""

    @abstractmethod
    def adopt(self, result: Value) -> Value:
        """Like `finish` for a node that has been added already."""

    @abstractmethod
    def repeat(self, inputs: Sequence[Value | None], shape: Shape, **changes: Any) -> list[Value | None]:
        """Like `finish` for the same operator. Its further results are as they were. None drops an attribute."""

    @abstractmethod
    def pass_through(self) -> Value:
        """The result, where its bytes are those of the first input."""

    @abstractmethod
    def _input(self, slot: int, shape: Shape | None) -> Value: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class LayoutLaw:
    form: Form | None
    """None only if it brings in nothing but Reshapes, so that nobody would switch it off."""
    of: tuple[str, ...]
    """The operators that it can stand for, each with its domain if it has one."""
    signatures: Callable[[Node, Signature | None, Limits], Sequence[Signature]]
    """How the axes correspond when the node is written so. It gets the rule's own signature, if there is one."""
    emit: Callable[[Emitter], Value | Sequence[Value | None]]
    introduces: tuple[str, ...]
    """These are held against what the target takes."""
    allowed: Callable[[Frame, Layout, Limits], bool] = lambda frame, layout, limits: True
    cost: float = 0
    """The time that it adds per element of the result, where a Transpose takes 1. Below 0, it is a gain in itself.

    A row with the form's name in the target's costs overrides this.
    """
    disruption: Callable[[Frame, Layout], int] = lambda frame, layout: 2
    """Breaks ties. The node as it is has 0, and the same operator in another layout has 1."""
