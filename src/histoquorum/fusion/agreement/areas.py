"""How well raters agree on how much there is of a class, wherever it lies."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histoquorum.metrics.confusion import Scores
from histoquorum.metrics.reliability.icc import icc_of, icc_sums
from histoquorum.metrics.reliability.intervals import Estimate, jackknife
from histoquorum.metrics.reliability.ratings import Indices, Ratings
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.grades import in_mm2


@dataclass(frozen=True)
class AreaAgreement:
    """Of one class. The points are those of a Bland–Altman plot."""

    images: int  # also those in which nobody drew it
    icc: Estimate
    means: Scores
    differences: Scores
    compared: str  # what a difference is, as in "anna minus ben"
    sided: bool  # or else the differences add up to 0, whatever was drawn
    unit: str


@dataclass(frozen=True)
class MapAreas:
    """The voters' maps and the named reference's, with an entry in each array for each."""

    audited: AuditedStudy
    clusters: Indices  # per image
    images: Indices
    raters: Indices
    areas: Scores  # (maps, classes)
    named: NDArray[np.bool_]  # it is the reference's
    unit: str

    @classmethod
    def of(cls, audited: AuditedStudy, clusters: Indices, image_mpp: float | None) -> "MapAreas":
        """Areas are in mm² if every image's scale is known."""
        cases = audited.cases
        scales = [case.mpp or image_mpp for case in cases]
        known = all(scales)
        sizes = np.array([in_mm2(1, mpp) if mpp and known else 1 for mpp in scales])
        maps = [(i, each) for i, case in enumerate(cases) for each in case.maps]
        images, raters = np.array([(i, each.rater) for i, each in maps]).T
        areas = np.array([each.areas for _, each in maps]) * sizes[images, None]
        named = np.array([each.rater == cases[i].reference for i, each in maps])
        # A map that is ignored throughout gives no opinion, which is not an area of 0.
        kept = (named | [each.status.usable for _, each in maps]) & areas.any(axis=1)
        unit = "mm²" if known else "pixels"
        return cls(audited, clusters, images[kept], raters[kept], areas[kept], named[kept], unit)

    def between_voters(self) -> dict[int, AreaAgreement]:
        """In the images that have two voters or more."""
        panel = np.bincount(self.images, ~self.named)[self.images]
        shared = np.flatnonzero(~self.named & (panel > 1))
        images, raters, areas = self.images[shared], self.raters[shared], self.areas[shared]
        totals = np.zeros((len(self.clusters), areas.shape[1]))
        np.add.at(totals, images, areas)
        theirs = (totals[images] - areas) / (panel[shared, None] - 1)
        names, sides = self.audited.raters, np.unique(raters)
        compared, own = "a rater minus the others' mean", np.ones(len(raters), np.bool_)
        if sided := len(sides) == 2:
            compared, own = " minus ".join(names[side] for side in sides), raters == sides[0]
        count = len(np.unique(images))
        return {
            k: AreaAgreement(
                count,
                _icc(Ratings(images, raters, areas[:, k], self.clusters, len(names))),
                (areas[own, k] + theirs[own, k]) / 2,
                areas[own, k] - theirs[own, k],
                compared,
                sided,
                self.unit,
            )
            for k in self._drawn(areas)
        }

    def with_reference(self) -> dict[int, AreaAgreement]:
        """Each voter's map beside the reference's map of that image is one item of the ICC."""
        own = np.flatnonzero(~self.named & np.isin(self.images, self.images[self.named]))
        images, ours = self.images[own], self.areas[own]
        theirs = self.areas[self.named][self.images[self.named].searchsorted(images)]
        voters = [self.audited.raters[rater] for rater in np.unique(self.raters[own])]
        voter = voters[0] if len(voters) == 1 else "a rater"
        items, sides = np.indices((len(own), 2)).reshape(2, -1)
        both = np.stack([ours, theirs], axis=1).reshape(-1, ours.shape[1])
        return {
            k: AreaAgreement(
                len(np.unique(images)),
                _icc(Ratings(items, sides, both[:, k], self.clusters[images], 2)),
                (ours[:, k] + theirs[:, k]) / 2,
                ours[:, k] - theirs[:, k],
                f"{voter} minus {self.audited.study.roles.reference}",
                sided=True,
                unit=self.unit,
            )
            for k in self._drawn(both)
        }

    def _drawn(self, areas: Scores) -> list[int]:
        classes = enumerate(self.audited.classes.classes)
        return [k for k, each in classes if not each.background and areas[:, k].any()]


def _icc(ratings: Ratings) -> Estimate:
    return jackknife(icc_sums(ratings), icc_of)
