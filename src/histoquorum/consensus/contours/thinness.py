"""The thin parts of a map, held as one bit for each cell of the coarse grid."""

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel

Bits = NDArray[np.uint64]  # cell x of a row is bit x % 64 of its word x // 64
_ALL = np.uint64(2**64 - 1)


def unpacked(bits: Bits, width: int) -> NDArray[np.uint8]:
    return np.unpackbits(bits.view(np.uint8), axis=-1, count=width, bitorder="little")


@kernel
def mark_cells(
    edges: NDArray[np.int64],
    rows: NDArray[np.int32],
    planes: NDArray[np.int64],
    width: int,
    cell: int,
    bits: Bits,
) -> None:
    """Mark the cells that each plane passes through. `planes` gives each table row's, or -1.

    Unlike sampling, counting the pixels in each cell keeps a one-pixel line.
    """
    # For one row of cells: how many more pixels each cell has than the one to its left.
    steps = np.zeros((len(bits), (width - 1) // cell + 2), np.int64)
    start = band = 0
    for run in range(len(rows)):
        plane = planes[rows[run]]
        if run + 1 < len(rows) and planes[rows[run + 1]] == plane:
            continue  # only another rater changed label here
        stop = edges[run + 1]
        while plane >= 0 and start < stop:
            y, left = divmod(start, width)
            right = min(width, left + stop - start)
            start += right - left
            if cell == 1:
                _set_between(bits[plane, y], left, right)
                continue
            if y // cell != band:
                _mark_full(steps, cell // 3, bits, band)
                band = y // cell
            first, last = left // cell, (right - 1) // cell
            before, after = left - first * cell, (last + 1) * cell - right
            steps[plane, first] += cell - before
            steps[plane, first + 1] += before
            steps[plane, last] -= after
            steps[plane, last + 1] -= cell - after
        start = stop
    _mark_full(steps, cell // 3, bits, band)


@kernel
def _mark_full(steps: NDArray[np.int64], least: int, bits: Bits, band: int) -> None:
    for plane in range(len(steps)):
        pixels = 0
        for x in range(steps.shape[1]):
            pixels += steps[plane, x]
            steps[plane, x] = 0
            if pixels > least:
                bits[plane, band, x >> 6] |= np.uint64(1) << np.uint64(x & 63)


@kernel
def _set_between(words: Bits, left: int, right: int) -> None:
    for word in range(left >> 6, ((right - 1) >> 6) + 1):
        low, high = max(left - 64 * word, 0), min(right - 64 * word, 64)
        words[word] |= (_ALL >> np.uint64(64 - high + low)) << np.uint64(low)


@kernel
def remove_thick(bits: Bits, side: int) -> None:
    """Clear every square of this side that is wholly set, and wholly within the grid."""
    _, height, words = bits.shape
    # A spare word after each row, and spare rows around them, keep the edges empty.
    stride, spare = words + 1, side * (words + 1)
    size = height * stride
    squares, moved = np.zeros(size + 2 * spare, np.uint64), np.empty(size, np.uint64)
    own = squares[spare : spare + size]
    for plane in bits:
        own[:] = 0
        for y in range(height):
            for word in range(words):
                own[y * stride + word] = plane[y, word]
        for way in (1, -1):  # shrink each square to its top left cell, then grow it again
            reach = 1
            while reach < side:
                step = min(reach, side - reach)
                reach += step
                near, far = np.uint64(step), np.uint64(64 - step)
                beside, beyond = squares[spare + way :], squares[spare + way * step * stride :]
                if way == 1:
                    for i in range(size):
                        moved[i] = own[i] & (own[i] >> near | beside[i] << far)
                else:
                    for i in range(size):
                        moved[i] = own[i] | own[i] << near | beside[i] >> far
                for i in range(size):
                    own[i] = moved[i]
                for i in range(size):
                    moved[i] = own[i] & beyond[i] if way == 1 else own[i] | beyond[i]
                for i in range(size):
                    own[i] = moved[i]
        for y in range(height):
            for word in range(words):
                plane[y, word] &= ~own[y * stride + word]
