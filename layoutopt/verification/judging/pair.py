"""The two models under comparison, and how their interfaces correspond."""

from dataclasses import dataclass, replace

from layoutopt.algebra.marks import read_mark
from layoutopt.interface import ports
from layoutopt.interface.ports import Values
from layoutopt.runtimes.reference import ReferenceRuntime, RunError
from layoutopt.verification.judging.closeness import Closeness
from layoutopt.verification.judging.tolerance import Tolerance
from layoutopt.verification.judging.twins import Twin
from layoutopt.verification.results import Difference
from layoutopt.verification.running.program import Program
from layoutopt.verification.settings import Settings


@dataclass(frozen=True)
class Pair:
    a: Program
    b: Program
    settings: Settings

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.settings.rtol, self.settings.atol)

    def on(self, runtime: ReferenceRuntime) -> "Pair":
        return replace(self, a=replace(self.a, runtime=runtime), b=replace(self.b, runtime=runtime))

    def feeds_for_b(self, feeds: Values) -> Values:
        vectors = self.settings.interface.input_vectors
        return {name: Twin(name, name, vectors.get(name, ())).arrange(value) for name, value in feeds.items()}

    def output_twin(self, name: str) -> Twin:
        return Twin(name, name, self.settings.interface.output_vectors.get(name, ()))

    def judge_outputs(self, want: Values, got: Values) -> dict[str, Closeness]:
        return {name: self.output_twin(name).judge(value, got[name], self.tolerance) for name, value in want.items()}

    def interface_difference(self) -> Difference | None:
        """Names and types. Sizes show when the models run."""
        for role, ours, theirs in (("input", self.a.inputs, self.b.inputs), ("output", self.a.outputs, self.b.outputs)):
            for name in [*ours, *theirs]:
                if name not in ours or name not in theirs:
                    return Difference(f"only the {'first' if name in ours else 'second'} model has this {role}", name)
                was, now = ports.type_name(ours[name]), ports.type_name(theirs[name])
                if was != now and "unknown" not in (was, now):
                    return Difference(f"this {role} is {now}, was {was}", name)
        return None

    def difference_at(self, twin: Twin, reason: str) -> Difference:
        node = self.b.producer(twin.name)
        if node is None:
            return Difference(reason, twin.name, layout=twin.vector or None)
        return Difference(
            reason, twin.name, self.b.given_names.get(node.name) or None, node.op_type, twin.vector or None
        )

    def failure_of_b(self, error: RunError) -> Difference:
        reason = f"the second model does not run where the first does ({error})"
        if error.position is None or not self.b.nodes[error.position].output:
            return Difference(reason)
        name = self.b.nodes[error.position].output[0]
        mark = read_mark(name)
        return self.difference_at(Twin(name, name, mark.permute_vector if mark else ()), reason)
