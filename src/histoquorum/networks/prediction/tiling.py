"""Prediction in overlapping tiles, holding two rows of one stripe's tiles at a time."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.geometry.enlarging import enlarge_bands
from histoquorum.lookahead import on_threads
from histoquorum.networks.prediction.engine import Engine
from histoquorum.networks.prediction.layout import TileFit, Tiling
from histoquorum.networks.prediction.seams import REACH, levelled

Pixels = NDArray[np.uint8]
Box = tuple[int, int, int, int]  # top, left, height and width

_STRIPE_VALUES = 3 * 2**23  # logits in a row of tiles, past which an image is cut into stripes
_PIXELS_AHEAD = 2**20  # for each stream
_BAND_ROWS = 128
_BATCHES_AHEAD = 4


@dataclass(frozen=True)
class Segmentation:
    labels: Pixels  # class indices
    uncertainty: Pixels  # one minus the probability of that class, in 255ths


@dataclass(frozen=True)
class Canvas:
    """An image at the network's scale. Both functions take a tile's top, left, height and width."""

    shape: tuple[int, int]
    read: Callable[[int, int, int, int], Pixels]  # the tile may reach past a small image
    wanted: Callable[[int, int, int, int], bool] = lambda *_: True

    @classmethod
    def of(cls, image: Pixels) -> "Canvas":
        def read(top: int, left: int, height: int, width: int) -> Pixels:
            tile = image[top : top + height, left : left + width]
            below, right = height - tile.shape[0], width - tile.shape[1]
            return np.asarray(cv2.copyMakeBorder(tile, 0, below, 0, right, cv2.BORDER_REFLECT))

        return cls((image.shape[0], image.shape[1]), read)


@dataclass(frozen=True)
class TiledPredictor:
    engine: Engine
    n_classes: int
    tiling: Tiling

    def segment(self, image: Pixels, shape: tuple[int, int]) -> Segmentation:
        """Segment an RGB image at the network's scale, and give the result the size `shape`."""
        stripes = [
            enlarge_bands(self.probabilities(image, columns), image.shape[:2], shape, columns)
            for columns in self.stripes(image.shape[1])
        ]
        whole = stripes[0] if len(stripes) == 1 else map(np.hstack, zip(*stripes, strict=True))
        return Segmentation(*whole)

    def stripes(self, width: int) -> list[range]:
        """Columns to predict together. Neighbours share one, to interpolate across the join."""
        starts = self.tiling.along(width).starts
        step = starts[1] if starts[1:] else width
        tiles = max(2, _STRIPE_VALUES // (self.n_classes * self.tiling.tile * step))
        edges = [*starts[:-1:tiles], width]
        return [range(max(a - 1, 0), b) for a, b in pairwise(edges)] or [range(width)]

    def probabilities(
        self, image: Pixels | Canvas, columns: range | None = None
    ) -> Iterator[NDArray[np.float32]]:
        """Consecutive bands of (classes, rows, columns) probabilities, from blended logits.

        They hold for every pixel whose tiles are all wanted, and do not depend on the stripes.
        """
        canvas = image if isinstance(image, Canvas) else Canvas.of(image)
        (height, width), engine = canvas.shape, self.engine
        columns = columns or range(width)
        down, across = self.tiling.along(height), self.tiling.along(width)
        tall, wide, tops = down.side, across.side, down.starts
        fitted = isinstance(self.tiling.overlap, TileFit)
        reach = REACH * wide * fitted
        lefts = [
            x for x in across.starts if columns.start - wide - reach < x < columns.stop + reach
        ]
        rows = [[x for x in lefts if canvas.wanted(top, x, tall, wide)] for top in tops]
        corners = [(top, x) for top, row in zip(tops, rows, strict=True) for x in row]
        boxes = ((*corner, tall, wide) for corner in corners)
        with engine.guarded(), closing(self._logits(canvas, boxes, tall * wide)) as found:
            logits = levelled(found, corners, (down, across), engine) if fitted else found
            window, origin = engine.array(self.tiling.window(down, across)), lefts[0]
            # The last plane sums the weights.
            sums = engine.zeros(self.n_classes + 1, tall, lefts[-1] + wide - origin)
            reached = 0  # the row down to which tiles have added to `sums`
            for top, next_top, row in zip(tops, [*tops[1:], height], rows, strict=True):
                for x in row:
                    area = sums[:, :, x - origin : x - origin + wide]
                    area[:-1] += next(logits) * window
                    area[-1] += window
                done = next_top - top  # no later tile reaches these rows
                for first in range(0, done, _BAND_ROWS):
                    final = sums[:, first : min(first + _BAND_ROWS, done), columns.start - origin :]
                    yield self._band(final, [x - columns.start for x in row], wide, len(columns))
                reached = top + tall if row else reached
                if reached > top:
                    for plane in sums:
                        plane[: tall - done] = plane[done:] + 0  # a copy, in NumPy and torch alike
                    sums[:, tall - done :] = 0

    def _logits(
        self, canvas: Canvas, boxes: Iterator[Box], pixels: int
    ) -> Generator[Any, None, None]:
        """Each tile's. Reading, the network and the caller all work at the same time."""
        engine = self.engine
        per_batch = max(1, min(engine.batch_pixels, _STRIPE_VALUES // self.n_classes) // pixels)
        batches = on_threads(
            lambda batch: np.stack([canvas.read(*box) for box in batch]),
            iter(lambda: list(islice(boxes, per_batch)), []),
            threads=1,
            ahead=_BATCHES_AHEAD,
        )
        # Enough to keep the network busy while a row of tiles is written, within a stripe's memory.
        room = min(_PIXELS_AHEAD * engine.streams, _STRIPE_VALUES // self.n_classes)
        ahead = max(engine.streams, room // (per_batch * pixels))
        for batch in on_threads(engine.logits, batches, threads=engine.streams, ahead=ahead):
            yield from batch

    def _band(self, sums: Any, lefts: list[int], tile: int, width: int) -> NDArray[np.float32]:
        """Probabilities under the tiles at `lefts`, and zeros between them."""
        band = np.zeros((self.n_classes, sums.shape[1], width), np.float32)
        for start, stop in _spans(lefts, tile):
            across = slice(max(start, 0), max(min(stop, width), 0))
            band[:, :, across] = self.engine.softmax(sums[:-1, :, across] / sums[-1, :, across])
        return band


def _spans(lefts: list[int], tile: int) -> list[list[int]]:
    """The start and stop of each run of tiles that touch."""
    spans: list[list[int]] = []
    for left in lefts:
        if spans and left <= spans[-1][1]:
            spans[-1][1] = left + tile
        else:
            spans.append([left, left + tile])
    return spans
