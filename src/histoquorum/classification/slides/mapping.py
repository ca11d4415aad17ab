"""Classifying the tiles of one slide in bounded memory, without its glass."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoquorum.classification.extraction import extract
from histoquorum.classification.image_classifier import ImageClassifier
from histoquorum.classification.requests import FeatureOptions
from histoquorum.classification.slides.tiles import Grid
from histoquorum.errors import InputError
from histoquorum.geometry.tissue import Pixels
from histoquorum.io.images.slides import open_slide
from histoquorum.metrics.classification import decide, decision_confidence
from histoquorum.runs.parallel import Pool
from histoquorum.study.grades import in_mm2
from histoquorum.study.slides import survey

_LEAST_TISSUE = 0.5  # of a cell; with less, the features would describe the glass
_BATCH_TILES, _BATCH_PIXELS = 512, 2**25


@dataclass(frozen=True)
class SlideMap:
    """The arrays have a row for each cell with tissue."""

    grid: Grid
    origin: tuple[int, int]  # as of a `Slide`
    picture: Pixels
    cells: NDArray[np.intp]
    mm2: NDArray[np.float64]  # of tissue
    probabilities: NDArray[np.float32]
    chosen: NDArray[np.bool_]
    confidence: NDArray[np.float64]
    uncertainty: NDArray[np.float32]


def map_slide(path: Path, grid: Grid, model: ImageClassifier, options: FeatureOptions) -> SlideMap:
    pool = Pool(options.workers, options.progress)
    # The cache is by content, and a slide's tiles would fill it with what is never asked again.
    quiet = FeatureOptions(cache=False, workers=options.workers)
    with open_slide(path, model.brightness) as slide:
        seen = survey(slide, grid.mpp)
        cells = np.flatnonzero(grid.means(seen.cover) >= _LEAST_TISSUE)
        probabilities = np.empty((len(cells), len(model.labels)), np.float32)
        uncertainty = np.empty(len(cells), np.float32)
        step = max(1, min(_BATCH_TILES, _BATCH_PIXELS // math.prod(grid.tile)))
        for start in range(0, len(cells), step):
            batch = slice(start, start + step)
            tiles = grid.read(slide, cells[batch])
            extracted = extract(tiles, model.extractors, quiet, brightness=model.brightness)
            for problem in extracted.problems.values():
                raise InputError(f"{path} cannot be cut into such tiles. {problem}")
            found = model.classify(extracted, options.workers)
            probabilities[batch], uncertainty[batch] = found.probabilities, found.uncertainty
            pool.report(f"Tiles of {path.name}", start + len(tiles), len(cells))
    whole = in_mm2(math.prod(grid.slide) / math.prod(grid.shape), grid.mpp)
    rule = probabilities, model.exclusive, model.shares
    return SlideMap(
        grid,
        slide.origin,
        seen.picture,
        cells,
        whole * grid.means(seen.cover)[cells].astype(np.float64),
        probabilities,
        decide(*rule),
        decision_confidence(*rule).min(axis=1),
        uncertainty,
    )
