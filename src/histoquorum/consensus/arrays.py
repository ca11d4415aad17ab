"""Fusion of masks held in memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.arguments import checked
from histoquorum.choices import BALANCE_WEIGHT
from histoquorum.consensus import selection
from histoquorum.consensus.agreement import Agreement, measure_agreement
from histoquorum.consensus.encoding import Encoded, Ignore, Masks, StudyMasks, encode
from histoquorum.consensus.methods import Method, Selector
from histoquorum.consensus.simple import SimpleFit, fit_simple
from histoquorum.consensus.staple import (
    MAX_ITERATIONS,
    TOLERANCE,
    StapleFit,
    fit_staple,
    staple_decision,
    staple_posteriors,
)
from histoquorum.consensus.table import ABSTAIN
from histoquorum.consensus.ties import Labelling
from histoquorum.consensus.vote import disagreement, vote, vote_shares
from histoquorum.errors import InputError


class Consensus:
    """A fused mask. Maps other than `labels` are computed when first read."""

    def __init__(
        self, encoded: Encoded, decision: Labelling, undecided: int | None = None, image: int = 0
    ) -> None:
        self._encoded, self._image, self._decision = encoded, image, decision
        self._table, self._runs = encoded.tables[image], encoded.runs[image]
        values = encoded.values(decision.labels)
        if undecided is not None:
            if undecided in encoded.classes.tolist():
                raise InputError(f"undecided={undecided} is also a class. Use a free value.")
            values = values.astype(np.result_type(values, np.min_scalar_type(undecided)))
            values[decision.tied] = undecided
        self.labels: NDArray[Any] = self._runs.paint(values)
        self.classes: NDArray[Any] = encoded.classes

    def __repr__(self) -> str:
        facts = f"shape={self.labels.shape}, classes={self.classes.tolist()}"
        return f"{type(self).__name__}({facts}, tied_share={self.tied_share:.3g})"

    @cached_property
    def tied_share(self) -> float:
        """The share of the pixels with a vote that the tie rule settled."""
        counts, decision = self._table.counts, self._decision
        return float(counts[decision.tied].sum() / max(counts[decision.labels != ABSTAIN].sum(), 1))

    @cached_property
    def shares(self) -> NDArray[np.float32]:
        """Each class's share of the votes, as (classes, *shape)."""
        return self._encoded.paint_planes(vote_shares(self._table), self._image)

    @cached_property
    def disagreement(self) -> NDArray[np.float32]:
        """Per pixel, the share of the votes that did not go to the leading class."""
        return self._runs.paint(disagreement(self._table))


class StapleConsensus(Consensus):
    """Also `matrices[rater, said, truth]`, the `prior`, `iterations` and `converged`."""

    def __init__(
        self,
        encoded: Encoded,
        decision: Labelling,
        undecided: int | None,
        image: int,
        fit: StapleFit,
    ) -> None:
        super().__init__(encoded, decision, undecided, image)
        self._fit = fit.among(self._table.raters)
        self.matrices, self.prior = fit.matrices, fit.prior
        self.iterations, self.converged = fit.iterations, fit.converged

    @cached_property
    def posteriors(self) -> NDArray[np.float32]:
        """The probability of each class, as (classes, *shape)."""
        return self._encoded.paint_planes(staple_posteriors(self._table, self._fit), self._image)


class SimpleConsensus(Consensus):
    """Also each rater's final `weights`, zero if dropped, and `converged`."""

    def __init__(self, encoded: Encoded, fit: SimpleFit, undecided: int | None) -> None:
        super().__init__(encoded, fit.decision, undecided)
        self.weights = np.zeros(encoded.n_raters)
        self.weights[self._table.raters] = fit.weights
        self.converged = fit.converged


@dataclass(frozen=True)
class SelectedMaps:
    labels: list[NDArray[Any]]  # per image
    raters: list[int]  # per image, the position of the chosen rater
    classes: NDArray[Any]
    thresholds: NDArray[np.float64]  # per class, the area fraction at which a map counts (α)
    counts: NDArray[np.int64]  # per class, the chosen maps that count (N)
    reachable: NDArray[np.int64]  # per class, the images in which some map counts


@checked
def majority_vote(
    masks: Masks, *, ignore: Ignore = None, prefer: int | None = None, undecided: int | None = None
) -> Consensus:
    """Give each pixel the class with the most votes.

    A tie goes to the preferred rater's class, else to the class whose raters agree most with the
    others, else to the rarer class.

    Parameters
    ----------
    masks
        One integer array for each rater, all of one shape, 2-D or 3-D. A list, or a dict by rater.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.
    prefer
        The position of the rater whose class wins ties.
    undecided
        A value to write on tied pixels, in place of settling them.

    Returns
    -------
    Consensus
        The fused `labels`, the `classes`, the `tied_share` of the pixels, and maps of the
        `shares` of the votes and of the `disagreement`.

    Examples
    --------
    >>> masks = np.array([[[0, 1, 1, 1]], [[0, 1, 1, 0]], [[0, 0, 1, 0]]])  # three raters
    >>> hq.majority_vote(masks).labels.tolist()
    [[0, 1, 1, 0]]
    """
    encoded = encode([masks], ignore)
    return Consensus(encoded, vote(encoded.tables[0], encoded.tie_rule(prefer)), undecided)


@checked
def soft_labels(masks: Masks, *, ignore: Ignore = None) -> NDArray[np.float32]:
    """Each class's share of the votes: a map for each class, in ascending order of value.

    Parameters
    ----------
    masks
        One integer array for each rater, all of one shape, 2-D or 3-D. A list, or a dict by rater.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.

    Examples
    --------
    >>> hq.soft_labels(np.array([[[0, 1, 1]], [[0, 0, 1]]]))[1].tolist()  # of class 1
    [[0.0, 0.5, 1.0]]
    """
    encoded = encode([masks], ignore)
    return encoded.paint_planes(vote_shares(encoded.tables[0]))


@checked
def staple(
    masks: Masks,
    *,
    ignore: Ignore = None,
    prefer: int | None = None,
    undecided: int | None = None,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> StapleConsensus:
    """Estimate the true mask and each rater's errors together.

    This is multi-label STAPLE: Simultaneous Truth and Performance Level Estimation (Warfield, Zou
    and Wells 2004).

    Parameters
    ----------
    masks
        One integer array for each rater, all of one shape, 2-D or 3-D. A list, or a dict by rater.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.
    prefer
        The position of the rater whose class wins ties.
    undecided
        A value to write on tied pixels, in place of settling them.
    tolerance
        Stop when no entry of a rater's confusion matrix moves by this much.
    max_iterations
        Or stop after this many rounds.

    Returns
    -------
    StapleConsensus
        As from `majority_vote`, with each class's `posteriors` and the raters' confusion
        `matrices[rater, said, truth]`.

    Examples
    --------
    >>> masks = np.array([[[0, 1, 1, 1]], [[0, 1, 1, 0]], [[0, 0, 1, 0]]])  # three raters
    >>> found = hq.staple(masks)
    >>> found.labels.tolist(), found.matrices.shape
    ([[0, 1, 1, 0]], (3, 2, 2))
    """
    return study_staple(
        [masks],
        ignore=ignore,
        prefer=prefer,
        undecided=undecided,
        tolerance=tolerance,
        max_iterations=max_iterations,
    )[0]


@checked
def study_staple(
    study: StudyMasks,
    *,
    ignore: Ignore = None,
    prefer: int | None = None,
    undecided: int | None = None,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> list[StapleConsensus]:
    """STAPLE with one matrix per rater over all the images; a result for each image.

    Parameters
    ----------
    study
        For each image, its masks in one order of the raters, with None where one is missing.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.
    prefer
        The position of the rater whose class wins ties.
    undecided
        A value to write on tied pixels, in place of settling them.
    tolerance
        Stop when no entry of a rater's confusion matrix moves by this much.
    max_iterations
        Or stop after this many rounds.

    Examples
    --------
    >>> masks = np.array([[[0, 1, 1, 1]], [[0, 1, 1, 0]], [[0, 0, 1, 0]]])  # three raters
    >>> study = [masks, [masks[0], masks[0], None]]
    >>> [each.labels.tolist() for each in hq.study_staple(study)]
    [[[0, 1, 1, 0]], [[0, 1, 1, 1]]]
    """
    encoded = encode(study, ignore)
    rule = encoded.tie_rule(prefer)
    fit = fit_staple(
        encoded.tables, encoded.n_raters, tolerance=tolerance, max_iterations=max_iterations
    )
    decisions = (staple_decision(table, fit.among(table.raters), rule) for table in encoded.tables)
    return [
        StapleConsensus(encoded, decision, undecided, image, fit)
        for image, decision in enumerate(decisions)
    ]


@checked
def simple(
    masks: Masks,
    *,
    ignore: Ignore = None,
    prefer: int | None = None,
    undecided: int | None = None,
    strictness: float = 1.0,
) -> SimpleConsensus:
    """Repeat a vote in which each rater counts by their mean Dice with the last result.

    This is SIMPLE: the Selective and Iterative Method for Performance Level Estimation (Langerak
    et al. 2010).

    Parameters
    ----------
    masks
        One integer array for each rater, all of one shape, 2-D or 3-D. A list, or a dict by rater.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.
    prefer
        The position of the rater whose class wins ties.
    undecided
        A value to write on tied pixels, in place of settling them.
    strictness
        Raters who are this many standard deviations below the mean get no vote.

    Returns
    -------
    SimpleConsensus
        As from `majority_vote`, with each rater's `weights`.

    Examples
    --------
    >>> masks = np.array([[[0, 1, 1, 1]], [[0, 1, 1, 0]], [[0, 0, 1, 0]]])  # three raters
    >>> hq.simple([*masks, 1 - masks[1]]).weights[3].item()  # the fourth is always wrong
    0.0
    """
    encoded = encode([masks], ignore)
    fit = fit_simple(encoded.tables[0], encoded.tie_rule(prefer), strictness=strictness)
    return SimpleConsensus(encoded, fit, undecided)


@checked
def select_maps(
    study: StudyMasks,
    *,
    method: str = Method.DSF,
    ignore: Ignore = None,
    prefer: int | None = None,
    balance_weight: float = BALANCE_WEIGHT,
    seed: int = 0,
) -> SelectedMaps:
    """Choose one rater's mask for each image.

    Parameters
    ----------
    study
        For each image, its masks in one order of the raters, with None where one is missing.
    method
        "ssf", the static score function, takes the mask that is closest to the vote. "dsf", the
        dynamic score function, also favours classes that are scarce in the study so far.
        "optimal" has the aim of "dsf", and solves it exactly.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.
    prefer
        The position of the rater whose class wins ties.
    balance_weight
        How strongly scarce classes are favoured.
    seed
        For the random draws of "dsf".

    Returns
    -------
    SelectedMaps
        For each image, its `labels` and the position of the chosen rater, in `raters`.

    Examples
    --------
    >>> masks = np.array([[[0, 1, 1, 1]], [[0, 1, 1, 0]], [[0, 0, 1, 0]]])  # three raters
    >>> hq.select_maps([masks], method="ssf").raters
    [1]
    """
    encoded = encode(study, ignore)
    rule = encoded.tie_rule(prefer)
    images = [selection.list_candidates(table).ranked(rule) for table in encoded.tables]
    if not isinstance(how := Method(method).how, Selector):
        raise InputError(f"{method} does not select a map. Use dsf, ssf or optimal.")
    choices = how.select(images, balance_weight, seed, None).choices
    raters = [int(image.raters[choice]) for image, choice in zip(images, choices, strict=True)]
    labels = [
        encoded.paint(selection.chosen_labels(table, rater, vote(table, rule).labels), image)
        for image, (table, rater) in enumerate(zip(encoded.tables, raters, strict=True))
    ]
    balance = selection.Balance.of(images)
    counts = balance.counts(choices)
    return SelectedMaps(
        labels, raters, encoded.classes, balance.thresholds, counts, balance.reachable
    )


@checked
def rater_agreement(masks: Masks, *, ignore: Ignore = None) -> Agreement:
    """Pairwise kappa and Dice, Fleiss' kappa, and each rater against the vote of the others.

    Parameters
    ----------
    masks
        One integer array for each rater, all of one shape, 2-D or 3-D. A list, or a dict by rater.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.

    Returns
    -------
    Agreement
        `kappa` and `dice` for each pair, `fleiss_kappa`, `kappa_with_others` and
        `confusion_with_others`.

    Examples
    --------
    >>> masks = np.array([[[0, 1, 1, 1]], [[0, 1, 1, 0]], [[0, 0, 1, 0]]])  # three raters
    >>> hq.rater_agreement(masks).kappa[0, 1].item()
    0.5
    """
    encoded = encode([masks], ignore)
    return measure_agreement(encoded.tables[0], encoded.n_raters)
