"""The table, summary and page of `predict`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from histoquorum.io.classes import ClassSet, describe_classes
from histoquorum.networks.recipe import Scaling
from histoquorum.report.pages import write_page
from histoquorum.runs.output import Stage
from histoquorum.runs.results import Result
from histoquorum.segmentation.model_folder import ModelCard
from histoquorum.segmentation.prediction.task import Receipt
from histoquorum.segmentation.prediction.viewer_cases import write_cases
from histoquorum.segmentation.seen import parts_seen
from histoquorum.segmentation.segmenter import Segmenter
from histoquorum.study.grades import Grader, Row, area_cells, in_mm2
from histoquorum.wording import counted, listed

_NAMED = 3


def case_rows(
    card: ModelCard, files: Mapping[str, Path], receipts: dict[str, Receipt], grader: Grader
) -> list[Row]:
    seen = parts_seen(card.images, files, receipts)
    measured = [name for name, receipt in receipts.items() if receipt["uncertainty"] is not None]
    order = sorted(measured, key=lambda name: -(receipts[name]["uncertainty"] or 0))
    ranks = {name: rank for rank, name in enumerate(order, start=1)}
    return [
        {
            "image": name,
            "seen": seen[name],
            "uncertainty": receipt["uncertainty"],
            **grader.grade(card.classes, np.array(receipt["areas"]), receipt["shape"]),
            "rank": ranks.get(name),
            "mpp": receipt["mpp"],
            **area_cells(card.classes, np.array(receipt["areas"])),
            **_tissue_cells(card.classes, receipt),
        }
        for name, receipt in receipts.items()
    ]


def _tissue_areas(receipt: Receipt) -> list[float]:
    """In mm², without the glass that a mask takes in at the tissue's edge; none with no scale."""
    if not (shares := receipt.get("on_tissue")) or not receipt["mpp"]:
        return []
    return [in_mm2(n, receipt["mpp"]) for n in np.multiply(receipt["areas"], shares).tolist()]


def _shown_areas(receipt: Receipt) -> Sequence[float]:
    return tissue if any(tissue := _tissue_areas(receipt)) else receipt["areas"]


def _tissue_cells(classes: ClassSet, receipt: Receipt) -> Row:
    if not (areas := _tissue_areas(receipt)):
        return {}
    named = zip(classes.classes, areas, strict=True)
    return {"tissue_mm2": sum(areas)} | {f"mm2_{c.name}": a for c, a in named if not c.background}


def summarise(
    classes: ClassSet, scaling: Scaling, rows: list[Row], reused: int, kept: int, skipped: int
) -> list[str]:
    lines = [
        f"Segmented {counted(len(rows) - kept, 'image')}"
        + (f" at {scaling.microns:.4g} microns per pixel" if scaling.microns else "")
        + (f", of which {reused} had been finished before." if reused else "."),
        describe_classes(classes),
    ]
    if kept:
        lines.append(f"The folder also keeps the results of {counted(kept, 'earlier image')}.")
    if measured := [row["tissue_mm2"] for row in rows if "tissue_mm2" in row]:
        lines.append(
            f"Tissue, without glass: {sum(measured):.3g} mm² in {counted(len(measured), 'image')}. "
            "cases.csv has each class in mm², and in the image's own pixels."
        )
    ranked = [row for row in _by_rank(rows) if row["rank"]]
    if len(ranked) > 1:
        named = (f"{row['image']} ({row['uncertainty']:.1%})" for row in ranked[:_NAMED])
        lines.append(f"Most uncertain, so first for a second opinion: {', '.join(named)}.")
    if bare := [row["image"] for row in rows if not row["rank"]]:
        lines.append(f"Found no tissue on {counted(len(bare), 'slide')} ({listed(bare, _NAMED)}).")
    if seen := sum(bool(row["seen"]) for row in rows):
        lines.append(f"The model saw {seen} of them in training. Scoring leaves those out.")
    if skipped:
        lines.append(f"Skipped {counted(skipped, 'unreadable file')}; see findings.csv.")
    return lines


def write_report(
    stage: Stage,
    result: Result,
    segmenter: Segmenter,
    rows: list[Row],
    receipts: dict[str, Receipt],
    images: Mapping[str, Path],
    warnings: list[str],
) -> None:
    ranked, classes = _by_rank(rows), segmenter.classes
    write_page(
        stage.path / "report.html",
        "segmentation/prediction.html",
        result=result,
        warnings=warnings,
        rows=[row | {"shown_areas": _shown_areas(receipts[row["image"]])} for row in ranked],
        for_scripts=write_cases(stage, classes, ranked, receipts, images, segmenter.brightness),
    )


def _by_rank(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row["rank"] or len(rows) + 1)
