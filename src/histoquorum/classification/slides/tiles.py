"""The size and scale of a classifier's tiles, and where they lie on a slide. None is assumed."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.errors import InputError
from histoquorum.geometry.tissue import Pixels
from histoquorum.io.images.pictures import Frame, image_frame
from histoquorum.io.images.slides import Slide
from histoquorum.study.slides import enlargement

MAX_TILES = 2_000_000
_USUAL_SHARE = 0.9  # tiles cut from an image's edge may be smaller than the rest
_SAME_SCALE = 1.15  # scanners at one magnification differ by less
_OTHER_SIZE, _OTHER_SCALE = 2, 1.5


@dataclass(frozen=True)
class TileSize:
    """Of the training pictures. None is unknown, or not the same for all."""

    shape: tuple[int, int] | None = None
    mpp: float | None = None

    @classmethod
    def of(cls, paths: Sequence[Path], image_mpp: float | None) -> "TileSize":
        frames = [image_frame(path) for path in paths]
        ((shape, count),) = Counter(frame.shape for frame in frames).most_common(1)
        scales = [frame.mpp or image_mpp or 0 for frame in frames]
        alike = 0 < max(scales) <= _SAME_SCALE * min(scales)
        usual = count >= _USUAL_SHARE * len(frames)
        return cls(shape if usual else None, median(scales) if alike else None)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "TileSize":
        shape, mpp = stored.get("shape"), stored.get("mpp")
        if not all(0 < number < 1e6 for number in [*(shape or ()), mpp or 1]):
            raise ValueError("its tiles have no size")
        return cls((int(shape[0]), int(shape[1])) if shape else None, mpp or None)

    def differs_from(self, frame: Frame) -> bool:
        """Whether a picture has clearly another size or scale, so that its label is a guess."""
        sizes = zip(sorted(frame.shape), sorted(self.shape or ()), strict=False)
        scale = frame.mpp / self.mpp if frame.mpp and self.mpp else 1
        other_size = any(max(pair) >= _OTHER_SIZE * min(pair) for pair in sizes)
        return other_size or max(scale, 1 / scale) >= _OTHER_SCALE

    def describe(self) -> str:
        size = "{1}×{0} pixels".format(*self.shape) if self.shape else "many sizes"
        scale = f"at {self.mpp:.4g} microns per pixel" if self.mpp else "with no one known scale"
        return f"{size}, {scale}"


@dataclass(frozen=True)
class Grid:
    """Equal cells that divide a slide. Each is judged by a tile around it, a little larger."""

    slide: tuple[int, int]
    mpp: float  # the slide's
    tile: tuple[int, int]  # in the model's pixels
    reach: tuple[float, float]  # the same in the slide's

    @classmethod
    def over(cls, path: Path, size: TileSize, image_mpp: float | None) -> "Grid":
        """It reads only the header."""
        wanted = {
            "the microns per pixel of its training pictures with --mpp": size.mpp,
            "their side in pixels with --tile": size.shape,
        }
        if not (size.mpp and size.shape):
            raise InputError(
                f"{path} is a slide, and the model does not know how to cut it into tiles. Give "
                f"{' and '.join(what for what, known in wanted.items() if not known)}."
            )
        frame = image_frame(path)
        mpp = frame.mpp or image_mpp or 0
        factor = enlargement(path, mpp, size.mpp)
        grid = cls(frame.shape, mpp, size.shape, (size.shape[0] / factor, size.shape[1] / factor))
        if min(np.divide(grid.slide, grid.reach)) < 0.99:
            raise InputError(
                f"{path} is smaller than a tile of {size.describe()}. Check the scales."
            )
        if (count := math.prod(grid.shape)) > MAX_TILES:
            raise InputError(
                f"{path} has {count:,} tiles of {size.describe()}; the limit is {MAX_TILES:,}. "
                "Check the scales, or export a part of it."
            )
        return grid

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = np.ceil(np.divide(self.slide, self.reach) - 1e-6).astype(int).tolist()
        return rows, columns

    def corners(self, cells: NDArray[np.intp]) -> NDArray[np.float64]:
        """(cells, 2): the top and left of each one's tile, which stays inside the slide."""
        places = np.column_stack(np.unravel_index(cells, self.shape))
        centres = (places + 0.5) * self.slide / self.shape
        last = np.maximum(np.subtract(self.slide, self.reach), 0)
        # On whole pixels, since interpolation would blur a tile that needs no scaling.
        return np.floor(np.clip(centres - np.divide(self.reach, 2), 0, last))

    def read(self, slide: Slide, cells: NDArray[np.intp]) -> list[Pixels]:
        return [slide.read(y, x, *self.reach, self.tile) for y, x in self.corners(cells).tolist()]

    def means(self, overview: NDArray[Any]) -> NDArray[np.float32]:
        """Each cell's mean of a map of the whole slide, row by row."""
        wide = overview.astype(np.float32, copy=False)
        means = cv2.resize(wide, self.shape[::-1], interpolation=cv2.INTER_AREA)
        return np.asarray(means, np.float32).ravel()
