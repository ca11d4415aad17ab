"""A model's mask and uncertainty, read from the files that `predict` wrote."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.io.classes import MAX_VALUE
from histoquorum.io.images.pictures import open_stored
from histoquorum.io.images.tiff import TiffImage
from histoquorum.report.viewer.case_files import CaseSheet
from histoquorum.report.viewer.index import MapSource
from histoquorum.report.viewer.sheets import Bytes, TileBox, raster_sheet

_NO_CLASS = 255
# Uncertainty changes at every pixel, so it takes far more room than a mask.
_SIDES = {"mask": 6144, "uncertainty": 1024}
_LAYERS = {
    "mask": {"kind": "prediction", "name": "prediction"},
    "uncertainty": {"kind": "uncertainty", "name": "uncertainty"},
}


class StoredMap:
    """A PNG, which is held whole, or a pyramid, of which a tile reads only its own part."""

    def __init__(self, path: Path, source: MapSource, values: Sequence[int] = ()) -> None:
        """`values` has each class's value in a mask."""
        self._path, self._source, self._values = path, source, list(values)
        with open_stored(path) as image:
            self.shape: tuple[int, int] = image.shape
            self._pixels = None if isinstance(image, TiffImage) else image.stored().values[..., 0]

    def sheet(self) -> CaseSheet:
        """The whole map, reduced if it is large."""
        kind = self._source.kind
        step = -(-max(self.shape) // _SIDES[kind])
        if self._pixels is None:
            with open_stored(self._path) as image:
                assert isinstance(image, TiffImage)
                levels = image.levels(missing=0)
                level = next((e for e in levels if max(e.shape) <= _SIDES[kind]), levels[-1])
                cells = level.read(0, 0, *level.shape)[..., 0]
        elif step > 1:
            grid = [max(1, side // step) for side in self.shape]
            ys, xs = (
                (2 * np.arange(n) + 1) * m // (2 * n) for n, m in zip(grid, self.shape, strict=True)
            )
            cells = self._pixels[np.ix_(ys, xs)]
        else:
            cells = self._pixels
        reduced = None if cells.shape == self.shape else self._source
        return CaseSheet([_LAYERS[kind]], raster_sheet(self._as_shown(cells)), reduced)

    def tile(self, box: TileBox) -> dict[str, Any]:
        ys, xs = box.centres(self.shape)
        if self._pixels is not None:
            return raster_sheet(self._as_shown(self._pixels[np.ix_(ys, xs)]))
        with open_stored(self._path) as image:
            assert isinstance(image, TiffImage)
            levels = {round(self.shape[1] / e.shape[1]): e for e in image.levels(missing=0)}
            factor = max(each for each in levels if each <= box.step)
            level = levels[factor]
            ys, xs = (
                np.minimum(a // factor, n - 1) for a, n in zip((ys, xs), level.shape, strict=True)
            )
            pixels = level.read(ys[0], xs[0], ys[-1] - ys[0] + 1, xs[-1] - xs[0] + 1)[..., 0]
        return raster_sheet(self._as_shown(pixels[np.ix_(ys - ys[0], xs - xs[0])]))

    def _as_shown(self, cells: NDArray[Any]) -> Bytes:
        if self._source.kind != "mask":
            return cells.astype(np.uint8, copy=False)
        classes = np.full(MAX_VALUE + 1, _NO_CLASS, np.uint8)
        classes[self._values] = range(len(self._values))
        if cells.dtype != np.uint8:
            return classes[cells]
        # Several times as fast as indexing, which first widens every byte.
        shown = cells.tobytes().translate(classes[:256].tobytes())
        return np.frombuffer(shown, np.uint8).reshape(cells.shape)
