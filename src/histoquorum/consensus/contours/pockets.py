"""Whether an area has the shape of one that a stroke was drawn around."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel
from histoquorum.consensus.contours.strokes import THICK, Bitmap, Stroke, commonest, depth, grow
from histoquorum.consensus.table import ABSTAIN, Labels

MIN_DEPTH = 2.5  # cells
_SQUARE = np.ones((3, 3), np.uint8)
_MIN_POCKET = 60  # cells
_MIN_CLOSURE = 0.55  # half a circle has 0.61
# A pocket's area over its stroke's: the least for a closed ring, and how that rises with the gap.
# The notch between two spikes of a cell, or inside a crescent, is smaller and more open than this.
_HOLLOWNESS, _HOLLOWNESS_PER_GAP = 0.5, 6.0


@dataclass(frozen=True)
class Pocket:
    label: int  # the stroke's class index
    area: Bitmap
    line: Bitmap
    closure: float  # the share of the area's rim that the line draws


def may_surround(stroke: Stroke) -> bool:
    """A quick test that spares most thin parts of sound maps any further work."""
    # Its length is taken along its middle, and its hull along its outer edge.
    outer = stroke.length + np.pi * stroke.ink / stroke.length
    gap = max(0, 1 - outer / cv2.arcLength(stroke.hull, closed=True))
    return cv2.contourArea(stroke.hull) >= least_area(stroke.ink, gap) + stroke.ink / 2


def least_area(ink: float, gap: float) -> float:
    return max(_MIN_POCKET, ink * (_HOLLOWNESS + _HOLLOWNESS_PER_GAP * gap))


def find_pockets(chosen: Bitmap, pen: Labels, across: int) -> Iterator[Pocket]:
    """The parts of an area that a stroke surrounds.

    `pen` has the class of each thin cell, else ABSTAIN; `across` cells reach over the stroke.
    """
    if not cv2.countNonZero(chosen):
        return
    count, numbers = cv2.connectedComponents(chosen, connectivity=4)
    extents = _extents(numbers, count)
    nearby = pen
    for _ in range(2):  # each cell takes the nearest thin class; any class is less than ABSTAIN
        nearby = np.asarray(cv2.copyTo(nearby, ~nearby, cv2.erode(nearby, _SQUARE)), np.uint8)
    labels = np.full(count, ABSTAIN, np.uint8)
    for number in np.argsort(-extents[1:, 4]) + 1:
        top, left, bottom, right, size = extents[number].tolist()
        if size < _MIN_POCKET / 10:
            break
        box = np.s_[max(top - across, 0) : bottom + across, max(left - across, 0) : right + across]
        part = (numbers[box] == number).view(np.uint8)
        rim = nearby[box][_rim(part)]
        if np.count_nonzero(rim != ABSTAIN) / len(rim) >= _MIN_CLOSURE:
            labels[number] = commonest(rim)
            # The other side of this stretch of the stroke is outside: a bay, not a second pocket.
            if size >= _MIN_POCKET:
                nearby[box][grow(part, across) > 0] = ABSTAIN
    thin = (pen != ABSTAIN).view(np.uint8)
    # Where a line touches or crosses itself, one pocket is in several parts.
    for label in sorted(set(labels.tolist()) - {ABSTAIN}):
        pockets = (labels == label).view(np.uint8).take(numbers)
        lines = thin & grow(pockets, THICK)
        count, groups = cv2.connectedComponents(grow(pockets, 1) | lines)
        for group in np.flatnonzero(np.bincount(groups[pockets > 0]) >= _MIN_POCKET):
            area, line = pockets & (groups == group), lines & (groups == group)
            closure = float(grow(line, 2)[_rim(area)].mean())
            least = least_area(cv2.countNonZero(line), 1 - closure)
            if cv2.countNonZero(area) >= least and depth(area).max() > MIN_DEPTH:
                yield Pocket(label, area, line, closure)


@kernel
def _extents(numbers: NDArray[np.int32], count: int) -> NDArray[np.int32]:
    """Each part's top, left, bottom, right and cells. OpenCV's take ten times as long."""
    extents = np.zeros((count, 5), np.int32)
    for y in range(numbers.shape[0]):
        start = 0
        for x in range(1, numbers.shape[1] + 1):
            if x == numbers.shape[1] or numbers[y, x] != numbers[y, start]:
                own = extents[numbers[y, start]]
                if not own[4]:
                    own[0], own[1] = y, start
                own[1], own[2], own[3] = min(own[1], start), y + 1, max(own[3], x)
                own[4], start = own[4] + x - start, x
    return extents


def _rim(area: Bitmap) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The y and x of the cells along an area's outer border."""
    borders, _ = cv2.findContours(area, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    x, y = np.concatenate(borders)[:, 0].T
    return y, x
