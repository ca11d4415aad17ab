"""The predictions as the viewer shows them, the most uncertain first.

The page holds only the first few, so that it costs the same for any number. `review` has them all.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from histoquorum.errors import InputError
from histoquorum.io.classes import ClassSet
from histoquorum.io.images.brightness import Brightness
from histoquorum.report.viewer.case_files import CaseWriter
from histoquorum.report.viewer.index import MapSource, RunIndex, ViewedCase, glimpse
from histoquorum.report.viewer.page import publish
from histoquorum.report.viewer.stored_maps import StoredMap
from histoquorum.runs.output import Stage
from histoquorum.segmentation.prediction.task import Receipt, overlay_file
from histoquorum.study.grades import Row

_MOST_CASES, _MOST_PIXELS = 35, 2**22
_TISSUE_SIDE = 2048


def write_cases(
    stage: Stage,
    classes: ClassSet,
    ranked: list[Row],
    receipts: Mapping[str, Receipt],
    images: Mapping[str, Path],
    brightness: Brightness | None,
) -> dict[str, Any]:
    """Returns what the page's scripts take. `images` lacks those of earlier runs."""
    writer, values = (
        CaseWriter(stage.path, _TISSUE_SIDE, brightness),
        [c.value for c in classes.classes],
    )
    writer.prepare()
    earlier, cases, pixels = _earlier_images(stage), list[ViewedCase](), 0

    def place(file: str) -> Path:
        return (stage.out if file in stage.kept else stage.path) / file

    def source(kind: Literal["mask", "uncertainty"], stem: str) -> MapSource:
        file = next((f for f in (f"{stem}.png", f"{stem}.tif") if place(f).exists()), stem)
        return MapSource(kind, file, glimpse(place(file)))

    for name in (row["image"] for row in ranked):
        receipt = receipts[name]
        image = MapSource.outside("tissue", images[name]) if name in images else earlier.get(name)
        maps = [source("mask", f"masks/{name}"), source("uncertainty", f"uncertainty/{name}")]
        maps = [each for each in maps if each.glimpse]  # the user may have deleted one
        case = ViewedCase(name, receipt["sha256"][:16], tuple(receipt["shape"]), receipt.get("mpp"))
        case = replace(case, original=image, sources=tuple(maps))
        pixels += math.prod(case.shape)
        if not cases or (len(cases) < _MOST_CASES and pixels <= _MOST_PIXELS):
            same = image and glimpse(Path(image.path)) == image.glimpse
            with suppress(InputError):  # an earlier image's file may be damaged
                sheets = [StoredMap(place(each.path), each, values).sheet() for each in maps]
                shown = writer.write(case, Path(image.path) if image and same else None, sheets, {})
                case = replace(shown, original=image)
        cases.append(case)
    listed = [
        {
            "uncertainty": row["uncertainty"],
            "grade": row.get("gleason_score"),
            "gradeGroup": row.get("grade_group"),
            "seen": row["seen"],
            "overlay": overlay_file(row["image"]),
            "key": receipts[row["image"]].get("key"),  # so that a new model makes a new run
        }
        for row in ranked
    ]
    return publish(writer, classes, cases, listed, {"kind": "prediction"})


def _earlier_images(stage: Stage) -> dict[str, MapSource | None]:
    with suppress(InputError):  # no run has been here, or one that kept no index
        return {case.name: case.original for case in RunIndex.read(stage.out).cases}
    return {}
