"""`train`: fuse a study's training part and fit a segmenter to it."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from histoquorum.arguments import takes
from histoquorum.choices import Preset
from histoquorum.consensus.methods import Method
from histoquorum.io.annotations.archives import holder_of
from histoquorum.networks.building import check_backbone
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.kinds import default_network, kind_named, make_recipe
from histoquorum.networks.learning.processes import from_first, process_count, process_group
from histoquorum.networks.recipe import PAPER, RANDOM, TrainingRecipe
from histoquorum.runs.output import Stage, digest_of, output_folder
from histoquorum.runs.parallel import Pool
from histoquorum.runs.results import Result
from histoquorum.segmentation.model_folder import check_model
from histoquorum.segmentation.requests import TrainingOptions, TrainRequest
from histoquorum.segmentation.training.fitting import fit
from histoquorum.segmentation.training.object_size import SMALL_OBJECTS
from histoquorum.segmentation.training.outputs import write_training
from histoquorum.segmentation.training.setup import TrainingPlan, prepare
from histoquorum.study.audit.whole_study import AuditedStudy, audit_study
from histoquorum.study.options import ListingOptions, ReadingOptions
from histoquorum.study.split_table import split_of
from histoquorum.study.study import Study, study_of

_WRITING_SECONDS = 10  # to make the model's graph and to check int8, on two cores


@takes(TrainRequest)
def train(request: TrainRequest) -> Result | None:
    """Train on a study's fused `labels`, and write a model folder to `out`.

    An argument left at None takes the preset's value. With no `model`, it trains the best one for
    the time and the backbone, and says which. The same call resumes a run that was stopped, and
    returns at once if it had finished. Under torchrun, only the first process returns a result.

    Examples
    --------
    >>> result = hq.train("study", "model", minutes=5)
    >>> (result.out / "model.json").exists()
    True
    """
    hardware = Hardware.find(request.device)
    with process_group(hardware) as first:
        wanted = _plan(request, hardware)
        check_backbone(wanted.recipe.backbone, request.weights)
        if not first:
            assist(hardware)
            return None
        study = study_of(request.study, request)
        return train_model(wanted, study, partial(audit_study, study), hardware)


def _plan(request: TrainRequest, hardware: Hardware) -> TrainingPlan:
    changes, paper = recipe_changes(request), Preset(request.preset) is Preset.PAPER
    labels = request.labels or (Method.DSF if paper else None)

    def plan(model: str, choice: str | None = None) -> TrainingPlan:
        recipe = make_recipe(request.preset, model, **changes)
        return TrainingPlan(request, recipe, Method(labels) if labels else None, choice)

    if request.model or paper:
        return plan((request.model or PAPER.network).casefold())
    lone_cpu = hardware.device.type == "cpu" and process_count() == 1
    model = default_network(request.weights, lone_cpu=lone_cpu, **changes)
    kind = kind_named(model)
    return replace(
        plan(model, kind.why),
        for_small_objects=plan("vit", SMALL_OBJECTS) if kind.frozen else None,
    )


def recipe_changes(options: TrainingOptions) -> dict[str, Any]:
    """The options that set the recipe's field of the same name."""
    names = [each.name for each in fields(TrainingRecipe)]
    return {name: value for name, value in vars(options).items() if name in names}


def train_model(
    wanted: TrainingPlan,
    study: Study,
    audit: Callable[[Path, Pool], AuditedStudy],
    hardware: Hardware,
) -> Result:
    """The first process's part. `audit` is called with a scratch folder, if there is work."""
    started, options, minutes = time.perf_counter(), wanted.options, wanted.recipe.minutes
    out = Path(options.out)
    study.find_rater(options.prefer)  # fail before the work, not after it
    extra = [Path(path) for path in (options.split, options.weights) if path and path != RANDOM]
    with output_folder(out, command="train", inputs=study.inputs + extra, resumable=True) as stage:
        for path in stage.path.iterdir():  # of a killed run, whose settings may have been others
            path.unlink()
        fingerprint = _fingerprint(wanted, study)
        if result := _finished(stage, fingerprint):
            from_first(None)
            return result
        folder, pool = _own_folder(stage, fingerprint), study.pool(options)
        setup = prepare(wanted, audit(folder, pool), folder, pool)
        job = setup.job
        if minutes:  # reading and writing count, but never take more than half
            spent = time.perf_counter() - started + min(_WRITING_SECONDS, 10 * minutes)
            job = replace(job, seconds=max(60 * minutes - spent, 30 * minutes))
        if kind_named(job.recipe.network).frozen:
            # Here, since scikit-learn takes most of a second to import.
            from histoquorum.segmentation.training.fitting_experts import fit_patch_experts

            from_first(None)  # too little work to share
            fitted = fit_patch_experts(job, hardware, pool)
        else:
            fitted = fit(from_first(job), hardware, pool, first=True)
        result = write_training(stage, setup, fitted, hardware)
        stage.record |= {"fingerprint": fingerprint, "summary": result.summary}
    return result


def assist(hardware: Hardware) -> None:
    """The part of every other process in one `train_model`."""
    if job := from_first():
        fit(job, hardware, Pool(), first=False)


def _fingerprint(wanted: TrainingPlan, study: Study) -> str:
    """Everything that a model depends on. Pictures count by their place, size and time."""

    def stamp(path: str | Path | None) -> Any:
        if path is None or not holder_of(Path(path)).is_file():
            return path
        status = holder_of(Path(path)).stat()
        return Path(path).resolve(), status.st_size, status.st_mtime_ns

    options = wanted.options
    cases = [
        (c.name, c.group, stamp(c.image_file), {r: stamp(p) for r, p in c.mask_files.items()})
        + ((c.class_files, [*map(stamp, c.all_masks)]) if c.class_files else ())
        for c in study.files
    ]
    split = split_of(study, options.split)
    model = wanted.recipe, wanted.labels, options.preset, stamp(options.weights), split
    chosen = wanted.for_small_objects is not None
    fusing = options.prefer, options.balance_weight, options.seed
    return digest_of([model, chosen, fusing, _reading(study), cases, process_count()])


def _reading(study: Study) -> dict[str, Any]:
    """Every reading option. Some count by what was made of them, such as a file's content."""
    given = {each.name: getattr(study.options, each.name) for each in fields(ReadingOptions)}
    in_cases = dict.fromkeys(each.name for each in fields(ListingOptions))
    settled = {
        "classes": study.declared,
        "ignore": study.ignore,
        "decisions": study.decisions,
        "roles": study.roles,
        "unclosed": study.unclosed,
        "repair": None,  # another way to give `unclosed`
    }
    return given | in_cases | settled


def _finished(stage: Stage, fingerprint: str) -> Result | None:
    earlier, out = stage.finished, stage.out
    if earlier.get("fingerprint") != fingerprint:
        return None
    try:
        check_model(out)
        metrics = json.loads((out / "metrics.json").read_bytes())
        result = Result(out, metrics, [*earlier["summary"], "It was already trained."])
    except (OSError, ValueError):
        return None
    stage.kept = earlier["outputs"]
    stage.record = {
        name: value for name, value in earlier.items() if name not in ("outputs", "stamps")
    }
    return result


def _own_folder(stage: Stage, fingerprint: str) -> Path:
    """This run's place for its cache and checkpoint. Those of a different run are removed."""
    for folder in stage.scratch.iterdir():
        if folder.name != fingerprint and folder.is_dir():
            shutil.rmtree(folder)
    (stage.scratch / fingerprint).mkdir(exist_ok=True)
    return stage.scratch / fingerprint
