"""Counting one predicted mask against each consensus and each rater."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from histoquorum.consensus.methods import Method
from histoquorum.consensus.run_masks import joint_edges, on_edges
from histoquorum.consensus.table import assign_classes
from histoquorum.metrics.confusion import Scores
from histoquorum.segmentation.evaluation.predictions import PredictedMask
from histoquorum.study.audit.one_case import AuditedCase
from histoquorum.study.fusion_plan import CaseFusion, CasePlan
from histoquorum.study.stored_votes import load_runs, load_table


class ScoringJob(NamedTuple):
    plan: CasePlan
    predicted: PredictedMask
    uncertainty: Path | None  # the model's own map of it


@dataclass(frozen=True)
class ScoredCase:
    """Matrices have a last column for pixels that the prediction gave no class."""

    case: AuditedCase
    by_method: dict[Method, Scores]  # a tied pixel counts in equal parts for each tied class
    by_rater: dict[int, Scores]  # of those who vote
    headline: Scores  # against the named reference, or else the first method
    # Summed over the raters: the prediction against that rater, and the mean other rater against
    # them. Both are zero for an image with a single rater.
    model_with_raters: Scores
    raters_with_raters: Scores


class Overlap(NamedTuple):
    """The image, cut wherever a rater or the prediction changes label."""

    edges: NDArray[np.int64]
    rows: NDArray[np.int32]  # of the vote table
    predicted: NDArray[np.uint8]  # a class, or the number of classes where it gave none

    @classmethod
    def of(cls, job: ScoringJob, n_classes: int) -> "Overlap":
        decoded, classes = job.predicted
        own = load_table(decoded.stem)
        assign_classes(own.votes, [np.array(decoded.codes[0])], [np.array(classes)])
        theirs, ours = load_runs(job.plan.case.stem), load_runs(decoded.stem)
        edges = joint_edges([theirs.edges, ours.edges])
        rows, own_rows = (on_edges(runs.edges, runs.rows, edges) for runs in (theirs, ours))
        return cls(edges, rows, np.minimum(own.votes[0][own_rows], n_classes))


def score_case(
    fusion: CaseFusion, overlap: Overlap, methods: Sequence[Method], n_classes: int
) -> ScoredCase:
    """`n_classes` counts the study's classes, and then those that only the prediction has."""
    table, side, (edges, rows, predicted) = fusion.table, n_classes + 1, overlap
    # For each row of the vote table, its pixels by predicted class.
    pixels = csr_array((np.diff(edges), (rows, predicted)), (table.n_rows, side), np.float64)

    def against(shares: NDArray[Any]) -> Scores:
        exact = shares / np.maximum(shares.sum(axis=0, dtype=np.float64), 1e-9)
        return np.pad(exact @ pixels, [(0, side - table.n_classes), (0, 0)])

    each_class = np.arange(table.n_classes)[:, None]
    by_rater = {
        int(r): against(v == each_class) for r, v in zip(table.raters, table.votes, strict=True)
    }
    with_model, among = np.zeros((2, side, side))
    if len(by_rater) > 1:
        with_model += sum(by_rater.values())
        # Every vote against every other vote on its pixel, which is all votes less itself.
        tally = table.tally(0, table.n_rows).astype(np.float64)
        pairs = (tally * table.counts) @ tally.T - np.diag(tally @ table.counts)
        among[: table.n_classes, : table.n_classes] = pairs / (len(by_rater) - 1)
    by_method = {method: against(fusion.reference_shares(method)) for method in methods}
    named = fusion.named_reference
    headline = by_method[methods[0]] if named is None else against(named == each_class)
    return ScoredCase(fusion.plan.case, by_method, by_rater, headline, with_model, among)
