"""The confusion matrices of all pairs of raters, held as the cells that are not zero."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import ROWS_PER_CHUNK, kernel
from histoquorum.consensus.table import ABSTAIN, VoteTable
from histoquorum.metrics.confusion import Margins, Scores, cohen_kappa

Indices = NDArray[np.int64]

# With many raters and few classes, a product of matrices beats counting pair by pair.
_MANY_RATERS = 32
_FEW_CLASSES = 5
_BLOCK_RATERS = 128
_BLOCK_ROWS = 1024

# A cell's key holds its two raters and then its two classes.
_RATER_BITS = 23
_CLASS_BITS = 8
_CELL_BITS = 2 * _CLASS_BITS


class PairCells(NamedTuple):
    """An entry in each array for each cell."""

    pair: Indices  # its place in `PairCounts.raters`
    first_class: Indices  # as the pair's first rater gave it
    second_class: Indices


@dataclass(frozen=True)
class PairCounts:
    """The pairs that share a pixel, in ascending order. A pair's first rater is the lower."""

    n_classes: int
    keys: Indices  # ascending
    pixels: Indices

    @classmethod
    def of(cls, table: VoteTable) -> "PairCounts":
        """The table's raters must be in ascending order."""
        if len(table.raters) < _MANY_RATERS and table.n_rows <= ROWS_PER_CHUNK:
            return cls(table.n_classes, *_cells(table.votes, table.counts, table.raters))
        raters, classes = table.raters, np.arange(table.n_classes)
        cell_keys = (classes[:, None] << _CLASS_BITS | classes).ravel()
        crowded = len(raters) >= _MANY_RATERS and table.n_classes <= _FEW_CLASSES
        keys, pixels = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for index, matrices in enumerate(_multiplied(table) if crowded else _counted(table)):
            pair_keys = (raters[index] << _RATER_BITS | raters[index + 1 :]) << _CELL_BITS
            filled = np.flatnonzero(matrices)
            others, cells = np.divmod(filled, len(cell_keys))
            keys.append(pair_keys[others] | cell_keys[cells])
            pixels.append(matrices.take(filled))
        return cls(table.n_classes, np.concatenate(keys), np.concatenate(pixels))

    @classmethod
    def total(cls, parts: Sequence["PairCounts"]) -> "PairCounts":
        keys = np.concatenate([part.keys for part in parts])
        order = np.argsort(keys, kind="stable")  # which only merges the sorted stretches
        keys, pixels = keys[order], np.concatenate([part.pixels for part in parts])[order]
        starts = np.flatnonzero(_starts(keys))
        sums = np.add.reduceat(pixels, starts)
        return cls(parts[0].n_classes, keys[starts], sums)

    @cached_property
    def raters(self) -> Indices:
        """As (pairs, 2)."""
        pairs = self.keys >> _CELL_BITS
        return np.array(_split(pairs[_starts(pairs)], _RATER_BITS)).T.copy()

    def cells(self) -> PairCells:
        pairs, classes = _split(self.keys, _CELL_BITS)
        return PairCells(np.cumsum(_starts(pairs)) - 1, *_split(classes, _CLASS_BITS))

    @cached_property
    def margins(self) -> Margins:
        """Each as (pairs, classes)."""
        # With the pairs side by side in memory, sums over a few classes are several times faster.
        sums = np.zeros((3, self.n_classes, len(self.raters)))
        _add_margins(self.keys, self.pixels, *sums)
        return Margins(*sums.swapaxes(1, 2))

    @cached_property
    def kappa(self) -> Scores:
        return cohen_kappa(self.margins)

    def square(self, scores: Scores, raters: Sequence[int]) -> Scores:
        """A score of each pair, as (raters, raters, ...) for some in ascending order, or NaN."""
        shown = np.isin(self.raters, raters).all(axis=1)
        first, second = np.searchsorted(raters, self.raters[shown]).T
        square = np.full((len(raters), len(raters), *scores.shape[1:]), np.nan)
        square[first, second] = square[second, first] = scores[shown]
        return square


def _split(keys: Indices, low_bits: int) -> tuple[Indices, Indices]:
    return keys >> low_bits, keys & (2**low_bits - 1)


def _starts(ordered: Indices) -> NDArray[np.bool_]:
    """Where each new value begins."""
    starts = np.ones(len(ordered), np.bool_)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


@kernel
def _cells(votes: NDArray[np.uint8], counts: Indices, raters: Indices) -> tuple[Indices, Indices]:
    """The keys and pixels of a small table."""
    side = 1
    for said in votes.ravel():
        side = side if said == ABSTAIN else max(side, int(said) + 1)
    most = len(votes) * (len(votes) - 1) // 2 * min(len(counts), side * side)
    keys, pixels, n = np.empty(most, np.int64), np.empty(most, np.int64), 0
    for a in range(len(votes)):
        for b in range(a + 1, len(votes)):
            matrix = np.zeros((side, side), np.int64)
            for i in range(len(counts)):
                if votes[a, i] != ABSTAIN and votes[b, i] != ABSTAIN:
                    matrix[votes[a, i], votes[b, i]] += counts[i]
            pair = (raters[a] << _RATER_BITS | raters[b]) << _CELL_BITS
            for first in range(side):
                for second in range(side):
                    if matrix[first, second]:
                        keys[n] = pair | first << _CLASS_BITS | second
                        pixels[n], n = matrix[first, second], n + 1
    return keys[:n].copy(), pixels[:n].copy()


@kernel
def _add_margins(
    keys: Indices, pixels: Indices, hits: Scores, rows: Scores, columns: Scores
) -> None:
    pair, low = 0, 2**_CLASS_BITS - 1
    for i in range(len(keys)):
        pair += i > 0 and keys[i] >> _CELL_BITS != keys[i - 1] >> _CELL_BITS
        first, second = keys[i] >> _CLASS_BITS & low, keys[i] & low
        hits[first, pair] += pixels[i] * (first == second)
        rows[first, pair] += pixels[i]
        columns[second, pair] += pixels[i]


def _counted(table: VoteTable) -> Iterator[Indices]:
    """For each rater in turn, the confusion matrices with those who follow."""
    for index in range(len(table.raters) - 1):
        yield table.against(table.votes[index], first_rater=index + 1)


def _multiplied(table: VoteTable) -> Iterator[Indices]:
    """The same as `_counted`."""
    side = table.n_classes
    exact = np.float32 if table.counts.sum() <= 2**24 else np.float64
    labels = np.arange(side, dtype=np.uint8)[:, None]
    for first in range(0, len(table.raters) - 1, _BLOCK_RATERS):
        votes = table.votes[first:]
        block = min(len(votes) - 1, _BLOCK_RATERS)
        sums = np.zeros((block * side, len(votes) * side), exact)
        for start in range(0, table.n_rows, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            gave = (votes[:, None, rows] == labels).astype(exact).reshape(sums.shape[1], -1)
            sums += (gave[: len(sums)] * table.counts[rows].astype(exact)) @ gave.T
        matrices = sums.reshape(block, side, len(votes), side).swapaxes(1, 2)
        for index in range(block):
            yield matrices[index, index + 1 :].astype(np.int64, order="C")
