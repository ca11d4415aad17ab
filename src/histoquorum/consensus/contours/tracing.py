"""The length and area of each thin part, by following its borders (Suzuki and Abe 1985).

A sound map has dozens of slivers along its curved edges. Measuring them here, and not one by one
with OpenCV, gives the same numbers several times as fast.
"""

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel
from histoquorum.consensus.contours.thinness import Bits

# A cell of a part is unseen, or on a followed border, or on one that passed on its right.
_UNSEEN, _SEEN, _CLOSED = 1, 2, 3
_EAST, _WEST = 0, 4  # eight directions, anticlockwise
_DX, _DY = (1, 1, 0, -1, -1, -1, 0, 1), (0, -1, -1, -1, 0, 1, 1, 1)


@kernel
def trace_parts(
    bits: Bits, width: int, shortest: int, most_edges: float
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The points of all outer borders, as x and y, and a row for each 8-connected part.

    A row has where the part's points start and stop, the steps along its borders, and twice the
    area within them. Borders of fewer than `shortest` steps count as nothing. There are no parts
    if more than `most_edges` cells differ from their left neighbour.
    """
    stride = width + 2
    state = np.zeros((len(bits) + 2) * stride, np.uint8)
    ends, n_ends, n_edges, n_cells = np.empty(len(state), np.int32), 0, 0, 0
    for y in range(len(bits)):
        inside = False
        for word in range(bits.shape[1]):
            rest, x = bits[y, word], 64 * word
            while rest or (inside and x < 64 * word + 64):
                if not inside and not rest & np.uint64(255):
                    rest, x = rest >> np.uint64(8), x + 8
                    continue
                at, filled = (y + 1) * stride + x + 1, bool(rest & np.uint64(1))
                if filled != inside:
                    ends[n_ends], inside = at, filled
                    n_ends, n_edges = n_ends + 1, n_edges + (0 < x < width)
                state[at] = filled
                rest, x, n_cells = rest >> np.uint64(1), x + 1, n_cells + filled
        if inside:
            ends[n_ends], n_ends = (y + 1) * stride + width + 1, n_ends + 1
    if n_edges > most_edges:
        n_ends = 0

    owners = np.empty(len(state), np.int32)
    points, parts = np.empty((4 * n_cells, 2), np.int32), np.zeros((n_ends // 2, 4), np.int64)
    n_points = n_parts = 0
    for i in range(0, n_ends, 2):  # each stretch of cells along a row
        for at, side in ((ends[i] + 0, _WEST), (ends[i + 1] - 1, _EAST)):
            outer = side == _WEST
            if state[at] != _UNSEEN and (outer or state[at] == _CLOSED):
                continue
            part = n_parts if outer else owners[ends[i]]
            # A hole's points are overwritten by the next border's.
            steps, area = _follow(state, stride, at, side, owners, part, points[n_points:])
            if outer:
                parts[part, 0], parts[part, 1] = n_points, n_points + steps
                n_points, n_parts = n_points + steps, n_parts + 1
            if steps >= shortest:
                parts[part, 2] += steps
                parts[part, 3] += area
    return points[:n_points], parts[:n_parts]


@kernel
def _follow(
    state: NDArray[np.uint8],
    stride: int,
    start: int,
    empty_side: int,
    owners: NDArray[np.int32],
    part: int,
    points: NDArray[np.int32],
) -> tuple[int, int]:
    """Go once around a border. Returns its steps, and twice the signed area within it."""
    y, x = start // stride - 1, start % stride - 1
    back = (empty_side - 1) & 7
    while back != empty_side and not state[start + _DY[back] * stride + _DX[back]]:
        back = (back - 1) & 7
    if back == empty_side:  # a single cell
        state[start], owners[start], points[0, 0], points[0, 1] = _CLOSED, part, x, y
        return 1, 0
    at, last, steps, area = start, start + _DY[back] * stride + _DX[back], 0, 0
    while True:
        way = (back + 1) & 7
        while not state[at + _DY[way] * stride + _DX[way]]:
            way = (way + 1) & 7
        state[at] = _CLOSED if 0 < way <= back else max(state[at], _SEEN)
        owners[at], points[steps, 0], points[steps, 1] = part, x, y
        steps, area = steps + 1, area + x * _DY[way] - y * _DX[way]
        following = at + _DY[way] * stride + _DX[way]
        if at == last and following == start:
            return steps, area
        at, x, y, back = following, x + _DX[way], y + _DY[way], (way + 4) & 7
