"""Applies the substitutions that the target has switched on."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from layoutopt.graph.editor import Editor
from layoutopt.graph.model import Node
from layoutopt.passes.runner import Pass, Work
from layoutopt.rules.registry import is_understood
from layoutopt.rules.signature import NotProvenError
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.targets.forms import SUBSTITUTIONS

MAX_CHANGES = 200
"""Ends the work even if two families undo each other. The graph is right after every change."""


def substitutions(stage: Stage) -> list[Pass]:
    return [Pass(partial(_substitute, substitution)) for substitution in SUBSTITUTIONS if substitution.stage is stage]


def pinned_nodes(work: Work) -> set[Node]:
    pinned: set[Node] = set()
    for substitution in SUBSTITUTIONS:
        if substitution.pins and work.options.target.uses(substitution.family.name):
            for node in work.index.nodes(substitution.at):
                with suppress(NotProvenError):
                    pinned.update(substitution.pins(node, work.index, work.limits))
    return pinned


def _substitute(substitution: Substitution, work: Work) -> bool:
    options, name = work.options, substitution.family.name
    is_wanted = options.strategy == "optimal" or substitution.family.is_required
    if not (is_wanted and options.target.forbidden.isdisjoint(substitution.introduces)) or work.changes > MAX_CHANGES:
        return False
    nodes = work.index.nodes(substitution.at) if options.survey or options.target.uses(name) else []
    if not options.target.uses(name):
        work.tally.offered.update(name for _ in _findings(substitution, nodes, work, set()))
        return False
    if not nodes:
        return False
    editor, count = Editor(work.index), 0
    for node, finding in _findings(substitution, nodes, work, editor.removed):
        with editor.within(node.scope):
            substitution.apply(finding, editor)
        count += 1
    if count:
        editor.close()
        work.tally.forms[name] += count
    return bool(count)


def _findings(substitution: Substitution, nodes: list[Node], work: Work, gone: set[Node]) -> Iterator[tuple[Node, Any]]:
    limits = work.limits if nodes else None
    for node in nodes:
        is_sound = any(node.outputs[:1]) and (node.domain or is_understood(node.op_type, work.graph.opset))
        finding = None
        with suppress(NotProvenError):
            finding = substitution.find(node, work.index, limits) if limits and is_sound and node not in gone else None
        if finding is not None:
            yield node, finding
