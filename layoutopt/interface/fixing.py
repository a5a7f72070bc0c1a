"""The shapes that --fix-shapes makes a model's own."""

from collections import defaultdict
from collections.abc import Mapping

import onnx

from layoutopt.errors import UsageError
from layoutopt.interface import ports
from layoutopt.interface.quoting import quoted

Shapes = dict[str, tuple[int, ...]]
_GUESS = 128


def settle_shapes(model: onnx.ModelProto, given: Mapping[str, tuple[int, ...]]) -> Shapes:
    """The given shapes, and those of all other inputs with free sizes, as far as shared names tell them."""
    tensors = {name: kind for name, kind in ports.declared_inputs(model).items() if kind.HasField("tensor_type")}
    declared = {name: ports.dims_of(name, kind) for name, kind in tensors.items()}
    defaults = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    sizes: defaultdict[int | str, set[int]] = defaultdict(set)
    for name, shape in given.items():
        for dim, size in zip(declared.get(name) or (), shape, strict=False):
            sizes[dim].add(size)

    shapes, unsettled = dict(given), []
    for name, dims in declared.items():
        if name in given or (dims is not None and all(isinstance(dim, int) for dim in dims)):
            continue
        known = [min(sizes[dim]) if isinstance(dim, str) and len(sizes[dim]) == 1 else dim for dim in dims or ()]
        if name in defaults:
            shapes[name] = defaults[name]
        elif dims is not None and all(isinstance(size, int) for size in known):
            shapes[name] = tuple(map(int, known))
        else:
            unsettled.append((name, "of unknown rank" if dims is None else ports.spell(tuple(known))))
    if unsettled:
        (name, shape_so_far), others = unsettled[0], len(unsettled) - 1
        raise UsageError(
            f"--fix-shapes needs every size, but input {name!r} is still {shape_so_far}"
            + (f", and {others} more {'is' if others == 1 else 'are'} open too" if others else "")
            + f"; give its shape with --input-shape {quoted(f'{name}:SIZE,SIZE,...')}"
        )
    return shapes


def flags_to_fix(model: onnx.ModelProto, given: Mapping[str, tuple[int, ...]]) -> str | None:
    """To paste, or None if all sizes are fixed. What was not given is 1 on the first axis, and a guess elsewhere."""
    defaults, flags = {tensor.name for tensor in model.graph.initializer}, []
    for name, kind in ports.declared_inputs(model).items():
        dims = ports.dims_of(name, kind) if kind.HasField("tensor_type") and name not in defaults else ()
        if dims is None or not all(isinstance(dim, int) for dim in dims):
            guessed = [dim if isinstance(dim, int) else _GUESS if axis else 1 for axis, dim in enumerate(dims or [""])]
            flags.append("--input-shape " + quoted(f"{name}:{','.join(map(str, given.get(name, guessed)))}"))
    return " ".join(["--fix-shapes", *flags]) if flags else None
