"""What the laws of spatial operators share. Each serves the standard operator and its channels-last call alike."""

from collections.abc import Sequence
from typing import NamedTuple

from layoutopt.algebra.sizes import Shape, Size
from layoutopt.domains.channels_last import DOMAIN, standard_operator
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import codes_behind
from layoutopt.rules.signature import NotProvenError, shape_of

SPACE = "XYZ"


class Image(NamedTuple):
    """A spatial operator's first input. `n` labels its batch, `c` its channels, and capitals its spatial axes."""

    op_type: str
    space: str
    channels_last: bool
    sizes: dict[str, Size]

    def labels(self, channels: str = "c", space: str | None = None) -> str:
        """With other labels for the channels or the space, if given."""
        space = self.space if space is None else space
        return f"n{space}{channels}" if self.channels_last else f"n{channels}{space}"

    @property
    def per_channel(self) -> Shape:
        """The shape in which a vector broadcasts along the channels."""
        return tuple(size if label == "c" else 1 for label, size in self.sizes.items())


def with_calls(*op_types: str) -> tuple[str, ...]:
    return (*op_types, *(f"{DOMAIN}.{op_type}{axes}d" for op_type in op_types for axes in (1, 2, 3)))


def image_of(node: Node) -> Image:
    shape, operator = shape_of(node), standard_operator(node) if node.domain else node
    if operator is None or not 2 <= len(shape) <= 2 + len(SPACE) or any(node.outputs[1:]):
        raise NotProvenError
    image = Image(operator.op_type, SPACE[: len(shape) - 2], bool(node.domain), {})
    return image._replace(sizes=dict(zip(image.labels(), shape, strict=True)))


def is_stored(weight: Value) -> bool:
    """Whether it is a constant, or one that is dequantised as a whole or along one axis."""
    maker = weight.producer
    if maker and maker.is_a("DequantizeLinear") and not maker.attributes.get("block_size"):
        return all(value.weight for value in maker.inputs if value)
    return weight.is_constant


def is_plain_float(node: Node) -> bool:
    """A runtime fuses a quantised operator only as it stands."""
    return not any(codes_behind(value) for value in node.inputs if value)


def is_everywhere(node: Node, attribute: str, number: int) -> bool:
    return set(node.attributes.get(attribute, ())) <= {number}


def blocks(axes: Sequence[tuple[str, Size]], depth: str) -> tuple[Size, Shape, Shape] | None:
    """Reads stored axes as an image cut into blocks, whose elements count as factors of the axis labelled `depth`.

    Gives the factor that comes first, the number of blocks along each spatial axis, and a block's sizes. An axis that
    is merely stored last is no block, so two spatial axes at least must have one.
    """
    runs: list[Size] = [1]
    for label, size in axes:
        if size != 1 and (label == depth) != (len(runs) % 2 == 1):
            runs.append(1)
        runs[-1] = runs[-1] * size
    return (runs[0], tuple(runs[1::2]), tuple(runs[2::2])) if len(runs) in (5, 7) else None
