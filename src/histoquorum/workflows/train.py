"""`train`: fuse a study's training part and fit a segmentation network to it."""

import shutil
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

from histoquorum.choices import Method, Preset
from histoquorum.defaults import BALANCE_WEIGHT
from histoquorum.io.model_folder import read_model
from histoquorum.io.output import Stage, digest_of, file_digest, output_folder
from histoquorum.segment.hardware import Hardware
from histoquorum.segment.networks import RANDOM, check_backbone
from histoquorum.segment.processes import from_first, process_count, process_group
from histoquorum.segment.recipe import make_recipe
from histoquorum.workflows.fitting import fit
from histoquorum.workflows.fusion import find_rater
from histoquorum.workflows.parallel import Progress
from histoquorum.workflows.reading import Reading, StudyOptions, open_study, settings_of
from histoquorum.workflows.results import Result
from histoquorum.workflows.train_outputs import write_training
from histoquorum.workflows.train_setup import Request, prepare


def train(
    study: str | Path,
    out: str | Path,
    *,
    preset: str = Preset.DEFAULT,
    model: str | None = None,
    backbone: str | None = None,
    weights: str | Path | None = None,
    labels: str = Method.DSF,
    split: str | Path | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    scale: float | None = None,
    crop: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    augmentation: str | None = None,
    levelling: float | None = None,
    auxiliary_weight: float | None = None,
    filter_glass: bool | None = None,
    prefer: str | None = None,
    balance_weight: float = BALANCE_WEIGHT,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[StudyOptions],
) -> Result | None:
    """Train on a study's fused `labels`, and write a model folder to `out`.

    An argument left at None takes the preset's value; `options` are as for `fuse`. The same call
    resumes a run that was stopped, and returns at once if it had finished. Under torchrun, only
    the first process returns a result.
    """
    settings = settings_of(locals())
    started = time.perf_counter()
    recipe = make_recipe(
        preset,
        network=model,
        backbone=backbone,
        epochs=epochs,
        minutes=minutes,
        scale=scale,
        crop=crop,
        batch_size=batch_size,
        learning_rate=learning_rate,
        augmentation=augmentation,
        levelling=levelling,
        auxiliary_weight=auxiliary_weight,
        filter_glass=filter_glass,
    )
    check_backbone(recipe.backbone, weights)
    table = Path(split) if split else None
    paper = preset == Preset.PAPER
    request = Request(recipe, weights, Method(labels), table, paper, prefer, balance_weight, seed)
    hardware = Hardware.find(device)
    with process_group(hardware) as first:
        if not first:
            if job := from_first():
                fit(job, hardware, None, first=False)
            return None
        reading = open_study(study, **options)
        find_rater(reading.study.raters, prefer)
        extra = [Path(path) for path in (split, weights) if path and path != RANDOM]
        inputs = reading.inputs + extra
        with output_folder(Path(out), command="train", inputs=inputs, resumable=True) as stage:
            fingerprint = _fingerprint(request, reading)
            if result := _finished(stage, Path(out), fingerprint):
                from_first(None)
                return result
            folder = _own_folder(stage, fingerprint)
            setup = prepare(request, reading, folder, reading.pool(workers, progress))
            job = setup.job
            if minutes:  # reading counts, but never takes more than half
                spent = time.perf_counter() - started
                job = replace(job, seconds=max(60 * minutes - spent, 30 * minutes))
            fitted = fit(from_first(job), hardware, progress, first=True)
            result = write_training(stage, Path(out), request, setup, fitted, hardware, settings)
            stage.record |= {"fingerprint": fingerprint, "summary": result.summary}
    return result


def _fingerprint(request: Request, reading: Reading) -> str:
    """Everything that a model depends on. Pictures count by their place, size and time."""

    def stamp(path: str | Path | None) -> Any:
        if path is None or not Path(path).is_file():
            return path
        status = Path(path).stat()
        return Path(path).resolve(), status.st_size, status.st_mtime_ns

    cases = [
        (case.name, case.group, stamp(case.image), {r: stamp(p) for r, p in case.masks.items()})
        for case in reading.study.cases
    ]
    choices = asdict(request) | {"weights": stamp(request.weights)}
    if request.split and request.split.is_file():
        choices["split"] = file_digest(request.split)
    how = reading.classes, reading.ignore, reading.unclosed, reading.resize_masks, reading.skip_bad
    return digest_of([choices, cases, how, process_count()])


def _finished(stage: Stage, out: Path, fingerprint: str) -> Result | None:
    earlier = stage.earlier
    if earlier.get("fingerprint") != fingerprint:
        return None
    try:
        read_model(out)
        result = Result.earlier(out, [*earlier["summary"], "It was already trained."])
    except (OSError, ValueError):
        return None
    stage.kept = earlier["outputs"]
    stage.record = {name: value for name, value in earlier.items() if name != "outputs"}
    return result


def _own_folder(stage: Stage, fingerprint: str) -> Path:
    """This run's place for its cache and checkpoint. Those of a different run are removed."""
    for folder in stage.scratch.iterdir():
        if folder.name != fingerprint and folder.is_dir():
            shutil.rmtree(folder)
    (stage.scratch / fingerprint).mkdir(exist_ok=True)
    return stage.scratch / fingerprint
