"""Place the boxes of a directed acyclic graph in layers, from top to bottom.

The steps are Sugiyama's: layers, a point in each layer that an edge passes, an order with few
crossings, and then coordinates after Brandes and Köpf. All edges from one port share their points,
so a value with many readers is one line with branches.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

_GAP, _LANE = 18, 2
_SWEEPS = 3


class Link(NamedTuple):
    source: int
    port: int
    target: int
    slot: int | None = None


class Placed(NamedTuple):
    centres: list[float]
    """The x of each box, and after them of each point."""
    lanes: dict[tuple[int, int], list[int]]
    """For a box and its port, the point in each layer below it."""


def assign_layers(count: int, links: Sequence[Link]) -> list[int]:
    """Return each box's layer. Links go to higher numbers. Unconnected parts are stacked."""
    above, below = _neighbours(count, [(link.source, link.target) for link in links])
    layers = [0] * count
    for box in range(count):
        layers[box] = max((layers[source] + 1 for source in above[box]), default=0)
    for box in reversed(range(count)):
        if below[box] and len(set(below[box])) >= len(set(above[box])):
            layers[box] = min(layers[target] for target in below[box]) - 1
    seen, top = set(), 0
    for first in range(count):
        if first not in seen:
            part = [first]
            seen.add(first)
            for box in part:
                others = {*above[box], *below[box]} - seen
                seen |= others
                part += others
            shift = top - min(layers[box] for box in part)
            for box in part:
                layers[box] += shift
            top = max(layers[box] for box in part) + 1
    return layers


def place(widths: Sequence[float], layers: Sequence[int], links: Sequence[Link]) -> Placed:
    boxes, depths = len(widths), list(layers)
    lanes: dict[tuple[int, int], list[int]] = {}
    segments = []
    lean: dict[int, float] = defaultdict(float)
    for source, port, target, _ in links:
        lane = lanes.setdefault((source, port), [])
        between = layers[target] - layers[source] - 1
        while len(lane) < between:
            segments.append((lane[-1] if lane else source, len(depths)))
            lane.append(len(depths))
            depths.append(layers[source] + len(lane))
        segments.append((lane[between - 1] if between else source, target))
        lean[lane[0] if between else target] = port / (port + 1) / 2
    above, below = _neighbours(len(depths), segments)
    rows = _ordered(depths, above, below, lean)
    sizes = [*widths, *[_LANE] * (len(depths) - boxes)]
    drafts = []
    for neighbours, downward in ((above, rows), (below, rows[::-1])):
        for sign in (1, -1):
            mirrored = [row[::sign] for row in downward]
            roots = _aligned(mirrored, neighbours, boxes)
            drafts.append([sign * x for x in _compacted(mirrored, roots, sizes, segments)])
    return Placed(_balanced(drafts, sizes), lanes)


def _neighbours(
    count: int, pairs: Sequence[tuple[int, int]]
) -> tuple[list[list[int]], list[list[int]]]:
    above: list[list[int]] = [[] for _ in range(count)]
    below: list[list[int]] = [[] for _ in range(count)]
    for source, target in pairs:
        above[target].append(source)
        below[source].append(target)
    return above, below


def _ordered(
    depths: Sequence[int],
    above: Sequence[list[int]],
    below: Sequence[list[int]],
    lean: Mapping[int, float],
) -> list[list[int]]:
    """Start depth first from the ends, and then move each node toward its neighbours.

    `lean` keeps the readers of a box's several ports in the order of those.
    """
    rows: list[list[int]] = [[] for _ in range(max(depths, default=-1) + 1)]
    rank = [-1] * len(depths)
    stack = [node for node in range(len(depths)) if not below[node]]
    while stack:
        if rank[node := stack.pop()] < 0:
            rank[node] = len(rows[depths[node]])
            rows[depths[node]].append(node)
            stack += reversed(above[node])
    wide = [row for row in rows if len(row) > 1]
    for neighbours, sweep in [(below, wide[::-1]), (above, wide)] * _SWEEPS:
        for row in sweep:
            pull = {
                node: sum(map(rank.__getitem__, near)) / len(near) + lean.get(node, 0)
                for node in row
                if (near := neighbours[node])
            }
            moved = iter(sorted(pull, key=pull.__getitem__))
            row[:] = [next(moved) if node in pull else node for node in row]
            for index, node in enumerate(row):
                rank[node] = index
    return rows


def _aligned(rows: Sequence[list[int]], before: Sequence[list[int]], boxes: int) -> list[int]:
    """Return the first node of each node's straight line. Lanes have the right of way."""
    roots, rank = list(range(len(before))), [0] * len(before)
    for row in rows:
        limits, limit = [], math.inf
        for node in reversed(row):
            limits.append(limit)
            if node >= boxes:
                limit = next((rank[other] for other in before[node] if other >= boxes), limit)
        taken = -1
        for index, node in enumerate(row):
            rank[node], limit = index, limits.pop()
            near = before[node]
            if len(near) > 1:
                lane = [other for other in near if other >= boxes] if node >= boxes else []
                near = lane or sorted(near, key=rank.__getitem__)
                near = near[(len(near) - 1) // 2 : len(near) // 2 + 1]
            for other in near:
                if taken < rank[other] < limit:
                    roots[node], taken = roots[other], rank[other]
                    break
    return roots


def _compacted(
    rows: Sequence[list[int]],
    roots: Sequence[int],
    sizes: Sequence[float],
    segments: Sequence[tuple[int, int]],
) -> list[float]:
    """Pack the lines to the left, and then move each toward any on its right that it links to."""
    above, below = _neighbours(len(roots), [(roots[a], roots[b]) for a, b in segments])
    right: dict[int, dict[int, float]] = {root: {} for root in roots}
    waiting = dict.fromkeys(right, 0)
    for row in rows:
        for a, b in pairwise(row):
            gaps = right[roots[a]]
            waiting[roots[b]] += roots[b] not in gaps
            gaps[roots[b]] = max(gaps.get(roots[b], 0), (sizes[a] + sizes[b]) / 2 + _GAP)
    x = dict.fromkeys(right, 0.0)
    order = [root for root in right if not waiting[root]]
    for root in order:
        for other, gap in right[root].items():
            x[other] = max(x[other], x[root] + gap)
            waiting[other] -= 1
            if not waiting[other]:
                order.append(other)
    for root in reversed(order):
        room = min((x[other] - gap for other, gap in right[root].items()), default=x[root])
        x[root] = min(room, max(x[other] for other in (root, *above[root], *below[root])))
    return [x[root] for root in roots]


def _balanced(drafts: Sequence[list[float]], sizes: Sequence[float]) -> list[float]:
    """Return the median of the four drafts, which are packed left and right in turn."""
    if not sizes:
        return []
    narrowest = min(drafts, key=lambda draft: max(draft) - min(draft))
    shifted = []
    for draft, side in zip(drafts, (min, max, min, max), strict=True):
        shift = side(narrowest) - side(draft)
        shifted.append([x + shift for x in draft])
    centres = [sum(sorted(xs)[1:3]) / 2 for xs in zip(*shifted, strict=True)]
    left = min(x - size / 2 for x, size in zip(centres, sizes, strict=True))
    return [x - left for x in centres]
