"""`compare`: train and score every row of the DSF paper's tables on one split."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from histoquorum.choices import Augmentation, Method, Network, Preset, Unclosed
from histoquorum.errors import InputError
from histoquorum.io.output import Stage, output_folder, without_nan, write_json
from histoquorum.io.split_table import write_split
from histoquorum.io.tables import write_table
from histoquorum.report.pages import write_page
from histoquorum.segment.hardware import Hardware
from histoquorum.segment.processes import from_first, process_group
from histoquorum.segment.recipe import make_recipe
from histoquorum.workflows.comparison_scores import Run, score_rows, summarise_comparison
from histoquorum.workflows.evaluate import evaluate
from histoquorum.workflows.parallel import Progress
from histoquorum.workflows.partition import partition_study
from histoquorum.workflows.predict import predict_pictures
from histoquorum.workflows.reading import Reading, StudyOptions, open_study, settings_of
from histoquorum.workflows.results import Result
from histoquorum.workflows.survey import survey_study
from histoquorum.workflows.train import train


@dataclass(frozen=True)
class Contender:
    folder: str
    title: str
    network: Network
    labels: Method
    changes: dict[str, Any] = field(default_factory=dict)


CONTENDERS = (
    Contender("dsf", "DSF", Network.PSPNET, Method.DSF),
    Contender("ssf", "SSF", Network.PSPNET, Method.SSF),
    Contender(
        "ssf-unbalanced",
        "SSF without balancing",
        Network.PSPNET,
        Method.SSF,
        {"levelling": 0, "augmentation": Augmentation.NONE},
    ),
    Contender("qiu", "1st team (Qiu)", Network.PSPNET, Method.STAPLE, {"auxiliary_weight": 0.5}),
    Contender("zhang", "4th team (Zhang)", Network.UNET, Method.SOFT),
    Contender(
        "khani",
        "Khani",
        Network.DEEPLAB,
        Method.STAPLE,
        {"backbone": "mobilenetv2_100", "unclosed": Unclosed.REPAIR},
    ),
)


def compare(
    study: str | Path,
    out: str | Path,
    *,
    preset: str = Preset.DEFAULT,
    backbone: str | None = None,
    weights: str | Path | None = None,
    split: str | Path | None = None,
    truth: str | Path | None = None,
    seeds: int = 1,
    epochs: int | None = None,
    minutes: float | None = None,
    scale: float | None = None,
    crop: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[StudyOptions],
) -> Result | None:
    """Train each row `seeds` times, score it on the test part, and write one report to `out`.

    `epochs` or `minutes` is for each run. `truth` is a folder of true masks to score against as
    well. The same call resumes a stopped comparison; other arguments are as for `train`.
    """
    settings = settings_of(locals())
    out = Path(out)
    names = "backbone", "epochs", "minutes", "scale", "crop", "batch_size", "learning_rate"
    recipe = {name: settings[name] for name in names}
    make_recipe(preset, **recipe)  # fail before the work, not after it
    if seeds < 1 or (truth and not Path(truth).is_dir()):
        raise InputError("--seeds must be at least 1, and --truth a folder of masks.")

    def fit(contender: Contender, run_seed: int, table: Path) -> Path:
        folder = out / "runs" / f"{contender.folder}-seed{run_seed}"
        arguments: dict[str, Any] = {**recipe, **options, "weights": weights, **contender.changes}
        if "backbone" in contender.changes and weights and Path(weights).is_file():
            arguments["weights"] = None  # the file is for the other rows' backbone
        train(
            study,
            folder / "model",
            preset=preset,
            model=contender.network,
            labels=contender.labels,
            split=table,
            seed=run_seed,
            device=device,
            workers=workers,
            progress=_only_training(progress, f"{contender.title}, seed {run_seed}"),
            **arguments,
        )
        return folder

    plan = [(contender, seed + offset) for offset in range(seeds) for contender in CONTENDERS]
    with process_group(Hardware.find(device)) as first:
        if not first:
            table = from_first()
            for contender, run_seed in plan:
                fit(contender, run_seed, table)
            return None
        reading = open_study(study, **options)
        inputs = reading.inputs + [Path(path) for path in (split, truth) if path]
        with output_folder(out, command="compare", inputs=inputs) as stage:
            table, tests, notes = _split(stage, out, reading, settings, progress)
            from_first(table)
            runs = []
            for contender, run_seed in plan:
                folder = fit(contender, run_seed, table)
                masks = folder / "predictions"
                predict_pictures(folder / "model", tests, masks, device=device)
                scoring: dict[str, Any] = {"seed": seed, "workers": workers}
                scores = evaluate(
                    masks, study, folder / "evaluation", split=table, **scoring, **options
                )
                known = (
                    evaluate(masks, truth, folder / "truth", **scoring).metrics if truth else None
                )
                runs.append(Run(contender.title, run_seed, scores.metrics, known))

            metrics, summary = summarise_comparison(runs)
            result = Result(out, without_nan(metrics), [*notes, *summary])
            rows = score_rows(runs)
            write_table(stage.path / "scores.csv", list(rows[0]), rows)
            write_json(stage.path / "metrics.json", result.metrics)
            name = reading.study.path.resolve().name
            write_page(stage.path / "report.html", "comparison.html", study=name, result=result)
            stage.record = {
                "settings": settings,
                "seed": seed,
                "inputs": {"study": Path(study).resolve()},
            }
    return result


def _split(
    stage: Stage, out: Path, reading: Reading, settings: dict[str, Any], progress: Progress | None
) -> tuple[Path, dict[str, Path], list[str]]:
    """Write the split that all rows share. Returns it, with the test images and its notes."""
    survey = survey_study(reading, stage.scratch, reading.pool(settings["workers"], progress))
    given = Path(settings["split"]) if settings["split"] else None
    paper = settings["preset"] == Preset.PAPER
    partition = partition_study(survey, given, paper=paper, seed=settings["seed"])
    tests = {c.case.name: c.case.image for c in partition.part("test") if c.case.image}
    if not tests:
        raise InputError(f"A comparison needs test images. {' '.join(partition.notes[:2])}")
    draft, table = stage.scratch / "split.csv", out / "runs" / "split.csv"
    write_split(draft, {seen.name: seen.part for seen in partition.images})
    table.parent.mkdir(exist_ok=True)
    draft.replace(table)
    return table, tests, partition.notes


def _only_training(progress: Progress | None, title: str) -> Progress | None:
    """One bar for each run."""

    def advance(stage: str, done: int, total: int) -> None:
        if progress and stage == "Training":
            progress(title, done, total)

    return advance
