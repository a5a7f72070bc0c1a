"""What quantising did and cost, in the user's names."""

import logging
from collections.abc import Iterator
from difflib import get_close_matches

import numpy as np
import onnx

from layoutopt.errors import UsageError
from layoutopt.graph.model import Node
from layoutopt.quantising.calibrated import Calibrated
from layoutopt.quantising.confirming import MOST_TRIALS, Outcome
from layoutopt.quantising.judging import Judge
from layoutopt.quantising.probe import Probe, Sums
from layoutopt.quantising.raising import Search
from layoutopt.quantising.roles import Roles
from layoutopt.quantising.writing import Part
from layoutopt.report.nodes import place_of
from layoutopt.report.origins import origin_of
from layoutopt.report.quantisation import LayerLoss, OutputLoss, Point, Quantisation, Raised
from layoutopt.report.wording import some_of
from layoutopt.runtimes.noise import decibels

log = logging.getLogger(__name__)
_SATURATED_STEPS = 0.5


def check_patterns(roles: Roles) -> None:
    for pattern in (pattern for pattern, nodes in roles.kept.items() if not nodes):
        names = sorted({place_of(node).users_name for node in roles.nodes})
        nearest = "".join(f"; the nearest is `{name}`" for name in get_close_matches(pattern, names, n=1, cutoff=0.3))
        raise UsageError(f"--keep-float `{pattern}` names no module or node of the model{nearest}")


def account(
    basics: tuple[str, int, int, float],
    search: Search,
    outcome: Outcome,
    judge: Judge,
    quantised: onnx.ModelProto,
    has_metric: bool,
) -> Quantisation:
    model, verdict, (scheme, calibrating, held_out, goal) = search.model, outcome.verdict, basics
    widths, start = outcome.widths, search.widths(0)
    raised = (_raised(part, bits, model.roles) for part, bits in widths.items() if bits != start[part])
    return Quantisation(
        scheme,
        calibrating,
        min(held_out, MOST_TRIALS) if outcome.chip else held_out,
        goal,
        tuple(map(OutputLoss, model.store.output_names, verdict.snrs)),
        _layers(model, quantised, judge),
        tuple(_notes(model, outcome)),
        judge=outcome.chip or "the CPU",
        score=verdict.score if has_metric else None,
        same_top=verdict.same_top,
        raised=tuple(dict.fromkeys(raised)),
        is_all_float=bool(widths) and not any(node.op_type == "DequantizeLinear" for node in quantised.graph.node),
        cycles=outcome.cycles,
        float_cycles=outcome.float_cycles,
        on_cpu=outcome.offload.on_cpu if outcome.offload else None,
        curve=tuple(Point(n, search.share_of_float(n), min(search.tried[n].snrs)) for n in sorted(search.tried)),
    )


def _raised(part: Part, bits: int, roles: Roles) -> Raised:
    node = part if isinstance(part, Node) else part.producer or roles.index.readers[part][0]
    kind = "activations" if part is not node else "weights" if node in roles.layers else "second operands"
    place = place_of(node)
    return Raised(place.users_name, place.op_type, kind, bits)


def _layers(model: Calibrated, quantised: onnx.ModelProto, judge: Judge) -> tuple[LayerLoss, ...]:
    log.info("comparing the layers")
    probe, trials = model.store.model(model.store.protos.values()), judge.trials[:MOST_TRIALS]
    if not (tensors := Probe(probe, quantised, {value.name for value in model.roles.masks.tensors}).layers):
        return ()
    session = model.store.session(probe)
    total = np.sum([np.array(session.run(feeds), np.float64) for feeds, _ in trials], 0).reshape(len(tensors), -1)
    makers = {value.name: node for node in model.roles.nodes for value in node.outputs if value}
    return tuple(
        LayerLoss(
            name=tensor,
            op_type=op_type,
            snr=decibels(sums.signal, sums.noise),
            own_snr=decibels(sums.signal, sums.own_noise),
            saturates=sums.steps > _SATURATED_STEPS * len(trials),
            source=origin_of(makers.get(tensor)),
            users_name=place_of(makers[tensor]).users_name if tensor in makers else tensor,
        )
        for (tensor, op_type), sums in zip(tensors, map(Sums._make, total.tolist()), strict=True)
    )


def _notes(model: Calibrated, outcome: Outcome) -> Iterator[str]:
    roles = model.roles
    if outcome.unchecked:
        yield f"a chip may lose more, and this was not checked on {outcome.unchecked}"
    if roles.masks.lowest and not roles.masks.scores.isdisjoint(model.spreads):
        yield (
            f"a mask's {min(roles.masks.lowest.values()):.3g} acts as {-model.depth:g}, so that it does not set the "
            "range of the scores; that is not exact, but far enough below all scores that the samples gave"
        )
    if unbounded := [f"`{value.name}`" for value, spread in model.spreads.items() if not spread.is_bounded]:
        yield f"what meets infinity or NaN stays in float: {some_of(unbounded)}"
    if with_bodies := sorted({node.op_type for node in roles.nodes if node.bodies}):
        yield f"what is inside {' and '.join(with_bodies)} stays in float"
