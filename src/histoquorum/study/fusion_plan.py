"""Fusing audited images: what is decided over the study, then each image's labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.methods import Combiner, ImageVotes, Method, Selector
from histoquorum.consensus.selection import Balance, Candidates, chosen_labels, class_shares
from histoquorum.consensus.staple import StapleFit, fit_staple, staple_posteriors
from histoquorum.consensus.table import ABSTAIN, Labels, VoteTable
from histoquorum.consensus.ties import TieRule
from histoquorum.consensus.vote import vote_shares
from histoquorum.errors import InputError
from histoquorum.io.classes import ClassSet
from histoquorum.study.audit.one_case import AuditedCase
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.options import FusionOptions
from histoquorum.study.stored_votes import StoredTables, load_table
from histoquorum.study.study import Study


def default_method(classes: ClassSet) -> Method:
    """DSF wherever it has classes to balance. Otherwise the vote is closer to an expert's mask."""
    return Method.DSF if sum(not each.background for each in classes.classes) > 1 else Method.VOTE


def default_reference(classes: ClassSet) -> Method:
    """STAPLE for Gleason studies, as in the DSF paper. In others it grows objects."""
    return Method.STAPLE if classes.graded else Method.VOTE


def resolve_reference(study: Study, option: str | None) -> tuple[Study, Method | None]:
    """`--reference` names a method or else a rater, who then becomes the study's reference."""
    if not option or option.casefold() in list(Method):
        return study, Method(option) if option else None
    try:
        return study.with_reference(option), None
    except InputError as error:
        raise InputError(f"{error} It may also be a method: {', '.join(Method)}.") from None


@dataclass(frozen=True)
class ChosenMap:
    """The map that a selecting method took for one image."""

    rater: int
    agreement: float  # with the vote
    promoted: list[int]  # the scarce classes it was taken for, if not for being closest to the vote


@dataclass(frozen=True)
class CasePlan:
    """An image, with all that its labels depend on in the rest of the study.

    The rule and the fits hold this image's raters alone.
    """

    case: AuditedCase
    rule: TieRule
    choices: dict[Method, ChosenMap]
    study_fit: StapleFit | None
    own_fit: StapleFit | None = None  # once some step has made it


def plan_fusion(
    audited: AuditedStudy,
    cases: Sequence[AuditedCase],
    methods: Collection[Method],
    options: FusionOptions,
) -> tuple[list[CasePlan], Balance]:
    """Take every study-wide statistic from `cases` alone."""
    preferred = audited.study.find_rater(options.prefer)
    prefer = audited.raters.index(preferred) if preferred in audited.raters else None
    rule = TieRule.from_support([case.support for case in cases], len(audited.raters), prefer)
    images = [_open_to_choice(case).ranked(rule) for case in cases]
    balance = Balance.of(images)
    background = None if options.balances_background else audited.classes.background
    # Gleason's background is also benign tissue, so it stays in the paper's sums.
    if background is not None and not audited.classes.graded:
        images = [image.without(background) for image in images]
    choices: list[dict[Method, ChosenMap]] = [{} for _ in cases]
    for method in methods:
        if not isinstance(method.how, Selector):
            continue
        selection = method.how.select(images, options.balance_weight, options.seed, background)
        for i, (image, taken) in enumerate(zip(images, selection.choices, strict=True)):
            rater, agreement = int(image.raters[taken]), float(image.agreement[taken])
            choices[i][method] = ChosenMap(rater, agreement, selection.promoted.get(i, []))
    fit = None
    if any(method.pooled for method in methods):
        tables = StoredTables([(case.stem, case.usable_raters) for case in cases])
        fit = fit_staple(tables, len(audited.raters))
    plans = [
        CasePlan(
            case,
            rule.among(np.array([each.rater for each in case.maps])),
            own,
            fit and fit.among(case.usable_raters),
        )
        for case, own in zip(cases, choices, strict=True)
    ]
    return plans, balance


def _open_to_choice(case: AuditedCase) -> Candidates:
    """A picked map is its image's only candidate, so the others are balanced around it."""
    maps = case.candidates
    if case.picked is None:
        return maps
    if (own := maps.raters == case.picked).any():
        return Candidates(maps.raters[own], maps.agreement[own], maps.shares[own])
    areas = next(each.areas for each in case.maps if each.rater == case.picked)  # it cast no vote
    return Candidates(np.array([case.picked]), np.ones(1), class_shares(areas[None], case.judged))


class CaseFusion:
    """One image's consensus by any planned method, each computed when first asked for."""

    def __init__(self, plan: CasePlan) -> None:
        self.plan = plan
        self.maps: VoteTable = load_table(plan.case.stem)  # with those that cast no vote
        self.table = self.maps.among(plan.case.usable_raters)
        self.votes = ImageVotes(self.table, plan.rule, plan.study_fit, plan.own_fit)

    def labels(self, method: Method) -> Labels:
        """The image's mask: the method's consensus, unless a map was picked to be it."""
        if (picked := self.plan.case.picked) is not None:
            return chosen_labels(self.maps, picked, self.votes.vote.labels)
        return self.consensus(method)

    @property
    def named_reference(self) -> Labels | None:
        """The map of the rater whom the roles make the reference, if this image has one."""
        rater = self.plan.case.reference
        return None if rater is None else self.maps.votes[self.maps.raters == rater][0]

    def shares(self) -> NDArray[np.float32]:
        """Soft labels, as (classes, rows). A picked map has the whole share wherever it votes."""
        return self._under_pick(vote_shares(self.table))

    def reference_shares(self, method: Method) -> NDArray[np.float32]:
        """What to score against, as (classes, rows); all zero where nobody votes.

        Tied classes have equal shares, so other images have no say, unless the method is one that
        looks at the whole study. Two raters have no consensus: each is half of the reference.
        """
        if len(self.table.raters) < 3:
            return self.shares()
        if isinstance(method.how, Combiner):
            return self._under_pick(method.how.combine(self.votes).shares())
        maps, choice = self.plan.case.candidates, self.plan.choices[method]
        closest = maps.raters[maps.agreement == maps.agreement.max()]
        taken = [choice.rater] if choice.promoted else closest.tolist()
        return self._under_pick(self._drawn_by(taken, self.votes.vote.shares()))

    def rater_confusions(self, method: Method) -> NDArray[np.float64]:
        """Each usable map against the reference, as (maps, its class, the map's class).

        Of two raters each is scored against the other, and a lone rater against nothing.
        """
        table = self.table
        if self.plan.case.picked is None and len(table.raters) < 3:
            pair = table.against(table.votes[0], first_rater=1).sum(axis=0, dtype=np.float64)
            return np.array([pair.T, pair])[: len(table.raters)]
        shares = self.reference_shares(method)
        parts = (shares > 0).sum(axis=0)
        sure = np.where(parts == 1, shares.argmax(axis=0), ABSTAIN).astype(np.uint8)
        matrices, tied = table.against(sure).astype(np.float64), np.flatnonzero(parts > 1)
        for label in np.flatnonzero(shares[:, tied].any(axis=1)):
            pixels = shares[label, tied] * table.counts[tied]
            for matrix, votes in zip(matrices, table.votes, strict=True):
                matrix[label] += np.bincount(votes[tied], pixels, ABSTAIN + 1)[: table.n_classes]
        return matrices

    def _under_pick(self, shares: NDArray[np.float32]) -> NDArray[np.float32]:
        picked = self.plan.case.picked
        return shares if picked is None else self._drawn_by([picked], shares)

    def _drawn_by(self, raters: list[int], otherwise: NDArray[np.float32]) -> NDArray[np.float32]:
        own = vote_shares(self.maps.among(raters))
        return np.where(own.any(axis=0), own, otherwise)

    def consensus(self, method: Method) -> Labels:
        if isinstance(method.how, Combiner):
            return method.how.combine(self.votes).labels
        return chosen_labels(self.maps, self.plan.choices[method].rater, self.votes.vote.labels)

    def posteriors(self, method: Method) -> NDArray[np.float32]:
        return staple_posteriors(self.table, self.votes.fit(pooled=method.pooled))
