"""Scores of a confusion matrix, whose rows are the reference and columns the other party.

Each function takes (..., K, K) counts and scores every matrix. What is undefined is NaN.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Scores = NDArray[np.float64]


class Margins(NamedTuple):
    """All that most scores need of a matrix, each as (..., K). They take this in its place."""

    hits: Scores
    rows: Scores
    columns: Scores

    @classmethod
    def of(cls, stacked: ArrayLike) -> "Margins":
        """From what `margins_of` gives."""
        array = np.asarray(stacked, np.float64)
        return cls(array[..., 0, :], array[..., 1, :], array[..., 2, :])


def margins_of(matrix: ArrayLike) -> Scores:
    """As (..., 3, K), which is small enough to keep for each image, and adds up as matrices do."""
    return np.concatenate([part[..., None, :] for part in _parts(matrix)], axis=-2)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Scores:
    """Elementwise division, NaN where the denominator is zero."""
    below = np.asarray(denominator, dtype=np.float64)
    return np.asarray(numerator, dtype=np.float64) / np.where(below == 0, np.nan, below)


def mean_defined(values: ArrayLike, axis: int = -1) -> Scores:
    """The mean of the values that are not NaN."""
    array = np.asarray(values, dtype=np.float64)
    return ratio(np.nansum(array, axis=axis), np.sum(~np.isnan(array), axis=axis))


def confusion_matrix(
    reference: ArrayLike, other: ArrayLike, n_classes: int, weights: ArrayLike | None = None
) -> NDArray[np.int64]:
    """Count pairs of class indices, leaving out pairs with an index of `n_classes` or more."""
    side = n_classes + 1
    rows, columns = (
        np.minimum(np.asarray(labels, dtype=np.intp).ravel(), n_classes)
        for labels in (reference, other)
    )
    flat_weights = None if weights is None else np.asarray(weights).ravel()
    counts = np.bincount(rows * side + columns, weights=flat_weights, minlength=side * side)
    return counts.reshape(side, side)[:-1, :-1].astype(np.int64)


def _parts(matrix: ArrayLike) -> tuple[Scores, Scores, Scores]:
    if isinstance(matrix, Margins):
        return matrix
    counts = np.asarray(matrix, dtype=np.float64)
    return counts.diagonal(0, -2, -1), counts.sum(axis=-1), counts.sum(axis=-2)


def accuracy(matrix: ArrayLike) -> Scores:
    hits, rows, _ = _parts(matrix)
    return ratio(hits.sum(axis=-1), rows.sum(axis=-1))


def recall(matrix: ArrayLike) -> Scores:
    """Per class, the share of the reference that was matched."""
    hits, rows, _ = _parts(matrix)
    return ratio(hits, rows)


def dice(matrix: ArrayLike) -> Scores:
    """Per class, 2|A ∩ B| / (|A| + |B|), which is also F1."""
    hits, rows, columns = _parts(matrix)
    return ratio(2 * hits, rows + columns)


def cohen_kappa(matrix: ArrayLike) -> Scores:
    """(observed − chance) / (1 − chance), with chance from each party's own class shares."""
    hits, rows, columns = _parts(matrix)
    total = rows.sum(axis=-1)
    chance = (rows * columns).sum(axis=-1)
    return ratio(hits.sum(axis=-1) * total - chance, total * total - chance)


def precision(matrix: ArrayLike) -> Scores:
    """Per class, the share of the other party's pixels that the reference confirms."""
    hits, _, columns = _parts(matrix)
    return ratio(hits, columns)


def iou(matrix: ArrayLike) -> Scores:
    """Per class, the intersection over the union."""
    hits, rows, columns = _parts(matrix)
    return ratio(hits, rows + columns - hits)


def weighted_kappa(matrix: ArrayLike, cost: Scores | None = None) -> Scores:
    """Kappa for ordered classes. By default, an error costs the square of its distance."""
    _, rows, columns = _parts(matrix)
    if cost is None:
        ranks = np.arange(rows.shape[-1], dtype=np.float64)
        cost = (ranks[:, None] - ranks) ** 2
    observed = (cost * np.asarray(matrix, np.float64)).sum(axis=(-2, -1))
    return 1 - ratio(observed * rows.sum(axis=-1), ((rows @ cost) * columns).sum(axis=-1))
