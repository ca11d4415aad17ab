"""Telling the inside of an open outline from its outside.

The space between the things that a rater drew is cut into triangles, which reach from wall to wall.
A minimum cut then chooses the triangles that others filled. Cutting along a wall is free, and
cutting across open space costs the square of the distance. So the choice follows the rater's own
line however it winds, and crosses each gap in a straight line.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.contours.cuts import source_side
from histoquorum.consensus.contours.strokes import Bitmap

_STEP = 4  # cells between the triangles' corners along a wall
_GAP_COST = 0.2  # a gap is closed if that gains this share of a square drawn on it
# Where each triangle is sampled, as weights of its corners: the centres of 9 equal parts.
_SAMPLES = (
    np.array([np.roll(w, turn) for w in ((7, 1, 1), (4, 4, 1), (5, 2, 2)) for turn in range(3)]) / 9
)


def enclosed(walls: Bitmap, gain: NDArray[np.float32]) -> Bitmap:
    """The area between the walls with the most `gain`, which is from -1 to 1 in each cell."""
    corners = _triangles(walls)
    count = len(corners)
    source, sink = count, count + 1
    sides = corners[:, (2, 0, 1)] - corners
    areas = np.abs(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) / 2
    x, y = np.rint(_SAMPLES @ corners).astype(np.int32).T
    gains = areas * gain[y, x].mean(axis=0)

    # A side is known by its middle. One that no other triangle shares faces the outside.
    middles = ((2 * corners + sides) @ (1, 2 * walls.shape[1])).ravel()
    order = np.argsort(middles)
    shared = np.flatnonzero(np.diff(middles[order]) == 0)
    across = np.full(3 * count, sink)
    across[order[shared]], across[order[shared + 1]] = order[shared + 1] // 3, order[shared] // 3
    costs = _GAP_COST * np.maximum(np.hypot(*sides.reshape(-1, 2).T) - _STEP, 0) ** 2

    each = np.arange(count)
    starts = np.concatenate([each.repeat(3), np.where(gains > 0, source, each)])
    ends = np.concatenate([across, np.where(gains > 0, each, sink)])
    capacities = np.ceil(4 * np.concatenate([costs, np.abs(gains)])).astype(np.int64)
    inside = np.zeros_like(walls)
    for triangle in corners[source_side(starts, ends, capacities, count)]:
        cv2.fillConvexPoly(inside, triangle, (1,))
    return inside


def _triangles(walls: Bitmap) -> NDArray[np.int32]:
    """The Delaunay triangles of points along the walls, as (triangles, 3, 2) of x and y."""
    borders, _ = cv2.findContours(walls, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    borders = [border for border in borders if len(border) > _STEP]  # specks are no walls
    tips = [cv2.approxPolyDP(border, 2, closed=True) for border in borders]
    points = np.concatenate([*tips, *(border[::_STEP] for border in borders)])
    # A frame far away, or triangles along the convex hull would go missing.
    far = 20 * max(walls.shape)
    mesh = cv2.Subdiv2D((-far, -far, 2 * far, 2 * far))
    mesh.insert(points[:, 0].astype(np.float32))  # type: ignore[call-overload]
    return np.reshape(mesh.getTriangleList(), (-1, 3, 2)).astype(np.int32)
