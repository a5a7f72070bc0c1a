"""Where boxes and arrows go: in rows, each as near to its neighbours as there is room."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple, TypeAlias

import networkx as nx

from layoutopt.report.page.folding import Arrow

BOX_WIDTH, BOX_HEIGHT = 194, 34
_GAP, _ROW, _MARGIN = 10, BOX_HEIGHT + 16, 8
_SWEEPS = 4

_Vertex: TypeAlias = int | tuple[Arrow, int]
"""A box, or where an arrow passes a row."""


class Point(NamedTuple):
    x: int
    y: int


class Arrangement(NamedTuple):
    centres: dict[int, Point]
    routes: dict[Arrow, list[Point]]
    """From centre to centre, with a point in each row between."""
    width: int
    height: int


def place(boxes: int, arrows: Iterable[Arrow]) -> Arrangement:
    """Data flows downwards. Parts that no arrow connects stand below each other."""
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(range(boxes))
    flow.add_edges_from(sorted(arrows))
    row_of = _rows(flow)
    paths: dict[Arrow, list[_Vertex]] = {}
    rows: list[list[_Vertex]] = [[] for _ in range(max(row_of.values(), default=0) + 1)]
    for box in flow:
        rows[row_of[box]].append(box)
    for start, end in flow.edges:
        passes = [((start, end), row) for row in range(row_of[start] + 1, row_of[end])]
        paths[start, end] = [start, *passes, end]
        for passing in passes:
            rows[passing[1]].append(passing)
    across = _spread(rows, paths.values())
    left = min((x - _width(vertex) / 2 for vertex, x in across.items()), default=0) - _MARGIN
    top = _MARGIN + BOX_HEIGHT // 2
    points = {v: Point(round(across[v] - left), top + at * _ROW) for at, row in enumerate(rows) for v in row}
    width = max((point.x + _width(vertex) // 2 for vertex, point in points.items()), default=0) + _MARGIN
    routes = {arrow: [points[vertex] for vertex in path] for arrow, path in paths.items()}
    return Arrangement({box: points[box] for box in flow}, routes, width, 2 * top + (len(rows) - 1) * _ROW)


def _rows(flow: "nx.DiGraph[int]") -> dict[int, int]:
    """Each box stands as high as it can, unless its arrows are shorter in all if it stands as low as it can."""
    row_of: dict[int, int] = {}
    for part in sorted(map(sorted, nx.weakly_connected_components(flow))):
        first = max(row_of.values(), default=-1) + 1
        order = list(nx.lexicographical_topological_sort(flow.subgraph(part)))
        for box in order:
            row_of[box] = max((row_of[other] + 1 for other in flow.pred[box]), default=first)
        for box in reversed(order):
            if len(flow.succ[box]) > len(flow.pred[box]):
                row_of[box] = min(row_of[other] for other in flow.succ[box]) - 1
    return row_of


def _spread(rows: list[list[_Vertex]], paths: Iterable[list[_Vertex]]) -> dict[_Vertex, float]:
    """Sweeps down and up. In each row, everything moves towards the median of its neighbours in the row before."""
    links: nx.DiGraph[_Vertex] = nx.DiGraph(link for path in paths for link in pairwise(path))
    across: dict[_Vertex, float] = {}
    for neighbours, sweep in [(links.pred, rows), (links.succ, rows[::-1])] * _SWEEPS + [(links.pred, rows)]:
        for row in sweep:
            wishes = {v: median([across[n] for n in neighbours.get(v, ())] or [across.get(v, 0)]) for v in row}
            row.sort(key=wishes.__getitem__)
            across |= zip(row, _without_overlap(row, wishes), strict=True)
    return across


def _without_overlap(row: list[_Vertex], wishes: Mapping[_Vertex, float]) -> list[float]:
    """The nearest places in this order: neighbours that collide are pooled, and move as one."""
    offsets = list(accumulate(((_width(a) + _width(b)) / 2 + _GAP for a, b in pairwise(row)), initial=0.0))[: len(row)]
    pools: list[list[float]] = []
    for vertex, offset in zip(row, offsets, strict=True):
        pools.append([wishes[vertex] - offset])
        while pools[1:] and median(pools[-2]) > median(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    starts = (start for pool in pools for start in [median(pool)] * len(pool))
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]


def _width(vertex: _Vertex) -> int:
    return BOX_WIDTH if isinstance(vertex, int) else 0
