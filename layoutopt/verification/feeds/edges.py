"""The shapes at which assumptions break: a size of 0 or 1, and sizes that share a name but not a value."""

import random
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import combinations

from layoutopt.interface.ports import Dims, Extents
from layoutopt.verification.feeds.sums import Sum

Place = tuple[str, int]  # an input, and one of its axes
Change = dict[Place, int]

_MOST_PLACES = 12  # that are changed one by one, and in pairs


def edge_shapes(
    dims: Mapping[str, Dims], first: Mapping[str, Extents], pinned: Container[str], sums: Sequence[Sum], seed: int
) -> Iterator[dict[str, Extents]]:
    """Variations on `first`, those that users are likeliest to meet first. Each total stays the sum of its terms."""
    names = {(name, axis): dim for name in dims for axis, dim in enumerate(dims[name]) if isinstance(dim, str)}
    sizes = {(name, axis): first[name][axis] for name, axis in names}
    free = {place: size for place, size in sizes.items() if place[0] not in pinned}
    seen = {tuple(sizes.values())}
    for change in _changes(free, names, random.Random(seed)):
        changed = sizes | change
        by_name = {names[place]: size for place, size in reversed(changed.items())}
        for each in sums:
            changed |= {p: each.value(by_name) for p in free if names[p] == each.total and p not in change}
        if tuple(changed.values()) not in seen:
            seen.add(tuple(changed.values()))
            yield {
                name: tuple(changed.get((name, axis), size) for axis, size in enumerate(shape))
                for name, shape in first.items()
            }


def _changes(sizes: Change, names: Mapping[Place, str], rng: random.Random) -> Iterator[Change]:
    equal, namesakes = _groups(sizes), _groups({place: names[place] for place in sizes})
    places = rng.sample(list(sizes), min(len(sizes), _MOST_PLACES))
    # Sizes that are equal may have to be, so they change together before they do apart.
    for group in [*equal, list(sizes), *rng.sample(namesakes, min(len(namesakes), _MOST_PLACES))]:
        yield from (dict.fromkeys(group, size) for size in (0, 1))
        if all(sizes[place] < 2 for place in group):
            yield dict.fromkeys(group, 3)
    tied = [place for place in places if any(place in group and len(group) > 1 for group in [*equal, *namesakes])]
    yield from ({place: sizes[place] + 1} for place in tied)
    yield from ({place: size} for size in (1, 0) for place in places)
    pairs: list[Change] = [{p: sizes[q], q: sizes[p]} for p, q in combinations(places, 2) if p[0] == q[0]]
    pairs += [
        {p: size, q: size} for p, q in combinations(tied, 2) if sizes[p] == sizes[q] for size in (0, 1, sizes[p] + 1)
    ]
    pairs += [{place: 2 * sizes[place]} for place in tied]
    # Beside an empty axis, onnxruntime lets other sizes disagree.
    pairs += [
        dict.fromkeys(group, 0) | {place: size}
        for group in [*equal[:_MOST_PLACES], *([place] for place in places)]
        for place in places
        for size in (0, 1, sizes[place] + 1)
        if place not in group
    ]
    yield from rng.sample(pairs, len(pairs))


def _groups(keys: Mapping[Place, object]) -> list[list[Place]]:
    groups = defaultdict(list)
    for place, key in keys.items():
        groups[key].append(place)
    return list(groups.values())
