"""The last pass of `fuse`: write one image's files, and measure each method's result."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.methods import Method
from histoquorum.consensus.run_masks import RunMask
from histoquorum.consensus.staple import StapleFit
from histoquorum.consensus.vote import disagreement
from histoquorum.io.annotations.writing import write_geojson
from histoquorum.io.classes import ClassSet, Colour, mask_values
from histoquorum.io.images.limits import MAX_PIXELS
from histoquorum.io.images.pictures import image_frame
from histoquorum.io.images.pyramids import TILE, write_pyramid
from histoquorum.io.images.slides import is_slide
from histoquorum.io.masks.writing import write_planes, write_png
from histoquorum.metrics.confusion import Scores, confusion_matrix, margins_of
from histoquorum.study.fusion_plan import CaseFusion, CasePlan
from histoquorum.study.listing.folders import SHARES_SUFFIX
from histoquorum.study.stored_votes import load_runs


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
    geojson: bool


@dataclass(frozen=True, kw_only=True)
class FusedCase(CasePlan):
    areas: dict[Method, NDArray[np.int64]]
    tied_pixels: int  # in the vote
    with_reference: dict[Method, Scores]  # as `margins_of`, if a rater is the reference


class Written(NamedTuple):
    """What `fuse_case` found. A worker does not send the plan back, since that takes long."""

    own_fit: StapleFit
    areas: dict[Method, NDArray[np.int64]]
    tied_pixels: int
    with_reference: dict[Method, Scores]
    confusions: NDArray[np.float64]  # of each usable map, against the reference consensus

    def of(self, plan: CasePlan) -> FusedCase:
        return FusedCase(
            **vars(replace(plan, own_fit=self.own_fit)),
            areas=self.areas,
            tied_pixels=self.tied_pixels,
            with_reference=self.with_reference,
        )


def fuse_case(plan: CasePlan, *, products: Products) -> Written:
    fusion, runs = CaseFusion(plan), load_runs(plan.case.stem)
    table, classes = fusion.table, products.classes
    labels = {method: fusion.labels(method) for method in products.compared}

    def target(folder: str, ending: str) -> Path:
        if not (place := products.folder / folder).is_dir():
            place.mkdir(exist_ok=True)
        return place / (plan.case.name + ending)

    def write_probabilities(path: Path, planes: NDArray[np.float32]) -> None:
        masks = (RunMask.of_rows(runs, plane) for plane in planes)
        write_planes(path, masks, runs.shape, [each.value for each in classes.classes])

    def write_map(folder: str, per_row: NDArray[Any], palette: dict[int, Colour] | None) -> None:
        image, (height, width) = plan.case.image_file, runs.shape
        slide, mask = image if image and is_slide(image) else None, RunMask.of_rows(runs, per_row)
        if slide or height * width > MAX_PIXELS:
            path, mpp = target(folder, ".tif"), image_frame(slide).mpp if slide else None
            write_pyramid(path, (height, width), per_row.dtype, mask.bands(TILE), palette, mpp)
        else:
            write_png(target(folder, ".png"), mask, palette)

    write_map("masks", mask_values(labels[products.method], classes), classes.palette)
    if products.geojson:
        path = target("geojson", ".geojson")
        write_geojson(path, runs, labels[products.method], classes, origin=plan.case.origin)
    if products.method is Method.SOFT:
        write_probabilities(target("masks", SHARES_SUFFIX), fusion.shares())
    if products.posteriors:
        write_probabilities(target("posteriors", ".tif"), fusion.posteriors(products.method))
    if products.disagreement:
        write_map("disagreement", np.rint(255 * disagreement(table)).astype(np.uint8), None)

    areas = {method: table.area(each) for method, each in labels.items()}
    tied = int(table.counts[fusion.votes.vote.tied].sum())
    scores, case, named = {}, plan.case, fusion.named_reference
    # A mask that is the reference's own map would only be scored against itself.
    if named is not None and case.reference not in (case.picked, *case.usable_raters):
        for method, own in labels.items():
            scores[method] = margins_of(confusion_matrix(named, own, table.n_classes, table.counts))
    confusions = fusion.rater_confusions(products.reference)
    return Written(fusion.votes.own_fit, areas, tied, scores, confusions)
