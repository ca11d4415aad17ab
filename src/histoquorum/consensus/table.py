"""The vote table: how many pixels carry each tuple of labels.

Every consensus and every agreement score depends on the masks only through this table, which
for hand-drawn masks has hundreds of rows where the masks have millions of pixels.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import for_chunks, kernel, over_chunks
from histoquorum.consensus.run_masks import RunMask, joint_edges, on_edges
from histoquorum.consensus.runs import Runs, find_runs
from histoquorum.errors import InputError

ABSTAIN = 255  # the vote of a rater on an ignored pixel
MAX_CLASSES = 255
MAX_RATERS = 1000  # of one image

Labels = NDArray[np.uint8]  # a class index, or ABSTAIN, for each row of a table

_LONG_CHUNK = 2**16
_MAX_MERGED_ROWS = 2**20
_USUAL_ROWS = 2**14


class TooManyValuesError(InputError):
    def __init__(self, index: int) -> None:
        super().__init__(f"Mask {index} has more than {MAX_CLASSES} values, the limit on classes.")
        self.index = index


@dataclass(frozen=True)
class VoteTable:
    """One image's votes. Rows may repeat: nothing computed from a table relies on their merging."""

    votes: NDArray[np.uint8]  # (raters, rows): class indices, or ABSTAIN
    counts: NDArray[np.int64]  # (rows,): pixels
    n_classes: int
    raters: NDArray[np.int64]  # (raters,): each rater's index in the study

    @property
    def n_rows(self) -> int:
        return len(self.counts)

    def keep(self, which: NDArray[np.bool_]) -> "VoteTable":
        """The table of some of the raters."""
        if which.all():
            return self
        return VoteTable(self.votes[which], self.counts, self.n_classes, self.raters[which])

    def among(self, raters: Collection[int | None]) -> "VoteTable":
        """The table of those of these raters that it has."""
        wanted = set(raters)
        which = [rater in wanted for rater in self.raters.tolist()]
        return self if all(which) else self.keep(np.array(which))

    def tally(self, start: int, stop: int) -> NDArray[np.uint16]:
        """The votes for each class in a range of rows, as (classes, rows)."""
        return _tally(self.votes, start, stop, self.n_classes)

    def area(self, labels: Labels) -> NDArray[np.int64]:
        """Pixels per class."""
        return _areas(labels[None], self.counts, self.n_classes)[0]

    def areas(self) -> NDArray[np.int64]:
        """Pixels, as (raters, classes)."""
        return _areas(self.votes, self.counts, self.n_classes)

    def against(self, labels: Labels, first_rater: int = 0) -> NDArray[np.int64]:
        """Each rater's confusion matrix, as (raters, class in `labels`, class the rater gave)."""
        votes = self.votes[first_rater:]
        if self.n_rows <= _LONG_CHUNK:
            return _cross(votes, labels, self.counts, 0, self.n_rows, self.n_classes)
        parts = over_chunks(
            lambda a, b: _cross(votes, labels, self.counts, a, b, self.n_classes),
            self.n_rows,
            _LONG_CHUNK,
        )
        return sum(parts, next(parts))

    def content_order(self) -> NDArray[np.int64]:
        """The raters sorted by what they drew, so that not even rounding depends on their order."""
        whole_maps = np.ascontiguousarray(self.votes).view(f"V{self.n_rows}")[:, 0]
        return np.argsort(whole_maps, kind="stable")


@dataclass(frozen=True)
class RawTable:
    """A table of the masks' own values, before anyone knows which class each stands for."""

    codes: NDArray[np.uint8]  # (raters, rows)
    counts: NDArray[np.int64]
    values: list[NDArray[np.int64]]  # per rater: the values used, ascending
    value_codes: list[NDArray[np.int64]]  # per rater: the code of each of those values

    def pixels(self, rater: int) -> NDArray[np.int64]:
        """How many pixels have each of `values[rater]`."""
        return _areas(self.codes[rater : rater + 1], self.counts, 256)[0, self.value_codes[rater]]


def tabulate(masks: Sequence[NDArray[Any] | RunMask]) -> tuple[RawTable, Runs]:
    """One pass over integer masks of one shape."""
    if len(masks) > MAX_RATERS:
        raise InputError(f"One image has {len(masks)} masks; the limit is {MAX_RATERS}.")
    edges, pieces = _common_runs(masks)
    codes = np.empty((len(masks), len(edges) - 1), np.uint8)
    wide_values: dict[int, NDArray[np.int64]] = {}

    def encode(first: int, last: int) -> None:
        for rater in range(first, last):
            if masks[rater].dtype == np.uint8:
                np.concatenate(pieces[rater], out=codes[rater])
            else:
                wide_values[rater] = _narrow(np.concatenate(pieces[rater]), codes[rater], rater)

    rater_step = max(1, 2**20 // codes.shape[1])
    for_chunks(encode, len(masks), rater_step)
    lengths = edges[1:] - edges[:-1]
    rows, firsts, counts = _merge(codes, lengths, min(len(lengths), _USUAL_ROWS))
    if 2 * _USUAL_ROWS < len(rows) < len(lengths):  # many tuples, but they do repeat
        rows, firsts, counts = _merge(codes, lengths, min(len(lengths), _MAX_MERGED_ROWS))
    if len(rows) == len(lengths):
        codes = codes.take(firsts, axis=1)
    else:  # speckle: merging would cost more than it saves
        rows, counts = np.arange(len(lengths), dtype=np.int32), lengths
    seen = over_chunks(lambda a, b: _codes_seen(codes[a:b]), len(masks), rater_step)
    used = [flags.nonzero()[0] for chunk in seen for flags in chunk]
    values = [wide_values[r][code] if r in wide_values else code for r, code in enumerate(used)]
    return RawTable(codes, counts, values, used), Runs(masks[0].shape, edges, rows)


def assign_classes(
    codes: NDArray[np.uint8],
    value_codes: Sequence[NDArray[np.int64]],
    classes: Sequence[NDArray[Any]],
) -> None:
    """Rewrite `codes` in place: each rater's `value_codes` become that rater's `classes`."""
    for column, old, new in zip(codes, value_codes, classes, strict=True):
        if old.tolist() != new.tolist():
            lookup = np.full(256, ABSTAIN, np.uint8)
            lookup[old] = new
            _translate(column, lookup, column)


def label_values(labels: Labels, values: NDArray[Any], abstained: int) -> NDArray[Any]:
    """Class indices as the classes' `values`, in their type."""
    lookup = np.full(ABSTAIN + 1, abstained, values.dtype)
    lookup[: len(values)] = values
    out = np.empty(len(labels), values.dtype)
    _translate(labels, lookup, out)
    return out


def _common_runs(
    masks: Sequence[NDArray[Any] | RunMask],
) -> tuple[NDArray[np.int64], list[list[NDArray[Any]]]]:
    arrays = [mask for mask in masks if not isinstance(mask, RunMask)]
    if len(arrays) == len(masks):
        return find_runs(arrays)
    coded = [mask if isinstance(mask, RunMask) else RunMask.of_bands([mask]) for mask in masks]
    edges = joint_edges([mask.edges for mask in coded])
    return edges, [[on_edges(mask.edges, mask.values, edges)] for mask in coded]


def _narrow(wide: NDArray[Any], out: NDArray[np.uint8], rater: int) -> NDArray[np.int64]:
    """Write 8-bit codes for wide values into `out`, and return the value of each code."""
    if wide.min() >= 0 and wide.max() < 256:
        out[:] = wide
        return np.arange(256)
    # Photographs fail on the first few runs, before the whole of them is sorted.
    for part in (wide[:_LONG_CHUNK], wide):
        values = np.unique(part)
        if len(values) > 256:
            raise TooManyValuesError(rater)
    out[:] = np.searchsorted(values, wide)
    return values.astype(np.int64)


@kernel
def _merge(
    codes: NDArray[np.uint8], lengths: NDArray[np.int64], capacity: int
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]:
    """Merge equal runs with a hash table: each run's row, each row's first run, and its pixels.

    Stops short at the run that would need more than `capacity` rows.
    """
    n_raters, n_runs = codes.shape
    bits = 4
    while 2**bits < 2 * capacity:
        bits += 1
    slots = np.zeros(2**bits, np.int32)  # a row plus one; 0 is free
    rows = np.empty(n_runs, np.int32)
    firsts = np.empty(capacity, np.int64)
    counts = np.empty(capacity, np.int64)
    tuples = np.empty((capacity, n_raters), np.uint8)
    n_rows = 0
    for run in range(n_runs):
        digest = np.uint64(0)
        for rater in range(n_raters):
            digest = (digest + np.uint64(codes[rater, run])) * np.uint64(0x9E3779B97F4A7C15)
            digest ^= digest >> np.uint64(29)
        slot = np.int64(digest >> np.uint64(64 - bits))
        while True:
            row = slots[slot] - 1
            if row < 0:
                if n_rows == capacity:
                    return rows[:run], firsts, counts
                row = n_rows
                n_rows += 1
                slots[slot], firsts[row], counts[row] = n_rows, run, 0
                for rater in range(n_raters):
                    tuples[row, rater] = codes[rater, run]
                break
            same = True
            for rater in range(n_raters):
                same &= tuples[row, rater] == codes[rater, run]
            if same:
                break
            slot = (slot + 1) & (len(slots) - 1)
        rows[run] = row
        counts[row] += lengths[run]
    return rows, firsts[:n_rows], counts[:n_rows].copy()


@kernel
def _areas(maps: NDArray[np.uint8], counts: NDArray[np.int64], n_classes: int) -> NDArray[np.int64]:
    areas = np.zeros((len(maps), n_classes), np.int64)
    for index in range(len(maps)):
        for i in range(len(counts)):
            if maps[index, i] < n_classes:
                areas[index, maps[index, i]] += counts[i]
    return areas


@kernel
def _codes_seen(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    seen = np.zeros((len(codes), 256), np.uint8)
    for rater in range(len(codes)):
        column, flags = codes[rater], seen[rater]
        for i in range(len(column)):
            flags[column[i]] = 1
    return seen


@kernel
def _translate(column: NDArray[np.uint8], lookup: NDArray[Any], out: NDArray[Any]) -> None:
    for i in range(len(column)):
        out[i] = lookup[column[i]]


@kernel
def _tally(votes: NDArray[np.uint8], start: int, stop: int, n_classes: int) -> NDArray[np.uint16]:
    # Comparing whole vectors once per class beats adding each vote to its class.
    tally = np.zeros((n_classes, stop - start), np.uint16)
    narrow = np.empty(stop - start, np.uint8)  # twice as many of these fit a vector
    for first in range(0, len(votes), 255):
        for k in range(n_classes):
            count, label = tally[k], np.uint8(k)
            narrow.fill(0)
            for rater in range(first, min(first + 255, len(votes))):
                column = votes[rater, start:stop]
                for i in range(len(narrow)):
                    narrow[i] += column[i] == label
            for i in range(len(narrow)):
                count[i] += narrow[i]
    return tally


@kernel
def _cross(
    votes: NDArray[np.uint8],
    labels: Labels,
    counts: NDArray[np.int64],
    start: int,
    stop: int,
    n_classes: int,
) -> NDArray[np.int64]:
    matrices = np.zeros((len(votes), n_classes, n_classes), np.int64)
    reference, pixels = labels[start:stop], counts[start:stop]
    for rater in range(len(votes)):
        column, matrix = votes[rater, start:stop], matrices[rater]
        for i in range(len(column)):
            if column[i] != ABSTAIN and reference[i] != ABSTAIN:
                matrix[reference[i], column[i]] += pixels[i]
    return matrices
