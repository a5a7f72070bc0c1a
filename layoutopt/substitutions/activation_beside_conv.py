"""An activation goes up through Reshapes and Transposes to its Conv, where an NPU fuses the two."""

from dataclasses import replace
from typing import NamedTuple

from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.matching import RESHAPES
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import borders_quantisers, round_trip_parameters, unrounded
from layoutopt.rules.registry import is_pointwise
from layoutopt.substitutions.activations import NOT_ACTIVATIONS, activation_of, repeated
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.variants.images import with_calls
from layoutopt.variants.variant import Family, Limits

_CONVS = tuple(name.rpartition(".")[2] for name in with_calls("Conv", "ConvTranspose"))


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
    at=_CONVS,
    find=_find,
    apply=_apply,
    stage=Stage.LATE,
)


def _find_quantised(quantiser: Node, index: Index, limits: Limits) -> _Detour | None:
    """From the activation's QuantizeLinear upwards. Each node on the way has its own quantisers and one reader."""
    activation, movers = quantiser.operand().producer, list[Node]()
    if not (activation and is_pointwise(activation) and activation.op_type not in NOT_ACTIVATIONS):
        return None
    value, passed = activation.operand(), [activation.result]
    while (moved := unrounded(value)) is not value and moved.producer and value.producer:
        movers.insert(0, moved.producer)
        passed += [value, value.producer.operand(), moved]
        value = moved.producer.operand()
    is_apart = all(index.only_reader(each) and each.scope is quantiser.scope for each in passed)
    is_plain = len(activation.inputs) == len(activation.outputs) == 1 and round_trip_parameters(quantiser)
    is_found = movers and is_apart and is_plain and _is_from_a_conv(value)
    return _Detour(movers, [activation, quantiser]) if is_found else None


def _is_from_a_conv(dequantised: Value) -> bool:
    quantiser = dequantised.producer and dequantised.producer.operand().producer
    conv = quantiser.operand().producer if quantiser and quantiser.is_a("QuantizeLinear") else None
    return bool(conv and conv.op_type in _CONVS)


def _apply_quantised(detour: _Detour, editor: Editor) -> None:
    movers, (activation, quantiser) = detour
    value = editor.like(activation, [movers[0].operand()], movers[0].operand().shape)
    for mover in movers:
        value = editor.like(mover, [editor.requantised(value, quantiser), *mover.inputs[1:]], mover.result.shape)
    editor.set_input(quantiser, 0, value)  # rounded already, so it is not the activation's old result


QUANTISED_ACTIVATION_BESIDE_CONV = replace(
    ACTIVATION_BESIDE_CONV,
    at=("QuantizeLinear",),
    find=_find_quantised,
    apply=_apply_quantised,
    introduces=("QuantizeLinear", "DequantizeLinear"),
)
