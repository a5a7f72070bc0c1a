"""Words the failure to find inputs on which a model runs."""

from collections import deque
from collections.abc import Sequence

from layoutopt.errors import CannotVerifyError
from layoutopt.interface import ports
from layoutopt.interface.quoting import quoted
from layoutopt.runtimes.reference import RunError
from layoutopt.verification.feeds.draws import Draw
from layoutopt.verification.running.program import Program


def refusal(program: Program, failures: Sequence[tuple[Draw, RunError]]) -> CannotVerifyError:
    """Tells of the attempt that got furthest: which node refused which input, and the flag to pass."""
    draw, error = max(failures, key=lambda failure: -1 if failure[1].position is None else failure[1].position)
    who, suspects = "onnxruntime", list(draw.shapes)
    if error.position is not None:
        node = program.nodes[error.position]
        given_name = program.given_names.get(node.name)
        who = f"{node.op_type} {given_name!r}" if given_name else f"the {node.op_type} that makes {node.output[0]!r}"
        suspects = [name for name in _inputs_behind(program, error.position) if name in draw.shapes]
    if not suspects:
        return CannotVerifyError(f"the model does not run: {who} fails ({error}); pass --no-verify to go without")
    sized = [name for name in suspects if name not in draw.data and ports.has_free_sizes(program.inputs[name])]
    name = (sized or suspects)[0]
    flags = f"--input-data {quoted(f'{name}:FILE.npy')}"
    if sized:
        dims = ports.dims_of(name, program.inputs[name])
        sizes = ",".join("SIZE" if isinstance(dim, str) else str(dim) for dim in dims) if dims else "SIZE,SIZE,..."
        flags = f"--input-shape {quoted(f'{name}:{sizes}')} with sizes that it runs at, or {flags}"
    return CannotVerifyError(
        f"the model does not run on the inputs tried: {who} refuses input {name!r} of shape "
        f"{ports.spell(draw.shapes[name])} ({error}); pass {flags}, or --no-verify to go without"
    )


def _inputs_behind(program: Program, position: int) -> list[str]:
    """The nearest first, and those that give their values before those that only give their sizes."""
    pending, later, seen = deque(program.operands[position]), deque[str](), {}
    while pending or later:
        name = (pending or later).popleft()
        if name not in seen:
            seen[name] = name in program.inputs
            if name in program.positions:
                (pending if name in program.varying else later).extend(program.operands[program.positions[name]])
    return [name for name, is_input in seen.items() if is_input]
