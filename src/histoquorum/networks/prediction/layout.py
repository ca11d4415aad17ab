"""Where the tiles lie along one side of an image, and how they are blended."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histoquorum.errors import InputError
from histoquorum.networks.recipe import MAX_CROP, STRIDE

USUAL_OVERLAP = 0.25  # of tiles that are not fitted
_LEAST_WEIGHT = 1e-3  # as in MONAI, so that a network gives the same mask in both


@dataclass(frozen=True)
class TileFit:
    """For a network that takes tiles of any size, so that they can be cut to fit the image."""

    step: int  # a tile's sides are multiples of this
    margin: int  # the fewest pixels that neighbours share


@dataclass(frozen=True)
class TileRow:
    side: int
    starts: list[int]
    weights: NDArray[np.float64]  # across a tile; a network is least sure near the edge


@dataclass(frozen=True)
class Tiling:
    tile: int
    overlap: float | TileFit  # a share gives whole tiles at fixed steps
    fades: bool = False  # whether those too end with no weight, so that no edge shows

    def __post_init__(self) -> None:
        share = 0 if isinstance(self.overlap, TileFit) else self.overlap
        if self.tile % STRIDE or not STRIDE <= self.tile <= MAX_CROP:
            raise InputError(
                f"--tile must be a multiple of {STRIDE} up to {MAX_CROP}, not {self.tile}."
            )
        if not 0 <= share <= 0.9:
            raise InputError(f"--overlap is a share from 0 to 0.9, such as 0.25, not {share:g}.")

    def along(self, length: int) -> TileRow:
        """Tiles reach past the image only where one covers its whole length."""
        if isinstance(self.overlap, TileFit):
            return _fitted(length, self.tile, self.overlap)
        side = min(self.tile, _rounded_up(length, STRIDE))
        last = max(length - side, 0)
        starts = [*range(0, last, max(1, int(side * (1 - self.overlap)))), last]
        places = (np.arange(side) + 0.5) / side
        bell = np.sin(np.pi * places) ** 2 if self.fades else np.exp(-32 * (places - 0.5) ** 2)
        return TileRow(side, starts, bell)

    def window(self, down: TileRow, across: TileRow) -> NDArray[np.float32]:
        least = 0 if self.fades or isinstance(self.overlap, TileFit) else _LEAST_WEIGHT
        return np.outer(down.weights, across.weights).clip(min=least).astype(np.float32)


def _fitted(length: int, tile: int, fit: TileFit) -> TileRow:
    """The fewest tiles, as small as they can be, evenly spread, fading into each other."""
    largest = max(tile // fit.step, 1) * fit.step
    margin = min(fit.margin, largest // 2)
    count = max(1, math.ceil((length - margin) / (largest - margin)))
    needed = max(math.ceil((length - margin) / count) + margin, min(STRIDE, largest))
    side = _rounded_up(needed, fit.step)
    if count == 1:
        return TileRow(side, [0], np.ones(side))
    starts = [i * (length - side) // (count - 1) for i in range(count)]
    shared = side - (length - side) / (count - 1)
    inside = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    rise = (inside / max(shared, 1)).clip(max=1)
    return TileRow(side, starts, rise * rise * (3 - 2 * rise))


def _rounded_up(length: int, step: int) -> int:
    return math.ceil(length / step) * step
