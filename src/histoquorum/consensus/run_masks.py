"""Masks held as runs of equal pixels: their size follows their borders, not their area."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel
from histoquorum.consensus.runs import Runs, cell_centres, fill_runs, find_runs

MAX_RUNS = 2**28
_BEYOND = 2**62  # any pixel


class TooManyRunsError(ValueError):
    pass


@dataclass(frozen=True)
class RunMask:
    """A 2-D mask. Neighbouring runs may have the same value."""

    shape: tuple[int, ...]
    edges: NDArray[np.int64]  # run i covers the flat pixels edges[i]:edges[i + 1]
    values: NDArray[Any]

    @classmethod
    def of_bands(cls, bands: Iterable[NDArray[Any]]) -> Self:
        """From consecutive bands of whole rows, holding one at a time."""
        starts, values, height, width, count = [], [], 0, 0, 0
        for band in bands:
            edges, (pieces,) = find_runs([np.ascontiguousarray(band)])
            width = band.shape[1]
            starts.append(edges[:-1] + height * width)
            values += [np.concatenate(pieces)]
            height += len(band)
            if (count := count + len(edges)) > MAX_RUNS:
                raise TooManyRunsError
        edges = np.concatenate([*starts, [height * width]])
        return cls((height, width), edges, np.concatenate(values))

    @classmethod
    def of_rows(cls, runs: Runs, per_row: NDArray[Any]) -> Self:
        """What `runs.paint(per_row)` would paint."""
        return cls(runs.shape, runs.edges, per_row.take(runs.rows)).merged()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def merged(self) -> Self:
        """The same mask, in which neighbouring runs differ."""
        kept = np.ones(len(self.edges), np.bool_)
        np.not_equal(self.values[1:], self.values[:-1], out=kept[1:-1])
        places = kept.nonzero()[0]
        return type(self)(self.shape, self.edges[places], self.values[places[:-1]])

    def band(self, top: int, bottom: int) -> NDArray[Any]:
        """The pixels of some rows."""
        start, stop = top * self.shape[1], bottom * self.shape[1]
        first, last = (self.edges.searchsorted([start, stop - 1], "right") - 1).tolist()
        edges = self.edges[first : last + 2] - start
        edges[0], edges[-1] = 0, stop - start
        flat = np.empty(stop - start, self.dtype)
        fill_runs(edges, np.arange(first, last + 1, dtype=np.int32), self.values, flat)
        return flat.reshape(bottom - top, self.shape[1])

    def bands(self, rows: int) -> Iterator[NDArray[Any]]:
        height = self.shape[0]
        return (self.band(top, min(top + rows, height)) for top in range(0, height, rows))

    def resized(self, shape: Sequence[int]) -> "RunMask":
        """Nearest-neighbour scaling, by the centres of the new pixels."""
        if tuple(shape) == self.shape:
            return self
        width = self.shape[1]
        row_starts = cell_centres(self.shape[0], shape[0]) * width
        firsts = np.searchsorted(self.edges, row_starts, side="right") - 1
        counts = np.searchsorted(self.edges, row_starts + width) - firsts
        if counts.sum() > MAX_RUNS:
            raise TooManyRunsError
        columns = scaled_borders(width, shape[1])
        edges, taken = _resample(self.edges, row_starts, firsts, counts, columns)
        return RunMask(tuple(shape), edges, self.values[taken])


def scaled_borders(length: int, cells: int) -> NDArray[np.int64]:
    """Where each border between pixels, 0 to `length`, lies once a side is scaled to `cells`."""
    return np.searchsorted(cell_centres(length, cells), np.arange(length + 1))


def joint_edges(edges: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """The edges of the runs along which none of several masks changes."""
    joint = [*edges] if len(edges) > 1 else [*edges, *edges]  # `_union` also drops empty runs
    while len(joint) > 1:  # in pairs, so that many masks cost little more than their runs
        joint = [*map(_union, joint[::2], joint[1::2]), *joint[len(joint) // 2 * 2 :]]
    return joint[0]


def on_edges(
    edges: NDArray[np.int64], values: NDArray[Any], finer: NDArray[np.int64]
) -> NDArray[Any]:
    """The values of runs, repeated for the `finer` runs that they are cut into."""
    return values.take(_holders(edges, finer))


@kernel
def _union(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of two ascending arrays."""
    both, i, j, n = np.empty(len(first) + len(second), np.int64), 0, 0, 0
    while i < len(first) or j < len(second):
        ours = first[i] if i < len(first) else _BEYOND
        theirs = second[j] if j < len(second) else _BEYOND
        both[n] = least = min(ours, theirs)
        i, j = i + (ours == least), j + (theirs == least)
        n += n == 0 or both[n - 1] != least
    return both[:n]


@kernel
def _holders(edges: NDArray[np.int64], finer: NDArray[np.int64]) -> NDArray[np.int64]:
    holders, run = np.empty(len(finer) - 1, np.int64), 0
    for i in range(len(holders)):
        while edges[run + 1] <= finer[i]:
            run += 1
        holders[i] = run
    return holders


@kernel
def _resample(
    edges: NDArray[np.int64],
    row_starts: NDArray[np.int64],
    firsts: NDArray[np.int64],
    counts: NDArray[np.int64],
    columns: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The new edges, and the old run that each new one continues."""
    width, new_width = len(columns) - 1, columns[-1]
    starts, taken, n = np.empty(counts.sum() + 1, np.int64), np.empty(counts.sum(), np.int64), 0
    for y in range(len(row_starts)):
        for run in range(firsts[y], firsts[y] + counts[y]):
            left = columns[max(edges[run] - row_starts[y], 0)]
            right = columns[min(edges[run + 1] - row_starts[y], width)]
            if left < right:
                starts[n], taken[n] = y * new_width + left, run
                n += 1
    starts[n] = len(row_starts) * new_width
    return starts[: n + 1], taken[:n]
