"""Maps that are held as runs. Those too detailed for a page are kept whole for `review`."""

import io
import json
import math
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.run_masks import joint_edges, on_edges
from histoquorum.consensus.runs import Runs, cell_centres
from histoquorum.report.pages import fitted
from histoquorum.report.viewer.case_files import CaseSheet, store
from histoquorum.report.viewer.index import SERVED, MapSource
from histoquorum.report.viewer.sheets import MAX_LEVEL, TILE, Bytes, RunSheet, TileBox

_MAX_RUNS, _MAX_SLIDE_RUNS = 2**19, 2**22
_RUNS_PER_LINE = 128  # up to here a slide is drawn, and not speckled
_LONGEST_RUN = 2**31
_GRID_SIDES = (4096, 2048, 1024, 512)  # the last cannot exceed _MAX_RUNS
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
    """An archive with a packed sheet for each row of tiles at each level, so a tile reads one."""
    buffer, counts = io.BytesIO(), dict[str, int]()
    with ZipFile(buffer, "w") as archive:
        for level in range(MAX_LEVEL + 1):
            for top in range(0, runs.shape[0], TILE << level):
                box = TileBox.at(runs.shape, level, top // (TILE << level), 0)
                band = _lines(runs, box.centres(runs.shape)[0], tables)
                archive.writestr(ZipInfo(_band_name(box)), band.packed())
                counts[_band_name(box)] = len(band.rows)
        about = {"shape": runs.shape, "layers": len(tables), "runs": counts}
        archive.writestr(ZipInfo("about.json"), json.dumps(about))
    return buffer.getvalue()


def _lines(runs: Runs, ys: NDArray[np.int64], tables: Bytes) -> RunSheet:
    """Some of the image's lines, whole, one below the other."""
    width = runs.shape[1]
    firsts = np.searchsorted(runs.edges, ys * width, side="right") - 1
    counts = np.searchsorted(runs.edges, (ys + 1) * width) - firsts
    places, starts = np.cumsum(counts) - counts, np.arange(len(ys) + 1) * width
    taken = np.arange(counts.sum()) + np.repeat(firsts - places, counts)
    edges = np.append(runs.edges[taken] + np.repeat(starts[:-1] - ys * width, counts), starts[-1])
    edges[places] = starts[:-1]  # a line's first run may have begun on an earlier one
    return RunSheet((len(ys), width), edges, runs.rows[taken], tables)


def _band_name(box: TileBox) -> str:
    return f"{box.step}-{box.top}"


class BandedMaps:
    """Tiles of the maps that `drawn_sheet` kept, in bounded memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with ZipFile(path) as archive:
            self._about = json.loads(archive.read("about.json"))
        bands = max(1, _RUNS_KEPT // max(self._about["runs"].values()))
        self._band = lru_cache(bands)(self._read_band)

    def tile(self, box: TileBox) -> dict[str, Any]:
        shape, band = self._about["shape"], self._band(_band_name(box))
        cells = np.arange(box.grid[0])[:, None] * shape[1] + box.centres(shape)[1]
        runs = np.searchsorted(band.edges, cells, side="right") - 1
        return RunSheet.of_cells(band.rows[runs], band.tables).as_json()

    def _read_band(self, name: str) -> RunSheet:
        # Not held open, or Windows would let no run replace it.
        with ZipFile(self._path) as archive:
            packed = archive.read(name)
        return RunSheet.unpacked(packed, (), self._about["runs"][name], self._about["layers"])
