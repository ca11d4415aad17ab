"""Segmenting a picture that fits in memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.runs import find_runs
from histoquorum.geometry.tissue import overview_shape, share_on_tissue, tissue_cover
from histoquorum.io.classes import mask_values
from histoquorum.io.images.pictures import read_thumbnail, resize_picture
from histoquorum.io.masks.mask_file import resize_mask
from histoquorum.io.masks.writing import write_png
from histoquorum.report.overlays import overlay
from histoquorum.report.pages import fitted
from histoquorum.segmentation.scales import ImageHeader, working_shape
from histoquorum.segmentation.segmenter import Segmenter

_OVERLAY_SIDE = 1024


@dataclass(frozen=True)
class Measures:
    areas: NDArray[np.int64]  # of each class, in full-size pixels
    on_tissue: NDArray[np.float64] | None  # the share of each that is no glass, given a scale
    uncertainty: float | None  # the mean over those areas
    overlay: NDArray[np.uint8]


def segment_picture(
    source: ImageHeader, segmenter: Segmenter, mask_file: Path, uncertainty_file: Path
) -> Measures:
    working, classes = working_shape(source, segmenter.scaling), segmenter.classes
    pixels = read_thumbnail(source.path, working[::-1], segmenter.brightness)
    found = segmenter.network.segment(pixels, source.shape)
    mask = mask_values(found.labels.ravel(), classes).reshape(source.shape)
    write_png(mask_file, mask, classes.palette)
    write_png(uncertainty_file, found.uncertainty)

    size = fitted(source.shape, _OVERLAY_SIDE)
    if working != size:
        pixels = read_thumbnail(source.path, size[::-1], segmenter.brightness)
    on_tissue, count = None, len(classes.classes)
    if source.mpp:
        grid = overview_shape(source.shape, source.mpp)
        cover = tissue_cover(
            resize_picture(pixels, grid[::-1]), source.mpp * source.shape[0] / grid[0]
        )
        on_tissue = share_on_tissue(resize_mask(found.labels, grid), cover, count)
    return Measures(
        label_counts(found.labels)[:count],
        on_tissue,
        float(found.uncertainty.mean()) / 255,
        overlay(pixels, resize_mask(found.labels, size), classes, source.shape[1], source.mpp),
    )


def label_counts(labels: NDArray[np.uint8]) -> NDArray[np.int64]:
    edges, (pieces,) = find_runs([labels])
    return np.bincount(np.concatenate(pieces), np.diff(edges), 256).astype(np.int64)
