"""The exact outlines of a mask's regions, as valid polygons along the borders of pixels.

A region is a set of equal pixels joined by their sides. Where it touches itself at a corner, its
outline is parted into a shell and a hole that meet there, so no ring touches itself.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel
from histoquorum.consensus.run_masks import RunMask

Ring = NDArray[np.int32]  # (corners, 2) as x and y; the first corner is repeated at the end


def trace_regions(mask: RunMask, skip: int = -1) -> Iterator[tuple[int, list[Ring]]]:
    """Each region's value, with its shell and then its holes. Regions of `skip` are left out."""
    height, width = mask.shape
    sides, ys, values = _row_runs(mask.edges, mask.values, height, width, skip)
    row_starts = np.searchsorted(ys, np.arange(-1, height + 2))
    regions = _regions(sides, values, row_starts)
    corners, ends, owners = _walk(sides, ys, regions, _link(sides, regions, row_starts))
    starts, order = np.r_[0, ends[:-1]], np.argsort(owners, kind="stable")
    firsts = np.flatnonzero(np.diff(owners[order], prepend=-1, append=-1)).tolist()
    for first, last in pairwise(firsts):
        rings = order[first:last]
        yield int(values[owners[rings[0]]]), [corners[starts[r] : ends[r]] for r in rings]


@kernel
def _row_runs(
    edges: NDArray[np.int64], values: NDArray[Any], height: int, width: int, skip: int
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
    """The longest runs within rows: x of the left and right side of each, its y and its value."""
    most = len(values) + height
    sides, n = np.empty(2 * most, np.int32), 0
    ys, kept = np.empty(most, np.int32), np.empty(most, np.int32)
    for run in range(len(values)):
        start, value = edges[run], values[run]
        while start < edges[run + 1] and value != skip:
            y, left = divmod(start, width)
            right = min(width, left + edges[run + 1] - start)
            if not (n and ys[n - 1] == y and sides[2 * n - 1] == left and kept[n - 1] == value):
                sides[2 * n], ys[n], kept[n] = left, y, value
                n += 1
            sides[2 * n - 1] = right
            start += right - left
    return sides[: 2 * n], ys[:n], kept[:n]


@kernel
def _regions(
    sides: NDArray[np.int32], values: NDArray[np.int32], row_starts: NDArray[np.int64]
) -> NDArray[np.int64]:
    """For each run, the first run of its region, by union and find."""
    parent = np.arange(len(values))
    for row in range(len(row_starts) - 2):
        upper, lower = row_starts[row], row_starts[row + 1]
        while upper < row_starts[row + 1] and lower < row_starts[row + 2]:
            left = max(sides[2 * upper], sides[2 * lower])
            right = min(sides[2 * upper + 1], sides[2 * lower + 1])
            if left < right and values[upper] == values[lower]:
                a, b = _root(parent, upper), _root(parent, lower)
                parent[max(a, b)] = min(a, b)
            if right == sides[2 * upper + 1]:
                upper += 1
            else:
                lower += 1
    for run in range(len(parent)):
        parent[run] = parent[parent[run]]
    return parent


@kernel
def _root(parent: NDArray[np.int64], run: int) -> int:
    while parent[run] != run:
        parent[run] = parent[parent[run]]
        run = parent[run]
    return run


@kernel
def _link(
    sides: NDArray[np.int32], regions: NDArray[np.int64], row_starts: NDArray[np.int64]
) -> NDArray[np.int64]:
    """The side that follows each side, going up the left sides and down the right ones.

    On the line between two rows, a region's sides pair up in order of x.
    """
    following = np.empty(len(sides), np.int64)
    waiting = np.full(len(regions), -1, np.int64)
    for row in range(len(row_starts) - 2):
        first, middle, last = 2 * row_starts[row : row + 3]
        # A left side goes before a right one at the same x, which joins pixels at a corner.
        keys = 2 * sides[first:last] + np.arange(last - first) % 2
        for side in first + np.argsort(keys, kind="mergesort"):
            region = regions[side // 2]
            other = waiting[region]
            if other < 0:
                waiting[region] = side
                continue
            waiting[region] = -1
            if (side >= middle) == (side % 2 == 0):  # it ends on this line
                following[side] = other
            else:
                following[other] = side
    return following


@kernel
def _walk(
    sides: NDArray[np.int32],
    ys: NDArray[np.int32],
    regions: NDArray[np.int64],
    following: NDArray[np.int64],
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]:
    """All rings' corners, where each ring ends, and its region. A region's first is its shell."""
    turns = np.sum(sides != sides[following])
    corners = np.empty((2 * turns + turns // 2, 2), np.int32)
    ends, owners = np.empty(turns // 2, np.int64), np.empty(turns // 2, np.int64)
    n = n_rings = 0
    for start in range(len(sides)):
        if following[start] < 0:
            continue
        side, first = start, n
        while following[side] >= 0:
            after = following[side]
            if sides[after] != sides[side]:
                corners[n, 0], corners[n + 1, 0] = sides[side], sides[after]
                corners[n : n + 2, 1] = ys[side // 2] + side % 2
                n += 2
            following[side], side = -1, after
        corners[n] = corners[first]
        n += 1
        ends[n_rings], owners[n_rings] = n, regions[start // 2]
        n_rings += 1
    return corners[:n], ends[:n_rings], owners[:n_rings]
