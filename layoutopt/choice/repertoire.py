"""The ways in which a target lets a node be written: by its rule, and as each variant that is switched on."""

from collections.abc import Iterable
from string import ascii_letters
from typing import TypeAlias

from layoutopt.algebra.sizes import vanishing
from layoutopt.graph.model import Node
from layoutopt.rules.registry import Rules, full_name, is_followed, is_understood, signatures
from layoutopt.rules.signature import NotProvenError, Signature
from layoutopt.targets.forms import VARIANTS
from layoutopt.targets.target import Target
from layoutopt.variants import group
from layoutopt.variants.variant import Limits, Variant

Way: TypeAlias = tuple[Variant | None, tuple[Signature, ...]]
"""With no variant, it is the same operator."""


class Repertoire:
    def __init__(self, rules: Rules, target: Target, limits: Limits, is_wary: bool) -> None:
        self.rules, self._limits, self._is_wary = rules, limits, is_wary
        offers = [(name, variant) for variant in VARIANTS for name in variant.of]
        self._variants: dict[str, list[Variant]] = {}
        self.bargain_types: set[str] = set()
        """The operators that may be worth rewriting for their own sake."""
        for name, variant in offers:
            is_legal = all(map(limits.support.ways, {*variant.introduces} - {name}))
            if is_legal and (variant.family is None or target.uses(variant.family.name)):
                self._variants.setdefault(name, []).append(variant)
                if cost_of(variant, target) < 0 or name.startswith(group.DOMAIN):
                    self.bargain_types.add(name.rpartition(".")[2])

    def ways(self, node: Node) -> list[Way]:
        own = tuple(signatures(node, self._limits.opset, self.rules))
        if self._is_wary and any(v and len(vanishing(*v.shape or ())) > 1 for v in node.inputs + node.outputs):
            return [(None, tuple(way._replace(whole=ascii_letters) for way in own if not way.shapes))]
        ways: list[Way] = [(None, own)] if own else []
        variants = self._variants.get(full_name(node))
        if variants and (node.domain or is_understood(node.op_type, self._limits.opset)) and not is_followed(node):
            for variant in variants:
                try:
                    ways.append((variant, tuple(variant.signatures(node, own[0] if own else None, self._limits))))
                except NotProvenError:
                    continue
        return ways


def cost_of(variant: Variant, target: Target) -> float:
    return target.all_costs.number(variant.family.name, variant.cost) if variant.family else variant.cost


def families(variants: Iterable[Variant | None]) -> list[str]:
    return [variant.family.name for variant in variants if variant and variant.family]
