"""The layouts asked for, and the sizes and data to weigh and to verify with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from layoutopt.algebra.orders import PermuteVector
from layoutopt.interface.fixing import settle_shapes
from layoutopt.interface.layouts import Layouts, resolve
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
    input_data: Mapping[str, np.ndarray] | None = None,
    fix_shapes: bool = False,
) -> Interface:
    """Raises UsageError for what makes no sense for this model. Runs nothing."""
    vectors = resolve(model, input_layouts, output_layouts)
    shapes, data = ({} if given is None else given for given in (input_shapes, input_data))
    check_samples(model, shapes, data)
    interface = Interface(input_shapes or {}, input_data or {}, *vectors)
    if fix_shapes:
        return replace(interface, input_shapes=settle_shapes(model, interface.sample_shapes), fix_shapes=True)
    return interface
