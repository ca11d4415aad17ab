"""Sheets: maps over a box of an image, as scripts/sheets.js reads them.

A sheet gives each cell of its grid a row, and each of its layers is a table with a byte for each
row. So a further map costs a few bytes, and borders stay exact at any zoom.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Indices = NDArray[np.integer[Any]]
TILE = 512
MAX_LEVEL = 12  # at which the largest slide is a thumbnail


class TileBox(NamedTuple):
    """The part of an image that a tile shows, with every `step`-th pixel."""

    top: int
    left: int
    step: int
    grid: tuple[int, int]

    @classmethod
    def at(cls, shape: Sequence[int], level: int, row: int, column: int) -> "TileBox":
        step = 2**level
        top, left = row * TILE * step, column * TILE * step
        height, width = (
            min(TILE, -((start - side) // step))
            for start, side in zip((top, left), shape, strict=True)
        )
        return cls(top, left, step, (height, width))

    def centres(self, shape: Sequence[int]) -> list[NDArray[np.int64]]:
        """The image's rows, and its columns, that the tile's cells stand for."""
        return [
            np.minimum(start + self.step // 2 + self.step * np.arange(count), side - 1)
            for start, count, side in zip((self.top, self.left), self.grid, shape, strict=True)
        ]


@dataclass(frozen=True)
class RunSheet:
    """Run i covers the cells `edges[i]:edges[i + 1]`, in reading order, and has `rows[i]`."""

    grid: tuple[int, ...]
    edges: NDArray[np.int64]
    rows: Indices
    tables: Bytes  # (layers, rows)

    @classmethod
    def of_cells(cls, cells: Indices, tables: Bytes) -> "RunSheet":
        flat = cells.ravel()
        starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
        return cls(cells.shape, np.r_[starts, flat.size], flat[starts], tables)

    @classmethod
    def unpacked(cls, packed: bytes, grid: Sequence[int], runs: int, layers: int) -> "RunSheet":
        data = np.frombuffer(isal_zlib.decompress(packed), np.uint8)
        numbers = np.ascontiguousarray(data[: 8 * runs].reshape(4, -1).T).view("<u4")[:, 0]
        edges = np.r_[0, np.cumsum(numbers[:runs], dtype=np.int64)]
        tables = data[8 * runs :].reshape(layers, -1).copy()
        return cls(tuple(grid), edges, numbers[runs:].astype(np.int32), tables)

    def packed(self) -> bytes:
        """The runs' lengths and rows, and then the tables without the rows that no run has."""
        first = int(self.rows.min())
        used = np.bincount(self.rows - first) > 0
        tables = self.tables[:, first : first + len(used)][:, used]
        numbers = np.concatenate([np.diff(self.edges), (np.cumsum(used) - 1)[self.rows - first]])
        # Deflate does best on 32-bit numbers when their first bytes come first, then their second.
        planes = numbers.astype("<u4").view(np.uint8).reshape(-1, 4).T
        return isal_zlib.compress(planes.tobytes() + tables.tobytes(), 1)

    def as_json(self) -> dict[str, Any]:
        return _content(self.grid, self.packed(), len(self.tables)) | {"runCount": len(self.rows)}


def raster_sheet(cells: Bytes) -> dict[str, Any]:
    """One layer with a byte for each cell, which suits a map that has no long runs."""
    return _content(cells.shape, isal_zlib.compress(np.ascontiguousarray(cells).data, 1), 1)


def _content(grid: Sequence[int], packed: bytes, layers: int) -> dict[str, Any]:
    return {"grid": list(grid), "layerCount": layers, "packed": base64.b64encode(packed).decode()}
