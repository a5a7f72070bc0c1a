"""One law at one place: what it would add and do away with, whether that is sound, and doing it."""

from __future__ import annotations

from collections.abc import Iterator, KeysView
from dataclasses import dataclass
from functools import cached_property

from layoutopt.engine.forms import Limits
from layoutopt.engine.law import Law
from layoutopt.engine.patterns import Match
from layoutopt.engine.proofs import proven, require
from layoutopt.engine.sketch import Sketch
from layoutopt.errors import ModelError
from layoutopt.graph.index import Index
from layoutopt.graph.model import RESHAPES, Node, Value
from layoutopt.graph.origins import origins_of
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.rules.registry import Rules
from layoutopt.rules.signature import NotProvenError

UNBUILDABLE = (NotProvenError, ModelError, ArithmeticError, IndexError, ValueError)


def changes_at(root: Node, law: Law, index: Index, limits: Limits, rules: Rules) -> Iterator[Change]:
    """One for each match and alternative that can be built, overlooks nothing, and has the old type and shape."""
    alternatives: list[tuple[object, ...]] = [(each,) for each in law.over] or [()]
    for values, nodes in law.pattern.matches(root, limits.opset):
        match = Match(root, index, limits, values, nodes)
        for alternative in alternatives:
            try:
                yield _built(law, match, Sketch(index.graph, rules, root.scope), alternative)
            except UNBUILDABLE:
                continue


def _built(law: Law, match: Match, sketch: Sketch, alternative: tuple[object, ...]) -> Change:
    root, index, limits = match.root, match.index, match.limits
    built = law.build(match, sketch, *alternative)
    equals = {root.result: built} if isinstance(built, Value) else dict(built)
    for node in match.nodes:
        require(not match.overlooks(node, [new for new, old in sketch.twins.items() if old is node]))
    require(all(_may_be_equal(old, new) for old, new in equals.items()))
    equals = {old: new for old, new in equals.items() if index.readers[old] or old in index.exported}
    change = Change(law, root, _with_makers(equals, sketch, index, limits), sketch, index, alternative)
    require(not limits.kept or limits.kept.isdisjoint(change.removed))
    return change


def _may_be_equal(old: Value, new: Value) -> bool:
    """Inference cannot always tell that two symbolic sizes are the same."""
    if old is new or (old.dtype and new.dtype and old.dtype != new.dtype):
        return False
    if old.shape is None or new.shape is None:
        return old.shape is None
    pairs = zip(old.shape, new.shape, strict=True)
    return not any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)


def _with_makers(equals: dict[Value, Value], sketch: Sketch, index: Index, limits: Limits) -> dict[Value, Value]:
    """An output keeps its name, so it needs a new node of its own to make it."""
    taken: set[Value] = set()
    for old, new in equals.items():
        if old in index.exported and (new in taken or new.producer not in sketch.nodes):
            new = equals[old] = sketch.copy(new, "", limits.forbidden)
            require(new.producer)
        taken.add(new)
    return equals


@dataclass(eq=False)
class Change:
    law: Law
    root: Node
    equals: dict[Value, Value]
    """Each old value, and the new one that holds the same."""
    sketch: Sketch
    index: Index
    alternative: tuple[object, ...] = ()
    """The one of the law's, if it has any."""

    @cached_property
    def added(self) -> list[Node]:
        """In running order."""
        needed: set[Value | None] = set(self.equals.values())
        for node in reversed(self.sketch.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(filter(None, node.inputs))
        return [node for node in self.sketch.nodes if not needed.isdisjoint(node.outputs)]

    @cached_property
    def removed(self) -> dict[Node, None]:
        """The nodes that nothing reads any more, from the results upwards."""
        gone: dict[Node, None] = {}
        pending = [self.root, *(old.producer for old in self.equals)]
        while pending:
            node = pending.pop(0)
            if node and node not in gone and not node.bodies and not any(self._stays(v, gone) for v in node.outputs):
                gone[node] = None
                pending += [value.producer for value in node.inputs if value]
        return gone

    @cached_property
    def _read(self) -> KeysView[Value]:
        """In order, as constants are stored in it."""
        return dict.fromkeys([*self.equals.values(), *(v for node in self.added for v in node.inputs if v)]).keys()

    def _stays(self, value: Value | None, gone: dict[Node, None]) -> bool:
        if value is None or value in self.equals:
            return False
        is_read = any(reader not in gone for reader in self.index.readers[value])
        return is_read or value in self.index.exported or value in self._read

    @property
    def key(self) -> str:
        """The form and the root's shapes, so that equal layers have one key."""
        tensors = [v for v in (*self.root.inputs, *self.root.outputs) if v and v.shape and (v.shape[1:] or v.varies)]
        shapes = ["x".join(str(n) if isinstance(n, int) else "?" for n in value.shape or ()) for value in tensors]
        return " ".join([self.law.form.name, *dict.fromkeys(shapes)])

    def is_sound(self) -> bool:
        """Whether the old nodes really go, and no work is done twice, in another scope or outside a quantised group."""
        makers, at_work = {self.root, *(old.producer for old in self.equals)}, list(filter(_varies, self.removed))
        if not makers <= self.removed.keys() or not self._read.isdisjoint(self.equals) or self._is_idle():
            return False
        may_border = self.law.in_quantised or self.law.form.is_required
        if not may_border and borders_quantisers([self.root, *at_work], self.index):
            return False
        is_shared = any(self._is_bypassed(value) for node in at_work for value in node.inputs if value)
        is_local = all(node.scope is self.root.scope for node in at_work)
        return not self.added or (is_local and (self.law.shares or not is_shared))

    def _is_idle(self) -> bool:
        old, *new = ((node.op_type, node.inputs, node.attributes.key) for node in (self.root, *self.added))
        return new == [old]

    def _is_bypassed(self, value: Value) -> bool:
        """Whether it is still computed, while the new nodes get its data from further up."""
        while value not in self._read and value.producer and value.producer not in self.removed:
            if not value.producer.is_a(*RESHAPES):
                return value.varies and value.contents is None
            value = value.producer.operand()
        return False

    def commit(self) -> None:
        """Rewires the values and the index of readers. The caller puts the nodes into their scope."""
        readers, heirs = self.index.readers, set(self.added)
        self._inherit()
        for node in self.removed:
            for value in node.inputs:
                readers[value].remove(node)
        for node in self.added:
            for value in node.inputs:
                readers[value].append(node)
        for value in self._read:
            if value.weight and not value.producer:
                value.scope.initializers.setdefault(value, value.weight)
        renamed: dict[Value, Value] = {}
        for old, new in sorted(self.equals.items(), key=lambda pair: pair[0] not in self.index.exported):
            if new.producer in heirs and new not in renamed:
                # The old value lives on, so a tensor that keeps its name keeps its elements.
                heir, maker = proven(new.producer), proven(old.producer)
                heir.outputs[heir.outputs.index(new)], old.producer = old, heir
                if heir not in self.sketch.twins and maker not in self.sketch.twins.values():
                    heir.name, heir.proto = heir.name or maker.name, heir.proto or maker.proto
                renamed[new] = old
                self._redirect(new, old)
            else:
                self._redirect(old, renamed.get(new, new))

    def _redirect(self, old: Value, new: Value) -> None:
        for reader in self.index.readers.pop(old, []):
            reader.inputs[reader.inputs.index(old)] = new
            self.index.readers[new].append(reader)
            for member in reader.members:  # they are written again if the node stays as it is
                member.inputs = [new if value is old else value for value in member.inputs]

    def _inherit(self) -> None:
        """A twin stands first for its old node. Each new node stands for those that went without a twin."""
        twins = self.sketch.twins
        kept = {twins.get(node) for node in self.added}
        merged = [node for node in self.removed if node not in kept and (node is self.root or _varies(node))]
        for node in self.added:
            node.origins = origins_of([twins[node], *merged] if node in twins else merged or [self.root])


def _varies(node: Node) -> bool:
    return any(value and value.varies for value in node.outputs)
