"""What goes into the bodies of If, Loop and Scan, and what comes out."""

from collections.abc import Callable

from layoutopt.algebra.sizes import sample, unknown
from layoutopt.graph.model import Node, Scope, Value
from layoutopt.rules.signature import numbers_at
from layoutopt.shapes.declared import declare
from layoutopt.shapes.standard import Facts

_TYPICAL_TRIPS = 8
_MOST_TRIPS = 1000  # exporters write "no limit" as the largest integer


def infer_bodies(node: Node, opset: int, infer: Callable[[Scope], None]) -> list[Facts]:
    """Returns what is known of the node's results."""
    if node.is_a("Loop") and (steady := _with_steady_states(node, opset, infer)):
        return steady
    for _, body in node.bodies:
        _enter(node, body, opset)
        infer(body)
    return _results(node, opset)


def _with_steady_states(loop: Node, opset: int, infer: Callable[[Scope], None]) -> list[Facts] | None:
    """By induction: if one trip gives each state the shape that it started with, every trip does."""
    body, starts = loop.bodies[0][1], [value for value in loop.inputs[2:] if value and value.shape is not None]
    if not starts or len(starts) != len(body.inputs[2:]):
        return None
    _enter(loop, body, opset)
    for (state, _), start in zip(body.inputs[2:], starts, strict=True):
        state.shape = start.shape
    infer(body)
    returned = [value for value, _ in body.outputs[1:]]
    if [value.shape for value in returned[: len(starts)]] != [start.shape for start in starts]:
        return None
    return [Facts(v.dtype, v.shape if at < len(starts) else None) for at, v in enumerate(returned)]


def _enter(node: Node, body: Scope, opset: int) -> None:
    body.is_loop = not node.is_a("If")
    trips = (numbers_at(node, 0) or [_TYPICAL_TRIPS])[0] if node.is_a("Loop") else _TYPICAL_TRIPS
    body.runs = node.scope.runs * (min(max(1, int(trips)), _MOST_TRIPS) if body.is_loop else 1)
    for index, (value, info) in enumerate(body.inputs):
        declare(value, info.type)
        # What a loop carries may change size from trip to trip, whatever the body declares.
        value.shape = value.shape and tuple(unknown(max(1, sample(size))) for size in value.shape)
        if node.is_a("Scan") and opset >= 9:
            _scanned(node, index, value)


def _scanned(scan: Node, index: int, value: Value) -> None:
    outer = scan.input(index)
    if outer and outer.shape is not None:
        shape, place = list(outer.shape), index - len(scan.inputs) + scan.attributes.get("num_scan_inputs", 0)
        if place >= 0 and shape:
            del shape[dict(enumerate(scan.attributes.get("scan_input_axes", []))).get(place, 0) % len(shape)]
        value.dtype, value.shape = outer.dtype, tuple(shape)


def _results(node: Node, opset: int) -> list[Facts]:
    returned = [[value for value, _ in body.outputs] for _, body in node.bodies]
    if node.is_a("If") and len(returned) == 2:
        return [_either(a, b) for a, b in zip(*returned, strict=False)]
    if node.is_a("Loop"):
        return _after_a_loop(node.inputs[2:], returned[0][1:])
    if node.is_a("Scan") and opset >= 9:
        starts = node.inputs[: len(node.inputs) - node.attributes.get("num_scan_inputs", 0)]
        steady = [Facts(start.dtype, start.shape) if start else Facts() for start in starts]
        return steady + [Facts(value.dtype) for value in returned[0][len(starts) :]]
    return []


def _either(a: Value, b: Value) -> Facts:
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Facts(a.dtype)
    return Facts(a.dtype, tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)))


def _after_a_loop(starts: list[Value | None], returned: list[Value]) -> list[Facts]:
    """Only ranks: a symbol from the body stands for another size in each trip."""
    carried = [_either(start or last, last) for start, last in zip(starts, returned, strict=False)]
    ranked = [facts._replace(shape=facts.shape and (None,) * len(facts.shape)) for facts in carried]
    return ranked + [Facts(value.dtype) for value in returned[len(starts) :]]
