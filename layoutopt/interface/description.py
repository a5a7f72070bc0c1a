"""The layouts asked for, and the sizes and data to weigh and to verify with."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from layoutopt.algebra.orders import PermuteVector
from layoutopt.errors import UsageError
from layoutopt.interface import ports
from layoutopt.interface.fixing import settle_shapes
from layoutopt.interface.layouts import Layouts, resolve
from layoutopt.interface.sample_sets import Feeds, SampleSet, one_or_many
from layoutopt.interface.samples import check_samples


@dataclass(frozen=True)
class Interface:
    """All by name. Shapes and data are in the original's layout, and a vector says: new = old.transpose(vector)."""

    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    input_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    input_vectors: Mapping[str, PermuteVector] = field(default_factory=dict)
    output_vectors: Mapping[str, PermuteVector] = field(default_factory=dict)
    fix_shapes: bool = False
    """Whether the result declares `sample_shapes` as its own. These then cover each tensor input with a free size."""
    all_data: Callable[[], Iterable[Feeds]] | None = None
    """Reads the user's samples anew, if there are several. `input_data` is the first."""

    def each_sample(self) -> Iterator["Interface"]:
        for data in self.all_data() if self.all_data else [self.input_data]:
            yield replace(self, input_data=data, all_data=None)

    def turned_data(self, model: onnx.ModelProto) -> Feeds:
        """`input_data` as the result takes it."""
        kinds, vectors = ports.declared_inputs(model), self.input_vectors
        typed = {name: np.asarray(data, ports.dtype_of(kinds[name])) for name, data in self.input_data.items()}
        return {name: data.transpose(vectors[name]).copy() if name in vectors else data for name, data in typed.items()}

    @property
    def sample_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {name: tuple(map(int, shape)) for name, shape in self.input_shapes.items()}
        return shapes | {name: np.shape(data) for name, data in self.input_data.items()}

    @property
    def pinned_inputs(self) -> set[str]:
        """Those whose shape is the same in every trial."""
        return set(self.sample_shapes if self.fix_shapes else self.input_data)

    @property
    def changes_layouts(self) -> bool:
        return bool(self.input_vectors or self.output_vectors)


def describe(
    model: onnx.ModelProto,
    input_layouts: Layouts | None = None,
    output_layouts: Layouts | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: SampleSet | None = None,
    fix_shapes: bool = False,
) -> Interface:
    """Raises UsageError for what makes no sense for this model. Runs nothing."""
    vectors = resolve(model, input_layouts, output_layouts)
    shapes = {} if input_shapes is None else input_shapes
    check_samples(model, shapes, {})
    read = one_or_many(model, {} if input_data is None else input_data)
    interface, count = Interface(shapes, {}, *vectors), 0
    for count, (title, data) in enumerate(read(), 1):
        try:
            check_samples(model, interface.input_shapes, data)
        except UsageError as error:
            raise UsageError(f"{title}: {error}" if title else str(error)) from None
        if count == 1:
            interface = replace(interface, input_data=data)
        if count == 1 and fix_shapes:
            interface = replace(interface, input_shapes=settle_shapes(model, interface.sample_shapes), fix_shapes=True)
    if not count:
        raise UsageError("the input data holds no sample; give one or more")
    return replace(interface, all_data=lambda: (data for _, data in read())) if count > 1 else interface
