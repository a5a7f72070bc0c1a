"""What the steps that differ, and those that agree, say about the outputs."""

from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.steps import TwinCheck
from layoutopt.verification.judging.twins import made_alike
from layoutopt.verification.running.program import MOVERS, Program


def faults(
    pair: Pair, steps: list[TwinCheck], trusts_names: bool, failing: set[str], doubtful: set[str], blind: set[str]
) -> list[TwinCheck]:
    """The steps that differ. Without marks, only those that no later tensor shows to be harmless.

    The sets are of outputs. A tensor may rightly differ where other operators follow it, as when a scale is folded in.
    """
    differing = [step for step in steps if step.problem]
    if trusts_names or not differing:
        return differing
    alike = made_alike(pair.a, pair.b)
    agreeing = [step for step in steps if step.is_telling and not step.problem]
    sound = {step.twin.name for step in agreeing if not (step.is_doubtful and step.twin.name in alike)}
    open_outputs = blind | (doubtful & alike) | (failing - (sound - alike))
    unexplained = pair.b.read_by(pair.b.upstream(open_outputs, stop=sound)) | open_outputs
    if failing:  # a tensor whose layout is known was replaced for its readers, so they prove nothing about it
        unexplained.update(step.twin.name for step in differing if step.twin.vector is not None)
    return [step for step in differing if step.twin.name in unexplained]


def vouched_for(a: Program, steps: list[TwinCheck], faults: list[TwinCheck], blind: set[str]) -> set[str]:
    """A blind output counts as checked if the last tensors before it that could have differed did not."""
    compared = {step.twin.original for step in steps} - {step.twin.original for step in faults}
    telling = {step.twin.original for step in steps if step.is_telling and not step.problem} - blind
    vouched = set()
    for name in blind:
        last = a.upstream([name], stop=telling)
        computed = {a.nodes[index].output[0] for index in last if a.nodes[index].op_type not in MOVERS} & a.varying
        if a.read_by(last) & telling and computed <= compared:
            vouched.add(name)
    return vouched
