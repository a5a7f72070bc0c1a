"""Tokens that a Conv reads as an image stay a grid `[B, h, w, C]` in the layers around it, with no Reshape between."""

from typing import NamedTuple

from layoutopt.algebra.sizes import Shape, fixed
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.graph.tidying import sorted_to_run
from layoutopt.rules.registry import is_pointwise
from layoutopt.rules.signature import result_shape, shape_of
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.variants.variant import Family, Limits


class _Region(NamedTuple):
    nodes: list[Node]
    grid: Shape
    """The batch, the height and the width."""


def _is_per_token(node: Node, tokens: Shape) -> bool:
    def is_tokens(value: Value | None) -> bool:
        return bool(value and value.shape and value.shape[:-1] == tokens and isinstance(value.shape[-1], int))

    if len(node.outputs) != 1 or not is_tokens(node.outputs[0]):
        return False
    others = [value.shape for value in node.inputs if value and not is_tokens(value)]
    if node.is_a("MatMul"):
        return is_tokens(node.input(0)) and len(shape_of(node, 1)) == 2
    is_norm = node.is_a("LayerNormalization", "RMSNormalization") and node.attributes.get("axis", -1) == -1
    return (is_norm or is_pointwise(node)) and all(shape is not None and set(shape[:-1]) <= {1} for shape in others)


def _find(reshape: Node, index: Index, limits: Limits) -> _Region | None:
    (line, tokens), (grid, image) = sorted(
        [(shape_of(reshape), reshape.operand()), (result_shape(reshape), reshape.result)], key=lambda side: len(side[0])
    )
    if (len(line), len(grid)) != (3, 4) or (line[0], line[-1]) != (grid[0], grid[-1]) or not fixed(grid[1:]):
        return None
    if not any(node and node.domain == CHANNELS_LAST for node in (image.producer, *index.readers[image])):
        return None
    nodes, pending = dict[Node, None](), [tokens]
    while pending:
        value = pending.pop()
        for node in filter(None, (value.producer, *index.readers[value])):
            if node not in nodes and node.scope is reshape.scope and _is_per_token(node, line[:-1]):
                nodes[node] = None
                pending += [v for v in (*node.inputs, node.result) if v and (v.shape or ())[:-1] == line[:-1]]
    return _Region(list(nodes), grid[:-1]) if nodes and not borders_quantisers(nodes, index) else None


def _apply(region: _Region, editor: Editor) -> None:
    tokens = result_shape(region.nodes[0])[:-1]

    def on_grid(value: Value | None) -> Value | None:
        shape = value.shape if value else None
        return editor.reshape(value, (*region.grid, shape[-1])) if value and shape and shape[:-1] == tokens else value

    for node in sorted_to_run(region.nodes):
        result, shape = node.result, result_shape(node)
        twin = editor.like(node, list(map(on_grid, node.inputs)), (*region.grid, shape[-1]))
        editor.replace(result, editor.reshape(twin, shape))
        for reader in list(editor.index.readers[result]):
            if reader.is_a("Reshape") and reader.result.shape == twin.shape:
                editor.replace(reader.result, twin)


TOKEN_GRID = Substitution(
    family=Family("token_grid", "tokens around a Conv kept as a grid", default=False),
    at=("Reshape",),
    find=_find,
    apply=_apply,
    introduces=("Reshape",),
    stage=Stage.LATE,
)
