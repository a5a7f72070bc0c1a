"""Ways to give a model's free sizes values, from all different to all equal."""

from collections.abc import Iterator, Mapping

from layoutopt.interface import ports
from layoutopt.interface.ports import Dims

_MOST_BATCHES = 4  # that are tried at 1 one by one


def assignments(dims: Mapping[str, Dims], known: Mapping[str, int], start: int, step: int) -> Iterator[dict[str, int]]:
    """Leading sizes are small, and the others go up from `start`."""
    free = [size for size in free_sizes(dims) if size not in known]
    leading = {shape[0] for shape in dims.values() if len(shape) > 1}
    batches = [size for size in free if size in leading]
    others = [size for size in free if size not in leading]
    own = {size: 2 + index % 3 for index, size in enumerate(batches)}
    own |= {size: start + step * index for index, size in enumerate(others)}
    yield own
    # A batch of 1 hides mistakes, so as few as possible get that.
    for batch in batches if len(batches) <= _MOST_BATCHES else ():
        yield own | {batch: 1}
    for also_named in (False, True):
        for from_the_end in (False, True):
            yield _tied_by_axis(dims, own | dict(known), from_the_end, also_named)
    yield own | dict.fromkeys(batches, 1)
    yield _tied_by_axis(dims, own | dict(known), False, True) | dict.fromkeys(batches, 1)
    # A recurrent state has its batch on a later axis.
    firsts = [free_sizes({name: shape})[0] for name, shape in dims.items() if free_sizes({name: shape})]
    yield own | dict.fromkeys(firsts, next((known[size] for size in firsts if size in known), 2))
    for count in (2, 1, start):
        yield dict.fromkeys(others, start) | dict.fromkeys(batches, count)


def _tied_by_axis(
    dims: Mapping[str, Dims], sizes: dict[str, int], from_the_end: bool, also_named: bool
) -> dict[str, int]:
    """Each unnamed size takes the size that another input has on the same axis. A named one takes only a free size."""
    places = [
        (axis - len(shape) * from_the_end, dim)
        for shape in dims.values()
        for axis, dim in enumerate(shape)
        if dim != 1 and (isinstance(dim, str) or not also_named)
    ]
    on_axis: dict[int, int] = {}
    for axis, dim in sorted(places, key=lambda place: str(place[1]).startswith(ports.UNNAMED)):
        on_axis.setdefault(axis, sizes[dim] if isinstance(dim, str) else dim)
    return sizes | {
        dim: on_axis[axis]
        for axis, dim in places
        if isinstance(dim, str) and (also_named or dim.startswith(ports.UNNAMED))
    }


def free_sizes(dims: Mapping[str, Dims]) -> list[str]:
    return list(dict.fromkeys(dim for shape in dims.values() for dim in shape if isinstance(dim, str)))
