"""Scores of predicted probabilities, for exclusive classes or for several labels a picture."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.metrics.confusion import Scores, confusion_matrix, mean_defined, ratio, recall

Flags = NDArray[np.bool_]

CALIBRATION_BINS = 15
_RAREST = 1e-9


def auc(positive: Flags, scores: NDArray[Any]) -> Scores:
    """Per column, the chance that a positive outscores a negative, ties counting half."""
    from scipy.stats import rankdata  # slow to import, and prediction does not need it

    found = positive.sum(axis=0)
    wins = (rankdata(scores, axis=0) * positive).sum(axis=0) - found * (found + 1) / 2
    return ratio(wins, found * (len(positive) - found))


@dataclass(frozen=True)
class Outcome:
    """(pictures, labels) truth and probabilities; `exclusive` if each picture has one label."""

    truth: Flags
    probabilities: NDArray[Any]
    exclusive: bool
    shares: Scores | None = None  # see `decide`

    @cached_property
    def predicted(self) -> Flags:
        return decide(self.probabilities, self.exclusive, self.shares)

    @cached_property
    def right(self) -> Flags:
        """(pictures, decisions): one decision a picture, or one a label."""
        same = self.predicted == self.truth
        return same.all(axis=1, keepdims=True) if self.exclusive else same

    @property
    def confidence(self) -> Scores:
        """The probability given to each decision."""
        return decision_confidence(self.probabilities, self.exclusive, self.shares)

    def accuracy(self) -> float:
        return float(self.right.mean())

    def label_matrices(self) -> NDArray[np.int64]:
        """(labels, 2, 2) one-vs-rest counts."""
        pairs = zip(self.truth.T, self.predicted.T, strict=True)
        return np.stack([confusion_matrix(truth, predicted, 2) for truth, predicted in pairs])

    def class_matrix(self) -> NDArray[np.int64]:
        """True class by predicted class; for exclusive labels."""
        classes = self.truth.argmax(axis=1), self.predicted.argmax(axis=1)
        return confusion_matrix(*classes, self.truth.shape[1])

    def balanced_accuracy(self) -> float:
        """Mean recall of the classes; with several labels, of each one's presence and absence."""
        recalls = recall(self.class_matrix() if self.exclusive else self.label_matrices())
        return float(mean_defined(mean_defined(recalls).ravel()))

    def guessing(self) -> float:
        """The balanced accuracy of any guess."""
        return 1 / max(int(self.truth.any(axis=0).sum()), 2) if self.exclusive else 0.5

    def beats_guessing(self) -> bool:
        """By two standard errors of a guess, and by a tenth of the way from it to no mistake."""
        counts, chance = self.truth.sum(axis=0), self.guessing()
        counts = counts if self.exclusive else np.r_[counts, len(self.truth) - counts]
        counts = counts[counts > 0]
        error = np.sqrt((chance * (1 - chance) / counts).sum()) / len(counts)
        return bool(self.balanced_accuracy() - chance > max(2 * error, (1 - chance) / 10))

    def mean_auc(self) -> float:
        return float(mean_defined(self.label_aucs()))

    def label_aucs(self) -> Scores:
        return auc(self.truth, self.probabilities)

    def one_vs_rest_by_fold(self, folds: NDArray[np.intp]) -> Scores:
        """(folds, labels) accuracy of each label against the rest."""
        same = self.predicted == self.truth
        return np.stack([same[folds == fold].mean(axis=0) for fold in np.unique(folds)])

    def reliability(self) -> tuple[Scores, Scores, Scores]:
        """In equal bins of confidence: the decisions, their mean confidence and their accuracy."""
        confidence = self.confidence.ravel()
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        counts, sure, right = (
            np.bincount(bins, weights, CALIBRATION_BINS).astype(float)
            for weights in (None, confidence, self.right.ravel())
        )
        return counts, ratio(sure, counts), ratio(right, counts)

    def calibration_error(self) -> float:
        """Expected calibration error: the mean gap between confidence and accuracy by bin."""
        counts, confidence, accuracy = self.reliability()
        return float(np.nansum(counts * np.abs(confidence - accuracy)) / counts.sum())

    def accuracy_after_referral(self, doubt: NDArray[Any], shares: NDArray[Any]) -> Scores:
        """Accuracy on what is left when each share of the most doubted pictures is handed over."""
        running = np.cumsum(self.right.mean(axis=1)[np.argsort(doubt, kind="stable")])
        left = np.maximum(np.round(len(doubt) * (1 - shares)).astype(int), 1)
        return running[left - 1] / left

    def mistakes(self, label: int) -> NDArray[np.intp]:
        """The pictures of a class that got another, the most confident first.

        With several labels a picture, those where this label was missed or wrongly given.
        """
        column = 0 if self.exclusive else label
        wrong = ~self.right[:, column]
        found = np.flatnonzero(wrong & self.truth[:, label] if self.exclusive else wrong)
        return found[np.argsort(-self.confidence[found, column], kind="stable")]

    def recalls(self) -> Scores:
        """For each label, the share of its pictures that were given it."""
        return ratio((self.truth & self.predicted).sum(axis=0), self.truth.sum(axis=0))

    def precisions(self) -> Scores:
        """For each label, the share of the pictures given it that have it."""
        return ratio((self.truth & self.predicted).sum(axis=0), self.predicted.sum(axis=0))

    def weakest(self) -> int | None:
        """The label that is found least often, unless none is ever missed."""
        recalls = np.nan_to_num(self.recalls(), nan=1)
        return int(recalls.argmin()) if recalls.min() < 1 else None

    def majority(self) -> "Outcome":
        """Always giving the answer that is commonest among these same pictures."""
        shares = np.broadcast_to(self.truth.mean(axis=0), self.truth.shape)
        return Outcome(self.truth, shares, self.exclusive)


def decide(probabilities: NDArray[Any], exclusive: bool, shares: Scores | None = None) -> Flags:
    """Along the last axis, mark the likeliest class, or each label that is likelier than not.

    Given the labels' `shares` in training, decide as if they had been equally common.
    """
    if not exclusive:
        # A label that training had always, or never, has nothing to be balanced with.
        usual = 0.5 if shares is None else np.where((shares > 0) & (shares < 1), shares, 0.5)
        return probabilities > usual
    odds = probabilities if shares is None else probabilities / np.maximum(shares, _RAREST)
    return np.arange(odds.shape[-1]) == odds.argmax(axis=-1)[..., None]


def decision_confidence(
    probabilities: NDArray[Any], exclusive: bool, shares: Scores | None = None
) -> Scores:
    """(pictures, decisions): the chosen class's probability, or each label's yes or no."""
    chosen = decide(probabilities, exclusive, shares)
    if exclusive:
        return (probabilities * chosen).sum(axis=1, keepdims=True)
    return np.where(chosen, probabilities, 1 - probabilities)
