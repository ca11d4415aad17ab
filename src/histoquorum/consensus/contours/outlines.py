"""Unclosed contours: strokes that stand where a filled region was meant.

Shape alone cannot tell such a stroke from a vessel wall, so the other raters decide: it is an
unclosed contour if more of them filled its inside than drew something thin there too.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.contours.pockets import (
    MIN_DEPTH,
    Pocket,
    find_pockets,
    least_area,
    may_surround,
)
from histoquorum.consensus.contours.sides import enclosed
from histoquorum.consensus.contours.strokes import (
    THICK,
    Bitmap,
    Box,
    Stroke,
    box_around,
    cell_size,
    commonest,
    depth,
    find_strokes,
    grid_shape,
    grow,
    joined,
    thin_parts,
)
from histoquorum.consensus.contours.thinness import Bits, unpacked
from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import ABSTAIN, Labels, VoteTable

# Where no other rater drew, shape must say more: the least closure, and area over the stroke's.
_LONE_CLOSURE, _LONE_HOLLOWNESS = 0.7, 4
_BEST_SUPPORTED = 0.8  # a quantile of the votes inside a stroke


@dataclass(frozen=True)
class Outline:
    """A stroke around an unfilled area."""

    rater: int  # position in the table
    label: int  # the stroke's class index
    inside: int  # the class left inside it
    filled_by: int  # how many others filled it; if none, nobody else drew anything there
    box: tuple[int, int, int, int]  # top, left, bottom, right, in pixels
    line: Bitmap  # the stroke, on the coarse grid over the box
    pocket: Bitmap  # the area that it surrounds, likewise
    free: Bitmap  # the cells that hold only the class inside, likewise


def find_outlines(table: VoteTable, runs: Runs, background: int | None = None) -> list[Outline]:
    """The outlines in each rater's 2-D map. `background` is a class index, if one is known."""
    if len(table.votes) == 1 and background is None:
        return []  # nothing tells a stroke from a gap between regions
    scene = _Scene(table, runs, background)
    return [
        outline
        for rater, strokes in enumerate(scene.strokes)
        for stroke in joined(strokes)
        if may_surround(stroke)
        for outline in _Site(scene, rater, stroke).outlines()
    ]


class _Scene:
    """The thin things that every rater drew on one image, on the coarse grid."""

    def __init__(self, table: VoteTable, runs: Runs, background: int | None) -> None:
        self.votes, self.runs, self.cell = table.votes, runs, cell_size(runs.shape)
        # Thin parts of the class that raters draw on are gaps between regions, not strokes.
        self.canvas = _commonest_at_edge(table, runs) if background is None else background
        self.strokes: list[list[Stroke]] = []
        self.packed: list[dict[int, Bits]] = []  # per rater and class
        self.width = grid_shape(runs.shape)[1]
        for column in table.votes:
            classes = [k for k in table.area(column).nonzero()[0].tolist() if k != self.canvas]
            planes = thin_parts(runs, column, classes)
            self.packed.append(dict(zip(classes, planes, strict=True)))
            self.strokes.append([s for thin in planes for s in find_strokes(thin, self.width)])

    def thin(self, rater: int, box: Box) -> dict[int, Bitmap]:
        planes = self.packed[rater].items()
        return {label: unpacked(bits[box[0]], self.width)[:, box[1]] for label, bits in planes}

    def rows(self, box: Box) -> NDArray[np.int32]:
        """The table's row at the centre of each cell."""
        ys, xs = (
            np.minimum(np.arange(0, side, self.cell)[part] + self.cell // 2, side - 1)
            for part, side in zip(box, self.runs.shape, strict=True)
        )
        return self.runs.rows_at(ys, xs)


class _Site:
    """The box around one rater's stroke."""

    def __init__(self, scene: _Scene, rater: int, stroke: Stroke) -> None:
        self.scene, self.rater, self.stroke = scene, rater, stroke
        self.least = least_area(stroke.ink / 2, gap=0)  # some pieces may be of no outline
        self.box = box_around(stroke.hull)
        self.rows = scene.rows(self.box)
        self.own = scene.votes[rater].take(self.rows)
        self.thin = scene.thin(rater, self.box)
        corners = stroke.hull - (self.box[1].start, self.box[0].start)
        self.hull = np.zeros_like(self.own)
        cv2.fillConvexPoly(self.hull, corners.astype(np.int32), (1,))

    def outlines(self) -> Iterator[Outline]:
        areas = np.bincount(self.own[self.hull > 0], minlength=ABSTAIN)[:ABSTAIN]
        for inside in np.flatnonzero(areas >= self.least).tolist():
            pen = np.full_like(self.own, ABSTAIN)  # the class of whatever is thin in each cell
            for label in self.thin.keys() - {inside}:
                pen[self.thin[label] > 0] = label
            line = (pen != ABSTAIN).view(np.uint8)
            if inside != self.scene.canvas:
                # A rim between two regions has each on one side. A stroke has one on both.
                beside = self.own[grow(line & self.hull, 2) > line]
                if np.count_nonzero(beside == inside) <= 0.65 * beside.size:
                    continue
            yield from self._outlines_on(inside, pen, ((self.own == inside) > line).view(np.uint8))

    def _outlines_on(self, inside: int, pen: Labels, free: Bitmap) -> Iterator[Outline]:
        hollow = free & self.hull
        if not (deep := depth(hollow) > MIN_DEPTH).any():
            return
        # Someone who filled blank space in another class saw the region and graded it otherwise.
        fills = np.zeros(ABSTAIN + 1, np.bool_)
        fills[slice(ABSTAIN) if inside == self.scene.canvas else commonest(pen)] = True
        fills[[inside, ABSTAIN]] = False
        if self.scene.votes.shape[1] <= hollow.size:
            votes = fills[self.scene.votes].sum(axis=0, dtype=np.float32).take(self.rows) * hollow
        else:  # a large table, of which the box holds few rows
            rows, places = _distinct(self.rows[hollow > 0])
            votes = np.zeros(hollow.shape, np.float32)
            votes[hollow > 0] = fills[self.scene.votes[:, rows]].sum(axis=0)[places]
        across = round(self.stroke.ink / self.stroke.length) + 1
        for gain in self._gains(votes, votes[deep], hollow):
            pockets = find_pockets(enclosed(1 - free, gain) & free, pen, across)
            judged = (self._judge(pocket, inside, fills, free) for pocket in pockets)
            if outlines := [outline for outline in judged if outline]:
                yield from outlines
                return

    def _gains(
        self, votes: NDArray[np.float32], deep_votes: NDArray[np.float32], hollow: Bitmap
    ) -> Iterator[NDArray[np.float32]]:
        """What each cell gains by being inside: by the others' votes, and then by shape alone."""
        # Measured against the best-supported part, since most raters may have missed the region.
        if (most := _high_quantile(deep_votes)) or deep_votes.any():
            # Many small outlines together fill little of their hull.
            full = most or np.median(deep_votes[deep_votes > 0])
            gain = np.where(hollow, np.clip(2 * votes / full - 0.9, -1, 1), -1)
            if np.count_nonzero(gain > 0) >= self.least:
                yield gain
        if not most and cv2.countNonZero(hollow) >= _LONE_HOLLOWNESS * self.stroke.ink:
            yield 2 * hollow.astype(np.float32) - 1

    def _judge(
        self, pocket: Pocket, inside: int, fills: NDArray[np.bool_], free: Bitmap
    ) -> Outline | None:
        filled, traced = self._opinions(pocket, inside, fills)
        lone = not traced and pocket.closure >= _LONE_CLOSURE and inside == self.scene.canvas
        if filled <= traced and not lone:
            return None
        part = box_around(pocket.line | pocket.area)
        crops = (bitmap[part].copy() for bitmap in (pocket.line, pocket.area, free))
        return Outline(self.rater, pocket.label, inside, filled, self._pixels(part), *crops)

    def _opinions(self, pocket: Pocket, inside: int, fills: NDArray[np.bool_]) -> tuple[int, int]:
        """How many other raters filled the pocket, and how many drew something thin there too."""
        label, line, within = pocket.label, pocket.line, pocket.area > 0
        # The middle of a pocket counts most, because raters' borders differ.
        rows, places = _distinct(self.rows[within])
        weights = np.bincount(places, depth(pocket.area)[within])
        half = weights.sum() / 2

        def along(thin: Bitmap) -> bool:
            return 2 * cv2.countNonZero(grow(thin, THICK // 4) & line) > cv2.countNonZero(line)

        filled = traced = 0
        for other, theirs in enumerate(self.scene.votes[:, rows]):
            if other == self.rater:
                continue
            if weights[theirs == label].sum() > half:
                filled += 1
                continue
            thin = self.scene.thin(other, self.box)
            thin.pop(inside, None)
            if label in thin and along(thin[label]):
                traced += 1
            elif weights[fills[theirs]].sum() > half:
                filled += 1
            elif thin and along(np.bitwise_or.reduce(list(thin.values()))):
                traced += 1
        return filled, traced

    def _pixels(self, part: Box) -> tuple[int, int, int, int]:
        """Where a part of this site lies in the image."""
        (top, bottom), (left, right) = (
            [min((site.start + end) * self.scene.cell, side) for end in own.indices(cells)[:2]]
            for site, own, cells, side in zip(
                self.box, part, self.own.shape, self.scene.runs.shape, strict=True
            )
        )
        return top, left, bottom, right


def _high_quantile(votes: NDArray[np.float32]) -> np.float32:
    """`np.quantile` is slow, and is needed only where the quantile lies between two counts."""
    ordered, place = np.sort(votes), int(_BEST_SUPPORTED * (len(votes) - 1))
    around = ordered[max(place - 1, 0) : place + 3]
    return np.float32(around[0] if around[0] == around[-1] else np.quantile(votes, _BEST_SUPPORTED))


def _distinct(rows: NDArray[np.int32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """`np.unique` with its inverse, by counting, since a table has few rows."""
    used = np.bincount(rows) > 0
    return np.flatnonzero(used), (np.cumsum(used) - 1)[rows]


def _commonest_at_edge(table: VoteTable, runs: Runs) -> int:
    height, width = runs.shape
    rows = np.r_[
        runs.rows_at(np.array([0, height - 1]), np.arange(width)).ravel(),
        runs.rows_at(np.arange(height), np.array([0, width - 1])).ravel(),
    ]
    return commonest(table.votes[:, rows])
