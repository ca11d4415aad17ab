"""Recovering a drawing in flat colours from a copy that was anti-aliased or saved as JPEG.

Distances between colours are the largest difference in any channel.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel
from histoquorum.consensus.runs import find_runs

Colours = NDArray[np.uint8]  # four channels on the last axis

MIN_CONTRAST = 48  # closer colours cannot be told from each other's noise
_MAX_COLOURS = 32
_MIN_BLENDS = 3  # fewer may be classes for outlines
_REACH = 3  # pixels within which a blend finds the areas that it came from
_TRUE = 8  # how far from its colour most of an area stays
_WIDER_THAN_NOISE = 17  # a square of this side spans three JPEG blocks


def may_be_blended(colours: Colours, counts: NDArray[np.int64]) -> bool:
    """From its histogram alone: whether several of a picture's colours lie between two others."""
    if len(colours) < 2 + _MIN_BLENDS:
        return False
    ranked = colours[(-counts).argsort(kind="stable")].astype(np.float32)
    return bool(_count_blends(ranked) >= _MIN_BLENDS)


def count_without_area(pixels: Colours) -> int:
    """How many of a picture's colours fill no square of three pixels a side."""
    everywhere = np.ones(pixels.shape[:2], np.bool_)
    return len(_histogram(pixels, everywhere)[0]) - len(_histogram(pixels, _calm(pixels, 3, 0))[0])


def sharpen(pixels: Colours) -> tuple[NDArray[np.uint8], Colours] | None:
    """Each pixel's position in a list of flat colours, and that list; None if that is no fit."""
    packed = _pack(pixels)
    if np.mean(packed[::7, 1:] == packed[::7, :-1]) < 0.25:
        return None
    colours = _flat_colours(*_histogram(pixels, _calm(pixels, 5, 32)))
    wide = _histogram(pixels, _calm(pixels, _WIDER_THAN_NOISE, 0))[0]
    if not 0 < len(colours) <= _MAX_COLOURS or not np.isin(_pack(wide), _pack(colours)).all():
        return None  # a photograph, or areas whose colours are too close
    nearest, distances = _nearest(pixels, colours)
    if len(colours) == 1 and distances.any():
        return None
    sure = _calm(nearest, 3, 0) & (distances <= MIN_CONTRAST // 2)
    inner = np.bincount(nearest[sure], minlength=len(colours))
    true = np.bincount(nearest[sure & (distances <= _TRUE)], minlength=len(colours))
    if (true < 0.6 * inner).any():
        return None
    codes, misfits, bordering = _settle(pixels, colours.astype(np.float32), nearest, sure)
    doubtful = sure.size - np.count_nonzero(sure)
    return (codes, colours) if misfits <= 0.05 * doubtful and bordering >= 0.5 * doubtful else None


def _pack(colours: Colours) -> NDArray[np.uint32]:
    return colours.view(np.uint32)[..., 0]


def _calm(pixels: NDArray[np.uint8], side: int, spread: int) -> NDArray[np.bool_]:
    """Where no channel varies by more than `spread` within a square."""
    ranges = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8))
    return np.asarray(cv2.inRange(ranges, (0,) * 4, (spread,) * 4)) > 0


def _histogram(pixels: Colours, where: NDArray[np.bool_]) -> tuple[Colours, NDArray[Any]]:
    edges, (values, wanted) = find_runs([_pack(pixels), where.view(np.uint8)])
    kept = np.concatenate(wanted) > 0
    distinct, which = np.unique(np.concatenate(values)[kept], return_inverse=True)
    return distinct.view(np.uint8).reshape(-1, 4), np.bincount(which, np.diff(edges)[kept])


def _flat_colours(colours: Colours, counts: NDArray[Any]) -> Colours:
    """The commonest colour, then the commonest of those that are far from it, and so on."""
    left = colours[np.argsort(-counts, kind="stable")].astype(np.int16)
    found: list[NDArray[np.int16]] = []
    while len(left) and len(found) <= _MAX_COLOURS:
        found.append(left[0])
        left = left[np.abs(left - left[0]).max(axis=1) >= MIN_CONTRAST]
    return np.array(found, np.uint8).reshape(-1, 4)


@kernel
def _off_line(colour: NDArray[Any], a: NDArray[np.float32], b: NDArray[np.float32]) -> float:
    """How far a colour is from the nearest blend of two others."""
    along, length = 0.0, 1e-9
    for c in range(4):
        along += (colour[c] - a[c]) * (b[c] - a[c])
        length += (b[c] - a[c]) ** 2
    share, distance = min(max(along / length, 0.0), 1.0), 0.0
    for c in range(4):
        distance = max(distance, abs(colour[c] - a[c] - share * (b[c] - a[c])))
    return distance


@kernel
def _count_blends(ranked: NDArray[np.float32]) -> int:
    blends = 0
    for i in range(2, len(ranked)):
        between = False
        for a in range(min(i, _MAX_COLOURS)):
            for b in range(a):
                if np.abs(ranked[a] - ranked[b]).max() >= MIN_CONTRAST:
                    between |= _off_line(ranked[i], ranked[a], ranked[b]) <= _TRUE
        blends += between
    return blends


@kernel
def _nearest(pixels: Colours, colours: Colours) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    nearest, distances = np.empty((2, *pixels.shape[:2]), np.uint8)
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            least = 256
            for k in range(len(colours)):
                distance = 0
                for c in range(4):
                    distance = max(distance, abs(np.int32(pixels[y, x, c]) - colours[k, c]))
                if distance < least:
                    least, nearest[y, x], distances[y, x] = distance, k, distance
    return nearest, distances


@kernel
def _settle(
    pixels: Colours,
    colours: NDArray[np.float32],
    nearest: NDArray[np.uint8],
    sure: NDArray[np.bool_],
) -> tuple[NDArray[np.uint8], int, int]:
    """Give each doubtful pixel to the likest area nearby, so no third class appears at a border.

    Also counts those that no blend explains, and those that lie where two areas meet.
    """
    codes, misfits, bordering = nearest.copy(), 0, 0
    nearby = np.empty(len(colours), np.bool_)
    height, width = sure.shape
    for y, x in zip(*np.nonzero(~sure)):  # noqa: B905 (Numba's zip has no `strict`)
        nearby[:] = False
        for row in range(max(y - _REACH, 0), min(y + _REACH + 1, height)):
            for column in range(max(x - _REACH, 0), min(x + _REACH + 1, width)):
                nearby[nearest[row, column]] |= sure[row, column]
        bordering += nearby.sum() > 1
        pixel, own = pixels[y, x], colours[nearest[y, x]]
        likest, least, blend, thin = 0, np.inf, np.inf, _off_line(pixel, own, own)
        for a in range(len(colours)):
            if nearby[a]:
                squares = 0.0
                for c in range(4):
                    squares += (pixel[c] - colours[a, c]) ** 2
                if squares < least:
                    likest, least = a, squares
                thin = min(thin, _off_line(pixel, colours[a], own))
                for b in range(a + 1):
                    if nearby[b]:
                        blend = min(blend, _off_line(pixel, colours[a], colours[b]))
        if blend <= thin + MIN_CONTRAST:  # else it is part of something too thin to be sure of
            codes[y, x] = likest
        misfits += min(blend, thin) > 2 * MIN_CONTRAST
    return codes, misfits, bordering
