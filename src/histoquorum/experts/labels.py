"""Targets coded as numbers for the experts to regress on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.experts.arrays import Floats
from histoquorum.metrics.classification import decide


@dataclass(frozen=True)
class Coding:
    """Three or more classes get a column each; two classes share one; so does each label."""

    exclusive: bool  # exactly one column is on in each row
    shares: Floats  # of the training rows, per column

    @property
    def prior(self) -> Floats:
        """What an expert says far from its points."""
        return np.full_like(self.shares, 1 / len(self.shares)) if self.exclusive else self.shares

    def decide(self, scores: Floats) -> NDArray[np.bool_]:
        """The nearest valid code to each row of scores."""
        return decide(scores, self.exclusive)

    def agreement(self, scores: Floats, codes: NDArray[np.bool_]) -> Floats:
        """Per row, whether the class is right, or the share of labels that are."""
        right = self.decide(scores) == codes
        return right.all(axis=-1).astype(float) if self.exclusive else right.mean(axis=-1)


def encode(y: NDArray[Any], n_classes: int) -> tuple[Coding, NDArray[np.bool_]]:
    """Code class indices, or a 0/1 matrix of labels, as (rows, columns)."""
    exclusive = y.ndim == 1 and n_classes > 2
    if y.ndim == 2:
        codes = y != 0
    else:
        codes = y[:, None] == (np.arange(n_classes) if exclusive else np.array([1]))
    return Coding(exclusive, codes.mean(axis=0)), codes
