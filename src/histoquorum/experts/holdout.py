"""Which training rows are held out in turn, to weigh the experts and calibrate them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.experts.arrays import Floats, Indices
from histoquorum.experts.folds import assign_folds
from histoquorum.experts.labels import Targets

_FOLDS = 10
_NEVER = -1  # in place of a fold
# Tenths are held out one after another until they have covered this many rows and groups.
_ENOUGH_ROWS = 1400
_ENOUGH_GROUPS = 30
_MAX_ROWS = 6000


@dataclass(frozen=True)
class Holdout:
    folds: Indices  # of every training row
    rows: Indices  # those that are predicted, each without its fold
    shares_seen: Floats  # per such row, each column's share of the rows outside its fold
    by_group: bool


@dataclass(frozen=True)
class HeldOut:
    """Training rows, each predicted by experts trained and calibrated without it or its group."""

    rows: Indices
    probabilities: Floats


def plan_holdout(
    targets: Targets, groups: NDArray[Any] | None, fresh: Indices, rng: np.random.Generator
) -> Holdout:
    """Hold out whole groups; or single rows, if no class has rows in two groups.

    Only the `fresh` rows are held out: those whose labels did not shape the features.
    """
    y, codes, weights = targets.strata, targets.codes, targets.weights.astype(np.float64)
    if groups is not None and np.isin(groups[fresh], np.delete(groups, fresh)).any():
        groups = None  # the features have learned from those very groups
    folds = np.full(len(y), _NEVER)
    folds[fresh] = assign_folds(y[fresh], None if groups is None else groups[fresh], _FOLDS, rng)
    usable, shares = np.zeros(len(y), bool), np.zeros((_FOLDS, codes.shape[1]))
    for fold in range(folds.max() + 1):
        inside = folds == fold
        if inside.all():
            break
        shares[fold] = np.average(codes[~inside], axis=0, weights=weights[~inside])
        # A class that the other folds lack says nothing about the final model, which has it.
        usable |= inside & np.isin(y, y[~inside]) if y.ndim == 1 else inside
        if usable.sum() >= _ENOUGH_ROWS and (
            groups is None or len(np.unique(groups[usable])) >= _ENOUGH_GROUPS
        ):
            break
    # With one class held out there is nothing to tell apart.
    if groups is not None and not (y[usable] != y[usable][:1]).any():
        return plan_holdout(targets, None, fresh, rng)
    rows = np.sort(rng.permutation(np.flatnonzero(usable))[:_MAX_ROWS])
    return Holdout(folds, rows, shares[folds[rows]], by_group=groups is not None)
