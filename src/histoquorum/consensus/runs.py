"""Runs: stretches of pixels, in reading order, along which no rater changes label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import for_chunks, kernel, over_chunks

_PIXELS_PER_CHUNK = 2**19


@dataclass(frozen=True)
class Runs:
    """Where each row of a vote table lies in the image."""

    shape: tuple[int, ...]
    edges: NDArray[np.int64]  # run i covers the flat pixels edges[i]:edges[i + 1]
    rows: NDArray[np.int32]  # each run's row in the table

    def paint(self, per_row: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
        """The image in which every pixel has its row's value."""
        image = np.empty(self.shape, per_row.dtype) if out is None else out
        flat, values = image.reshape(-1), np.ascontiguousarray(per_row)
        step = max(1, len(self.rows) * _PIXELS_PER_CHUNK // flat.size)
        for_chunks(
            lambda a, b: fill_runs(self.edges[a : b + 1], self.rows[a:b], values, flat),
            len(self.rows),
            step,
        )
        return image

    def sample(self, height: int, width: int) -> NDArray[np.int32]:
        """The table row at the centre of each cell of a coarse grid over a 2-D image."""
        return self.rows_at(cell_centres(self.shape[0], height), cell_centres(self.shape[1], width))

    def rows_at(self, ys: NDArray[np.int64], xs: NDArray[np.int64]) -> NDArray[np.int32]:
        """The table row at each crossing of the rows `ys` and the ascending columns `xs`."""
        starts = np.asarray(ys, np.int64) * self.shape[1]
        firsts = np.searchsorted(self.edges, starts, side="right") - 1
        return _rows_along(self.edges, self.rows, starts, firsts, np.asarray(xs, np.int64))


def cell_centres(length: int, cells: int) -> NDArray[np.int64]:
    """The pixel at the centre of each of `cells` equal parts of a side."""
    return (2 * np.arange(cells) + 1) * length // (2 * cells)


def find_runs(masks: Sequence[NDArray[Any]]) -> tuple[NDArray[np.int64], list[list[NDArray[Any]]]]:
    """The edges of the runs, and each mask's value on every run, in consecutive pieces."""
    flats = [mask.reshape(-1) for mask in masks]
    size = math.prod(masks[0].shape)

    def scan(start: int, stop: int) -> tuple[NDArray[np.int64], list[NDArray[Any]]]:
        pieces = [flat[start:stop] for flat in flats]
        changed = np.zeros(-(-(stop - start) // 8) * 8, np.uint8)
        changed[0] = 1
        for index, piece in enumerate(pieces):
            _mark_changes(piece, changed)
            if index % 8 == 7 and np.count_nonzero(changed) > len(changed) // 2:
                return np.arange(start, stop), pieces  # speckle: take each pixel as a run
        starts = _flagged(changed.view(np.uint64), changed)
        return starts + start, [piece.take(starts) for piece in pieces]

    if 0 < size <= _PIXELS_PER_CHUNK:
        edges, whole = scan(0, size)
        return np.concatenate([edges, [size]]), [[each] for each in whole]
    starts, values = zip(*over_chunks(scan, size, _PIXELS_PER_CHUNK), strict=True)
    return np.concatenate([*starts, [size]]), [list(each) for each in zip(*values, strict=True)]


@kernel
def _rows_along(
    edges: NDArray[np.int64],
    rows: NDArray[np.int32],
    starts: NDArray[np.int64],
    firsts: NDArray[np.int64],
    xs: NDArray[np.int64],
) -> NDArray[np.int32]:
    found = np.empty((len(starts), len(xs)), np.int32)
    for y in range(len(starts)):
        run = firsts[y]
        for x in range(len(xs)):
            while run + 1 < len(rows) and edges[run + 1] <= starts[y] + xs[x]:
                run += 1
            found[y, x] = rows[run]
    return found


@kernel
def _mark_changes(piece: NDArray[Any], changed: NDArray[np.uint8]) -> None:
    # Three views and one plain index let the compiler use whole vector registers.
    before, after, flags = piece[:-1], piece[1:], changed[1 : len(piece)]
    for i in range(len(flags)):
        flags[i] |= before[i] != after[i]


@kernel
def _flagged(words: NDArray[np.uint64], flags: NDArray[np.uint8]) -> NDArray[np.int64]:
    """`np.flatnonzero` for sparse flags, skipping eight at a time through their view `words`."""
    busy = 0
    for word in range(len(words)):
        busy += words[word] != 0
    found, count = np.empty(8 * busy + 1, np.int64), 0
    for word in range(len(words)):
        if words[word]:
            for i in range(8 * word, 8 * word + 8):
                found[count] = i
                count += flags[i]
    return found[:count]


@kernel
def fill_runs(
    edges: NDArray[np.int64], rows: NDArray[np.int32], values: NDArray[Any], flat: NDArray[Any]
) -> None:
    for run in range(len(rows)):
        value = values[rows[run]]
        stretch = flat[edges[run] : edges[run + 1]]
        for i in range(len(stretch)):
            stretch[i] = value
