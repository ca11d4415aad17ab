"""Each scored image as the viewer shows it: prediction, reference, and where they differ."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.methods import Method
from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import ABSTAIN, Labels
from histoquorum.errors import InputError
from histoquorum.io.classes import ClassSet
from histoquorum.report.viewer.case_files import CaseSheet, CaseWriter
from histoquorum.report.viewer.drawn_maps import drawn_sheet
from histoquorum.report.viewer.index import MapSource, ViewedCase
from histoquorum.report.viewer.stored_maps import StoredMap
from histoquorum.segmentation.evaluation.counting import (
    Overlap,
    ScoredCase,
    ScoringJob,
    score_case,
)
from histoquorum.study.fusion_plan import CaseFusion
from histoquorum.study.viewing import rater_layers, viewed_case

_TIED = 254  # in the reference; scripts/colours.js knows this and the errors


class Mistake(IntEnum):
    NONE = 0
    MISSED = 1  # the prediction has the background, or no class
    EXTRA = 2  # the reference has the background
    OTHER_CLASS = 3
    TIED = 4  # the prediction has one of the classes between which the raters are tied


@dataclass(frozen=True)
class Scorer:
    """Scores an image and writes its files for the viewer, since both need the same overlap."""

    methods: Sequence[Method]
    classes: ClassSet
    raters: list[str]
    writer: CaseWriter

    def __call__(self, job: ScoringJob) -> tuple[ScoredCase, ViewedCase]:
        case, count = job.plan.case, len(self.classes.classes)
        fusion, overlap = CaseFusion(job.plan), Overlap.of(job, count)
        scored = score_case(fusion, overlap, self.methods, count)
        sheets = [self._maps(fusion, overlap), *_uncertainty(job)]
        return scored, self.writer.write(viewed_case(case, None), case.image_file, sheets, {})

    def _maps(self, fusion: CaseFusion, overlap: Overlap) -> CaseSheet:
        case, side = fusion.plan.case, len(self.classes.classes) + 1
        pairs = overlap.rows.astype(np.int64) * side + overlap.predicted
        used = np.bincount(pairs) > 0
        rows, predicted = np.divmod(np.flatnonzero(used), side)
        runs = Runs(case.shape, overlap.edges, (np.cumsum(used, dtype=np.int32) - 1)[pairs])

        if (named := fusion.named_reference) is None:
            held = fusion.reference_shares(self.methods[0])[:, rows] > 0
        else:
            held = named[rows] == np.arange(fusion.table.n_classes)[:, None]
        held = np.pad(held, [(0, side - len(held)), (0, 0)])
        parts = held.sum(axis=0)
        reference = np.select([parts == 0, parts > 1], [ABSTAIN, _TIED], held.argmax(axis=0))
        tables = [
            np.where(predicted == side - 1, ABSTAIN, predicted),
            reference,
            _mistakes(held, predicted, self.classes.background),
            *fusion.maps.votes[:, rows],
        ]
        layers = [{"kind": kind, "name": kind} for kind in ("prediction", "reference", "errors")]
        layers += rater_layers(case, self.raters)
        return drawn_sheet(self.writer.folder, case.name, runs, layers, np.array(tables, np.uint8))


def _mistakes(
    held: NDArray[np.bool_], predicted: NDArray[np.int64], background: int | None
) -> Labels:
    """`held` is (classes and then no class, rows), and true for each class of the reference."""
    parts, right = held.sum(axis=0), held[predicted, np.arange(len(predicted))]
    nothing = len(held) - 1
    blank = nothing if background is None else background
    kinds = {
        ABSTAIN: parts == 0,
        Mistake.TIED: right & (parts > 1),
        Mistake.NONE: right,
        Mistake.MISSED: np.isin(predicted, [blank, nothing]),
        Mistake.EXTRA: held[blank] & (parts == 1),
    }
    return np.select([*kinds.values()], [*kinds], Mistake.OTHER_CLASS).astype(np.uint8)


def _uncertainty(job: ScoringJob) -> list[CaseSheet]:
    if path := job.uncertainty:
        with suppress(InputError):  # it is only shown, so its loss stops no score
            stored = StoredMap(path, MapSource.outside("uncertainty", path))
            return [stored.sheet()] if stored.shape == job.plan.case.shape else []
    return []
