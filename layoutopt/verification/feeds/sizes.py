"""Proposes shapes for the inputs. Only running the model tells which of them it accepts."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, islice, product

from layoutopt.errors import CannotVerifyError
from layoutopt.interface import ports
from layoutopt.interface.ports import Dims, Extents
from layoutopt.verification.feeds import uses
from layoutopt.verification.feeds.edges import edge_shapes
from layoutopt.verification.feeds.sums import Sum, find_sums
from layoutopt.verification.feeds.ties import assignments, free_sizes
from layoutopt.verification.running.program import Program

Shapes = dict[str, Extents]

MOST_BYTES = 2**31
_MOST_GUESSED_ELEMENTS = 2**23
_SEARCH_BUDGET = 4  # the elements of all guesses, in units of the largest allowed
# The first free size and the step to the next: small ones for speed, then those that strides and windows divide.
_SMALL = ((5, 2), (16, 8))
_LARGE = ((32, 32), (48, 16), (64, 32), (128, 32), (224, 32), (256, 64), (512, 64), (1024, 256))
_LAST_RESORTS = ((4, 2), (3, 1), (2, 1), (1, 1), (4096, 512), (16000, 1600))
_GUESSED_RANKS = (4, 3, 2, 1, 5, 0)
_MOST_SUMS = 4  # for each way to tie the sizes


class Sizer:
    """`given` shapes hold for the first trial; those of the inputs in `pinned` hold for all."""

    def __init__(self, program: Program, given: Shapes, pinned: set[str], ranks: Mapping[str, int]) -> None:
        self._program, self._given, self._pinned = program, given, pinned
        self._declared: dict[str, Dims | None] = {}
        self._expected: dict[str, int] = {}
        for name, kind in program.inputs.items():
            if name in program.initializers and name not in given:
                continue
            self._declared[name] = dims = ports.dims_of(name, kind)
            if dims is None and name in given:
                self._declared[name] = _unnamed(name, len(given[name]))
            elif name not in given and (dims is None or free_sizes({name: dims})):
                self._take_hints(name, ranks.get(name) if dims is None else len(dims))
        self._sums = find_sums(program, {name: dims for name, dims in self._declared.items() if dims is not None})

    def _take_hints(self, name: str, rank: int | None) -> None:
        rank, sizes = uses.expected_shape(self._program, name, rank)
        if rank is not None:
            self._declared[name] = dims = self._declared[name] or _unnamed(name, rank)
            self._expected |= {
                dim: sizes[axis] for axis, dim in enumerate(dims) if isinstance(dim, str) and axis in sizes
            }

    def first_choices(self) -> Iterator[Shapes]:
        """Best first: the free sizes all differ, then the unnamed ones are tied, then all are."""
        dims = {name: declared or () for name, declared in self._declared.items()}
        least = _fill(dims, dict.fromkeys(free_sizes(dims), 1) | self._bound(dims, self._given)) | self._given
        self._require_feedable(least)
        largest = max(_MOST_GUESSED_ELEMENTS, 16 * _elements(least))
        budget = _SEARCH_BUDGET * largest
        seen = []
        for shapes in chain(self._guesses(), [least]):
            if _elements(shapes) <= min(largest, budget) and self._bytes(shapes) <= MOST_BYTES and shapes not in seen:
                budget -= _elements(shapes)
                seen.append(shapes)
                yield shapes

    def _guesses(self) -> Iterator[Shapes]:
        # Strides would shrink small sizes to 1, and then all layouts look alike.
        ladder = (*_LARGE, *_SMALL) if uses.downsamples(self._program) else (*_SMALL, *_LARGE)
        ranks = _GUESSED_RANKS if None in self._declared.values() else (0,)
        for expected, (start, step), rank in product((self._expected, {}), (*ladder, *_LAST_RESORTS), ranks):
            dims = {name: _unnamed(name, rank) if d is None else d for name, d in self._declared.items()}
            known = expected | self._bound(dims, self._given)
            for sizes in assignments(dims, known, start, step):
                summed = {tuple(each.applied(sizes | known, known).items()): None for each in self._sums}
                for choice in [*map(dict, islice(summed, _MOST_SUMS)), sizes | known]:
                    yield _fill(dims, choice) | self._given

    def second_choices(self, first: Shapes) -> Iterator[Shapes]:
        """Variations on shapes that run. Sizes that were equal stay so, as the model may need that."""
        dims = self._dims_like(first)
        pinned = {name: first[name] for name in self._pinned}
        sizes = self._bound(dims, first)
        fixed = self._expected | self._bound(dims, pinned)
        values = sorted({size for name, size in sizes.items() if name not in fixed})
        seen = [first]
        for changed in (values, values[1:], *([value] for value in values)):
            for step, factor in ((2, 1), (32, 1), (0, 2)):
                grown = {value: value + 1 if value < 4 else value * factor + step for value in changed}
                varied = {name: size if name in fixed else grown.get(size, size) for name, size in sizes.items()}
                for each in self._sums_holding(sizes):
                    varied = each.applied(varied, fixed)
                shapes = _fill(dims, varied) | pinned
                if shapes not in seen and self._bytes(shapes) <= MOST_BYTES:
                    seen.append(shapes)
                    yield shapes

    def edge_choices(self, first: Shapes, seed: int) -> Iterator[Shapes]:
        """Variations on shapes that run, with sizes of 0 and 1 and with equal sizes apart."""
        dims = self._dims_like(first)
        choices = edge_shapes(dims, first, self._pinned, self._sums_holding(self._bound(dims, first)), seed)
        return (shapes for shapes in choices if self._bytes(shapes) <= MOST_BYTES)

    def _dims_like(self, shapes: Shapes) -> dict[str, Dims]:
        return {name: self._declared[name] or _unnamed(name, len(shape)) for name, shape in shapes.items()}

    def _sums_holding(self, sizes: Mapping[str, int]) -> list[Sum]:
        """One for each total."""
        return list(
            {each.total: each for each in reversed(self._sums) if each.value(sizes) == sizes[each.total]}.values()
        )

    @staticmethod
    def _bound(dims: Mapping[str, Dims], shapes: Shapes) -> dict[str, int]:
        pairs = (pair for name, shape in shapes.items() for pair in zip(dims[name], shape, strict=True))
        return {dim: size for dim, size in pairs if isinstance(dim, str)}

    def _bytes(self, shapes: Shapes) -> int:
        inputs = self._program.inputs
        return sum(math.prod(shape) * ports.dtype_of(inputs[name]).itemsize for name, shape in shapes.items())

    def _require_feedable(self, shapes: Shapes) -> None:
        if self._bytes(shapes) > MOST_BYTES:
            name = max(shapes, key=lambda name: math.prod(shapes[name]))
            raise CannotVerifyError(
                f"input {name!r} of shape {ports.spell(shapes[name])} is too large to feed (the limit is "
                f"{MOST_BYTES >> 30} GiB in all); pass a smaller --input-shape if its sizes are free, or --no-verify"
            )


def _unnamed(name: str, rank: int) -> Dims:
    return tuple(ports.unnamed_size(name, axis) for axis in range(rank))


def _fill(dims: Mapping[str, Dims], sizes: Mapping[str, int]) -> Shapes:
    return {name: tuple(sizes[dim] if isinstance(dim, str) else dim for dim in shape) for name, shape in dims.items()}


def _elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))
