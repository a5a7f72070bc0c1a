"""The inputs on which a model is timed, and what onnxruntime answers to them."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layoutopt.errors import CannotVerifyError
from layoutopt.files import Source
from layoutopt.files.protos import all_nodes
from layoutopt.interface import Interface, ports
from layoutopt.report.wording import some_of
from layoutopt.runtimes.protocol import Runtime
from layoutopt.search.agreement import tolerance_for, values_agree
from layoutopt.verification import sample_run
from layoutopt.verification.running.preparation import is_random


@dataclass(frozen=True)
class Sample:
    """In the layouts that were asked for."""

    names: list[str]
    feeds: ports.Values = field(default_factory=dict)
    outputs: list[Any] | None = None
    tolerance: float = 0
    notes: tuple[str, ...] = ()

    def agrees_with(self, outputs: list[Any] | None) -> bool | None:
        return None if self.outputs is None or outputs is None else values_agree(self.outputs, outputs, self.tolerance)


def draw_sample(source: Source, interface: Interface, runtime: Runtime) -> Sample:
    names, notes = [output.name for output in source.proto.graph.output], []
    if runtime.method != "time":
        return Sample(names)
    outputs: list[Any] | None
    try:
        feeds, outputs = sample_run(source, interface)
    except CannotVerifyError:
        feeds, outputs = _plain_feeds(source, interface), None
        notes.append("onnxruntime does not run the model, so there are no values to compare with")
    if any(map(is_random, all_nodes(source.proto))):
        outputs = None
        notes.append("the model draws random numbers, so its values in the runtime were not compared")
    if chosen := _chosen_shapes(source, interface, feeds):
        notes.append(f"timed at {chosen}; pass --input-shape for the sizes that you use")
    return Sample(names, feeds, outputs, tolerance_for(source, runtime), tuple(notes))


def _plain_feeds(source: Source, interface: Interface) -> ports.Values:
    """Ones, which suit most uses. Another runtime may run what onnxruntime does not."""
    feeds, defaults = {}, {tensor.name for tensor in source.proto.graph.initializer}
    for name, kind in ports.declared_inputs(source.proto).items():
        declared = [size if isinstance(size, int) else 1 for size in ports.dims_of(name, kind) or ()]
        with suppress(CannotVerifyError, MemoryError, ValueError):  # The runtime will say what is missing.
            if name in interface.input_data:
                feeds[name] = np.array(interface.input_data[name], ports.dtype_of(kind), order="C")
            elif name not in defaults:
                feeds[name] = np.ones(interface.sample_shapes.get(name, declared), ports.dtype_of(kind))
    vectors = interface.input_vectors
    return {
        name: array.transpose(vectors.get(name)).copy() if name in vectors else array for name, array in feeds.items()
    }


def _chosen_shapes(source: Source, interface: Interface, feeds: ports.Values) -> str:
    """Those that neither the model nor the user gave."""
    inputs = ports.declared_inputs(source.proto)
    shapes = {name: array.shape for name, array in feeds.items() if isinstance(array, np.ndarray)}
    dims = {name: ports.dims_of(name, inputs[name]) for name in shapes if name not in interface.sample_shapes}
    free = [name for name, sizes in dims.items() if sizes is None or any(isinstance(size, str) for size in sizes)]
    return some_of([f"`{name}` {list(shapes[name])}" for name in free])
