"""Reads an operator that already stands between its two Transposes as the call that it is."""

from dataclasses import replace

from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.choice.prices import bytes_moved
from layoutopt.domains.channels_last import make_call
from layoutopt.graph.dtypes import sample_bytes
from layoutopt.graph.lifting import Lifting
from layoutopt.graph.matching import Match, either, matches, op
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import quantisation
from layoutopt.passes.runner import Fact, Work
from layoutopt.passes.wrapping import can_quantise, exact, resizes_channels_last, to_wrap

_TURNED = op("Transpose", "x", name="turned")
_BEFORE = either(_TURNED, op("DequantizeLinear", op("QuantizeLinear", _TURNED)))
_AFTER = op("Transpose", either(op("DequantizeLinear", op("QuantizeLinear", "y")), "y"), name="turned")


def read_wrappers(work: Work) -> None:
    spatial, index, calls = to_wrap(work), work.index, []
    ends = [n.result for n in index.nodes(["Transpose"]) if spatial and any(n.outputs[:1])]
    after = {match["y"]: match for end in ends for match in matches(_AFTER, end)}
    taken: set[Node] = set()
    for node, rank in spatial.items():
        call = None if resizes_channels_last(node, work.graph.opset) else _as_call(node, rank, after, work)
        if call and taken.isdisjoint(call.members):
            calls.append(call)
            taken.update(call.members)
        else:
            sizes = [sample_bytes(value) * node.scope.runs for value in (node.operand(), *node.outputs) if value]
            work.tally.implied = (work.tally.implied[0] + len(sizes), work.tally.implied[1] + sum(sizes))
    if calls and work.options.target.inline:
        moved = bytes_moved(work.graph, [node for node in taken if node.is_a("Transpose")])
        work.tally.before = replace(work.tally.before, wrapper_transposes=len(moved), wrapper_bytes=sum(moved.values()))
    if calls:
        work.existing_calls = Lifting(calls), work.changes
        work.spoil(Fact.NOTHING)


def _as_call(node: Node, rank: int, after: dict[Value, Match], work: Work) -> Node | None:
    index, may_quantise = work.index, can_quantise(work)
    vector, results = orders.channels_last(rank), list(filter(None, node.outputs))
    before, afters = next(matches(_BEFORE, node.operand()), None), [after[v] for v in results if v in after]
    if before is None or len(afters) < len(results) or not _is_wrapper(before, orders.invert(vector)):
        return None
    if not all(_is_wrapper(match, vector) for match in afters):
        return None
    # A wrapper repeats the quantisers that stand beside it, and has no others.
    beside = [exact([before["x"].producer], "DequantizeLinear")]
    beside += [exact([index.only_reader(match["turned"])], "QuantizeLinear") for match in afters]
    for match, like in zip([before, *afters], beside, strict=True):
        inner = {quantisation(member) for member in match.nodes if member.op_type != "Transpose"}
        if inner != ({quantisation(like)} if like and may_quantise else set()):
            return None
    members = (*before.nodes, node, *(member for match in afters for member in match.nodes))
    outputs: list[Value | None] = [match["turned"] for match in afters]
    is_apart = all(member.scope is node.scope for member in members) and node.operand() not in node.inputs[1:]
    if not (is_apart and index.is_closed(members, filter(None, outputs))):
        return None
    call = replace(node, inputs=[before["x"], *node.inputs[1:]], outputs=outputs, members=members)
    make_call(call, rank)
    return call


def _is_wrapper(match: Match, vector: PermuteVector) -> bool:
    return bool(match.node("turned").attributes.get("perm") == list(vector))
