"""How well raters agree, as sums over pixels that add up across images."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel, over_chunks
from histoquorum.consensus.pairs import PairCounts
from histoquorum.consensus.table import ABSTAIN, VoteTable
from histoquorum.metrics.confusion import Margins, Scores, accuracy, cohen_kappa, dice, ratio

_MOST_WAITING = 256  # images whose pairs are not yet merged


@dataclass
class Agreement:
    """Agreement over one image or many. A score that is undefined is NaN."""

    n_raters: int
    n_classes: int
    # Each rater's matrix against the vote of the others, whose ties are split evenly.
    against_others: dict[int, NDArray[np.float64]] = field(default_factory=dict)
    # Over pixels with two votes or more: their number, the sum of their shares of agreeing
    # pairs, and the sum of each class's share of their votes.
    fleiss_sums: NDArray[np.float64] = field(init=False)
    _pair_parts: list[PairCounts] = field(default_factory=list, repr=False)
    _waiting: int = field(default=0, repr=False)  # the cells of all parts but the first

    def __post_init__(self) -> None:
        self.fleiss_sums = np.zeros(2 + self.n_classes)

    def add(self, other: "Agreement") -> None:
        parts = self._pair_parts
        parts.append(other.pairs)
        self._waiting = self._waiting + len(parts[-1].keys) if len(parts) > 1 else 0
        if len(parts) > _MOST_WAITING or self._waiting > max(len(parts[0].keys), 2**16):
            self._pair_parts = [self.pairs]
        for rater, matrix in other.against_others.items():
            self.against_others[rater] = self.against_others.get(rater, 0) + matrix
        self.fleiss_sums += other.fleiss_sums

    @property
    def pairs(self) -> PairCounts:
        if len(self._pair_parts) > 1:
            self._pair_parts, self._waiting = [PairCounts.total(self._pair_parts)], 0
        return self._pair_parts[0]

    @property
    def observed(self) -> float:
        """The chance that two raters give a pixel the same class."""
        return float(ratio(self.fleiss_sums[1], self.fleiss_sums[0]))

    @property
    def fleiss_kappa(self) -> float:
        """Fleiss' kappa, allowing the number of raters to vary between pixels."""
        chance = (ratio(self.fleiss_sums[2:], self.fleiss_sums[0]) ** 2).sum()
        return float(ratio(self.observed - chance, 1 - chance))

    @property
    def kappa(self) -> Scores:
        """Cohen's kappa, as (raters, raters)."""
        return self.pairs.square(self.pairs.kappa, range(self.n_raters))

    @property
    def dice(self) -> Scores:
        """Dice, as (raters, raters, classes)."""
        return self.pairs.square(dice(self.pairs.margins), range(self.n_raters))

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
        total = Margins(*(each.sum(axis=0) for each in self.pairs.margins))
        return [] if accuracy(total) == 1 else np.flatnonzero(dice(total) == 1).tolist()

    def twins(self) -> list[tuple[int, int]]:
        """Pairs of raters who never differ, although other pairs do."""
        same = self.pairs.kappa == 1
        return [] if same.all() else [(a, b) for a, b in self.pairs.raters[same].tolist()]

    def outliers(self, fraction: float) -> dict[int, tuple[float, float]]:
        """Raters whose best kappa with anyone is under `fraction` of that among the others.

        Returns those two kappas for each. Raters who agree little have no outliers.
        """
        pairs = replace(self.pairs)  # a copy keeps the scores, so that no image's are stored
        # A kappa is undefined only if both gave one class alone.
        kappas = np.where(np.isnan(pairs.kappa), 1, pairs.kappa)
        if not len(kappas) or kappas.min() >= fraction * max(kappas.max(), 0):
            return {}
        raters = np.array(sorted(self.against_others))
        places = np.searchsorted(raters, pairs.raters)
        best = np.full(len(raters), np.nan)
        for side in places.T:
            np.fmax.at(best, side, kappas)
        suspects = np.flatnonzero(best < fraction * kappas.max(initial=0))
        if not len(suspects):
            return {}
        order = np.argsort(kappas)
        kappas, (first, second) = kappas[order], places[order].T.copy()
        found = {}
        for place in suspects.tolist():
            # The others' median, by stepping over this rater's own places in the order.
            own = np.flatnonzero((first == place) | (second == place))
            if count := len(kappas) - len(own):
                middle = np.array([count - 1, count]) // 2
                skipped = np.searchsorted(own - np.arange(len(own)), middle, side="right")
                usual = float(kappas[middle + skipped].mean())
                if usual >= 0.5 and best[place] < fraction * usual:
                    found[int(raters[place])] = (float(best[place]), usual)
        return found


def measure_agreement(table: VoteTable, n_raters: int) -> Agreement:
    """One image's agreement. The table's raters must be in ascending order."""
    result = Agreement(n_raters, table.n_classes, _pair_parts=[PairCounts.of(table)])
    raters = table.raters.tolist()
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
