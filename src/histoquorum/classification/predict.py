"""`classify predict`: a model and pictures to labels, each with its reasons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum.arguments import takes
from histoquorum.classification.extraction import extract
from histoquorum.classification.image_classifier import ImageClassifier
from histoquorum.classification.labels.labelled_images import (
    MAX_IMAGES,
    list_skipped,
    other_formats,
)
from histoquorum.classification.model_file import load_classifier
from histoquorum.classification.pages.predictions import write_predictions_page
from histoquorum.classification.pages.sentences import referral_line
from histoquorum.classification.prediction_table import referred_anew, write_predictions
from histoquorum.classification.requests import ClassifyRequest, FeatureOptions
from histoquorum.classification.slides.mapping import map_slide
from histoquorum.classification.slides.outputs import write_slide
from histoquorum.classification.slides.tiles import Grid, TileSize
from histoquorum.errors import BadFilesError, InputError
from histoquorum.experts.classifier import Explanation
from histoquorum.io.images.pictures import image_frame
from histoquorum.io.images.slides import is_slide
from histoquorum.io.tables.table import column_key, read_table, write_table
from histoquorum.metrics.referral import Referral
from histoquorum.runs.cluster import on_cluster
from histoquorum.runs.earlier import carry_over, note_source
from histoquorum.runs.output import Stage, digest_of, file_digest, output_folder
from histoquorum.runs.results import Result
from histoquorum.study.grades import Row
from histoquorum.study.listing.accounts import path_from
from histoquorum.study.listing.pictures import list_pictures
from histoquorum.study.slides import model_mpp
from histoquorum.study.study import Study
from histoquorum.wording import counted, listed

_PICTURES, _SLIDES = "predictions.csv", "slides.csv"


@dataclass(frozen=True, repr=False)
class ClassifyResult(Result):
    images: list[str]  # the pictures
    labels: list[str]  # the columns of `explanation.probabilities`
    explanation: Explanation | None  # None if there were only slides
    slides: list[Row]  # as in slides.csv


@takes(ClassifyRequest)
@on_cluster
def classify_images(request: ClassifyRequest) -> ClassifyResult:
    """Label pictures in predictions.csv, map slides in slides.csv, and write report.html.

    Examples
    --------
    >>> grades = hq.simulate("graded", form="tiles", cores=6) / "grades.csv"
    >>> model = hq.fit_classifier(grades, "model.hqc").out
    >>> len(hq.classify_images(model, "graded/tiles", "labelled").images)
    48
    """
    model, source, out = Path(request.model), request.images, Path(request.out)
    referral = Referral(request.error_rate)
    loaded = load_classifier(
        model, features=request.features, white=request.white, device=request.device
    )
    loaded = replace(loaded, tile=_tile_size(loaded.tile, request))
    if request.training_images:
        loaded = replace(loaded, training_folder=str(request.training_images))
    pictures = source.pictures if isinstance(source, Study) else list_pictures(Path(source))
    images, every = pictures.source, list(pictures.files.values())
    root = images if images.is_dir() else images.parent
    if len(every) > MAX_IMAGES:
        raise InputError(f"{images} has {len(every):,} pictures; the limit is {MAX_IMAGES:,}.")
    inputs = [model, images, *(() if images.is_dir() and not isinstance(source, Study) else every)]
    scales = {name: getattr(request, name) for name in ("mpp", "tile", "image_mpp")}
    with output_folder(out, command="classify predict", inputs=inputs) as stage:
        setup = [file_digest(model), loaded.brightness, *[scales] * any(scales.values())]
        earlier, on_earlier = _earlier_rows(
            stage, digest_of(setup), {path_from(root, p): p for p in every}
        )
        grids, failed = _plan_slides(every, loaded.tile, request.image_mpp)
        paths = [path for path in every if path not in grids and path not in failed]
        extracted = extract(paths, loaded.extractors, request, brightness=loaded.brightness)
        failed |= {paths[index]: why for index, why in extracted.problems.items()}
        unread = [*(other_formats(root) if images.is_dir() else []), *pictures.unreachable]
        if (failed or unread) and not request.skip_bad:
            raise BadFilesError([*failed.values(), *unread])
        slides = _map_slides(stage, root, grids, loaded, request, failed)
        skipped = [*failed.values(), *unread]
        if not (extracted.kept or slides):
            raise InputError(f"No picture in {images} can be read. The first: {skipped[0]}")
        pictures.write_inputs(stage.path, failed)
        names = [path_from(root, paths[index]) for index in extracted.kept]
        for name, index, digest in zip(names, extracted.kept, extracted.digests, strict=True):
            note_source(stage, name, paths[index], digest)
        odd = [_is_odd(paths[index], loaded.tile, request.image_mpp) for index in extracted.kept]
        found = loaded.classify(extracted, request.workers, odd) if names else None
        if found:
            write_predictions(
                stage.path / _PICTURES,
                names,
                loaded.labels,
                found.probabilities,
                exclusive=loaded.exclusive,
                shares=loaded.shares,
                referral=referral,
                more=_reasons(found.explanation, found.similar),
                earlier=earlier[_PICTURES],
            )
        else:
            _write_rows(stage.path / _PICTURES, referred_anew(earlier[_PICTURES], referral))
        _write_rows(stage.path / _SLIDES, [*earlier[_SLIDES], *slides])
        write_predictions_page(stage.path, loaded, root, names, found, referral, slides, skipped)
        stage.record.update(
            inputs={"model": model.resolve(), "images": images.resolve()},
            settings={
                "features": "+".join(loaded.space.names),
                "skip_bad": request.skip_bad,
                "white": request.white,
                "error_rate": referral.error_rate,
                **scales,
            },
            seed=loaded.settings.get("seed"),
            skipped=skipped,
        )
    metrics = {"images": len(names), "slides": len(slides), "skipped": len(skipped)}
    summary = [*loaded.warnings, *list_skipped(skipped), *pictures.notes]
    if any(odd):
        summary.append(
            f"The model was trained on pictures of {loaded.tile.describe()}. Referred for another "
            f"size or scale: {counted(sum(odd), 'picture')} ({listed([*compress(names, odd)], 3)})."
        )
    if slides:
        summary += _describe_slides(slides, loaded.tile, out)
    if found:
        metrics["referred"] = int(found.refer(referral.error_rate).sum())
        summary.append(f"Pictures classified: {len(names):,}. See {out / _PICTURES}")
        summary.append(f"{referral_line(found, referral)} See the column refer, and --error-rate.")
    summary += on_earlier
    explanation = found.explanation if found else None
    return ClassifyResult(out, metrics, summary, names, loaded.labels, explanation, slides)


def _tile_size(own: TileSize, request: ClassifyRequest) -> TileSize:
    shape = (request.tile, request.tile) if request.tile else own.shape
    if own.shape and shape != own.shape:
        raise InputError(f"{request.model} was trained on {own.describe()}. Leave out --tile.")
    return TileSize(shape, model_mpp(Path(request.model), own.mpp, request.mpp, request.image_mpp))


def _is_odd(path: Path, size: TileSize, image_mpp: float | None) -> bool:
    if not (size.shape or size.mpp):  # so no header is worth reading
        return False
    frame = image_frame(path)
    return size.differs_from(replace(frame, mpp=frame.mpp or image_mpp))


def _plan_slides(
    paths: Sequence[Path], size: TileSize, image_mpp: float | None
) -> tuple[dict[Path, Grid], dict[Path, str]]:
    """Every header comes first, so that a missing scale stops the run before hours are spent."""
    grids, failed = {}, {}
    for path in filter(is_slide, paths):
        try:
            grids[path] = Grid.over(path, size, image_mpp)
        except InputError as error:
            failed[path] = str(error)
    return grids, failed


def _map_slides(
    stage: Stage,
    root: Path,
    grids: Mapping[Path, Grid],
    model: ImageClassifier,
    options: FeatureOptions,
    failed: dict[Path, str],
) -> list[Row]:
    """Write each slide's folder and return its row, or add it to `failed`."""
    rows = []
    for path, grid in grids.items():
        try:
            found = map_slide(path, grid, model, options)
        except InputError as error:
            if not options.skip_bad:
                raise BadFilesError([str(error)]) from None
            failed[path] = str(error)
            continue
        name = path_from(root, path)
        # One from outside the folder that the user named may share its name with another.
        inside = ".." not in name.split("/") and path.is_relative_to(root)
        folder = f"slides/{name if inside else f'{digest_of(name)[:8]}-{path.name}'}.maps"
        rows.append(
            {"image": name, **write_slide(stage.path / folder, found, model), "maps": folder}
        )
        note_source(stage, name, path, file_digest(path))
    return rows


def _describe_slides(rows: Sequence[Row], size: TileSize, out: Path) -> list[str]:
    blank = [row["image"] for row in rows if not row["tiles"]]
    odd = [row["image"] for row in rows if row["unfamiliar_tiles"] > row["tiles"] / 4]
    return [
        *[f"No tissue was found in {listed(blank)}."] * bool(blank),
        *[f"Many tiles of {listed(odd)} are unlike any in training. Check the scales."] * bool(odd),
        f"Slides mapped: {len(rows):,}, in tiles of {size.describe()}. See {out / _SLIDES}",
    ]


def _write_rows(path: Path, rows: Sequence[Row]) -> None:
    if rows:
        write_table(path, list(rows[0]), rows)


def _earlier_rows(
    stage: Stage, setup: str, pictures: Mapping[str, Path]
) -> tuple[dict[str, list[Row]], list[str]]:
    """Each table's rows for the pictures and slides that this run lacks, and what to say."""
    outputs = stage.earlier.get("outputs", ())
    rows: dict[str, list[Row]] = {_PICTURES: [], _SLIDES: []}
    for name in rows.keys() & outputs:
        table = read_table(stage.out / name, required=["image"])
        rows[name] = [{h: row[column_key(h)] for h in table.headers} for row in table.rows]
    # Format version 1 did not record them.
    stage.earlier.setdefault("sources", {row["image"]: ["", ""] for row in rows[_PICTURES]})
    others = set(carry_over(stage, setup, pictures))
    rows = {name: [row for row in own if row["image"] in others] for name, own in rows.items()}
    folders = {row["maps"] for row in rows[_SLIDES]}
    stage.kept |= {file for file in outputs if file.rpartition("/")[0] in folders}
    kept = {row["image"] for own in rows.values() for row in own}
    notes = [f"It also keeps the rows of {counted(len(kept), 'earlier picture')}."] * bool(kept)
    if gone := sorted(others - kept):
        notes.append(
            f"It has no rows for {counted(len(gone), 'earlier picture')} ({listed(gone, 3)}), "
            "because the earlier table was moved away. Predict them again to add them."
        )
    return rows, notes


def _reasons(explanation: Explanation, similar: list[list[str]]) -> dict[str, Sequence[Any]]:
    return {
        "uncertainty": explanation.uncertainty.tolist(),
        "expert": np.add(explanation.experts[:, 0], 1).tolist(),
        "expert_weight": explanation.weights[:, 0].tolist(),
        **{f"similar_{rank}": own for rank, own in enumerate(zip(*similar, strict=False), start=1)},
    }
