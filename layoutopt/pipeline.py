"""The passes, in order. Each says what it needs and what it spoils, and the runner infers shapes in between."""

import logging
from dataclasses import dataclass

from layoutopt.engine import Stage
from layoutopt.files import Source
from layoutopt.graph.model import Graph
from layoutopt.graph.origins import trace_new_nodes
from layoutopt.passes.counting import count_after, count_before, give_reasons
from layoutopt.passes.folding import fold_all_constants, fold_transposed_constants
from layoutopt.passes.functions import open_functions, open_our_functions, open_our_operators
from layoutopt.passes.interface import change_layouts, first_graph, fix_outputs, restore_names
from layoutopt.passes.layouts import cancel_as_the_runtime_does, choose_layouts, choose_with_groups, replan
from layoutopt.passes.limits import note_breaches, note_obstacles, refuse_forbidden
from layoutopt.passes.loops import turn_loop_states
from layoutopt.passes.opsets import lower_opset, raise_opset
from layoutopt.passes.own_wrappers import leave_wrappers_to_the_runtime, note_outline
from layoutopt.passes.rewriting import rewrites
from layoutopt.passes.runner import Fact, Options, Pass, Work, until_stable
from layoutopt.passes.sharing import share_constants
from layoutopt.passes.wrappers import finish_calls, read_wrappers, wrap
from layoutopt.report.figures import Tally

__all__ = ["Options", "Outcome", "read_graph", "run"]
log = logging.getLogger(__name__)

PASSES = [
    Pass(note_outline),
    Pass(count_before),
    Pass(open_functions, needs=Fact.NOTHING),
    Pass(lower_opset, needs=Fact.NOTHING),
    Pass(raise_opset),
    Pass(note_obstacles, needs=Fact.NOTHING),
    Pass(read_wrappers),
    Pass(change_layouts),
    until_stable(
        rewrites(Stage.SIMPLIFY),
        Pass(fold_all_constants, needs=Fact.ALL),
        rewrites(Stage.RECOGNISE),
        rewrites(Stage.LOWER),
        rewrites(Stage.TUNE),
        Pass(wrap),
        Pass(fold_transposed_constants, needs=Fact.ALL),
        Pass(cancel_as_the_runtime_does, spoils=Fact.SHAPES),
        Pass(choose_with_groups, spoils=Fact.SHAPES),
        Pass(choose_layouts, spoils=Fact.SHAPES),
        Pass(turn_loop_states, spoils=Fact.SHAPES),
        rewrites(Stage.FINISH),
        rewrites(Stage.LIMIT),
        Pass(open_our_operators),
    ),
    until_stable(
        rewrites(Stage.SPELL),
        rewrites(Stage.SIMPLIFY),
        Pass(wrap),
        Pass(cancel_as_the_runtime_does, spoils=Fact.SHAPES),
        Pass(replan),
    ),
    Pass(restore_names, needs=Fact.NOTHING, spoils=Fact.UNIQUE_NAMES),
    Pass(give_reasons, needs=Fact.ALL),
    Pass(finish_calls, spoils=Fact.SHAPES),
    Pass(open_our_functions, needs=Fact.NOTHING, spoils=Fact.SHAPES),
    Pass(leave_wrappers_to_the_runtime, needs=Fact.ALL),
    Pass(refuse_forbidden, needs=Fact.NOTHING),
    Pass(note_breaches),
    Pass(share_constants),
    Pass(fix_outputs),
    Pass(count_after),
    Pass(lambda work: trace_new_nodes(work.graph), needs=Fact.NOTHING),
]


@dataclass(kw_only=True)
class Outcome(Tally):
    graph: Graph


def run(source: Source, options: Options) -> Outcome:
    work = _start(source, options)
    for step in PASSES:
        step(work)
    return Outcome(graph=work.graph, **vars(work.tally))


def read_graph(source: Source, options: Options) -> Graph:
    """The graph as the passes first see it."""
    return _start(source, options).graph


def _start(source: Source, options: Options) -> Work:
    log.info("reading the graph")
    work = Work(first_graph(source, options.interface), options)
    work.establish(Fact.ALL)
    return work
