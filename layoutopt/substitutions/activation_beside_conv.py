"""An activation goes up through Reshapes and Transposes to its Conv, where an NPU fuses the two."""

from typing import NamedTuple

from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.matching import RESHAPES
from layoutopt.graph.model import Node
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.substitutions.activations import activation_of, repeated
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.variants.images import with_calls
from layoutopt.variants.variant import Family, Limits


class _Detour(NamedTuple):
    movers: list[Node]
    activation: list[Node]


def _find(conv: Node, index: Index, limits: Limits) -> _Detour | None:
    movers, value = list[Node](), conv.result
    while len(readers := index.data_readers(value)) == 1 and (node := readers[0]) and node.is_a("Transpose", *RESHAPES):
        movers.append(node)
        value = node.result
    if not movers or value.scope is not conv.scope or borders_quantisers([conv, *movers], index):
        return None
    activation = activation_of(value, index)
    return _Detour(movers, activation) if activation else None


def _apply(detour: _Detour, editor: Editor) -> None:
    movers, activation = detour
    editor.set_input(movers[0], 0, repeated(activation, movers[-1].result, movers[0].operand(), editor))
    for mover in movers:
        editor.disown(mover.result, "activated")
    last = movers[-1]
    editor.replace(activation[-1].result, editor.like(last, last.inputs, last.result.shape))


ACTIVATION_BESIDE_CONV = Substitution(
    family=Family("activation_beside_conv", "an activation right behind its Conv", default=False),
    at=tuple(name.rpartition(".")[2] for name in with_calls("Conv", "ConvTranspose")),
    find=_find,
    apply=_apply,
    stage=Stage.LATE,
)
