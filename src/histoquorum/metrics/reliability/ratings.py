"""Ratings as flat arrays, so that a thousand raters who each saw a few items cost nothing extra.

A rater who rates an item m times still counts once: each of those readings has the weight 1/m.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from histoquorum.metrics.confusion import Scores

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Indices = NDArray[np.int64]
MIN_WITH_LABEL = 4  # clusters; with fewer, an interval of kappa misses more than one time in ten


@dataclass(frozen=True)
class Ratings:
    """One entry per reading, sorted by item and then by rater."""

    items: Indices
    raters: Indices
    values: NDArray[Any]  # class indices, or measurements
    clusters: Indices  # per item: its patient, or else itself
    n_raters: int
    n_classes: int = 0  # 0 for measurements
    positions: Scores | None = None  # per class: its place on an ordered scale
    rounds: Indices | None = None  # per reading: the order of one rater's readings of an item

    def __len__(self) -> int:
        return len(self.items)

    @property
    def n_items(self) -> int:
        return len(self.clusters)

    def keep(self, which: NDArray[np.bool_]) -> Self:
        """Some of the readings. Items and raters keep their numbers."""
        if which.all():
            return self
        return replace(
            self,
            items=self.items[which],
            raters=self.raters[which],
            values=self.values[which],
            rounds=None if self.rounds is None else self.rounds[which],
        )

    def of_raters(self, raters: ArrayLike) -> Self:
        return self.keep(np.isin(self.raters, raters))

    @property
    def centred(self) -> Scores:
        """Measurements, or ordered classes' positions, less their mean: squares stay exact."""
        values = self.values if self.positions is None else self.positions[self.values]
        return values - values.sum() / max(len(self), 1)

    @cached_property
    def opinions(self) -> Indices:
        """Per reading, a number that one rater's readings of one item share."""
        fresh = np.diff(self.items * self.n_raters + self.raters, prepend=-1) != 0
        return np.cumsum(fresh) - 1

    @cached_property
    def weights(self) -> Scores:
        return 1 / np.bincount(self.opinions)[self.opinions]

    @cached_property
    def raters_per_item(self) -> Indices:
        return np.rint(np.bincount(self.items, self.weights, self.n_items)).astype(np.int64)

    @cached_property
    def too_uniform(self) -> bool:
        """Whether too few clusters have any but the commonest class, to say what chance gives."""
        if not self.n_classes:
            return False
        other = self.values != np.bincount(self.values, minlength=1).argmax()
        return bool(
            np.count_nonzero(np.bincount(self.clusters[self.items[other]])) < MIN_WITH_LABEL
        )

    @cached_property
    def repeats(self) -> tuple[Indices, Indices]:
        """Every ordered pair of two readings of one item by one rater."""
        repeated = np.flatnonzero(self.weights < 1)
        first, second = matches(self.opinions[repeated], self.opinions[repeated])
        return repeated[first[first != second]], repeated[second[first != second]]

    @cached_property
    def features(self) -> "csr_array":
        """A row per reading: its class as a one among zeros, or (1, x, x²) of a measurement.

        Every score is a function of sums of these, or of their products between two raters.
        """
        if self.n_classes:
            return rows_of(np.ones((len(self), 1)), self.values, self.n_classes)
        powers = np.tile(np.arange(3, dtype=np.int32), len(self))
        return rows_of(np.vander(self.centred, 3, increasing=True), powers, 3)

    @cached_property
    def tally(self) -> Scores:
        """The sum of `features` over each item's raters; for classes, the votes."""
        return (summing(self.items, self.n_items, self.weights) @ self.features).toarray()


def summing(groups: Indices, n_groups: int, weights: Scores) -> "csr_array":
    """The matrix that adds weighted rows into their groups."""
    return rows_of(weights[:, None], groups, n_groups).T


def rows_of(entries: Scores, columns: NDArray[Any], width: int) -> "csr_array":
    """A sparse matrix that has each row's `entries` in those `columns`."""
    from scipy.sparse import csr_array  # a study of masks uses `Ratings`, but never this

    starts = np.arange(0, entries.size + 1, entries.shape[1], dtype=np.int32)
    parts = entries.ravel(), columns.ravel().astype(np.int32, copy=False), starts
    return csr_array(parts, shape=(len(entries), width))


def matches(keys: Indices, sorted_keys: Indices) -> tuple[Indices, Indices]:
    """Every (i, j) at which `keys[i] == sorted_keys[j]`."""
    starts = np.searchsorted(sorted_keys, keys)
    counts = np.searchsorted(sorted_keys, keys, side="right") - starts
    first = np.repeat(np.arange(len(keys)), counts)
    return first, np.arange(len(first)) + (starts + counts - np.cumsum(counts))[first]
