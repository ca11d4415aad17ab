"""Distances between the raters' borders: whether to measure them, and their means over a study."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from histoquorum.consensus.boundaries.distances import (
    BordersTooLongError,
    PairDistances,
    measure_distances,
)
from histoquorum.consensus.table import VoteTable
from histoquorum.errors import InputError
from histoquorum.fusion.agreement.estimates import Estimator, Key, Scored
from histoquorum.fusion.requests import AuditRequest, FuseRequest
from histoquorum.metrics.confusion import mean_defined
from histoquorum.metrics.reliability.intervals import POSITIVE, SHARE
from histoquorum.study.audit.one_case import CaseVotes
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.stored_votes import count_runs, load_runs

SCORES = {"hausdorff95": POSITIVE, "mean_surface_distance": POSITIVE, "surface_dice": SHARE}
_MAX_WORK_UNASKED = 10**7  # runs times maps, over the study: about half a minute of one core
_WORK_PER_PAIR = 100  # which also keeps a study that is measured unasked within MAX_PAIRS


@dataclass(frozen=True)
class Ruler:
    """How a study's distances are measured."""

    classes: list[int]
    tolerance: float
    in_microns: bool  # only if every image's scale is known
    image_mpp: float | None

    @classmethod
    def of(cls, audited: AuditedStudy, request: AuditRequest) -> "Ruler | None":
        """Unless it is told, `audit` measures what takes no long wait, and `fuse` nothing."""
        cases, wanted = audited.cases, request.distances
        if wanted is None and not isinstance(request, FuseRequest):
            work = (
                len(c.maps) * (count_runs(c.stem) + _WORK_PER_PAIR * len(c.maps)) for c in cases
            )
            wanted = sum(work) <= _MAX_WORK_UNASKED
        drawn = [k for k, each in enumerate(audited.classes.classes) if not each.background]
        known = all(case.mpp or request.image_mpp for case in cases)
        return cls(drawn, request.surface_tolerance, known, request.image_mpp) if wanted else None

    @property
    def unit(self) -> str:
        return "microns" if self.in_microns else "pixels"

    def measure(self, case: CaseVotes, table: VoteTable) -> list[PairDistances]:
        size = (self.in_microns and (case.mpp or self.image_mpp)) or 1
        runs = load_runs(case.stem)
        try:
            return measure_distances(
                table, runs, tolerance=self.tolerance, pixel_size=size, classes=self.classes
            )
        except BordersTooLongError as error:
            raise InputError(f"{case.name}: {error} Or leave out --distances.") from None


def values_of(pair: PairDistances) -> dict[str, float]:
    own = pair.distances
    return dict(zip(SCORES, (own.hausdorff95, own.mean_distance, own.surface_dice), strict=True))


def mean_distances(
    estimator: Estimator,
    images: Sequence[list[PairDistances]],
    key_of: Callable[[int, PairDistances], Key | None],
) -> dict[Key, Scored]:
    """Means within each image, then over images, of the pairs that `key_of(image, pair)` names.

    A class that only one of two drew has a surface Dice of 0, and no distance to average.
    """
    found = defaultdict(list)
    for image, pairs in enumerate(images):
        for pair in pairs:
            if (key := key_of(image, pair)) is not None:
                found[image, key].append(list(values_of(pair).values()))
    if not found:
        return {}
    places = {key: i for i, key in enumerate(dict.fromkeys(key for _, key in found))}
    where, keys = np.array([(image, places[key]) for image, key in found]).T
    means = np.array([mean_defined(np.where(np.isinf(v), np.nan, v), 0) for v in found.values()])
    estimates = {
        name: estimator.mean(where, keys, values, limits)
        for (name, limits), values in zip(SCORES.items(), means.T, strict=True)
    }
    defined = dict(zip(SCORES, ~np.isnan(means.T), strict=True))
    return dict(zip(places, estimator.split(where, keys, estimates, defined), strict=True))
