"""Rims: the in-between values that resizing with interpolation leaves along a mask's borders.

Between areas of 0 and 5 it leaves 1, 2, 3 and 4, which may be classes too. So rims are known by
how the rows cross from one area to the next, and are removed pixel by pixel, not value by value.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.run_masks import RunMask

_LEAST_CROSSINGS = 16
_WIDEST_STEP = 16  # pixels of one in-between value
_RINGING = 0.3  # of a border's height: how far bicubic and Lanczos filters overshoot, at corners
_RAGGED = 0.15  # the share of a rim's rows that differ from the next row
_EVEN = 2.5  # the most by which one layer of a rim outweighs another


@dataclass(frozen=True)
class Rims:
    width: int  # in pixels, from one area to the next
    values: tuple[int, ...]
    certain: bool  # if not, they are unbroken bands, which may be thin classes


def may_have_rims(mask: RunMask) -> bool:
    """A quick test, for which some of the rows will do."""
    return _step_width(mask.values, mask.edges[1:] - mask.edges[:-1]) is not None


def find_rims(mask: RunMask) -> Rims | None:
    """`mask` must hold levels, and its neighbouring runs must differ."""
    values, lengths = mask.values.astype(np.int64), np.diff(mask.edges)
    if (step := _step_width(values, lengths)) is None:
        return None
    # A crossing leads from one long run to the next, through any short ones.
    long = np.flatnonzero(lengths > max(4, 5 * step))
    if len(long) <= _LEAST_CROSSINGS:
        return None
    starts, stops = mask.edges[long[:-1] + 1], mask.edges[long[1:]]
    low, high = np.sort([values[long[:-1]], values[long[1:]]], axis=0)
    short = np.setdiff1d(np.arange(long[0], long[-1]), long, assume_unique=True)
    of = np.searchsorted(long, short) - 1
    inside = (low[of] < values[short]) & (values[short] < high[of])
    beyond = np.maximum(low[of] - values[short], values[short] - high[of])
    foreign = np.bincount(of, beyond > np.ceil(_RINGING * (high - low))[of], len(low)) > 0
    tall = (high - low > 1) & (starts % mask.shape[1] > 0)
    signature = np.bincount(of, inside * (values[short] + 0.5) ** 2, len(low))
    stepped = tall & (signature > 0) & ~foreign
    if stepped.sum() < max(_LEAST_CROSSINGS, 2 * (tall & foreign).sum(), tall.sum() / 12):
        return None

    border = low * 2**16 + high
    kinds, which = np.unique(border, return_inverse=True)
    crossed, rimmed = (np.bincount(which, each, len(kinds)) for each in (tall, stepped))
    gaps = kinds % 2**16 - kinds // 2**16
    spared = rimmed < 0.2 * crossed * stepped.sum() / tall.sum()
    if (spared & (crossed > 0.1 * tall.sum()) & (gaps >= gaps[rimmed.argmax()])).any():
        return None  # resizing spares no border, though a low one may round to no rim
    main = inside & stepped[of] & (which[of] == rimmed.argmax())
    layers, layer = np.unique(values[short][main], return_inverse=True)
    weights = np.sort(np.bincount(layer, lengths[short][main]))[::-1]

    # The crossing that is nearest in the row below, where that is one of the same border.
    below = starts + mask.shape[1]
    after = np.searchsorted(starts, below).clip(1, len(starts) - 1)
    after -= below - starts[after - 1] < starts[after] - below
    follows = stepped & (abs(starts[after] - below) <= 2 * step + 1) & (border[after] == border)
    ragged = np.sum(follows & (signature[after] != signature)) > _RAGGED * follows.sum()
    several = len(weights) > 1 and (ragged or weights[0] <= _EVEN * weights[1])
    others = (rimmed >= max(_LEAST_CROSSINGS, 0.15 * rimmed.sum())).sum() > 1
    areas = np.bincount(values[long], lengths[long], values.max() + 1)
    only_rims = areas[layers].sum() < weights.sum() * 3
    if not (several or others or only_rims) or (
        gaps[rimmed.argmax()] > 2 and not (several or ragged)
    ):
        return None
    widths = (stops - starts)[stepped & (which == rimmed.argmax())]
    least, width, usual = np.percentile(widths, [5, 25, 50])
    if not (ragged or others) and usual > 1.6 * least + 1:
        return None  # a band of tissue, whose width varies
    return Rims(int(width), tuple(layers.tolist()), bool(ragged or others))


def without_rims(levels: NDArray[np.uint16], width: int) -> NDArray[np.uint16]:
    """Give each pixel that lies in no area the nearest level among the areas around it."""
    side = width + 2 | 1
    square, around = np.ones((side, side), np.uint8), np.ones((2 * side + 3,) * 2, np.uint8)
    cores = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, square) == 0
    doubtful = cv2.dilate(cores.view(np.uint8), square) == 0
    solid = np.flatnonzero(np.bincount(levels[cores]))
    if not len(solid):
        return levels
    near = np.array(
        [cv2.dilate((cores & (levels == v)).view(np.uint8), around)[doubtful] > 0 for v in solid]
    )
    # A level midway between two areas goes to the side that most of its neighbours are on.
    own = 0.99 * levels[doubtful] + 0.01 * cv2.blur(levels.astype(np.float32), (3, 3))[doubtful]
    choices = np.where(near, solid[:, None], np.nan)
    highest, lowest = np.fmax.reduce(choices), np.fmin.reduce(choices)
    ringing = np.ceil(_RINGING * (highest - lowest))
    # What stands out from all the areas nearby is an object too small to have a core.
    peaks, troughs = (extreme(levels, square)[doubtful] for extreme in (cv2.dilate, cv2.erode))
    small = [
        np.where(peaks <= highest + ringing, np.nan, _solid_level(peaks, solid)),
        np.where(troughs >= lowest - ringing, np.nan, -_solid_level(-1.0 * troughs, -solid[::-1])),
    ]
    choices = np.vstack([choices, *small])
    result = levels.copy()
    result[doubtful] = choices[np.nanargmin(abs(choices - own), axis=0), np.arange(len(own))]
    return result


def _solid_level(peaks: NDArray[np.generic], solid: NDArray[np.int64]) -> NDArray[np.float64]:
    """The level that each small object had before its peak was flattened, or overshot."""
    levels = solid[np.searchsorted(solid, peaks).clip(max=len(solid) - 1)]
    seen = peaks.astype(np.float64)
    return np.where(seen - levels > np.ceil(_RINGING * np.ptp(solid)), seen, levels)


def _step_width(values: NDArray[np.integer], lengths: NDArray[np.int64]) -> int | None:
    """The usual length of the short runs whose level lies between their neighbours', if many."""
    rising = values[1:] > values[:-1]
    steps = lengths[1:-1][rising[1:] == rising[:-1]]
    steps = steps[steps <= _WIDEST_STEP]
    if len(steps) < max(_LEAST_CROSSINGS, len(values) / 20):
        return None
    return int(np.sort(steps)[len(steps) // 4])
