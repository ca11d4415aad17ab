"""`predict`: segment images with a trained model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum.defaults import OVERLAP
from histoquorum.errors import BadFilesError, InputError
from histoquorum.io.classes import hex_colour, write_classes
from histoquorum.io.images import image_shape, read_thumbnail
from histoquorum.io.model_folder import ModelCard, model_digest, read_model
from histoquorum.io.output import (
    Stage,
    digest_of,
    file_digest,
    output_folder,
    refuse_overlap,
    write_json,
)
from histoquorum.io.pairing import name_key
from histoquorum.io.picture_list import list_pictures
from histoquorum.io.tables import write_table
from histoquorum.metrics.gleason import MIN_PATTERN_SHARE
from histoquorum.report.pages import picture_uri, write_page
from histoquorum.report.panels import panel_size
from histoquorum.segment.hardware import Hardware
from histoquorum.workflows.findings import Finding, Kind, counted, write_findings
from histoquorum.workflows.parallel import Progress, map_items
from histoquorum.workflows.predict_image import ImagePredictor, files_of
from histoquorum.workflows.results import Result
from histoquorum.workflows.study_report import describe_classes
from histoquorum.workflows.study_tables import Grader, Row, area_cells

Receipt = dict[str, Any]  # what is known of a finished image, with the `key` of what made it
_PICTURES = 35


def predict(
    model: str | Path,
    images: str | Path,
    out: str | Path,
    *,
    tile: int | None = None,
    overlap: float = OVERLAP,
    min_pattern_share: float = MIN_PATTERN_SHARE,
    skip_bad: bool = False,
    device: str | None = None,
    float32: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Write a mask, an uncertainty map and an overlay for each image, with a table and a report.

    `images` is a file, a folder or a study's folder. A rerun, after a kill too, skips the images
    whose content, model and settings are unchanged.
    """
    pictures = list_pictures(Path(images))
    refuse_overlap(Path(out), [Path(images)])
    return predict_pictures(
        Path(model),
        pictures,
        Path(out),
        tile=tile,
        overlap=overlap,
        min_pattern_share=min_pattern_share,
        skip_bad=skip_bad,
        device=device,
        float32=float32,
        progress=progress,
    )


def predict_pictures(
    model: Path,
    pictures: dict[str, Path],
    out: Path,
    *,
    tile: int | None = None,
    overlap: float = OVERLAP,
    min_pattern_share: float = MIN_PATTERN_SHARE,
    skip_bad: bool = False,
    device: str | None = None,
    float32: bool = False,
    progress: Progress | None = None,
) -> Result:
    """`predict`, for pictures that already have their names."""
    settings = {"tile": tile, "overlap": overlap, "min_pattern_share": min_pattern_share}
    card, weights = read_model(model)
    grader, inputs = Grader(min_pattern_share), [model, *pictures.values()]
    hardware = Hardware.find(device, float32=float32)
    predictor = ImagePredictor(card, weights, hardware, tile or card.tile, overlap)
    maker = digest_of([model_digest(model), predictor.tile, overlap, float32])
    with output_folder(out, command="predict", inputs=inputs, resumable=True) as stage:
        receipts: dict[str, Receipt] = {}
        problems: dict[str, str] = {}
        fresh = 0

        def visit(name: str) -> None:
            nonlocal fresh
            try:
                image_shape(pictures[name])
                digest = file_digest(pictures[name])
                if receipt := _finished(stage, out, name, maker + digest):
                    receipts[name] = receipt
                    return
                pixels = predictor.read(pictures[name])
            except InputError as error:
                problems[name] = str(error)
                return
            slip = _slip(stage, name)
            slip.unlink(missing_ok=True)
            facts = predictor.write(
                pictures[name], pixels, [stage.path / f for f in files_of(name)]
            )
            receipts[name] = {"key": maker + digest, "sha256": digest, **facts}
            write_json(slip, receipts[name])
            fresh += 1

        list(map_items(visit, list(pictures), stage="Predicting", progress=progress, workers=1))
        if problems and not (skip_bad and receipts):
            raise BadFilesError(list(problems.values()))
        wanted = {file for name in receipts for file in files_of(name)} - stage.kept
        for path in stage.path.glob("*/*"):  # left by a stopped run with other images
            if path.relative_to(stage.path).as_posix() not in wanted:
                path.unlink()

        rows = _rows(card, receipts, grader)
        summary = _summarise(card, rows, len(receipts) - fresh, len(problems))
        result = Result(out, {"images": len(rows), "skipped": len(problems)}, summary)
        write_table(stage.path / "cases.csv", list(rows[0]), rows)
        write_classes(stage.path / "classes.csv", card.classes)
        skipped = [Finding(name, "", Kind.UNREADABLE, text) for name, text in problems.items()]
        write_findings(stage.path / "findings.csv", skipped)
        _write_report(stage, result, card, rows)
        stage.record = {
            "settings": settings | {"hardware": str(hardware)},
            "seed": None,
            "inputs": {"model": model.resolve(), "images": pictures},
            "training_groups": sorted(
                {s.group for s in card.images if s.group and s.part == "train"}
            ),
            "images": {
                row["image"]: receipts[row["image"]] | {"seen": row["seen"]} for row in rows
            },
        }
    return result


def _slip(stage: Stage, name: str) -> Path:
    return stage.scratch / f"{digest_of(name)}.json"


def _finished(stage: Stage, out: Path, name: str, key: str) -> Receipt | None:
    """The image's receipt, if a finished run or a stopped one has left its files."""
    files = files_of(name)
    published = stage.earlier.get("images", {}).get(name, {})
    if published.get("key") == key and all((out / file).is_file() for file in files):
        stage.kept.update(files)
        return published
    with suppress(FileNotFoundError, ValueError):  # no slip, or one cut short
        staged = json.loads(_slip(stage, name).read_bytes())
        if staged["key"] == key and all((stage.path / file).is_file() for file in files):
            return staged
    return None


def _rows(card: ModelCard, receipts: dict[str, Receipt], grader: Grader) -> list[Row]:
    # An image is known by its content or, since it may have been saved again, by name and size.
    seen: dict[Any, str] = {}
    for part in ("validation", "train"):
        for each in (each for each in card.images if each.part == part):
            seen[each.sha256] = seen[name_key(each.name), each.height, each.width] = part
    return [
        {
            "image": name,
            "seen": seen.get(receipt["sha256"]) or seen.get((name_key(name), *receipt["shape"])),
            "uncertainty": receipt["uncertainty"],
            **grader.grade(card.classes, np.array(receipt["areas"]), receipt["shape"]),
            **area_cells(card.classes, np.array(receipt["areas"])),
        }
        for name, receipt in receipts.items()
    ]


def _summarise(card: ModelCard, rows: list[Row], reused: int, skipped: int) -> list[str]:
    lines = [
        f"Segmented {counted(len(rows), 'image')}"
        + (f", of which {reused} had been finished before." if reused else "."),
        describe_classes(card.classes),
    ]
    if seen := sum(bool(row["seen"]) for row in rows):
        lines.append(f"The model saw {seen} of them in training; `evaluate` leaves those out.")
    if skipped:
        lines.append(f"Skipped {counted(skipped, 'unreadable file')}; see findings.csv.")
    return lines


def _write_report(stage: Stage, result: Result, card: ModelCard, rows: list[Row]) -> None:
    def thumbnail(name: str) -> str:
        file = files_of(name)[-1]
        path = (result.out if file in stage.kept else stage.path) / file
        height, width = panel_size(image_shape(path))
        return picture_uri(read_thumbnail(path, (width, height)))

    ranked = sorted(rows, key=lambda row: -row["uncertainty"])
    write_page(
        stage.path / "report.html",
        "prediction.html",
        result=result,
        rows=ranked,
        pictures=[thumbnail(row["image"]) for row in ranked[:_PICTURES]],
        classes={each.name: hex_colour(each.colour) for each in card.classes.classes},
    )
