"""Choosing one rater's map per image: SSF, DSF (Akhoondi and Baghshah) and an exact optimum.

Equation numbers are the paper's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from histoquorum.choices import BALANCE_WEIGHT
from histoquorum.consensus.specks import speck_limit
from histoquorum.consensus.table import ABSTAIN, Labels, VoteTable
from histoquorum.consensus.ties import TieRule
from histoquorum.consensus.vote import vote
from histoquorum.errors import InputError

DRAWS_PER_IMAGE = 5


@dataclass(frozen=True)
class Candidates:
    """The usable maps of one image. Of maps with equal scores, the earlier is chosen."""

    raters: NDArray[np.int64]  # (maps,)
    agreement: NDArray[np.float64]  # (maps,): Eq. 5
    shares: NDArray[np.float64]  # (maps, classes): area fractions

    def ranked(self, rule: TieRule) -> "Candidates":
        """The same maps, ordered as their raters are in a tied vote."""
        rarer_classes = -self.shares[:, rule.rarest_first[::-1]].T
        order = np.lexsort((*rarer_classes, -rule.standing_of(self.raters)))
        return Candidates(self.raters[order], self.agreement[order], self.shares[order])

    def without(self, label: int) -> "Candidates":
        """As if no map had that class, which takes it out of the paper's g."""
        return replace(self, shares=self.shares * (np.arange(self.shares.shape[1]) != label))


@dataclass(frozen=True)
class Selection:
    choices: list[int]  # per image, an index into its candidates
    # Per image whose map is not the one closest to the vote, the classes it was chosen for.
    promoted: dict[int, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Balance:
    """Which maps hold enough of which classes to count towards the balance (Eq. 6 and 7)."""

    thresholds: NDArray[np.float64]  # α per class; infinite for a class in no map
    holds: list[NDArray[np.bool_]]  # J, per image as (maps, classes)
    sought: NDArray[np.bool_]  # the classes for which a map may be taken

    @classmethod
    def of(cls, images: Sequence[Candidates], unsought: int | None = None) -> "Balance":
        """The class `unsought` stays in every sum, but is never called scarce."""
        shares = np.concatenate([image.shares for image in images])
        thresholds = np.array([np.median(s[s > 0]) if s.any() else np.inf for s in shares.T])
        present = np.isfinite(thresholds)
        # Eq. 9 would call a lone class scarce, though there is nothing to balance it against.
        sought = present & (np.arange(len(present)) != unsought) & (present.sum() > 1)
        return cls(thresholds, [image.shares >= thresholds for image in images], sought)

    @property
    def present(self) -> NDArray[np.bool_]:
        """The paper's g."""
        return np.isfinite(self.thresholds)

    @property
    def reachable(self) -> NDArray[np.int64]:
        """The highest count that each class could have, were it the only concern."""
        return np.sum([holds.any(axis=0) for holds in self.holds], axis=0)

    def counts(self, choices: Sequence[int]) -> NDArray[np.int64]:
        """N_k, Eq. 8."""
        return np.sum([holds[c] for holds, c in zip(self.holds, choices, strict=True)], axis=0)

    def rewards(self, counts: NDArray[np.int64]) -> NDArray[np.float64]:
        """Q(k) w_k, Eq. 9 and 12; classes at a count of zero share the weight equally."""
        present = self.present
        scarce = self.sought & (counts * (2 * present.sum() - 1) <= counts.sum())
        lacking = self.sought & (counts == 0)
        inverse = lacking * 1.0 if lacking.any() else present / np.maximum(counts, 1)
        return scarce * inverse / (inverse.sum() or 1)


def class_shares(areas: NDArray[np.int64], judged_pixels: int) -> NDArray[np.float64]:
    """Area fractions for balancing. A speck counts as nothing, so it is never promoted."""
    return np.where(areas > speck_limit(judged_pixels), areas / max(judged_pixels, 1), 0.0)


def list_candidates(table: VoteTable) -> Candidates:
    decision = vote(table, TieRule.neutral(table))
    untied = decision.untied_labels
    matches = table.against(untied).trace(axis1=1, axis2=2)
    agreement = matches / max(table.area(untied).sum(), 1)
    areas = table.areas()
    shares = class_shares(areas, int(table.area(decision.labels).sum()))
    order = table.content_order()
    return Candidates(table.raters[order], agreement[order], shares[order])


def chosen_labels(table: VoteTable, rater: int, voted: Labels) -> Labels:
    """A rater's map, with the vote wherever that rater abstains."""
    own = table.votes[np.flatnonzero(table.raters == rater)[0]]
    return np.where(own == ABSTAIN, voted, own)


def select_ssf(images: Sequence[Candidates]) -> Selection:
    """The map closest to the vote."""
    return Selection([int(image.agreement.argmax()) for image in images])


def select_dsf(
    images: Sequence[Candidates],
    weight: float = BALANCE_WEIGHT,
    seed: int = 0,
    unsought: int | None = None,
) -> Selection:
    """Algorithm 1: climb from SSF, rewarding maps that hold the classes now scarce."""
    if not 0 <= weight < math.inf:
        raise InputError(f"The balance weight must be zero or a positive number, not {weight}.")
    balance = Balance.of(images, unsought)
    start = select_ssf(images).choices
    choices, promoted = list(start), {}
    counts = balance.counts(choices)
    rewards = balance.rewards(counts)
    draws = np.random.default_rng(seed).integers(len(images), size=DRAWS_PER_IMAGE * len(images))
    for index in draws.tolist():
        holds = balance.holds[index]
        scores = images[index].agreement + weight * (holds * rewards).sum(axis=1)  # Eq. 11, 13
        best = int(scores.argmax())
        if scores[best] > scores[choices[index]]:
            promoted[index] = np.flatnonzero(holds[best] & (rewards > 0)).tolist()
            counts += holds[best].astype(np.int64) - holds[choices[index]]
            choices[index] = best
            rewards = balance.rewards(counts)
    return Selection(choices, {i: ks for i, ks in promoted.items() if choices[i] != start[i]})


def select_optimal(images: Sequence[Candidates], unsought: int | None = None) -> Selection:
    """Maximise Σ min(N_k, T), then total agreement, where T is Eq. 9's threshold at SSF's total."""
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    balance = Balance.of(images, unsought)
    start = select_ssf(images).choices
    counts = balance.counts(start)
    target = math.ceil(counts.sum() / max(2 * balance.present.sum() - 1, 1))
    if (counts >= np.minimum(balance.reachable, target))[balance.sought].all():
        return Selection(start)

    # The variables: one 0/1 per map, then one capped count per class.
    sizes = [len(image.raters) for image in images]
    offsets = np.cumsum([0, *sizes])
    n_maps, n_classes = offsets[-1], len(counts)
    owner = np.repeat(np.arange(len(images)), sizes)
    one_each = sparse.coo_array(
        (np.ones(n_maps), (owner, np.arange(n_maps))), shape=(len(images), n_maps + n_classes)
    )
    held = np.hstack([np.concatenate(balance.holds).T, -np.eye(n_classes)])
    constraints = [LinearConstraint(one_each, 1, 1), LinearConstraint(held, 0, np.inf)]
    capped = np.r_[np.zeros(n_maps), balance.sought]

    def minimise(cost: NDArray[np.float64]) -> NDArray[np.float64]:
        bounds = Bounds(0, np.where(capped, target, 1))
        options = {"mip_rel_gap": 0}
        return milp(cost, constraints=constraints, integrality=1, bounds=bounds, options=options).x

    constraints.append(LinearConstraint(capped, round(capped @ minimise(-capped)), np.inf))
    # Scaled up past the solver's tolerance; the small second term keeps the order of equal maps.
    loss = [
        1e6 * (i.agreement.max() - i.agreement) + 1e-4 * np.arange(len(i.raters)) for i in images
    ]
    taken = minimise(np.concatenate([*loss, np.zeros(n_classes)]))
    choices = [int(part.argmax()) for part in np.split(taken[:n_maps], offsets[1:-1])]
    needed = balance.sought & (balance.counts(choices) <= target)
    promoted = {
        i: np.flatnonzero(holds[choices[i]] & ~holds[start[i]] & needed).tolist()
        for i, holds in enumerate(balance.holds)
        if choices[i] != start[i]
    }
    return Selection(choices, promoted)
