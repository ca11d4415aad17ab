"""Maps that are held as runs. Those too detailed for a page are kept whole for `review`."""

import io
import json
import math
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np

from histoquorum.consensus.run_masks import joint_edges, on_edges
from histoquorum.consensus.runs import Runs, cell_centres
from histoquorum.report.pages import fitted
from histoquorum.report.viewer.case_files import CaseSheet, store
from histoquorum.report.viewer.index import SERVED, MapSource
from histoquorum.report.viewer.sheets import Bytes, RunSheet, TileBox

_MAX_RUNS, _MAX_SLIDE_RUNS = 2**19, 2**22
_RUNS_PER_LINE = 128  # up to here a slide is drawn, and not speckled
_LONGEST_RUN = 2**31
_GRID_SIDES = (4096, 2048, 1024, 512)  # the last cannot exceed _MAX_RUNS
_BAND_ROWS = 256
_RUNS_KEPT = 2**23


def drawn_sheet(
    folder: Path, name: str, runs: Runs, layers: list[dict[str, Any]], tables: Bytes
) -> CaseSheet:
    """The sheet of an image's `layers`, each of which has a byte in `tables` for every row."""
    if len(runs.rows) <= min(max(_MAX_RUNS, _RUNS_PER_LINE * runs.shape[0]), _MAX_SLIDE_RUNS):
        return CaseSheet(layers, _whole(runs, tables).as_json())
    kept = store(folder / SERVED, name, _in_bands(runs, tables), ".zip")
    source = MapSource("runs", f"{SERVED}/{kept}")
    return CaseSheet(layers, _sampled(runs, tables).as_json(), source)


def _whole(runs: Runs, tables: Bytes) -> RunSheet:
    edges, rows = runs.edges, runs.rows
    if (size := math.prod(runs.shape)) > _LONGEST_RUN:
        edges = joint_edges([edges, np.arange(0, size, _LONGEST_RUN)])
        rows = on_edges(runs.edges, rows, edges)
    return RunSheet(runs.shape, edges, rows, tables)


def _sampled(runs: Runs, tables: Bytes) -> RunSheet:
    """On the finest grid that has few enough runs."""
    for height, width in dict.fromkeys(fitted(runs.shape, side) for side in _GRID_SIDES):
        ys, xs = cell_centres(runs.shape[0], height), cell_centres(runs.shape[1], width)
        sheet = RunSheet.of_cells(runs.rows_at(ys, xs), tables)
        if len(sheet.rows) <= _MAX_RUNS:
            break
    return sheet


def _in_bands(runs: Runs, tables: Bytes) -> bytes:
    """An archive with a packed sheet for each band of rows, so that a tile reads few of them."""
    (height, width), buffer, counts = runs.shape, io.BytesIO(), list[int]()
    with ZipFile(buffer, "w") as archive:
        for top in range(0, height, _BAND_ROWS):
            start, stop = top * width, min(top + _BAND_ROWS, height) * width
            first, last = np.searchsorted(runs.edges, [start, stop - 1], side="right") - 1
            edges = np.clip(runs.edges[first : last + 2], start, stop) - start
            band = RunSheet((), edges, runs.rows[first : last + 1], tables)
            archive.writestr(ZipInfo(str(len(counts))), band.packed())
            counts.append(len(band.rows))
        about = {"shape": runs.shape, "layers": len(tables), "runs": counts}
        archive.writestr(ZipInfo("about.json"), json.dumps(about))
    return buffer.getvalue()


class BandedMaps:
    """Tiles of the maps that `drawn_sheet` kept, in bounded memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with ZipFile(path) as archive:
            self._about = json.loads(archive.read("about.json"))
        self._band = lru_cache(max(1, _RUNS_KEPT // max(self._about["runs"])))(self._read_band)

    def tile(self, box: TileBox) -> dict[str, Any]:
        shape = self._about["shape"]
        (ys, xs), cells, tables, count = box.centres(shape), [], [], 0
        for number in np.unique(ys // _BAND_ROWS).tolist():
            band, lines = self._band(number), ys[ys // _BAND_ROWS == number] % _BAND_ROWS
            runs = np.searchsorted(band.edges, lines[:, None] * shape[1] + xs, side="right") - 1
            used, rows = np.unique(band.rows[runs], return_inverse=True)
            cells.append(count + rows.reshape(runs.shape))
            tables.append(band.tables[:, used])
            count += len(used)
        return RunSheet.of_cells(np.concatenate(cells), np.concatenate(tables, axis=1)).as_json()

    def _read_band(self, number: int) -> RunSheet:
        with ZipFile(
            self._path
        ) as archive:  # not held open, or Windows would let no run replace it
            packed = archive.read(str(number))
        return RunSheet.unpacked(packed, (), self._about["runs"][number], self._about["layers"])
