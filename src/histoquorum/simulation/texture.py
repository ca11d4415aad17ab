"""Drawings that look a little like H&E, with a texture for each pattern."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.simulation.cores import BENIGN, STROMA, Region, draw, smooth_noise

_TILE = 256
_MAX_DRAWN_SIDE = 1024  # larger cores are enlarged from this
GLASS, _FIBRE, _CELLS, _NUCLEUS = (244, 242, 246), (228, 160, 196), (180, 125, 190), (85, 50, 135)

# Per label: glands in a tile, their radius, lumens in each, a lumen's share of the radius, and
# loose nuclei. Glands shrink, fuse and finally vanish as the pattern rises.
_LOOKS = {
    STROMA: (0, 0, 0, 0.0, 250),
    BENIGN: (22, 20, 1, 0.75, 250),
    3: (190, 8, 1, 0.45, 400),
    4: (55, 21, 9, 0.13, 1100),
    5: (150, 16, 0, 0.0, 3800),
}


def paint_core(
    rng: np.random.Generator, tissue: Region, regions: list[Region], size: int
) -> NDArray[np.uint8]:
    side = min(size, _MAX_DRAWN_SIDE)
    labels, inside = draw(regions, side), draw([tissue], side) > 0
    picture = np.full((side, side, 3), GLASS, np.float32)
    repeats = -(-side // _TILE)
    for label in np.unique(labels).tolist():
        texture = np.tile(_tile(rng, label), (repeats, repeats, 1))[:side, :side]
        where = inside & (labels == label)
        picture[where] = texture[where]
    stain = rng.normal(1, 0.07, 3) * (1 + 0.08 * smooth_noise(rng, side, 12))[..., None]
    soft = _scanned(rng, picture, stain)
    return np.asarray(cv2.resize(soft, (size, size), interpolation=cv2.INTER_CUBIC))


def paint_tile(rng: np.random.Generator, label: int, stain: NDArray[Any]) -> NDArray[np.uint8]:
    return _scanned(rng, _tile(rng, label)[: _TILE // 2, : _TILE // 2], stain)


def _scanned(
    rng: np.random.Generator, picture: NDArray[Any], stain: NDArray[Any]
) -> NDArray[np.uint8]:
    stained = 255 - (255 - picture) * stain + rng.normal(0, 4, (*picture.shape[:2], 1))
    return np.asarray(cv2.GaussianBlur(stained.clip(0, 255).astype(np.uint8), (0, 0), 0.6))


def _tile(rng: np.random.Generator, label: int) -> NDArray[np.uint8]:
    glands, radius, lumens, opening, nuclei = _LOOKS[label]
    fibres = 9 * smooth_noise(rng, _TILE, 70)[..., None]
    tile = (np.array(_FIBRE) + fibres).clip(0, 255).astype(np.uint8)
    for x, y in rng.integers(_TILE, size=(glands, 2)).tolist():
        reach = round(radius * rng.uniform(0.7, 1.2))
        cv2.circle(tile, (x, y), reach, _CELLS, cv2.FILLED)
        if lumens == 1:
            cv2.circle(tile, (x, y), reach, _NUCLEUS, 1)
        for dx, dy in rng.uniform(-0.7, 0.7, (lumens, 2)) * reach * (lumens > 1):
            centre = round(x + dx), round(y + dy)
            cv2.circle(tile, centre, round(reach * opening), GLASS, cv2.FILLED)
    for x, y in rng.integers(_TILE, size=(nuclei, 2)).tolist():
        cv2.circle(tile, (x, y), 1, _NUCLEUS, cv2.FILLED)
    return tile
