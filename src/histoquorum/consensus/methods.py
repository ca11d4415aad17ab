"""The table of fusion methods. A new one needs its own file, and a line in `Method`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

from histoquorum.choices import Choice
from histoquorum.consensus.selection import (
    Candidates,
    Selection,
    select_dsf,
    select_optimal,
    select_ssf,
)
from histoquorum.consensus.simple import fit_simple
from histoquorum.consensus.staple import StapleFit, fit_one_image, staple_decision
from histoquorum.consensus.table import VoteTable
from histoquorum.consensus.ties import Labelling, TieRule
from histoquorum.consensus.vote import vote


@dataclass(frozen=True)
class ImageVotes:
    """One image's votes, and what several methods compute from them, each when first asked for."""

    table: VoteTable
    rule: TieRule
    study_fit: StapleFit | None = None  # `among` these raters; only if a method is `pooled`
    known_fit: StapleFit | None = None  # `own_fit`, if an earlier step made it

    @cached_property
    def vote(self) -> Labelling:
        return vote(self.table, self.rule)

    @cached_property
    def own_fit(self) -> StapleFit:
        return self.known_fit or fit_one_image(self.table)

    def fit(self, *, pooled: bool) -> StapleFit:
        return (pooled and self.study_fit) or self.own_fit

    def staple(self, *, pooled: bool = False) -> Labelling:
        return staple_decision(self.table, self.fit(pooled=pooled), self.rule)


@dataclass(frozen=True)
class Combiner:
    """A method that combines the raters' maps pixel by pixel."""

    label: str
    combine: Callable[[ImageVotes], Labelling]
    pooled: bool = False  # it needs STAPLE fitted to the whole study


@dataclass(frozen=True)
class Selector:
    """A method that takes one rater's map whole. `select` has the arguments of `select_dsf`."""

    label: str
    select: Callable[[Sequence[Candidates], float, int, int | None], Selection]


class Method(Choice):
    """The fusion methods. Wherever one is asked for, its name does as well.

    Examples
    --------
    >>> hq.Method("staple") is hq.Method.STAPLE
    True
    """

    DSF = "dsf", Selector("DSF", select_dsf)
    SSF = "ssf", Selector("SSF", lambda images, *_: select_ssf(images))
    OPTIMAL = "optimal", Selector("optimal", lambda images, _, __, k: select_optimal(images, k))
    VOTE = "vote", Combiner("vote", lambda image: image.vote)
    STAPLE = "staple", Combiner("STAPLE", ImageVotes.staple)
    STUDY_STAPLE = (
        "study-staple",
        Combiner("study-wide STAPLE", partial(ImageVotes.staple, pooled=True), pooled=True),
    )
    SIMPLE = (
        "simple",
        Combiner("SIMPLE", lambda image: fit_simple(image.table, image.rule).decision),
    )
    SOFT = "soft", Combiner("soft labels", lambda image: image.vote)

    how: Combiner | Selector

    def __new__(cls, name: str, *how: Combiner | Selector) -> Self:
        member = str.__new__(cls, name)
        member._value_, (member.how,) = name, how
        return member

    @property
    def label(self) -> str:
        return self.how.label

    @property
    def selects(self) -> bool:
        return isinstance(self.how, Selector)

    @property
    def pooled(self) -> bool:
        return isinstance(self.how, Combiner) and self.how.pooled
