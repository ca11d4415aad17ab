"""Hiding the borders between tiles that share only a few pixels.

A transformer judges each pixel by its whole tile, so two tiles can disagree over a wide area. The
strip that they share shows by how much. As in a panorama, each tile is shifted by half of that
difference at the border, and by less and less towards its own middle.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.networks.prediction.engine import Engine
from histoquorum.networks.prediction.layout import TileRow

Corner = tuple[int, int]  # a tile's top and left

_SMOOTHING = 0.2  # of a tile's side, each way along a border, so that a small object shifts little
REACH = 0.5 + _SMOOTHING  # of a tile's side: how far beyond its edge a tile can change a pixel


def levelled(
    logits: Iterator[Any], corners: list[Corner], rows: tuple[TileRow, TileRow], engine: Engine
) -> Iterator[Any]:
    """The same tiles, which come row by row, changed in place. One row of them is held back.

    `rows` are the layouts down and across the image.
    """
    in_rows = _levelled_along(1, logits, corners, rows, engine)
    return _levelled_along(0, in_rows, corners, rows, engine)


def _levelled_along(
    axis: int,
    logits: Iterator[Any],
    corners: list[Corner],
    rows: tuple[TileRow, TileRow],
    engine: Engine,
) -> Iterator[Any]:
    row, side = rows[axis], rows[axis].side
    smoothing = engine.array(_smoothing(rows[1 - axis].side))

    @cache
    def weights(shared: int) -> list[Any]:
        """Of the strip's pixels; and the share of the difference that each tile takes."""
        trust = row.weights[-shared:] * row.weights[:shared]
        ramp = 0.5 - (np.arange(side // 2) + 0.5 - shared / 2) / (side - shared)
        parts = trust / trust.sum(), ramp[::-1], ramp
        return [engine.array(part.astype(np.float32)) for part in parts]

    # Tiles that share half their pixels have faded into each other already.
    steps = {a: b - a for a, b in pairwise(row.starts) if side / 2 < b - a < side}
    coming, present = zip(corners, logits, strict=True), set(corners)
    held: dict[Corner, Any] = {}
    for corner in corners:
        step = steps.get(corner[axis], 0)
        following = corner[0] + step * (1 - axis), corner[1] + step * axis
        following = following if following in present else corner
        while following not in held:
            held.update([next(coming)])
        if following != corner:
            own, other = (held[each].swapaxes(1 + axis, 2) for each in (corner, following))
            trust, rising, falling = weights(side - step)
            gap = ((own[:, :, step:] - other[:, :, : side - step]) * trust).sum(-1)
            # Not a matrix product, whose threads would take the network's cores.
            gap = (gap[:, None] * smoothing).sum(-1)[:, :, None]
            own[:, :, side - side // 2 :] -= gap * rising
            other[:, :, : side // 2] += gap * falling
        yield held.pop(corner)


def _smoothing(side: int) -> NDArray[np.float32]:
    """A bell-shaped blur along a border, as a matrix whose rows sum to 1."""
    distances = np.subtract.outer(np.arange(side), np.arange(side)) / (_SMOOTHING * side)
    bell = (1 - distances**2).clip(min=0) ** 2
    return np.asarray(bell / bell.sum(axis=1, keepdims=True), np.float32)
