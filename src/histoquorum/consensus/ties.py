"""Turning class scores into labels, with ties settled in a way that ignores the raters' order.

A tie goes to the preferred rater's class, else to the class whose raters agree most with the
others, else to the rarer class, else to the higher one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import for_chunks, kernel, over_chunks
from histoquorum.consensus.table import ABSTAIN, Labels, VoteTable

# Standings are whole numbers, so that their sums are exact in any order.
_FULL_AGREEMENT = 2**40
_PREFERRED = 2**52
_BATCH = 136


@dataclass(frozen=True)
class Support:
    """The sums behind the tie rule, in one image. They add up over images."""

    raters: NDArray[np.int64]
    agreeing: NDArray[np.int64]  # per rater: (pixel, other rater) pairs with the same label
    compared: NDArray[np.int64]  # per rater: all such pairs in which both voted
    class_votes: NDArray[np.int64]


@dataclass(frozen=True)
class TieRule:
    raters: NDArray[np.int64]  # ascending
    standing: NDArray[np.int64]  # per rater; higher wins
    rarest_first: NDArray[np.int64]  # the classes

    @classmethod
    def from_support(
        cls, images: Sequence[Support], n_raters: int, prefer: int | None = None
    ) -> "TieRule":
        """The rule for all the raters of a study."""
        agreeing, compared = np.zeros((2, n_raters), np.int64)
        for image in images:
            agreeing[image.raters] += image.agreeing
            compared[image.raters] += image.compared
        standing = np.rint(agreeing / np.maximum(compared, 1) * _FULL_AGREEMENT).astype(np.int64)
        if prefer is not None:
            standing[prefer] += _PREFERRED
        class_votes = np.sum([image.class_votes for image in images], axis=0)
        classes = np.arange(len(class_votes))
        return cls(np.arange(n_raters), standing, np.lexsort((-classes, class_votes)))

    @classmethod
    def neutral(cls, table: VoteTable) -> "TieRule":
        """A rule for callers that discard the tied rows anyway."""
        return cls(table.raters, 0 * table.raters, np.arange(table.n_classes))

    def among(self, raters: NDArray[np.int64]) -> "TieRule":
        """The part of the rule that some raters need."""
        return TieRule(raters, self.standing_of(raters), self.rarest_first)

    def standing_of(self, raters: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.standing[self.raters.searchsorted(raters)]


@dataclass(frozen=True)
class Labelling:
    labels: Labels
    tied: NDArray[np.bool_]  # the rows that the tie rule settled
    scores: Callable[[int, int], NDArray[Any]]  # as `decide` was given them

    @property
    def untied_labels(self) -> Labels:
        return np.where(self.tied, np.uint8(ABSTAIN), self.labels)

    def shares(self) -> NDArray[np.float32]:
        """As (classes, rows), with no tie rule: the best classes of a row share it equally."""

        def leading(start: int, stop: int) -> NDArray[np.float32]:
            scores = self.scores(start, stop)
            leads = ((scores == scores.max(axis=0)) & (scores > 0)).astype(np.float32)
            return leads / np.maximum(leads.sum(axis=0), 1)

        return np.concatenate(list(over_chunks(leading, len(self.labels))), axis=1)


def measure_support(table: VoteTable) -> Support:
    parts = list(
        over_chunks(
            lambda a, b: _support(table.votes, table.counts, table.tally(a, b), a), table.n_rows
        )
    )
    return Support(table.raters, *(reduce(np.add, each) for each in zip(*parts, strict=True)))


def decide(
    table: VoteTable, scores: Callable[[int, int], NDArray[Any]], rule: TieRule
) -> Labelling:
    """Label each row with its best class, or ABSTAIN where every score is zero.

    `scores(start, stop)` gives the (classes, rows) scores of a range of rows.
    """
    labels = np.empty(table.n_rows, np.uint8)
    tied = np.empty(table.n_rows, np.bool_)
    standing = rule.standing_of(table.raters)
    for_chunks(
        lambda a, b: _decide(
            scores(a, b), table.votes, a, standing, rule.rarest_first, labels[a:b], tied[a:b]
        ),
        table.n_rows,
    )
    return Labelling(labels, tied, scores)


@kernel
def _support(
    votes: NDArray[np.uint8], counts: NDArray[np.int64], tally: NDArray[np.uint16], start: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    n_classes, size = tally.shape
    pixels = counts[start : start + size]
    agreeing, compared = np.zeros(len(votes), np.int64), np.zeros(len(votes), np.int64)
    class_votes = np.zeros(n_classes, np.int64)
    voters = np.zeros(size, np.uint16)
    for k in range(n_classes):
        count, total = tally[k], 0
        for i in range(size):
            voters[i] += count[i]
            total += count[i] * pixels[i]
        class_votes[k] = total
    allies = np.empty(size, np.uint16)
    for rater in range(len(votes)):
        column = votes[rater, start : start + size]
        allies[:] = 0
        for k in range(n_classes):
            count, label = tally[k], np.uint8(k)
            for i in range(size):
                allies[i] |= count[i] * (column[i] == label)
        same, both = 0, 0
        for i in range(size):
            weight = pixels[i] * (allies[i] > 0)
            same += weight * (np.int64(allies[i]) - 1)
            both += weight * (np.int64(voters[i]) - 1)
        agreeing[rater], compared[rater] = same, both
    return agreeing, compared, class_votes


@kernel
def _decide(
    scores: NDArray[Any],
    votes: NDArray[np.uint8],
    start: int,
    standing: NDArray[np.int64],
    rarest_first: NDArray[np.int64],
    labels: Labels,
    tied: NDArray[np.bool_],
) -> None:
    n_classes, size = scores.shape
    top = np.zeros(size, scores.dtype)
    for k in range(n_classes):
        score = scores[k]
        for i in range(size):
            top[i] = max(top[i], score[i])
    leaders = np.zeros(size, np.uint8)
    labels[:] = 0
    for k in range(n_classes):
        score = scores[k]
        for i in range(size):
            leads = np.uint8(score[i] == top[i])
            leaders[i] += leads
            labels[i] |= leads * np.uint8(k)  # right wherever one class leads alone
    ties = np.empty(size, np.uint32)
    n_ties = 0
    for i in range(size):
        tied[i] = (leaders[i] > 1) & (top[i] > 0)
        labels[i] = labels[i] if top[i] > 0 else ABSTAIN
    for i in range(size):
        ties[n_ties] = i
        n_ties += tied[i]

    # A batch of ties at a time keeps their backing in the fastest cache.
    backing = np.empty((n_classes + 1, _BATCH), np.int64)
    best, winners = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64)
    spare = np.uint8(n_classes)  # where abstentions go
    for first in range(0, n_ties, _BATCH):
        batch = ties[first : min(first + _BATCH, n_ties)]
        backing.fill(1)
        best.fill(0)
        for rater in range(len(votes)):
            column, weight = votes[rater, start : start + size], standing[rater]
            for j in range(len(batch)):
                backing[min(column[batch[j]], spare), j] += weight
        for k in rarest_first:
            score, claims = scores[k], backing[k]
            for j in range(len(batch)):
                claims[j] *= score[batch[j]] == top[batch[j]]
            for j in range(len(batch)):
                winners[j] = k if claims[j] > best[j] else winners[j]
                best[j] = max(best[j], claims[j])
        for j in range(len(batch)):
            labels[batch[j]] = winners[j]
