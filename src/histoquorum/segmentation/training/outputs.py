"""The model folder, tables and report that `train` leaves."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum.io.classes import describe_classes, hex_colour
from histoquorum.io.tables.table import write_table
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.kinds import kind_named
from histoquorum.networks.learning.processes import process_count
from histoquorum.networks.recipe import TOO_FEW_STEPS
from histoquorum.report.colours import safe_colours
from histoquorum.report.figures import rounded
from histoquorum.runs.output import Stage, without_nan
from histoquorum.runs.results import Result, write_result
from histoquorum.segmentation.graphs.trial_crops import trial_crops
from histoquorum.segmentation.graphs.writing import write_model
from histoquorum.segmentation.model_folder import ModelCard
from histoquorum.segmentation.training.curves import learning_curves
from histoquorum.segmentation.training.fitting import FittedModel
from histoquorum.segmentation.training.setup import PreparedRun
from histoquorum.study.findings import count_findings, write_findings
from histoquorum.study.split_table import write_split


def write_training(
    stage: Stage, setup: PreparedRun, fitted: FittedModel, hardware: Hardware
) -> Result:
    audited, recipe, last = setup.audited, setup.wanted.recipe, fitted.history[-1]
    kind, options = kind_named(recipe.network), setup.wanted.options
    chosen = {
        plan.case.name: audited.raters[plan.choices[setup.labels].rater]
        for plan in setup.plans
        if setup.labels.selects
    }
    training = {
        "labels": setup.labels.value,
        "recipe": kind.described(recipe),
        "initial_weights": Path(options.weights).name if options.weights else "published",
        "seed": options.seed,
        "steps": last.get("step"),
        "processes": process_count(),
        "chosen_raters": chosen,
        "warning": _too_little(fitted),
    }
    card = ModelCard(
        setup.job.architecture,
        audited.classes,
        setup.scaling,
        setup.brightness,
        max(recipe.crop, kind.tile),
        fitted.model.normalisation,
        setup.partition.images,
        training,
        fitted.calibrated,
    )
    known = setup.examples.areas.sum(axis=0) > 0
    sample = partial(trial_crops, setup.job.training, setup.job.validation, known)
    speed = write_model(stage.path, card, fitted.model, None if card.warnings else sample)
    write_split(stage.path / "split.csv", {seen.name: seen.part for seen in card.images})
    write_table(stage.path / "history.csv", list(last), fitted.history)
    write_findings(stage.path / "findings.csv", setup.findings)
    audited.write_inputs(stage.path)
    glass = _glass_shares(setup)
    metrics = without_nan({"accuracy": last.get("validation_accuracy"), **last})
    metrics |= {"learned": fitted.learned, "relabelled_as_glass": glass}

    summary = [*card.warnings, *_summarise(setup, fitted, hardware, metrics), *speed]
    result = Result(stage.out, metrics, [*summary, *setup.brightness.describe()])
    colours = safe_colours(audited.classes)
    areas, owners = setup.examples.areas, setup.examples.owners
    crops = (areas[setup.job.training.epoch] > 0).sum(axis=0)
    write_result(
        stage,
        result,
        "segmentation/training.html",
        study=audited.study.name,
        warnings=card.warnings,
        recipe=kind.described(recipe) | asdict(setup.scaling),
        curves={} if kind.frozen else learning_curves(fitted.history),
        classes=[
            {
                "name": each.name,
                "colour": hex_colour(colours[k]),
                "images": len(np.unique(owners[areas[:, k] > 0])),
                "share": areas[:, k].sum() / areas.sum(),
                "crops": crops[k] / len(setup.job.training.epoch),
            }
            for k, each in enumerate(audited.classes.classes)
        ],
    )
    own = {"model": recipe.network, "backbone": recipe.backbone, "labels": setup.labels}
    stage.record = audited.record(options.settings | own)
    return result


def _glass_shares(setup: PreparedRun) -> dict[str, float]:
    """For each class that the glass filter changed, the share of its pixels."""
    drawn, kept = setup.examples.drawn.sum(axis=0), setup.examples.areas.sum(axis=0)
    classes = setup.audited.classes.classes
    return {classes[k].name: float(1 - kept[k] / drawn[k]) for k in np.flatnonzero(kept < drawn)}


def _too_little(fitted: FittedModel) -> str | None:
    advice = "Raise --epochs or --minutes"
    if not fitted.learned:
        return (
            f"The model learned nothing from its {fitted.work}: even on its training images it is "
            f"no better than guessing. Do not use it. {advice}, and check that the masks have "
            "two or more classes and fit their images."
        )
    if fitted.history[-1].get("step", TOO_FEW_STEPS) < TOO_FEW_STEPS:
        return (
            f"The model learned next to nothing: it had {fitted.work}, and a network needs "
            f"hundreds. {advice}."
        )
    return None


def _summarise(
    setup: PreparedRun, fitted: FittedModel, hardware: Hardware, metrics: dict[str, Any]
) -> list[str]:
    wanted, scaling, classes = setup.wanted, setup.scaling, setup.audited.classes
    recipe = wanted.recipe
    size = f"reduced to {scaling.side} pixels" if scaling.side else f"at scale {scaling.scale:g}"
    if scaling.microns:
        size = f"at {scaling.microns:.4g} microns per pixel"
    lines = [
        f"{describe_classes(classes)} {setup.audited.background_note}",
        *setup.audited.notes,
        *setup.partition.notes,
        *([wanted.choice] if wanted.choice else []),
        f"Trained {recipe.network} on {recipe.backbone} with labels by {setup.labels.label} "
        f"and images {size}: {fitted.work}, {rounded(metrics['epoch'])} epochs, "
        f"{metrics['seconds']:,.0f} seconds on {hardware}.",
        *fitted.notes,
    ]
    areas = setup.examples.areas.sum(axis=0)
    if absent := [classes.spoken(k) for k, area in enumerate(areas) if not area]:
        lines.append(f"No training label has {' or '.join(absent)}, so the model cannot find it.")
    if glass := metrics["relabelled_as_glass"]:
        shares = ", ".join(f"{share:.2%} of {name}" for name, share in glass.items())
        lines.append(
            f"In the training labels, bare glass became background: {shares}. "
            "--no-filter-glass leaves the labels as they were drawn."
        )
    if metrics["accuracy"] is not None:
        lines.append(
            f"On validation crops: accuracy {metrics['accuracy']:.1%}, "
            f"mean IoU {metrics['validation_mean_iou']:.1%}."
        )
    return [*lines, count_findings(setup.findings)]
