"""The model folder, tables and report that `train` leaves."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from histoquorum.io.classes import hex_colour
from histoquorum.io.model_folder import ModelCard, write_model
from histoquorum.io.output import Stage, without_nan, write_json
from histoquorum.io.split_table import write_split
from histoquorum.io.tables import write_table
from histoquorum.report.curves import learning_curves
from histoquorum.report.pages import write_page
from histoquorum.segment.hardware import Hardware
from histoquorum.segment.processes import process_count
from histoquorum.segment.storage import dump_weights
from histoquorum.workflows.findings import count_findings, counted, write_findings
from histoquorum.workflows.fitting import Fitted
from histoquorum.workflows.results import Result
from histoquorum.workflows.study_report import describe_classes
from histoquorum.workflows.study_tables import run_record
from histoquorum.workflows.train_setup import Request, Setup


def write_training(
    stage: Stage,
    out: Path,
    request: Request,
    setup: Setup,
    fitted: Fitted,
    hardware: Hardware,
    settings: dict[str, Any],
) -> Result:
    survey, recipe, last = setup.survey, request.recipe, fitted.history[-1]
    chosen = {
        plan.case.case.name: survey.raters[plan.choices[request.labels].rater]
        for plan in setup.plans
        if request.labels.selects
    }
    training = {
        "labels": request.labels.value,
        "recipe": asdict(recipe),
        "initial_weights": Path(request.weights).name if request.weights else "published",
        "seed": request.seed,
        "steps": last["step"],
        "processes": process_count(),
        "chosen_raters": chosen,
    }
    card = ModelCard(
        setup.job.architecture,
        survey.classes,
        setup.scaling,
        recipe.tile,
        fitted.model.normalisation,
        setup.partition.images,
        training,
    )
    write_model(stage.path, card, dump_weights(fitted.model))
    write_split(stage.path / "split.csv", {seen.name: seen.part for seen in card.images})
    write_table(stage.path / "history.csv", list(last), fitted.history)
    write_findings(stage.path / "findings.csv", setup.findings)
    metrics = without_nan({"accuracy": last.get("validation_accuracy"), **last})
    write_json(stage.path / "metrics.json", metrics)

    result = Result(out, metrics, _summarise(request, setup, fitted, hardware, metrics))
    crops = (setup.areas[setup.job.training.epoch] > 0).sum(axis=0)
    write_page(
        stage.path / "report.html",
        "training.html",
        study=survey.study.path.resolve().name,
        result=result,
        recipe=asdict(recipe) | asdict(setup.scaling),
        curves=learning_curves(fitted.history),
        classes=[
            {
                "name": each.name,
                "colour": hex_colour(each.colour),
                "images": int((setup.areas[:, k] > 0).sum()),
                "share": setup.areas[:, k].sum() / setup.areas.sum(),
                "crops": crops[k] / len(setup.job.training.epoch),
            }
            for k, each in enumerate(survey.classes.classes)
        ],
    )
    stage.record = run_record(survey, settings, request.seed)
    return result


def _summarise(
    request: Request, setup: Setup, fitted: Fitted, hardware: Hardware, metrics: dict[str, Any]
) -> list[str]:
    recipe, scaling, classes = request.recipe, setup.scaling, setup.survey.classes
    size = f"reduced to {scaling.side} pixels" if scaling.side else f"at scale {scaling.scale:g}"
    lines = [
        describe_classes(classes),
        *setup.partition.notes,
        f"Trained {recipe.network} on {recipe.backbone} with labels by {request.labels.label} "
        f"and images {size}: {counted(metrics['step'], 'step')}, {metrics['epoch']:.1f} epochs, "
        f"{metrics['seconds']:,.0f} seconds on {hardware}.",
    ]
    if fitted.resumed_at:
        lines.append(f"The run was resumed at step {fitted.resumed_at:,}.")
    if absent := [classes.spoken(k) for k, area in enumerate(setup.areas.sum(axis=0)) if not area]:
        lines.append(f"No training label has {' or '.join(absent)}, so the model cannot find it.")
    if metrics["accuracy"] is not None:
        lines.append(
            f"On validation crops: accuracy {metrics['accuracy']:.1%}, "
            f"mean IoU {metrics['validation_mean_iou']:.1%}."
        )
    return [*lines, count_findings(setup.findings)]
