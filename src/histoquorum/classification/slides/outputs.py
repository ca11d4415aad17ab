"""A classified slide as heat maps, polygons, a table of tiles, and one row."""

import re
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histoquorum.classification.image_classifier import ImageClassifier
from histoquorum.classification.slides.mapping import SlideMap
from histoquorum.consensus.runs import Runs, cell_centres
from histoquorum.geometry.tissue import Pixels
from histoquorum.io.annotations.writing import write_geojson
from histoquorum.io.classes import ClassSet, MaskClass, default_colour
from histoquorum.io.tables.table import write_table
from histoquorum.metrics.referral import UNFAMILIAR
from histoquorum.report.overlays import heat_map, overlay
from histoquorum.study.grades import Row

LABELS_PICTURE = "labels.jpg"
_NOT_JUDGED = "skipped: mostly glass"


def label_names(labels: list[str]) -> list[str]:
    """For files. Numbered, since a label may be any text."""
    return [f"{n}-" + re.sub(r"\W+", "_", label)[:40] for n, label in enumerate(labels, start=1)]


def write_slide(folder: Path, found: SlideMap, model: ImageClassifier) -> Row:
    """Returns the slide's row."""
    folder.mkdir(parents=True, exist_ok=True)
    labels, names = model.labels, label_names(model.labels)
    own = [MaskClass(index, label, default_colour(index)) for index, label in enumerate(labels)]
    classes = ClassSet((*own, MaskClass(len(own), _NOT_JUDGED, (0, 0, 0), background=True)))
    scale = found.grid.slide[1], found.grid.mpp
    tiled = _enlarged(found, _on_grid(found, np.ones(len(found.cells)), 0)) > 0
    if model.exclusive:
        cells = _on_grid(found, found.chosen.argmax(axis=1), len(labels))
        _write_regions(folder / "regions.geojson", found, cells, classes)
        shown = overlay(found.picture, _enlarged(found, cells), classes, *scale)
        Image.fromarray(shown).save(folder / LABELS_PICTURE, quality=90)
    for index, name in enumerate(names):
        levels = _enlarged(found, _on_grid(found, np.rint(255 * found.probabilities[:, index]), 0))
        heat = heat_map(found.picture, levels, tiled, labels[index], *scale)
        Image.fromarray(heat).save(folder / f"heat-{name}.jpg", quality=90)
        if not model.exclusive:  # labels may overlap
            cells = _on_grid(found, np.where(found.chosen[:, index], index, len(own)), len(own))
            _write_regions(folder / f"regions-{name}.geojson", found, cells, classes)
    columns = ["x", "y", "width", "height", "label", "confidence", "uncertainty"]
    columns += [f"p_{label}" for label in labels]
    rows = (dict(zip(columns, row, strict=True)) for row in _tile_rows(found, labels))
    write_table(folder / "tiles.csv", columns, rows)

    areas, tissue = found.mm2 @ found.chosen, float(found.mm2.sum())
    shares = (areas / (tissue or np.nan)).tolist()
    return {
        "mpp": found.grid.mpp,
        "tiles": len(found.cells),
        "unfamiliar_tiles": int((found.uncertainty >= UNFAMILIAR).sum()),
        "tissue_mm2": tissue,
        **{f"share_{label}": share for label, share in zip(labels, shares, strict=True)},
        **{f"mm2_{label}": area for label, area in zip(labels, areas.tolist(), strict=True)},
    }


def _tile_rows(found: SlideMap, labels: list[str]) -> Iterator[list[Any]]:
    height, width = map(round, found.grid.reach)
    for i, (top, left) in enumerate(found.grid.corners(found.cells) - found.origin):
        label = "; ".join(compress(labels, found.chosen[i]))
        doubts = float(found.confidence[i]), float(found.uncertainty[i])
        yield [int(left), int(top), width, height, label, *doubts, *found.probabilities[i].tolist()]


def _on_grid(found: SlideMap, values: NDArray[Any], glass: int) -> Pixels:
    cells = np.full(found.grid.shape, glass, np.uint8)
    cells.flat[found.cells] = values
    return cells


def _enlarged(found: SlideMap, cells: Pixels) -> Pixels:
    return cells[np.ix_(*map(cell_centres, cells.shape, found.picture.shape))]


def _write_regions(path: Path, found: SlideMap, cells: Pixels, classes: ClassSet) -> None:
    runs = Runs(cells.shape, np.arange(cells.size + 1), cells.ravel().astype(np.int32))
    write_geojson(
        path, runs, np.arange(256, dtype=np.uint8), classes, found.grid.slide, found.origin
    )
