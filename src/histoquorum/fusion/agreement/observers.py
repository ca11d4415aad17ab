"""Every score of an inter-observer study, from what was measured in each image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.boundaries.distances import PairDistances
from histoquorum.consensus.crowds.panel_size import PanelSizes, panel_sizes
from histoquorum.consensus.methods import Method
from histoquorum.consensus.table import ABSTAIN
from histoquorum.fusion.agreement.areas import AreaAgreement, MapAreas
from histoquorum.fusion.agreement.borders import Ruler, mean_distances
from histoquorum.fusion.agreement.estimates import Counted, Estimator, Key, Scored
from histoquorum.fusion.agreement.measuring import MeasuredCase, measure_cases
from histoquorum.fusion.agreement.sources import count_sources
from histoquorum.fusion.requests import AuditRequest
from histoquorum.metrics.confusion import Margins, Scores, cohen_kappa, dice, margins_of
from histoquorum.metrics.reliability.intervals import SHARE, UNLIMITED, Estimate, jackknife
from histoquorum.metrics.reliability.ratings import Ratings
from histoquorum.runs.parallel import Pool
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.stored_votes import load_table

_PANEL_PIXELS = 2000


@dataclass
class AgainstReference:
    """The voters' maps against a reference, gathered image by image."""

    audited: AuditedStudy
    parts: list[Counted[int]] = field(default_factory=list)
    confusions: Scores = field(init=False)  # (raters, the reference's class, the rater's)

    def __post_init__(self) -> None:
        side = len(self.audited.classes.classes)
        self.confusions = np.zeros((len(self.audited.raters), side, side))

    @classmethod
    def named(cls, audited: AuditedStudy) -> "AgainstReference":
        scores = cls(audited)
        for image, case in enumerate(audited.cases):
            if case.reference is not None:
                maps = load_table(case.stem)
                matrices = maps.against(maps.votes[maps.raters == case.reference][0])
                scores.add(image, matrices[np.isin(maps.raters, case.usable_raters)])
        return scores

    def add(self, image: int, matrices: NDArray[Any]) -> None:
        """A matrix for each of the image's usable maps."""
        audited = self.audited
        raters = audited.cases[image].usable_raters
        for rater, matrix, margins in zip(raters, matrices, margins_of(matrices), strict=True):
            if audited.study.roles.votes(audited.raters[rater]):
                self.confusions[rater] += matrix
                self.parts.append(Counted(image, rater, margins))


@dataclass(frozen=True)
class ClassScores:
    """One class in one comparison: between the voters, or of the voters with the reference."""

    images: int  # in which either side drew it
    dice: Estimate
    dice_per_image: Estimate
    areas: AreaAgreement
    distances: Scored | None


@dataclass(frozen=True)
class ObserverStudy:
    audited: AuditedStudy
    cases: Sequence[MeasuredCase]
    reference: AgainstReference | None
    image_mpp: float | None
    ruler: Ruler | None  # None if distances are not measured
    fused: Sequence[Counted[Method]] = ()  # each method's mask against a named reference

    @classmethod
    def of(
        cls,
        audited: AuditedStudy,
        request: AuditRequest,
        pool: Pool,
        consensus: AgainstReference | None = None,
        fused: Sequence[Counted[Method]] = (),
    ) -> "ObserverStudy":
        """A named reference takes the place of the `consensus`."""
        reference = AgainstReference.named(audited) if audited.study.roles.reference else consensus
        ruler = Ruler.of(audited, request)
        cases = measure_cases(audited, ruler, pool)
        return cls(audited, cases, reference, request.image_mpp, ruler, fused)

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator.of(self.audited)

    @cached_property
    def everyone(self) -> Scored | None:
        """None if no pixel has two votes."""
        parts = (Counted(i, "", case.everyone) for i, case in enumerate(self.cases))
        return self.estimator.compare(parts).get("")

    @cached_property
    def with_others(self) -> dict[int, Scored]:
        maps = ((i, each) for i, case in enumerate(self.audited.cases) for each in case.maps)
        return self.estimator.compare(Counted(i, m.rater, m.with_others) for i, m in maps)

    @cached_property
    def with_reference(self) -> dict[int, Scored]:
        return self.estimator.compare(self.reference.parts if self.reference else [])

    @cached_property
    def all_with_reference(self) -> Scored | None:
        parts = (Counted(i, "", each) for i, each in enumerate(self._reference_margins))
        return self.estimator.compare(parts).get("")

    @cached_property
    def has_intervals(self) -> bool:
        """It takes several patients, or else images, whose scores differ."""
        scored = filter(None, [self.everyone, self.all_with_reference, self.distances])
        return any(each.interval for own in scored for each in own.estimates.values())

    @cached_property
    def standards(self) -> dict[str, int]:
        """With no named reference, the images behind `with_reference` by what stood for one."""
        scored = np.flatnonzero(self._reference_margins.any(axis=(1, 2)))
        return count_sources(self.audited.cases[image] for image in scored)

    @cached_property
    def _reference_margins(self) -> Scores:
        """Per image, of all its voters."""
        totals = np.zeros((len(self.cases), *self.cases[0].everyone.shape))
        for image, _, margins in self.reference.parts if self.reference else []:
            totals[image] += margins
        return totals

    @cached_property
    def fusions(self) -> dict[Method, Scored]:
        return self.estimator.compare(self.fused)

    @cached_property
    def pairs(self) -> dict[tuple[int, int], Scored]:
        return self.estimator.compare(
            Counted(i, *pair) for i, case in enumerate(self.cases) for pair in case.pairs.items()
        )

    @cached_property
    def groups(self) -> dict[tuple[str, str], Scored]:
        return self.estimator.compare(
            Counted(i, *pair) for i, case in enumerate(self.cases) for pair in case.groups.items()
        )

    def kappa_gap(self, first: str, second: str) -> Estimate:
        """Fleiss' kappa within one group of raters, less that within another."""
        none = np.zeros_like(self.cases[0].everyone)
        margins = [[c.groups.get((g, g), none) for g in (first, second)] for c in self.cases]
        sums = self._by_cluster(np.array(margins))
        return jackknife(sums, lambda t: cohen_kappa(Margins.of(t)) @ [1, -1], UNLIMITED)

    @cached_property
    def by_class(self) -> dict[int, ClassScores]:
        """Between voters, for each class but the background."""
        margins = np.array([case.everyone for case in self.cases])
        distances = self._among_voters(lambda pair: pair.label)
        return self._class_scores(margins, self._areas.between_voters(), distances)

    @cached_property
    def by_class_with_reference(self) -> dict[int, ClassScores]:
        """The same, of all the voters' maps against the named reference."""
        if not self.audited.study.roles.reference:
            return {}
        distances = self._from_reference(lambda pair, _: pair.label)
        return self._class_scores(self._reference_margins, self._areas.with_reference(), distances)

    def _class_scores(
        self, margins: Scores, areas: dict[int, AreaAgreement], distances: dict[int, Scored]
    ) -> dict[int, ClassScores]:
        sums, values = self._by_cluster(margins), dice(Margins.of(margins))
        pooled = jackknife(sums, lambda t: dice(Margins.of(t)), SHARE, sums.sum(axis=1) > 0)
        images, classes = np.indices(values.shape).reshape(2, -1)
        means = self.estimator.mean(images, classes, values.ravel(), SHARE)
        counts = (~np.isnan(values)).sum(axis=0).tolist()
        return {
            k: ClassScores(counts[k], pooled[k], means[k], own, distances.get(k))
            for k, own in areas.items()
        }

    @cached_property
    def _areas(self) -> MapAreas:
        return MapAreas.of(self.audited, self.estimator.clusters, self.image_mpp)

    @cached_property
    def distances(self) -> Scored | None:
        """Between voters, over all classes."""
        return self._among_voters(lambda _: "").get("")

    @cached_property
    def pair_distances(self) -> dict[tuple[int, int], Scored]:
        return self._among_voters(lambda pair: (pair.rater_a, pair.rater_b))

    @cached_property
    def reference_distances(self) -> dict[int, Scored]:
        """Each voter's from the named reference."""
        return self._from_reference(lambda _, voter: voter)

    def _from_reference(self, key_of: Callable[[PairDistances, int], int]) -> dict[int, Scored]:
        def key(image: int, pair: PairDistances) -> int | None:
            sides = {pair.rater_a: pair.rater_b, pair.rater_b: pair.rater_a}
            named = self.audited.cases[image].reference
            return key_of(pair, sides[named]) if named in sides else None

        return mean_distances(self.estimator, [case.distances for case in self.cases], key)

    @cached_property
    def one_sided(self) -> int:
        """How often only one voter of a pair drew a class, so that there is no distance."""
        return sum(
            math.isinf(pair.distances.hausdorff95)
            for case, measured in zip(self.audited.cases, self.cases, strict=True)
            for pair in measured.distances
            if case.reference not in (pair.rater_a, pair.rater_b)
        )

    def _among_voters(self, key_of: Callable[[PairDistances], Key]) -> dict[Key, Scored]:
        def key(image: int, pair: PairDistances) -> Key | None:
            named = self.audited.cases[image].reference
            return None if named in (pair.rater_a, pair.rater_b) else key_of(pair)

        return mean_distances(self.estimator, [case.distances for case in self.cases], key)

    @cached_property
    def panels(self) -> PanelSizes | None:
        """Each sampled pixel is an item. None unless most images have three raters or more."""
        columns, first = [], 0
        for case, measured in zip(self.audited.cases, self.cases, strict=True):
            pixels, places = np.nonzero(measured.sample.T != ABSTAIN)
            raters = np.array(case.usable_raters)[places]
            columns.append([first + pixels, raters, measured.sample[places, pixels]])
            first += measured.sample.shape[1]
        items, raters, votes = np.hstack(columns)
        sizes = len(self.audited.raters), len(self.audited.classes.classes)
        ratings = Ratings(items, raters, votes, np.arange(first), *sizes)
        panels = panel_sizes(ratings, items=_PANEL_PIXELS)
        return panels if panels and len(panels.sizes) > 2 else None

    @cached_property
    def second_opinions(self) -> list[int]:
        """The images that nobody has settled, those where one more vote matters most first."""
        shares = np.nan_to_num([case.undecided_share for case in self.cases])
        kappas = np.nan_to_num([case.fleiss_kappa for case in self.audited.cases], nan=-1)
        order = np.lexsort((kappas, -shares)).tolist()
        cases = self.audited.cases
        return [i for i in order if shares[i] and cases[i].picked is None]

    def _by_cluster(self, per_image: Scores) -> Scores:
        images = np.arange(len(per_image))
        return self.estimator.by_cluster(images, np.zeros_like(images), per_image)[:, 0]
