"""`predict`: segment pictures and slides with a trained model."""

import math
from collections.abc import Mapping
from pathlib import Path

from histoquorum.arguments import takes
from histoquorum.choices import Part
from histoquorum.errors import BadFilesError, Failure, InputError
from histoquorum.io.classes import declare_glass
from histoquorum.io.tables.table import write_table
from histoquorum.networks.recipe import Scaling
from histoquorum.runs.cluster import current_cluster, on_cluster
from histoquorum.runs.earlier import carry_over, note_source
from histoquorum.runs.edits import CLASSES
from histoquorum.runs.output import Stage, output_folder, refuse_overlap
from histoquorum.runs.parallel import Pool
from histoquorum.runs.results import Result
from histoquorum.segmentation.engines import check_device
from histoquorum.segmentation.model_folder import read_card
from histoquorum.segmentation.prediction.outputs import case_rows, summarise, write_report
from histoquorum.segmentation.prediction.task import (
    FinishedImage,
    PredictionJob,
    Predictor,
    Receipt,
)
from histoquorum.segmentation.requests import PredictRequest
from histoquorum.segmentation.scales import ImageHeader, working_shape
from histoquorum.segmentation.segmenter import Segmenter
from histoquorum.study.findings import unreadable_images, write_findings
from histoquorum.study.grades import Grader
from histoquorum.study.legend.classes_table import write_classes
from histoquorum.study.listing.pictures import Pictures, list_pictures
from histoquorum.study.study import Study
from histoquorum.wording import listed

_PICTURES_AT_ONCE = 3
_SMALL_PIXELS, _HUGE_PIXELS = 2**22, 2**25  # at the network's scale, and at the picture's own


@takes(PredictRequest)
@on_cluster
def predict(request: PredictRequest) -> Result:
    """Write a mask, an uncertainty map and an overlay for each image, with a table and a report.

    `images` is a picture, a slide, a folder of them, a study, or a dict of files by name.
    A rerun, after a kill too, skips the images whose content, model and settings are unchanged,
    and keeps the results of earlier images.

    Examples
    --------
    >>> hq.predict("model", "study", "predictions").metrics["skipped"]
    0
    """
    model, out, image_mpp = Path(request.model), Path(request.out), request.image_mpp
    pictures, card = images_to_segment(request.images, out), read_card(model)
    if pictures.unreachable and not request.skip_bad:
        raise BadFilesError(pictures.unreachable)
    images = pictures.files
    segmenter, grader = Segmenter.of(request, card, image_mpp), Grader.of(request)
    scaling, inputs = segmenter.scaling, [model, *images.values()]
    with output_folder(out, command="predict", inputs=inputs, resumable=True, adds=True) as stage:
        if not current_cluster():  # whose workers may have a device that this machine lacks
            check_device(card, request.device)
        earlier = _keep_earlier(stage, segmenter, images)
        jobs, problems = _plan(images, scaling, request, stage)
        work = Predictor(segmenter, request.geojson, out, stage.path, stage.scratch)
        outcomes = list(Pool(_at_once(jobs), request.progress).map(work, jobs, "Predicting"))
        named = dict(zip((job.name for job in jobs), outcomes, strict=True))
        done = {name: each for name, each in named.items() if not isinstance(each, Failure)}
        problems |= {
            name: each.message for name, each in named.items() if isinstance(each, Failure)
        }
        problems = {name: problems[name] for name in images if name in problems}
        if problems and not (request.skip_bad and done):
            raise BadFilesError(list(problems.values()))
        _settle(stage, list(done.values()))

        for name, each in done.items():
            note_source(stage, name, images[name], each.receipt["sha256"])
        receipts = earlier | {name: each.receipt for name, each in done.items()}
        rows = case_rows(card, images, receipts, grader)
        reused = sum(not each.fresh for each in done.values())
        summary = summarise(card.classes, scaling, rows, reused, len(earlier), len(problems))
        summary = [*card.warnings, *summary, *grader.notes(card.classes), *pictures.notes]
        summary += _own_scales(jobs, image_mpp)
        result = Result(out, {"images": len(rows), "skipped": len(problems)}, summary)
        write_table(stage.path / "cases.csv", list({key: 0 for row in rows for key in row}), rows)
        slides = any(file.endswith(".tif") for each in done.values() for file in each.staged)
        slides = slides or any(file.endswith(".tif") for file in stage.kept)
        write_classes(stage.path / CLASSES, declare_glass(card.classes) if slides else card.classes)
        write_findings(stage.path / "findings.csv", unreadable_images(problems))
        pictures.write_inputs(stage.path, {images[name]: why for name, why in problems.items()})
        shown = {name: images[name] for name in done}
        write_report(stage, result, segmenter, rows, receipts, shown, card.warnings)
        hardware = "; ".join(sorted({each["hardware"] for each in receipts.values()}))
        settled = {"images": None, "mpp": scaling.microns, "hardware": hardware}
        stage.record |= {
            "settings": request.settings | settled,
            "seed": None,
            "inputs": {"model": model.resolve(), "images": images},
            "training_groups": sorted(
                {s.group for s in card.images if s.group and s.part == Part.TRAIN}
            ),
            "seen_images": {
                s.name: s.sha256 for s in card.images if s.part in (Part.TRAIN, Part.VALIDATION)
            },
            "images": {
                row["image"]: {**receipts[row["image"]], "seen": row["seen"]} for row in rows
            },
        }
    return result


def images_to_segment(source: str | Path | Study | Mapping[str, Path], out: Path) -> Pictures:
    if isinstance(source, Mapping):
        return Pictures(Path(), {name: Path(path) for name, path in source.items()})
    pictures = source.pictures if isinstance(source, Study) else list_pictures(Path(source))
    refuse_overlap(out, source.inputs if isinstance(source, Study) else [Path(source)])
    return pictures


def _keep_earlier(
    stage: Stage, segmenter: Segmenter, images: Mapping[str, Path]
) -> dict[str, Receipt]:
    """The receipts of the folder's other images, whose files stay."""
    record = stage.earlier
    receipts, places = record.get("images", {}), record.get("inputs", {}).get("images", {})
    if "sources" not in record:  # format version 1
        record["sources"] = {n: [places.get(n, n), each["sha256"]] for n, each in receipts.items()}
    others = set(carry_over(stage, segmenter.setup, images))
    stage.kept |= {f for f in record.get("outputs", ()) if "/" in f and Path(f).stem in others}
    masks = {Path(file).stem for file in stage.kept if file.startswith("masks/")}
    return {name: each for name, each in receipts.items() if name in masks}


def _plan(
    images: Mapping[str, Path], scaling: Scaling, request: PredictRequest, stage: Stage
) -> tuple[list[PredictionJob], dict[str, str]]:
    """Read every header first, so that a missing scale stops the run before hours are spent."""
    jobs, problems = [], {}
    for name, path in images.items():
        try:
            source = ImageHeader.of(path, request.image_mpp)
        except InputError as error:
            problems[name] = str(error)
            continue
        try:
            working = working_shape(source, scaling)
        except InputError as error:
            if not request.skip_bad:
                raise
            problems[name] = str(error)
            continue
        published = stage.finished.get("images", {}).get(name, {})
        has_polygons = stage.finished.get("settings", {}).get("geojson", False)
        jobs.append(PredictionJob(name, source, working, published, has_polygons))
    return jobs, problems


def _own_scales(jobs: list[PredictionJob], image_mpp: float | None) -> list[str]:
    """A note on the files whose stated scale differs from the option's."""
    other = [
        f"{job.name} ({own:.4g})"
        for job in jobs
        if image_mpp and (own := job.source.mpp) and not math.isclose(own, image_mpp, rel_tol=0.05)
    ]
    note = f"--image-mpp is not used for files that state their own scale: {listed(other, 3)}."
    return [note] * bool(other)


def _at_once(jobs: list[PredictionJob]) -> int:
    """Small pictures are decoded and written while the network works on others.

    A large image overlaps those steps within itself, and Ctrl-C should not wait for its end.
    """
    large = any(job.source.slide or math.prod(job.working) > _SMALL_PIXELS for job in jobs)
    huge = any(math.prod(job.source.shape) > _HUGE_PIXELS for job in jobs)
    return 1 if large or huge else min(len(jobs) or 1, _PICTURES_AT_ONCE)


def _settle(stage: Stage, done: list[FinishedImage]) -> None:
    """Keep what still holds, and drop what a stopped run left of other images."""
    stage.kept.update(file for each in done for file in each.kept)
    staged = {file for each in done for file in each.staged}
    for path in stage.path.glob("*/*"):
        if path.relative_to(stage.path).as_posix() not in staged:
            path.unlink()
