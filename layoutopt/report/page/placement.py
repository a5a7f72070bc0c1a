"""Where boxes and arrows go. The layered layout itself is fast-sugiyama's."""

from collections.abc import Iterable
from typing import NamedTuple

import networkx as nx
from fast_sugiyama import from_edges

from layoutopt.report.page.folding import Arrow

BOX_WIDTH, BOX_HEIGHT = 194, 34
_COLUMN, _ROW, _MARGIN = BOX_WIDTH + 10, BOX_HEIGHT + 16, 8


class Point(NamedTuple):
    x: int
    y: int


class Placement(NamedTuple):
    centres: dict[int, Point]
    routes: dict[Arrow, list[Point]]
    """From centre to centre, with a point in each row between."""
    width: int
    height: int


def place(boxes: int, arrows: Iterable[Arrow]) -> Placement:
    """Data flows downwards. Parts that no arrow connects stand below each other."""
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(range(boxes))
    flow.add_edges_from(arrows)
    centres: dict[int, Point] = {}
    routes: dict[Arrow, list[Point]] = {}
    right = bottom = 0
    for members in sorted(map(sorted, nx.weakly_connected_components(flow))):
        number = {box: index for index, box in enumerate(members)}
        points, segments = _layers(sorted((number[start], number[end]) for start, end in flow.edges(members)), bottom)
        centres |= {box: points[index] for box, index in number.items()}
        for path in _paths(segments, len(members)):
            routes[members[path[0]], members[path[-1]]] = [points[vertex] for vertex in path]
        right = max(right, *(point.x + BOX_WIDTH // 2 + _MARGIN for point in points.values()))
        bottom = max(point.y + BOX_HEIGHT // 2 + _MARGIN for point in points.values())
    return Placement(centres, routes, right, bottom)


def _layers(edges: list[Arrow], top: int) -> tuple[dict[int, Point], list[Arrow]]:
    """Lays out a connected graph. Long edges come back in segments, joined by vertices with higher numbers."""
    corner = Point(_MARGIN + BOX_WIDTH // 2, top + _MARGIN + BOX_HEIGHT // 2)
    if not edges:
        return {0: corner}, []
    [(positions, _, _, segments)] = from_edges(edges, vertex_spacing=_COLUMN)
    left, highest = min(x for _, (x, _) in positions), max(y for _, (_, y) in positions)
    points = {
        int(vertex): Point(corner.x + round(x - left), corner.y + round((highest - y) / _COLUMN) * _ROW)
        for vertex, (x, y) in positions
    }
    return points, [(int(start), int(end)) for start, end in segments or ()]


def _paths(segments: list[Arrow], boxes: int) -> list[list[int]]:
    following = dict(segments)
    paths = [[start, end] for start, end in segments if start < boxes]
    for path in paths:
        while path[-1] >= boxes:
            path.append(following[path[-1]])
    return paths
