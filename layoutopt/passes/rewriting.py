"""Applies a stage's rewrites wherever the target wants them, until none is left to apply.

That ends by construction. Each new node carries the marks of the nodes that went for it, and that of its own law.
A law passes over a root with its own mark, unless it makes the graph smaller.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from layoutopt.engine import RESHAPES, Law, Stage
from layoutopt.engine.change import Change, changes_at
from layoutopt.graph.cutting import around
from layoutopt.graph.model import Node, Scope
from layoutopt.graph.origins import origins_of
from layoutopt.graph.tidying import drop_unread, in_running_order
from layoutopt.passes.limits import is_fused, refusal
from layoutopt.passes.pricing import gain_of
from layoutopt.passes.runner import Fact, Marks, Pass, Work
from layoutopt.report.figures import Site
from layoutopt.targets.forms import LAWS

_WAKING_STEPS = 4


def rewrites(stage: Stage) -> Pass:
    return Pass(partial(_run, stage), spoils=Fact.UNIQUE_NAMES)


def _run(stage: Stage, work: Work) -> bool:
    if not (laws := [each for each in LAWS if each.stage is stage and _is_wanted(each, work)]):
        return False
    sweeper, count = _Sweeper(work, stage, laws), 0
    work.verdicts.forget()
    while sum(map(sweeper.sweep, list(work.graph.main.scopes()))):
        count += 1
    if count:
        drop_unread(work.graph, constants_only=True)
    return bool(count)


def _is_wanted(law: Law, work: Work) -> bool:
    options, name = work.options, law.form.name
    if law.form.is_required and not options.target.support(work.graph.opset).has_limits:
        return False
    is_on = options.target.uses(name) or any(key.split()[0] == name for key in options.target.sites)
    return (is_on or options.survey) and (options.strategy == "optimal" or law.form.is_required)


@lru_cache(maxsize=64)
def _by_root(*laws: Law) -> defaultdict[str, list[Law]]:
    table = defaultdict(list)
    for law in laws:
        for op_type in dict.fromkeys(name.rpartition(".")[2] for name in law.pattern.op_types):
            table[op_type].append(law)
    return table


class _Sweeper:
    def __init__(self, work: Work, stage: Stage, rewrites: Sequence[Law]) -> None:
        self._work, self._stage, self._target = work, stage, work.options.target
        self._laws = _by_root(*rewrites)
        self._lowerings = _by_root(*(law for law in LAWS if law.form.is_required))
        self._asleep = work.asleep.setdefault(stage, set())
        self._gone: set[Node] = set()

    def sweep(self, scope: Scope) -> bool:
        """Visits the nodes in running order, and new ones in the place of their root."""
        pending, visited, gone_before = scope.nodes[::-1], [], len(self._gone)
        while pending:
            node = pending.pop()
            is_awake = node.op_type in self._laws and node not in self._asleep and node not in self._gone
            if is_awake and (change := self._best_at(node)):
                self._commit(change)
                pending += change.added[::-1]
            else:
                visited.append(node)
        scope.nodes = [node for node in visited if node not in self._gone]
        if is_changed := len(self._gone) > gone_before:
            scope.nodes = in_running_order(scope)
        return is_changed

    def _best_at(self, node: Node) -> Change | None:
        laws, work = self._laws[node.op_type], self._work
        self._asleep.add(node)
        if not (self._target.has_cost and any(law.is_for_speed for law in laws)):
            return self._choose(node, laws, is_priced=False)
        # Whether a law is needed for a right result may rest on weights, so no other node's verdict counts for it.
        place = work.verdicts.place_of(self._stage, node, work.index)
        if (known := work.verdicts.known.get(place)) is not None:
            change = self._choose(node, [*(law for law in laws if not law.is_for_speed), *known], is_priced=False)
            if change or not known:
                return change
        change = self._choose(node, laws, is_priced=True)
        if not change or change.law.is_for_speed:
            work.verdicts.known[place] = [change.law.with_only(change.alternative)] if change else []
        return change

    def _choose(self, node: Node, laws: Sequence[Law], is_priced: bool) -> Change | None:
        """Of all laws' alternatives, the one that gains most. A site that the target names has been measured."""
        target = self._target
        sound = [change for change in self._changes(node, laws) if change.is_sound() and self._makes_progress(change)]
        if not sound:
            return None
        wanted = [change for change in sound if target.uses(change.law.form.name, change.key)]
        must_gain = {c for c in wanted if is_priced and c.law.is_for_speed and c.key not in target.sites}
        gains = {change: gain_of(change, target) if wanted[1:] or must_gain else 0 for change in wanted}
        best = None
        for change in sorted(sound, key=lambda change: -gains.get(change, 0)):
            if change not in gains or (change in must_gain and gains[change] <= 0):
                self._note(change, is_applied=False)
            elif not best and self._is_taken(change) and all(holds() for holds in change.sketch.proofs):
                best = change
        return best

    def _changes(self, node: Node, rewrites: Sequence[Law]) -> Iterator[Change]:
        work = self._work
        is_needed = (
            any(law.form.is_required for law in rewrites) and self._is_refused(node) and not is_fused(node, work)
        )
        for law in rewrites:
            if is_needed or not law.form.is_required:
                yield from changes_at(node, law, work.index, work.limits, work.options.rules)

    def _makes_progress(self, change: Change) -> bool:
        is_new = _mark(change).isdisjoint(self._work.marks.get(change.root, ()))
        return is_new or len(change.added) < len(change.removed)

    def _is_refused(self, node: Node) -> bool:
        return refusal(node, self._work.limits) is not None

    def _is_taken(self, change: Change) -> bool:
        """A lowering must lead to what the target takes. Any other law may only keep a refusal that was there."""
        refused = list(filter(self._is_refused, change.added))
        results = [new for old, new in change.equals.items() if old in self._work.index.exported]
        if not all(map(self._work.limits.support.reshapes, results)):
            return False
        if change.law.form.is_required:
            return all(self._can_be_lowered(node, _mark(change)) for node in refused)
        before = [node.op_type for node in change.removed if refused and self._is_refused(node)]
        return all(node.op_type in before or (before and self._may_merge_away(node)) for node in refused)

    def _may_merge_away(self, node: Node) -> bool:
        """A Reshape of too high a rank goes once its neighbour is one too."""
        return node.is_a(*RESHAPES) and bool(self._work.limits.support.ways(node.op_type))

    def _can_be_lowered(self, node: Node, marks: Marks) -> bool:
        return self._may_merge_away(node) or any(
            all(self._can_be_lowered(new, marks | _mark(step)) for new in filter(self._is_refused, step.sketch.nodes))
            for step in self._changes(node, self._lowerings[node.op_type])
            if marks.isdisjoint(_mark(step))
        )

    def _commit(self, change: Change) -> None:
        work = self._work
        self._note(change, is_applied=True)
        if any(old.shape != new.shape or old.dtype != new.dtype for old, new in change.equals.items()):
            work.known &= ~Fact.SHAPES  # the new nodes may say more, which helps their readers too
        marks = _mark(change).union(*(work.marks.get(node, ()) for node in change.removed))
        work.marks |= dict.fromkeys(change.added, marks)
        read = [value.producer for node in change.removed for value in node.inputs if value and value.producer]
        readers = [reader for value in change.equals for reader in work.index.readers[value]]
        change.commit()
        near = around([*change.added, *readers, *read], work.index, _WAKING_STEPS)
        for asleep in work.asleep.values():
            asleep.difference_update(near)
        work.verdicts.forget(readers)
        self._gone.update(change.removed)

    def _note(self, change: Change, *, is_applied: bool) -> None:
        tally, form = self._work.tally, change.law.form.name
        is_for_speed = change.law.stage is not Stage.SIMPLIFY
        site = Site(form, change.key, origins_of(change.removed), is_applied, is_for_speed)
        tally.sites[site.key, id(site.origins[0]) if site.origins else 0] = site
        tally.offered.add(form)
        tally.forms += {form: int(is_applied)}


def _mark(change: Change) -> Marks:
    return frozenset([(change.law.build, change.root.op_type)])
