"""`compare`: train and score every row of the DSF paper's tables on one split."""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from histoquorum.arguments import takes
from histoquorum.choices import Augmentation, Part, Preset, Unclosed
from histoquorum.consensus.methods import Method
from histoquorum.errors import InputError
from histoquorum.io.tables.table import write_table
from histoquorum.networks.building import check_backbone
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.kinds import kind_named, make_recipe
from histoquorum.networks.learning.processes import process_group
from histoquorum.networks.recipe import RANDOM
from histoquorum.runs.output import Stage, output_folder, without_nan
from histoquorum.runs.results import Result, write_result
from histoquorum.segmentation.comparison_scores import Run, score_rows, summarise_comparison
from histoquorum.segmentation.evaluation.evaluate import evaluate
from histoquorum.segmentation.prediction.predict import predict
from histoquorum.segmentation.requests import CompareRequest, TrainingOptions
from histoquorum.segmentation.training.partition import partition_study
from histoquorum.segmentation.training.setup import TrainingPlan
from histoquorum.segmentation.training.train import assist, recipe_changes, train_model
from histoquorum.study.audit.whole_study import AuditedStudy, audit_study
from histoquorum.study.split_table import write_split
from histoquorum.study.study import Study, study_of


@dataclass(frozen=True)
class Contender:
    folder: str
    title: str
    network: str
    labels: Method
    changes: dict[str, Any] = field(default_factory=dict)  # to the recipe
    unclosed: Unclosed | None = None


CONTENDERS = (
    Contender("dsf", "DSF", "pspnet", Method.DSF),
    Contender("ssf", "SSF", "pspnet", Method.SSF),
    Contender(
        "ssf-unbalanced",
        "SSF without balancing",
        "pspnet",
        Method.SSF,
        {"levelling": 0, "augmentation": Augmentation.NONE},
    ),
    Contender("qiu", "1st team (Qiu)", "pspnet", Method.STAPLE, {"auxiliary_weight": 0.5}),
    Contender("zhang", "4th team (Zhang)", "unet", Method.SOFT),
    Contender(
        "khani",
        "Khani",
        "deeplabv3plus",
        Method.STAPLE,
        {"backbone": "mobilenetv2_100"},
        Unclosed.REPAIR,
    ),
)
EXPERTS = Contender("experts", "GP experts", "experts", Method.DSF, {"backbone": "dinov2"})
_FOR_ALL = ("minutes", "scale", "mpp", "image_mpp")


@takes(CompareRequest)
def compare(request: CompareRequest) -> Result | None:
    """Train each row `seeds` times, score it on the test part, and write one report to `out`.

    `epochs` or `minutes` is for each run. The same call resumes a stopped comparison.

    Examples
    --------
    >>> hq.compare("study", "comparison", minutes=5).report.name
    'report.html'
    """
    out, truth, hardware = Path(request.out), request.truth, Hardware.find(request.device)
    if truth and not Path(truth).is_dir():
        raise InputError(f"--truth {truth} is not a folder of masks.")
    table = out / "runs" / "split.csv"
    plan = [
        (contender, _plan_run(contender, request, table, request.seed + offset))
        for offset in range(request.seeds)
        for contender in ([*CONTENDERS, EXPERTS] if request.experts else CONTENDERS)
    ]
    with process_group(hardware) as first:
        if not first:
            for _ in plan:
                assist(hardware)
            return None
        study = study_of(request.study, request)
        inputs = study.inputs + [Path(path) for path in (request.split, truth) if path]
        with output_folder(out, command="compare", inputs=inputs) as stage:

            @cache
            def audited(unclosed: Unclosed) -> AuditedStudy:
                """Once for all the runs that treat unclosed contours alike."""
                (scratch := stage.scratch / unclosed).mkdir(exist_ok=True)
                return audit_study(replace(study, unclosed=unclosed), scratch, study.pool(request))

            tests, notes = _split(stage, table, audited(study.unclosed), request)
            runs = []
            for contender, wanted in plan:
                own = replace(study, unclosed=contender.unclosed or study.unclosed)
                audit = partial(lambda policy, *_: audited(policy), own.unclosed)
                train_model(wanted, own, audit, hardware)
                runs.append(_score_run(contender.title, wanted.options, request, study, tests))
            metrics, summary = summarise_comparison(runs)
            result = Result(out, without_nan(metrics), [*notes, *summary])
            rows = score_rows(runs)
            write_table(stage.path / "scores.csv", list(rows[0]), rows)
            write_result(stage, result, "segmentation/comparison.html", study=study.name)
            stage.record = audited(study.unclosed).record(request.settings)
    return result


def _plan_run(
    contender: Contender, request: CompareRequest, table: Path, seed: int
) -> TrainingPlan:
    changes, preset = recipe_changes(request), request.preset
    if kind_named(contender.network).frozen:
        changes, preset = {name: changes[name] for name in _FOR_ALL}, Preset.DEFAULT
    recipe = make_recipe(preset, contender.network, **changes | contender.changes)
    weights = request.weights
    if "backbone" in contender.changes and weights != RANDOM:
        weights = None  # a file is for the other rows' backbone
    check_backbone(recipe.backbone, weights)

    def progress(stage: str, done: int, total: int) -> None:
        if request.progress and stage.startswith("Training"):  # one bar for each run
            request.progress(f"{contender.title}, seed {seed}", done, total)

    out = table.parent / f"{contender.folder}-seed{seed}" / "model"
    own = replace(request, out=out, weights=weights, split=table, seed=seed, progress=progress)
    return TrainingPlan(own, recipe, contender.labels)


def _split(
    stage: Stage, table: Path, audited: AuditedStudy, request: CompareRequest
) -> tuple[dict[str, Path], list[str]]:
    """Write the `table` that all rows share. Returns the test images, and the split's notes."""
    partition = partition_study(audited, request, audited.study.pool(request))
    tests = {case.name: case.image_file for case in partition.part(Part.TEST) if case.image_file}
    if not tests:
        raise InputError(f"A comparison needs test images. {' '.join(partition.notes[:2])}")
    draft = stage.scratch / "split.csv"
    write_split(draft, {seen.name: seen.part for seen in partition.images})
    table.parent.mkdir(exist_ok=True)
    draft.replace(table)
    return tests, partition.notes


def _score_run(
    title: str, run: TrainingOptions, request: CompareRequest, study: Study, tests: dict[str, Path]
) -> Run:
    folder, skip_bad = Path(run.out).parent, study.options.skip_bad
    masks = folder / "predictions"
    predict(run.out, tests, masks, image_mpp=run.image_mpp, device=run.device, skip_bad=skip_bad)
    score = partial(evaluate, masks, seed=request.seed, workers=run.workers, tissue_size=0)
    scores = score(
        study,
        folder / "evaluation",
        split=run.split,
        prefer=run.prefer,
        balance_weight=run.balance_weight,
    ).metrics
    known = score(request.truth, folder / "truth").metrics if request.truth else None
    return Run(title, run.seed, scores, known)
