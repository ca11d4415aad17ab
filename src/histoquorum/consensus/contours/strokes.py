"""Finding the long, thin, curved parts of a map.

Shapes are judged on a grid of at most 640 cells a side, so the cost and every threshold here
are the same at any resolution.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.contours.thinness import Bits, mark_cells, remove_thick
from histoquorum.consensus.contours.tracing import trace_parts
from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import ABSTAIN, Labels

Bitmap = NDArray[np.uint8]  # zeros and ones
Box = tuple[slice, slice]  # in cells

GRID_SIDE = 640
THICK = 17  # cells; an area that a square of this side fits in is a region, not a stroke
_MIN_LENGTH = 24  # cells
_MIN_SLENDERNESS = 8  # length over width
_MARGIN = 4
_SPECKLE = 0.1  # with an edge in more of the cells than this, thin parts are noise, not strokes


@dataclass(frozen=True)
class Stroke:
    hull: NDArray[np.int32]  # the corners of its convex hull, as (points, 1, 2) of x and y
    length: float  # in cells
    ink: float  # its area


def cell_size(shape: tuple[int, ...]) -> int:
    # Small images keep every pixel, and long thin ones keep enough cells across.
    return math.ceil(math.sqrt(shape[0] * shape[1]) / GRID_SIDE)


def grid_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    cell = cell_size(shape)
    return math.ceil(shape[0] / cell), math.ceil(shape[1] / cell)


def grow(bitmap: Bitmap, cells: int) -> Bitmap:
    return np.asarray(cv2.dilate(bitmap, np.ones((2 * cells + 1,) * 2, np.uint8)))


def depth(bitmap: Bitmap) -> NDArray[np.float32]:
    """Each cell's distance from the nearest zero, or from the edge of the array."""
    framed = cv2.copyMakeBorder(bitmap, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,))
    return np.asarray(cv2.distanceTransform(framed, cv2.DIST_L2, 3), np.float32)[1:-1, 1:-1]


def commonest(labels: NDArray[np.uint8]) -> int:
    """The most frequent class, or ABSTAIN if there is none."""
    counts = np.bincount(labels[labels != ABSTAIN])
    return int(counts.argmax()) if counts.size else ABSTAIN


def thin_parts(runs: Runs, labels: Labels, classes: list[int]) -> Bits:
    """For each class, the cells that it passes through outside its thick regions."""
    height, width = grid_shape(runs.shape)
    plane_of = np.full(ABSTAIN + 1, -1, np.int64)
    plane_of[classes] = np.arange(len(classes))
    bits = np.zeros((len(classes), height, -(-width // 64)), np.uint64)
    if classes:
        cell = cell_size(runs.shape)
        mark_cells(runs.edges, runs.rows, plane_of[labels], runs.shape[1], cell, bits)
        remove_thick(bits, THICK)
    return bits


def find_strokes(thin: Bits, width: int) -> list[Stroke]:
    """The thin parts that are long and slender enough to be a pen's line, from the bottom up."""
    points, parts = trace_parts(thin, width, _MIN_LENGTH, _SPECKLE * (len(thin) * width))
    strokes = []
    for start, stop, steps, area in parts[parts[:, 2] >= 2 * _MIN_LENGTH][::-1].tolist():
        length = steps / 2
        ink = abs(area) / 2 + length
        if length >= _MIN_SLENDERNESS * ink / length:
            hull = np.asarray(cv2.convexHull(points[start:stop]), np.int32)
            strokes.append(Stroke(hull, length, ink))
    return strokes


def joined(strokes: list[Stroke]) -> list[Stroke]:
    """Strokes whose boxes overlap, as one: gaps and filled regions cut an outline into pieces."""
    if len(strokes) < 2:
        return strokes
    apart: dict[tuple[int, ...], Stroke] = {}
    for stroke in strokes:
        while True:
            x, y, width, height = cv2.boundingRect(stroke.hull)
            left, top, right, bottom = x - THICK, y - THICK, x + width + THICK, y + height + THICK
            near = [
                b for b in apart if b[0] < right and b[1] < bottom and left < b[2] and top < b[3]
            ]
            if not near:
                break
            for other in map(apart.pop, near):
                corners = np.concatenate([stroke.hull, other.hull])
                hull = np.asarray(cv2.convexHull(corners), np.int32)
                stroke = Stroke(hull, stroke.length + other.length, stroke.ink + other.ink)
        apart[x, y, x + width, y + height] = stroke
    return list(apart.values())


def box_around(points: NDArray[np.int32] | Bitmap) -> Box:
    x, y, width, height = cv2.boundingRect(points)
    top, left = max(y - _MARGIN, 0), max(x - _MARGIN, 0)
    return slice(top, y + height + _MARGIN), slice(left, x + width + _MARGIN)
