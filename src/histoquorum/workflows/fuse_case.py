"""The last pass of `fuse`: write one image's files, and measure each method's result."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoquorum.choices import Method
from histoquorum.consensus.vote import disagreement, vote_shares
from histoquorum.io.classes import ClassSet
from histoquorum.io.rasters import write_planes, write_png
from histoquorum.io.scratch import load_runs
from histoquorum.io.study_folders import SHARES_SUFFIX
from histoquorum.workflows.fusion import CaseFusion, CasePlan, mask_values


@dataclass(frozen=True)
class Products:
    """What to make of each image."""

    folder: Path
    classes: ClassSet
    method: Method
    reference: Method
    compared: list[Method]  # all the methods to measure, those two included
    posteriors: bool
    disagreement: bool


@dataclass(frozen=True)
class FusedCase:
    plan: CasePlan
    areas: dict[Method, NDArray[np.int64]]
    tied_pixels: int  # in the vote
    converged: bool  # this image's own STAPLE


def fuse_case(plan: CasePlan, *, products: Products) -> tuple[FusedCase, NDArray[np.int64]]:
    """Also returns each usable map's confusion matrix against the reference consensus."""
    fusion, runs = CaseFusion(plan), load_runs(plan.case.stem)
    table, classes = fusion.table, products.classes
    labels = {method: fusion.labels(method) for method in products.compared}

    def target(folder: str, ending: str) -> Path:
        (products.folder / folder).mkdir(exist_ok=True)
        return products.folder / folder / (plan.case.case.name + ending)

    def write_probabilities(path: Path, planes: NDArray[np.float32]) -> None:
        write_planes(path, map(runs.paint, planes), runs.shape, [c.value for c in classes.classes])

    mask = runs.paint(mask_values(labels[products.method], classes))
    write_png(target("masks", ".png"), mask, classes.palette)
    if products.method is Method.SOFT:
        write_probabilities(target("masks", SHARES_SUFFIX), vote_shares(table))
    if products.posteriors:
        write_probabilities(target("posteriors", ".tif"), fusion.posteriors(products.method))
    if products.disagreement:
        levels = np.rint(255 * disagreement(table)).astype(np.uint8)
        write_png(target("disagreement", ".png"), runs.paint(levels))

    areas = {method: table.area(each) for method, each in labels.items()}
    tied = int(table.counts[fusion.vote.tied].sum())
    fused = FusedCase(plan, areas, tied, fusion.own_fit.converged)
    return fused, table.against(labels[products.reference])
