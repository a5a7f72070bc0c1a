"""The part of a graph that is worth drawing: the steps that data takes from the inputs to the outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

from layoutopt.graph.model import Graph, Node, Scope, Value
from layoutopt.report.page.layouts import UNCHANGED, axis_letters, change_of, perm_of
from layoutopt.report.reasons import Remaining, Wrapper
from layoutopt.report.report import Report


class Role(Enum):
    OPERATOR = "operator"
    PORT = "port"
    REMOVED = "removed"
    REMAINING = "remaining"
    WRAPPER = "wrapper"


TRANSPOSES = (Role.REMOVED, Role.REMAINING, Role.WRAPPER)


@dataclass(eq=False, slots=True)
class Step:
    """A node, an input or an output, with the tensor that it gives."""

    label: str
    role: Role
    tensor: Value
    sources: list[Step]
    layout: str = UNCHANGED
    remark: str = ""


def steps_before(original: Graph, optimised: Graph) -> list[Step]:
    survivors = {key for node in optimised.main.all_nodes() if node.is_a("Transpose") for key in _identities(node)}
    steps = _trace(original, lambda node: Role.REMOVED if survivors.isdisjoint(_identities(node)) else Role.REMAINING)
    letters = axis_letters(original)
    for step in steps:
        step.layout = letters.get(step.tensor, UNCHANGED)
    return steps


def steps_after(original: Graph, optimised: Graph, report: Report) -> list[Step]:
    entries = {(entry.tensor, entry.perm): entry for entry in report.remaining}
    all_wrap = report.after.wrapper_transposes == report.after.transposes

    def entry_of(transpose: Node | None) -> Remaining | None:
        return entries.get((transpose.operand().name, perm_of(transpose))) if transpose else None

    def role_of(transpose: Node) -> Role:
        entry = entry_of(transpose)
        wraps = isinstance(entry, Wrapper) if entry else all_wrap
        return Role.WRAPPER if wraps else Role.REMAINING

    steps, letters = _trace(optimised, role_of), axis_letters(optimised)
    names = {value.name for scope in original.main.scopes() for value, _ in scope.inputs}
    names.update(value.name for node in original.main.all_nodes() for value in node.outputs if value)
    boundary = report.inputs | report.outputs
    for step in steps:
        step.layout = letters.get(step.tensor) or change_of(step.tensor.name, names, boundary)
        if step.role in TRANSPOSES and (entry := entry_of(step.tensor.producer)):
            step.remark = entry.reason
    return steps


def _identities(transpose: Node) -> set[tuple[object, ...]]:
    """A Transpose has survived if one with its permutation has its name, its operand or its result."""
    ends = {"operand": transpose.inputs[:1], "result": transpose.outputs[:1]}
    names = {"node": transpose.name} | {end: value.name for end, values in ends.items() for value in values if value}
    return {(part, name, perm_of(transpose)) for part, name in names.items() if name}


def _trace(graph: Graph, role_of: Callable[[Node], Role]) -> list[Step]:
    """Each step comes after its sources. A subgraph's steps lead to the node that holds it."""
    steps: list[Step] = []
    makers: dict[Value | None, Step] = {}

    def sources(values: Iterable[Value | None]) -> list[Step]:
        return list(dict.fromkeys(makers[value] for value in values if value in makers))

    def walk(scope: Scope, arguments: list[Step]) -> None:
        for value, _ in scope.inputs:
            if value not in scope.initializers:
                makers[value] = Step("subgraph input" if scope.parent else "input", Role.PORT, value, arguments)
                steps.append(makers[value])
        for node in scope.nodes:
            for _, body in node.bodies:
                walk(body, sources(node.inputs))
            read = sources([*node.inputs, *(value for _, body in node.bodies for value, _ in body.outputs)])
            results = [value for value in node.outputs if value and value.contents is None]
            if read and results and not node.is_a("Shape", "Size"):
                role = role_of(node) if node.is_a("Transpose") else Role.OPERATOR
                label = f"Transpose {','.join(map(str, perm_of(node)))}" if role in TRANSPOSES else node.op_type
                steps.append(Step(label, role, results[0], read))
                makers.update(dict.fromkeys(results, steps[-1]))

    walk(graph.main, [])
    return steps + [Step("output", Role.PORT, value, sources([value])) for value, _ in graph.main.outputs]
