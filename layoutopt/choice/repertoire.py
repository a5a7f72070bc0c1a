"""The ways in which a target lets a node be written: by its rule, and as each law that is switched on."""

from collections.abc import Iterable
from string import ascii_letters
from typing import TypeAlias

from layoutopt.algebra.sizes import vanishing
from layoutopt.engine import composites
from layoutopt.engine.forms import Limits
from layoutopt.engine.layout_law import LayoutLaw
from layoutopt.graph.model import Node
from layoutopt.rules.registry import Rules, full_name, is_followed, is_understood, signatures
from layoutopt.rules.signature import NotProvenError, Signature
from layoutopt.targets.forms import LAYOUT_LAWS
from layoutopt.targets.target import Target

Way: TypeAlias = tuple[LayoutLaw | None, tuple[Signature, ...]]
"""With no law, it is the same operator."""


class Repertoire:
    def __init__(self, rules: Rules, target: Target, limits: Limits, is_wary: bool) -> None:
        self.rules, self._limits, self._is_wary = rules, limits, is_wary
        offers = [(name, law) for law in LAYOUT_LAWS for name in law.of]
        self._laws: dict[str, list[LayoutLaw]] = {}
        self.bargain_types: set[str] = set()
        """The operators that may be worth rewriting for their own sake."""
        for name, law in offers:
            is_legal = all(map(limits.support.ways, {*law.introduces} - {name}))
            if is_legal and (law.form is None or target.uses(law.form.name)):
                self._laws.setdefault(name, []).append(law)
                if cost_of(law, target) < 0 or name.startswith(composites.DOMAIN):
                    self.bargain_types.add(name.rpartition(".")[2])

    def ways(self, node: Node) -> list[Way]:
        own = tuple(signatures(node, self._limits.opset, self.rules))
        if self._is_wary and any(v and len(vanishing(*v.shape or ())) > 1 for v in node.inputs + node.outputs):
            return [(None, tuple(way._replace(whole=ascii_letters) for way in own if not way.shapes))]
        ways: list[Way] = [(None, own)] if own else []
        laws = self._laws.get(full_name(node))
        if laws and (node.domain or is_understood(node.op_type, self._limits.opset)) and not is_followed(node):
            for law in laws:
                try:
                    ways.append((law, tuple(law.signatures(node, own[0] if own else None, self._limits))))
                except NotProvenError:
                    continue
        return ways


def cost_of(law: LayoutLaw, target: Target) -> float:
    return target.all_costs.number(law.form.name, law.cost) if law.form else law.cost


def forms_of(laws: Iterable[LayoutLaw | None]) -> list[str]:
    return [law.form.name for law in laws if law and law.form]
