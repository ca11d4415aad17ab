"""Where a slide has tissue. In doubt it has: a needless tile costs time, a missed one a finding."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

_CELL_MICRONS = 8  # about a nucleus
_MOST_CELLS = 2**25  # a whole 75 × 25 mm slide has fewer
_GAP_MICRONS = 200  # lumens and fat cells up to this width belong to the tissue
_SPECK_MICRONS = 80
_HOLE_MICRONS = 100  # a fat cell or a small lumen is measured with the tissue around it
_FAINTEST = 6  # levels below the glass, in any channel
_DEEPEST_SHADOW = 30
_DARK_FIELD = 80  # most of a fluorescence image is darker than this, and no stain is
_SAMPLE = 2**20


def overview_shape(shape: tuple[int, int], mpp: float) -> tuple[int, int]:
    """The size at which to look for tissue: a power of two smaller, as a pyramid's levels are."""
    factor = 2 ** max(0, round(math.log2(_CELL_MICRONS / mpp)))
    while math.prod(shape) > _MOST_CELLS * factor**2:
        factor *= 2
    return math.ceil(shape[0] / factor), math.ceil(shape[1] / factor)


@dataclass(frozen=True)
class Tissue:
    cells: Pixels  # 1 on tissue, over the whole slide

    @classmethod
    def find(cls, overview: Pixels, mpp: float) -> "Tissue":
        """All that is darker than the glass, however small, with its gaps and a margin.

        Otsu's threshold would split pale tissue from dark tissue, and drop it.
        """
        disc = _disc(_GAP_MICRONS / 2 / mpp)
        rim = len(disc)  # or the gap between tissue and the slide's edge would be closed too
        found: Any = cv2.dilate(np.pad(_stained(overview), rim), np.ones((3, 3), np.uint8))
        # Specks stay, but gaps between them do not, or a dusty slide would be all tissue.
        _, parts, stats, _ = cv2.connectedComponentsWithStats(found)
        large = stats[:, cv2.CC_STAT_AREA] > (_SPECK_MICRONS / mpp) ** 2
        closed = cv2.morphologyEx(
            found & large.take(np.asarray(parts, np.int32)), cv2.MORPH_CLOSE, disc
        )
        return cls(np.asarray(found | closed, np.uint8)[rim:-rim, rim:-rim])

    def touches(self, rows: range, columns: range, shape: tuple[int, int]) -> bool:
        """Whether a box has any, on the slide scaled to `shape`."""
        down, across = (
            slice(max(span.start, 0) * cells // size, -(-span.stop * cells // size))
            for span, cells, size in zip((rows, columns), self.cells.shape, shape, strict=True)
        )
        return bool(self.cells[down, across].any())

    def glass(self, rows: range, columns: range, shape: tuple[int, int]) -> NDArray[np.bool_]:
        """The pixels of a box that have none, on the slide scaled to `shape`."""
        ys, xs = (
            (2 * np.arange(span.start, span.stop) + 1) * cells // (2 * size)
            for span, cells, size in zip((rows, columns), self.cells.shape, shape, strict=True)
        )
        return (self.cells[ys[0] : ys[-1] + 1].take(xs, axis=1) == 0).take(ys - ys[0], axis=0)


def tissue_cover(overview: Pixels, mpp: float) -> NDArray[np.float32]:
    """The share of each cell that is tissue, for measuring: unlike `Tissue`, it has no margin."""
    bare = 1 - _stained(overview)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(bare, connectivity=4)
    glass = stats[:, cv2.CC_STAT_AREA] > (_HOLE_MICRONS / mpp) ** 2
    filled = 1 - (bare & glass.take(np.asarray(parts, np.int32)))
    # A cell that borders on glass is half covered, on average.
    return np.divide(filled + cv2.erode(filled, np.ones((3, 3), np.uint8)), 2, dtype=np.float32)


def share_on_tissue(labels: Pixels, cover: NDArray[np.float32], count: int) -> NDArray[np.float64]:
    """Each class's mean cover over its cells; 1 if it is too small to have any."""
    cells, covered = (np.bincount(labels.ravel(), w, 256)[:count] for w in (None, cover.ravel()))
    return np.where(cells > 0, covered / np.maximum(cells, 1), 1)


def _stained(overview: Pixels) -> Pixels:
    """1 where darker than the glass, unless as a shadow is: faintly, smoothly and without hue."""
    step = math.ceil(math.sqrt(overview.size / 3 / _SAMPLE))
    sample = np.ascontiguousarray(overview[::step, ::step])
    if np.median(sample.max(axis=2)) < _DARK_FIELD:  # what is bright there is no glass
        return np.ones(overview.shape[:2], np.uint8)
    glass = _glass_colour(sample).tolist()
    losses = [level - np.minimum(overview[..., i], level) for i, level in enumerate(glass)]
    most, least = reduce(np.maximum, losses), reduce(np.minimum, losses)
    shadow = (most <= _DEEPEST_SHADOW) & (most - least <= 3) & (_roughness(most) < _FAINTEST)
    return ((most >= _FAINTEST) & ~shadow).view(np.uint8)


def _roughness(pixels: Pixels) -> Pixels:
    """The range of values around each pixel."""
    return np.asarray(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3))), np.uint8)


def _glass_colour(sample: Pixels) -> NDArray[np.int64]:
    """The colour of what is bright, flat and unstained; white if the slide has little of that."""
    flat = _roughness(sample).max(axis=2) <= 4
    red, green, blue = sample.astype(np.int16).transpose(2, 0, 1)
    darkest = sample.min(axis=2)
    # Pure white is often what the scanner left out. Eosin and haematoxylin both absorb green.
    bright = (darkest >= 200) & (darkest < 255)
    unstained = (red + blue - 2 * green <= 10) & (np.ptp(sample, axis=2) <= 15)
    glass = bright & flat & unstained
    if glass.sum() <= bright.sum() / 10:
        return np.full(3, 255)
    return np.percentile(sample[glass], 75, axis=0).astype(np.int64)


def _disc(radius: float) -> Pixels:
    side = 2 * max(1, round(radius)) + 1
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)), np.uint8)
