"""Shows many tensors of one run, some at a time, and computes each node once."""

from collections.abc import Container, Iterator, Sequence

from layoutopt.interface.ports import Values
from layoutopt.verification.running.program import Program
from layoutopt.verification.running.runner import Runner


def replay(program: Program, feeds: Values, stages: Sequence[list[str]], tensors: Container[str]) -> Iterator[Values]:
    """The values of each stage's names, and of those `tensors` that are carried from one stage to a later one."""
    made_in: dict[str, int] = {}
    last_needed: dict[str, int] = {}
    for stage, names in enumerate(stages):
        indices = program.upstream((name for name in names if name not in made_in), stop=made_in)
        last_needed |= dict.fromkeys([*names, *program.read_by(indices)], stage)
        outputs = (name for index in indices for name in program.nodes[index].output)
        made_in |= {n: stage for n in outputs if n in tensors and n not in made_in and not program.constant(n)}
    carried: Values = {}
    for stage, names in enumerate(stages):
        kept = [name for name, made in made_in.items() if made <= stage < last_needed.get(name, 0)]
        missing = [name for name in [*names, *kept] if name not in carried]
        values = carried | (Runner(program, missing, carried).run(feeds) if missing else {})
        carried = {name: values[name] for name in kept}
        yield values
