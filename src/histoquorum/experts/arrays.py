"""Array types and distances shared by the experts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]

_BLOCK_VALUES = 2**22


def blocks(n_rows: int, row_length: int) -> Iterator[slice]:
    """Slices of rows small enough that a matrix over one of them takes a few tens of MB."""
    step = max(256, _BLOCK_VALUES // max(row_length, 1))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def squared_distances(a: Floats, b: Floats) -> Floats:
    """(len(a), len(b)) squared Euclidean distances, by one matrix product."""
    result = a @ b.T  # NumPy halves the work when both are the same array
    result *= -2
    result += np.einsum("ij,ij->i", a, a)[:, None]
    result += np.einsum("ij,ij->i", b, b)
    return np.maximum(result, 0, out=result)


def nearest(rows: Floats, points: Floats, count: int) -> tuple[Indices, Floats]:
    """For each row, the `count` nearest points, nearest first, and their squared distances."""
    count = min(count, len(points))
    which = np.empty((len(rows), count), np.intp)
    how_far = np.empty((len(rows), count), rows.dtype)
    for block in blocks(len(rows), len(points)):
        distances = squared_distances(rows[block], points)
        every = np.arange(len(distances))
        for rank in range(count):  # `count` is small, so repeated minima beat a partition
            which[block, rank] = best = distances.argmin(axis=1)
            how_far[block, rank] = distances[every, best]
            distances[every, best] = np.inf
    return which, how_far


def places_by_value(values: Indices, n_values: int) -> list[Indices]:
    """For each value from 0 to `n_values` − 1, its places in the flattened array, ascending."""
    flat = values.ravel()
    ends = np.cumsum(np.bincount(flat, minlength=n_values))
    return np.split(np.argsort(flat, kind="stable"), ends[:-1])
