"""Folds that keep groups whole and classes spread."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from histoquorum.experts.arrays import Indices


def assign_folds(
    y: NDArray[Any], groups: ArrayLike | None, n_folds: int, rng: np.random.Generator
) -> Indices:
    """Each row's fold, from 0. No fold is empty, so there are no more folds than groups.

    `y` holds a class per row, or a 0/1 column per label; then each set of labels is a stratum.
    """
    if y.ndim == 2:
        packed = np.ascontiguousarray(np.packbits(y != 0, axis=1))
        y = packed.view(f"V{packed.shape[1]}").ravel()
    strata = np.unique(y, return_inverse=True)[1]
    if groups is None:
        folds = np.empty(len(y), np.intp)
        folds[np.lexsort((rng.permutation(len(y)), strata))] = np.arange(len(y)) % n_folds
        return folds
    _, group_of, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    # A group's stratum is the commonest among its rows.
    pairs, counts = np.unique(np.stack([group_of, strata]), axis=1, return_counts=True)
    stratum = pairs[1, np.lexsort((counts, pairs[0]))][np.cumsum(np.bincount(pairs[0])) - 1]
    loads = [(0, fold) for fold in range(n_folds)]
    fold_of = np.empty(len(sizes), np.intp)
    for group in np.lexsort((rng.permutation(len(sizes)), -sizes, stratum)):
        load, fold = loads[0]
        fold_of[group] = fold
        heapq.heapreplace(loads, (load + int(sizes[group]), fold))
    return fold_of[group_of]
