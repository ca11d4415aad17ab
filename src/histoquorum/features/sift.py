"""SIFT keypoints and descriptors (Lowe 2004), with OpenCV's constants and conventions.

The keypoints are OpenCV's. A descriptor samples every second pixel of its window: the level it
reads is blurred by two pixels or more, so the others add time and almost no information.
"""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.compiling import compiler

Floats = NDArray[np.float32]

_SIGMA = 1.6
_LAYERS = 3  # scales per octave
_CONTRAST = 0.04 * 255 / _LAYERS
_EDGE_RATIO = 10.0
_BORDER = 5
_DIRECTIONS = 36
_STRIDE = 2
_WINDOW = 3600  # the most samples round a keypoint, whose scale is under 4
_TURN = 2 * math.pi
# The blur that takes each level of an octave to the next.
_STEPS = np.sqrt(np.diff((_SIGMA * 2 ** (np.arange(_LAYERS + 3) / _LAYERS)) ** 2))

# Unsigned indices spare Numba's test for negative ones, which stops loops from vectorising.
_u = np.uint64
_compiled = compiler(fastmath=True)


def sift(grey: NDArray[np.uint8]) -> tuple[Floats, NDArray[np.uint8]]:
    """The (n, 2) x, y positions and (n, 128) descriptors of a grey picture; n may be 0."""
    start: NDArray[Any] = cv2.resize(grey.astype(np.float32), None, fx=2, fy=2)
    start = cv2.GaussianBlur(start, (0, 0), math.sqrt(_SIGMA**2 - 1))
    positions, descriptors = [np.empty((0, 2), np.float32)], [np.empty((0, 128), np.uint8)]
    pixel_size = 0.5
    while min(start.shape) > 2 * _BORDER:
        levels = np.empty((_LAYERS + 3, *start.shape), np.float32)
        levels[0] = start
        for level, step in enumerate(_STEPS):
            cv2.GaussianBlur(levels[level], (0, 0), step, dst=levels[level + 1])
        keypoints = _keypoints(levels)
        positions.append(keypoints[:, 1:3] * np.float32(pixel_size))
        descriptors.append(_descriptors(levels, keypoints))
        height, width = start.shape
        start = levels[_LAYERS, : height - 1 : 2, : width - 1 : 2]
        pixel_size *= 2
    return np.concatenate(positions), np.concatenate(descriptors)


@_compiled
def _keypoints(levels: Floats) -> Floats:
    """Rows of (level, x, y, scale, direction in turns) for one octave."""
    _, height, width = levels.shape
    found = []
    seen = set()
    # Three rows of each difference of Gaussians at a time stay in the processor's cache.
    rows = np.zeros((3, _LAYERS + 2, width), np.float32)
    high, low = np.empty(width, np.float32), np.empty(width, np.float32)
    peak = np.zeros(width, np.bool_)
    scratch = np.empty((5, _WINDOW), np.float32)
    for y in range(_BORDER - 2, height - _BORDER):
        for level in range(_LAYERS + 2):
            row, upper, lower = rows[y % 3, level], levels[level + 1, y + 1], levels[level, y + 1]
            for x in range(width):
                row[x] = upper[x] - lower[x]
        if y < _BORDER:
            continue
        for level in range(1, _LAYERS + 1):
            centre = rows[(y - 1) % 3, level]
            _mark_extrema(rows, level, centre, high, low, peak)
            for x in range(_BORDER, width - _BORDER):
                if not peak[_u(x)]:
                    continue
                kept, at, row_at, column_at, dx, dy, ds = _refine(levels, level, y, x)
                place = (at * height + row_at) * width + column_at
                if kept and place not in seen:
                    seen.add(place)
                    scale = _SIGMA * 2 ** ((at + ds) / _LAYERS)
                    for turn in _directions(levels[at], row_at, column_at, scale, scratch):
                        found.append((float(at), column_at + dx, row_at + dy, scale, turn))
    keypoints = np.empty((len(found), 5), np.float32)
    for index, keypoint in enumerate(found):
        for part in range(5):
            keypoints[index, part] = keypoint[part]
    return keypoints


@_compiled
def _mark_extrema(
    rows: Floats, level: int, centre: Floats, high: Floats, low: Floats, peak: NDArray[np.bool_]
) -> None:
    """Mark the values of `centre` that none of their 26 neighbours passes."""
    for x in range(len(centre)):
        most = least = centre[x]
        for row in range(3):
            for near in range(3):
                value = rows[row, level - 1 + near, x]
                most, least = max(most, value), min(least, value)
        high[x], low[x] = most, least
    for x in range(len(centre) - 2):
        value = centre[x + 1]
        top = (value > 1) & (value >= max(high[x], high[x + 1], high[x + 2]))
        bottom = (value < -1) & (value <= min(low[x], low[x + 1], low[x + 2]))
        peak[x + 1] = top | bottom


@_compiled
def _refine(
    levels: Floats, s: int, y: int, x: int
) -> tuple[bool, int, int, int, float, float, float]:
    """Fit a parabola round an extremum; reject it if it is faint, on an edge or drifts away."""
    _, height, width = levels.shape

    def d(ds: int, dy: int, dx: int) -> float:
        return float(levels[s + ds + 1, y + dy, x + dx] - levels[s + ds, y + dy, x + dx])

    for _ in range(5):
        value = d(0, 0, 0)
        gx, gy = (d(0, 0, 1) - d(0, 0, -1)) / 2, (d(0, 1, 0) - d(0, -1, 0)) / 2
        gs = (d(1, 0, 0) - d(-1, 0, 0)) / 2
        xx, yy = d(0, 0, 1) + d(0, 0, -1) - 2 * value, d(0, 1, 0) + d(0, -1, 0) - 2 * value
        ss = d(1, 0, 0) + d(-1, 0, 0) - 2 * value
        xy = (d(0, 1, 1) - d(0, 1, -1) - d(0, -1, 1) + d(0, -1, -1)) / 4
        xs = (d(1, 0, 1) - d(1, 0, -1) - d(-1, 0, 1) + d(-1, 0, -1)) / 4
        ys = (d(1, 1, 0) - d(1, -1, 0) - d(-1, 1, 0) + d(-1, -1, 0)) / 4
        # Cofactors of the symmetric Hessian.
        a, b, c = yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy
        e, f, g = xx * ss - xs * xs, xy * xs - xx * ys, xx * yy - xy * xy
        determinant = xx * a + xy * b + xs * c
        if abs(determinant) < 1e-12:
            break
        dx = -(a * gx + b * gy + c * gs) / determinant
        dy = -(b * gx + e * gy + f * gs) / determinant
        ds = -(c * gx + f * gy + g * gs) / determinant
        shift = max(abs(dx), abs(dy), abs(ds))
        if shift < 0.5:
            strong = abs(value + (gx * dx + gy * dy + gs * ds) / 2) >= _CONTRAST
            round_enough = (xx + yy) ** 2 * _EDGE_RATIO < (_EDGE_RATIO + 1) ** 2 * g
            return strong and round_enough, s, y, x, dx, dy, ds
        if shift > height + width:
            break
        x, y, s = x + round(dx), y + round(dy), s + round(ds)
        inside = _BORDER <= x < width - _BORDER and _BORDER <= y < height - _BORDER
        if not (inside and 1 <= s <= _LAYERS):
            break
    return False, 0, 0, 0, 0.0, 0.0, 0.0


@_compiled
def _to_polar(xs: Floats, ys: Floats, count: int) -> None:
    """Replace x by the length and y by the angle in turns, in a loop that vectorises."""
    f = np.float32
    for i in range(count):
        x, y = xs[i], ys[i]
        ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + f(1e-12))
        square = ratio * ratio
        # Hastings' polynomial for the arctangent on [0, 1].
        series = ((f(-0.0389929) * square + f(0.1462766)) * square - f(0.3211819)) * square
        turn = (series + f(0.9992150)) * ratio * f(1 / _TURN)
        turn = f(0.25) - turn if abs(y) > abs(x) else turn
        turn = f(0.5) - turn if x < 0 else turn
        xs[i], ys[i] = np.sqrt(x * x + y * y), f(1) - turn if y < 0 else turn


@_compiled
def _fill_bell(bell: Floats, radius: int, stride: int, sigma: float) -> None:
    """A Gaussian at −radius, −radius + stride, … radius, by its ratios' recurrence."""
    middle, value = radius // stride, 1.0
    ratio = math.exp(-stride * stride / (2 * sigma * sigma))
    growth = ratio * ratio
    for step in range(middle + 1):
        bell[middle - step] = bell[middle + step] = value
        value, ratio = value * ratio, ratio * growth


@_compiled
def _directions(level: Floats, y: int, x: int, scale: float, scratch: Floats) -> list[float]:
    """The peaks of the histogram of gradient directions round a keypoint, in turns."""
    height, width = level.shape
    radius = round(4.5 * scale)
    lengths, turns, bell, raw, smooth = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    _fill_bell(bell, radius, 1, 1.5 * scale)
    first, count = max(x - radius, 1), 0
    span, pixels = min(x + radius + 1, width - 1) - first, level.ravel()
    for row in range(max(y - radius, 1), min(y + radius + 1, height - 1)):
        at, row_weight = row * width + first, bell[row - y + radius]
        for i in range(span):
            weight = row_weight * bell[_u(first - x + radius + i)]
            lengths[_u(count + i)] = weight * (pixels[_u(at + i + 1)] - pixels[_u(at + i - 1)])
            turns[_u(count + i)] = weight * (
                pixels[_u(at + i - width)] - pixels[_u(at + i + width)]
            )
        count += span
    _to_polar(lengths, turns, count)
    n = _DIRECTIONS
    # Neighbours often share a bin; four histograms in turn keep their additions from queueing.
    raw[: 4 * 64] = 0
    for i in range(count):
        raw[_u(np.int32(turns[i] * np.float32(n) + np.float32(0.5)) + 64 * (i & 3))] += lengths[i]
    for i in range(n + 1):
        raw[i] += raw[i + 64] + raw[i + 128] + raw[i + 192]
    raw[0] += raw[n]
    for i in range(n):
        near, far = raw[(i - 1) % n] + raw[(i + 1) % n], raw[(i - 2) % n] + raw[(i + 2) % n]
        smooth[i] = 6 * raw[i] + 4 * near + far
    least = 0.8 * smooth[:n].max()
    peaks = []
    for i in range(n):
        left, middle, right = smooth[(i - 1) % n], smooth[i], smooth[(i + 1) % n]
        if middle > left and middle > right and middle >= least:
            peaks.append((i + 0.5 * (left - right) / (left - 2 * middle + right)) / n % 1)
    return peaks


@_compiled
def _descriptors(levels: Floats, keypoints: Floats) -> NDArray[np.uint8]:
    """For each keypoint, 4 × 4 cells of 8 gradient directions, in the keypoint's own frame."""
    f = np.float32
    _, height, width = levels.shape
    result = np.empty((len(keypoints), 128), np.uint8)
    scratch = np.empty((5, _WINDOW), np.float32)
    lengths, turns, downs, acrosses, bell = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
        scratch[4],
    )
    places = np.empty(_WINDOW, np.int32)
    cells = np.empty(6 * 6 * 9, np.float32)  # a margin of cells, and a ninth direction to wrap
    vector, pixels = np.empty(128, np.float32), levels.ravel()
    for index in range(len(keypoints)):
        level, x_exact, y_exact, scale, direction = keypoints[index]
        x, y, side = round(x_exact), round(y_exact), 3 * scale
        cos, sin = f(math.cos(direction * _TURN) / side), f(math.sin(direction * _TURN) / side)
        steps = int(2.5 * side * side * (abs(cos) + abs(sin))) // _STRIDE
        _fill_bell(bell, steps * _STRIDE, _STRIDE, 2 * side)
        left, right = min(steps, (x - 1) // _STRIDE), min(steps, (width - 2 - x) // _STRIDE)
        count = 0
        for j in range(
            -min(steps, (y - 1) // _STRIDE), min(steps, (height - 2 - y) // _STRIDE) + 1
        ):
            down, across = f(_STRIDE * j) * cos + f(2.5), f(2.5) - f(_STRIDE * j) * sin
            low, high = _within_cells(down, _STRIDE * sin, -left, right)
            low, high = _within_cells(across, _STRIDE * cos, low, high)
            centre = (int(level) * height + y + _STRIDE * j) * width + x
            for i in range(low, high + 1):
                at, to = centre + _STRIDE * i, _u(count)
                weight = bell[_u(steps + j)] * bell[_u(steps + i)]
                lengths[to] = weight * (pixels[_u(at + 1)] - pixels[_u(at - 1)])
                turns[to] = weight * (pixels[_u(at - width)] - pixels[_u(at + width)])
                downs[to], acrosses[to] = down + f(_STRIDE * i) * sin, across + f(_STRIDE * i) * cos
                count += 1
        _to_polar(lengths, turns, count)
        for i in range(count):  # each coordinate becomes a bin and a fraction of the next
            angle = (turns[i] - direction + f(2)) * f(8)
            r, c = min(np.floor(abs(downs[i])), f(4)), min(np.floor(abs(acrosses[i])), f(4))
            places[i] = np.int32(r * f(54) + c * f(9)) + (np.int32(angle) & 7)
            downs[i], acrosses[i], turns[i] = downs[i] - r, acrosses[i] - c, angle - np.floor(angle)
        cells[:] = 0
        for i in range(count):
            place, lower, onward, turn = places[i], lengths[i] * downs[i], acrosses[i], turns[i]
            upper = lengths[i] - lower
            for offset, part in (
                (0, upper - upper * onward),
                (9, upper * onward),
                (54, lower - lower * onward),
                (63, lower * onward),
            ):
                cells[_u(place + offset)] += part - part * turn
                cells[_u(place + offset + 1)] += part * turn
        for cell_index in range(16):
            start = ((cell_index // 4 + 1) * 6 + cell_index % 4 + 1) * 9
            cells[start] += cells[start + 8]
            for way in range(8):
                vector[cell_index * 8 + way] = cells[start + way]
        # Clipping at 0.2 keeps a single strong edge from deciding the descriptor.
        cap = f(0.2) * _length(vector)
        for i in range(128):
            vector[i] = min(vector[i], cap)
        gain = f(512) / max(_length(vector), f(1e-7))
        for i in range(128):
            result[index, i] = min(vector[i] * gain + f(0.5), f(255))
    return result


@_compiled
def _within_cells(start: Any, slope: Any, low: int, high: int) -> tuple[int, int]:
    """Those steps from `low` to `high` at which start + slope × step lies between 0 and 5."""
    if abs(slope) < 1e-6:
        return (low, high) if 0 < start < 5 else (0, -1)
    a, b = -start / slope, (5 - start) / slope
    return max(low, math.ceil(min(a, b))), min(high, math.floor(max(a, b)))


@_compiled
def _length(vector: Floats) -> np.float32:
    total = np.float32(0)
    for value in vector:
        total += value * value
    return np.sqrt(total)
