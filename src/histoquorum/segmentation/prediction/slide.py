"""Segmenting a whole slide in bounded memory, without its glass."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.runs import cell_centres
from histoquorum.consensus.table import ABSTAIN
from histoquorum.geometry.enlarging import Block, enlarged_blocks
from histoquorum.geometry.tissue import Tissue, share_on_tissue
from histoquorum.io.classes import mask_values
from histoquorum.io.images.pyramids import TILE, pyramid_writer
from histoquorum.io.images.slides import Slide, open_slide
from histoquorum.networks.prediction.tiling import Canvas, TiledPredictor
from histoquorum.report.overlays import overlay
from histoquorum.segmentation.prediction.picture import Measures, label_counts
from histoquorum.segmentation.scales import ImageHeader, working_shape
from histoquorum.segmentation.segmenter import Segmenter
from histoquorum.study.slides import survey

Pixels = NDArray[np.uint8]

_BLOCK = 4 * TILE


def segment_slide(
    source: ImageHeader, segmenter: Segmenter, mask_file: Path, uncertainty_file: Path
) -> Measures:
    shape, mpp, classes = source.shape, source.mpp, segmenter.classes
    glass_label = ABSTAIN if classes.background is None else classes.background
    values = mask_values(np.arange(256, dtype=np.uint8), classes)
    values[ABSTAIN] = values[glass_label]
    counts, doubt = np.zeros(256, np.int64), 0.0
    with (
        open_slide(source.path, segmenter.brightness) as slide,
        pyramid_writer(mask_file, shape, values.dtype, classes.palette, mpp) as mask,
        pyramid_writer(uncertainty_file, shape, np.uint8, mpp=mpp) as uncertainty,
    ):
        assert mpp  # or it would have no working shape
        seen = survey(slide, mpp)
        tissue, cover, picture = seen.tissue, seen.cover, seen.picture
        shown, cells = (np.full(a.shape[:2], ABSTAIN, np.uint8) for a in (picture, cover))
        for block in _blocks(
            slide, working_shape(source, segmenter.scaling), segmenter.network, tissue
        ):
            corner = block.rows.start, block.columns.start
            if not tissue.touches(block.rows, block.columns, shape):
                mask.put(*corner, np.broadcast_to(values[ABSTAIN], block.shape))
                uncertainty.put(*corner, np.broadcast_to(np.uint8(0), block.shape))
                continue
            labels, doubts = np.empty((2, *block.shape), np.uint8)
            block.compute(labels, doubts)
            glass = tissue.glass(block.rows, block.columns, shape)
            np.copyto(labels, ABSTAIN, where=glass)
            np.copyto(doubts, 0, where=glass)
            mask.put(*corner, cv2.LUT(labels, values))
            uncertainty.put(*corner, doubts)
            counts += label_counts(labels)
            doubt += cv2.sumElems(doubts)[0]
            _sample(labels, block, shape, shown)
            _sample(labels, block, shape, cells)
    areas = counts[: len(classes.classes)]
    mean = doubt / 255 / int(areas.sum()) if areas.any() else None
    return Measures(
        areas,
        share_on_tissue(cells, cover, len(areas)),
        mean,
        overlay(picture, shown, classes, shape[1], mpp),
    )


def slide_canvas(slide: Slide, working: tuple[int, int], tissue: Tissue) -> Canvas:
    down, across = slide.shape[0] / working[0], slide.shape[1] / working[1]

    def read(top: int, left: int, height: int, width: int) -> Pixels:
        box = top * down, left * across, height * down, width * across
        return slide.read(*box, (height, width))

    def wanted(top: int, left: int, height: int, width: int) -> bool:
        # Tissue just outside a tile is interpolated from the tile's outermost pixels too.
        rows, columns = range(top - 1, top + height + 1), range(left - 1, left + width + 1)
        return tissue.touches(rows, columns, working)

    return Canvas(working, read, wanted)


def _blocks(
    slide: Slide, working: tuple[int, int], network: TiledPredictor, tissue: Tissue
) -> Iterator[Block]:
    """Blocks that cover the slide, and are right wherever it has tissue."""
    for columns in network.stripes(working[1]):
        bands = network.probabilities(slide_canvas(slide, working, tissue), columns)
        for band in enlarged_blocks(bands, working, slide.shape, columns):
            yield from band.cut(_BLOCK)


def _sample(labels: Pixels, block: Block, shape: tuple[int, int], small: Pixels) -> None:
    """Copy a block's labels into a small map of the whole slide."""
    cells, picks = [], []
    for span, size, count in zip((block.rows, block.columns), shape, small.shape, strict=True):
        centres = cell_centres(size, count)
        cells.append(slice(*np.searchsorted(centres, [span.start, span.stop])))
        picks.append(centres[cells[-1]] - span.start)
    small[cells[0], cells[1]] = labels[np.ix_(*picks)]
