"""How well raters agree, as sums over pixels that add up across images."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel, over_chunks
from histoquorum.consensus.table import ABSTAIN, VoteTable
from histoquorum.metrics.confusion import Scores, accuracy, cohen_kappa, dice, ratio


@dataclass
class Agreement:
    """Agreement over one image or many. A score that is undefined is NaN."""

    n_raters: int
    n_classes: int
    # The confusion matrix of each pair that shares pixels, keyed (lower rater, higher rater).
    pairs: dict[tuple[int, int], NDArray[np.int64]] = field(default_factory=dict)
    # Each rater's matrix against the vote of the others, whose ties are split evenly.
    against_others: dict[int, NDArray[np.float64]] = field(default_factory=dict)
    # Over pixels with two votes or more: their number, the sum of their shares of agreeing
    # pairs, and the sum of each class's share of their votes.
    fleiss_sums: NDArray[np.float64] = field(init=False)

    def __post_init__(self) -> None:
        self.fleiss_sums = np.zeros(2 + self.n_classes)

    def add(self, other: "Agreement") -> None:
        for pair, counts in other.pairs.items():
            self.pairs[pair] = self.pairs.get(pair, 0) + counts
        for rater, matrix in other.against_others.items():
            self.against_others[rater] = self.against_others.get(rater, 0) + matrix
        self.fleiss_sums += other.fleiss_sums

    @property
    def observed(self) -> float:
        """The chance that two raters give a pixel the same class."""
        return float(ratio(self.fleiss_sums[1], self.fleiss_sums[0]))

    @property
    def fleiss_kappa(self) -> float:
        """Fleiss' kappa, allowing the number of raters to vary between pixels."""
        chance = np.sum(ratio(self.fleiss_sums[2:], self.fleiss_sums[0]) ** 2)
        return float(ratio(self.observed - chance, 1 - chance))

    @property
    def kappa(self) -> Scores:
        """Cohen's kappa, as (raters, raters)."""
        return self._square(cohen_kappa(self._pair_matrices()))

    @property
    def dice(self) -> Scores:
        """Dice, as (raters, raters, classes)."""
        return self._square(dice(self._pair_matrices()))

    @property
    def confusion_with_others(self) -> Scores:
        """Pixels, as (raters, class by the vote of the others, class the rater gave)."""
        none = np.zeros((self.n_classes, self.n_classes))
        return np.array([self.against_others.get(r, none) for r in range(self.n_raters)])

    @property
    def kappa_with_others(self) -> Scores:
        return cohen_kappa(self.confusion_with_others)

    def identical_classes(self) -> list[int]:
        """Classes on which no two raters ever differ, although they do differ elsewhere."""
        total = self._pair_matrices().sum(axis=0)
        if np.trace(total) == total.sum():
            return []
        return np.flatnonzero(dice(total) == 1).tolist()

    def twins(self) -> list[tuple[int, int]]:
        """Pairs of raters who never differ, although other pairs do."""
        same = cohen_kappa(self._pair_matrices()) == 1
        return [] if same.all() else [p for p, twin in zip(self.pairs, same, strict=True) if twin]

    def outliers(self, fraction: float) -> dict[int, tuple[float, float]]:
        """Raters whose best kappa with anyone is under `fraction` of that among the others.

        Returns those two kappas for each. Raters who agree little have no outliers.
        """
        matrices = self._pair_matrices()
        kappas = np.where(accuracy(matrices) == 1, 1, cohen_kappa(matrices))
        pairs = np.array(list(self.pairs), np.int64).reshape(-1, 2)
        found = {}
        for rater in np.unique(pairs).tolist():
            own = (pairs == rater).any(axis=1)
            best = float(kappas[own].max())
            usual = math.nan if own.all() else float(np.median(kappas[~own]))
            if usual >= 0.5 and best < fraction * usual:
                found[rater] = (best, usual)
        return found

    def _pair_matrices(self) -> NDArray[np.int64]:
        return np.array(list(self.pairs.values())).reshape(-1, self.n_classes, self.n_classes)

    def _square(self, scores: Scores) -> Scores:
        square = np.full((self.n_raters, self.n_raters, *scores.shape[1:]), np.nan)
        for (a, b), score in zip(self.pairs, scores, strict=True):
            square[a, b] = square[b, a] = score
        return square


def measure_agreement(table: VoteTable, n_raters: int) -> Agreement:
    """One image's agreement. The table's raters must be in ascending order."""
    result = Agreement(n_raters, table.n_classes)
    raters = table.raters.tolist()
    for index, rater in enumerate(raters[:-1]):
        matrices = table.against(table.votes[index], first_rater=index + 1)
        for other, matrix in zip(raters[index + 1 :], matrices, strict=True):
            if matrix.any():
                result.pairs[rater, other] = matrix
    with_others = np.zeros((len(raters), table.n_classes, table.n_classes))
    for part, sums in over_chunks(
        lambda a, b: _leave_one_out(table.votes, table.counts, table.tally(a, b), a), table.n_rows
    ):
        with_others += part
        result.fleiss_sums += sums
    result.against_others = dict(zip(raters, with_others, strict=True))
    return result


@kernel
def _leave_one_out(
    votes: NDArray[np.uint8], counts: NDArray[np.int64], tally: NDArray[np.uint16], start: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    n_classes, size = tally.shape
    matrices = np.zeros((len(votes), n_classes, n_classes))
    fleiss = np.zeros(2 + n_classes)
    leaders, seconds = np.empty(n_classes, np.int64), np.empty(n_classes, np.int64)
    for i in range(size):
        voters, top, agreeing = 0, 0, 0
        for k in range(n_classes):
            count = tally[k, i] + 0  # widened
            voters += count
            top = max(top, count)
            agreeing += count * (count - 1)
        if voters < 2:
            continue
        pixels = float(counts[start + i])
        fleiss[0] += pixels
        fleiss[1] += pixels * agreeing / (voters * (voters - 1))
        n_leaders, n_seconds = 0, 0
        for k in range(n_classes):
            fleiss[2 + k] += pixels * tally[k, i] / voters
            leaders[n_leaders], seconds[n_seconds] = k, k
            n_leaders += tally[k, i] == top
            n_seconds += tally[k, i] == top - 1
        for rater in range(len(votes)):
            said = votes[rater, start + i]
            if said == ABSTAIN:
                continue
            leads = tally[said, i] == top
            if leads and n_leaders == 1:  # without this vote, the runners-up draw level
                share = pixels / (1 + n_seconds)
                matrices[rater, said, said] += share
                for j in range(n_seconds):
                    matrices[rater, seconds[j], said] += share
            else:
                share = pixels / (n_leaders - leads)
                for j in range(n_leaders):
                    if leaders[j] != said:
                        matrices[rater, leaders[j], said] += share
    return matrices, fleiss
