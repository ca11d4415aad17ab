"""`classify validate`: how well a classifier would do on pictures it has not seen."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum.arguments import takes
from histoquorum.classification.dataset import Dataset, load_dataset
from histoquorum.classification.extraction import REGIONS, Extractor, make_extractor
from histoquorum.classification.folds import CrossValidation, cross_validate, plan_folds
from histoquorum.classification.labels.held_out import tested_part
from histoquorum.classification.labels.labelled_images import (
    LabelledImages,
    describe_data,
    labels_of,
)
from histoquorum.classification.pages.sentences import tested_referral_line, weakest_line
from histoquorum.classification.pages.validation import write_validation_page
from histoquorum.classification.prediction_table import write_predictions
from histoquorum.classification.raters import describe_raters, rater_scores
from histoquorum.classification.requests import Recipe, ValidateRequest, split_names
from histoquorum.classification.verdict import guessing_warning, held_out_scores, hurry_warning
from histoquorum.errors import InputError
from histoquorum.features.names import PAPER, WORDS
from histoquorum.metrics.classification import Outcome
from histoquorum.metrics.referral import Referral
from histoquorum.runs.cluster import on_cluster
from histoquorum.runs.output import output_folder, without_nan, write_json
from histoquorum.runs.results import Result

METRICS_VERSION = 1
BASELINES = ("m1", "m2", "paper_weights")
_REFERRED = np.arange(0, 0.51, 0.025).round(3)


@takes(ValidateRequest)
@on_cluster
def validate_classifier(request: ValidateRequest) -> Result:
    """Cross-validate; write metrics.json, predictions.csv and report.html to `out`.

    Examples
    --------
    >>> grades = hq.simulate("graded", form="tiles", cores=6) / "grades.csv"
    >>> result = hq.validate_classifier(grades, "validation", folds=3, baselines="none")
    >>> len(result.metrics["folds"])
    3
    """
    labelled, out, recipe = labels_of(request), Path(request.out), request.recipe or Recipe()
    folds, m1_encoder, max_experts = request.folds, request.m1_encoder, request.max_experts
    referral = Referral(request.error_rate)
    with output_folder(out, command="classify validate", inputs=labelled.inputs) as stage:
        extractors = {name: make_extractor(name, request.device) for name in recipe.names}
        rivals, notes = _add_baselines(extractors, request)
        labelled = replace(labelled, notes=[*labelled.notes, *notes])
        dataset = load_dataset(labelled, recipe, extractors, request)
        result = cross_validate(
            dataset,
            recipe,
            plan_folds(dataset, folds, recipe.seed),
            rivals=rivals,
            m1_encoder=m1_encoder,
            sizes=range(1, max_experts + 1),
            options=request,
        )
        outcome = result.methods["experts"]
        read = replace(dataset.data, notes=dataset.data.notes + _unlearnable(dataset, result))
        used = replace(read, examples=[read.examples[index] for index in result.tested])
        metrics = without_nan(_metrics(used, recipe, result, referral))
        write_json(stage.path / "metrics.json", metrics)
        truths = ["; ".join(sorted(example.labels)) for example in used.examples]
        write_predictions(
            stage.path / "predictions.csv",
            [example.name for example in used.examples],
            used.labels,
            outcome.probabilities,
            exclusive=used.exclusive,
            shares=outcome.shares,
            referral=referral,
            more={
                "uncertainty": result.uncertainty.tolist(),
                "truth": truths,
                "fold": (result.folds + 1).tolist(),
            },
        )
        warning = hurry_warning(fold.get("tuned") for fold in result.fitted)
        warning += guessing_warning(outcome, recipe)
        at_rate = tested_referral_line(referral.tested(outcome, result.uncertainty, result.folds))
        verdicts = weakest_line(outcome, used.labels), at_rate
        page = stage.path / "report.html"
        write_validation_page(page, metrics, used, dataset.brightness, outcome, warning, verdicts)
        options = {"folds": folds, "baselines": rivals, "m1_encoder": m1_encoder}
        stage.record.update(
            inputs={"data": used.source.resolve(), "images": used.root.resolve()},
            settings=asdict(recipe)
            | options
            | {"max_experts": max_experts, "labels": used.labels, "grouped_by": used.grouped_by},
            seed=recipe.seed,
            skipped=used.problems,
        )
    scores = [_headline(metrics), *verdicts, *describe_raters(metrics["raters"])]
    return Result(out, metrics, [*warning, *describe_data(read), *scores])


def _headline(metrics: dict[str, Any]) -> str:
    tested = f"over {len(metrics['folds'])} folds"
    if part := metrics["tested_part"]:
        tested = f"on the {part} part, after training on the train part alone"
    auc = "" if metrics["auc"] is None else f"AUC {metrics['auc']:.3f}, "
    return (
        f"Accuracy {metrics['accuracy']:.1%} {tested} "
        f"(balanced {metrics['balanced_accuracy']:.1%}, "
        f"majority class {metrics['majority_share']:.1%}), "
        f"{auc}calibration error {metrics['calibration_error']:.3f}."
    )


def _add_baselines(
    extractors: dict[str, Extractor], request: ValidateRequest
) -> tuple[list[str], list[str]]:
    """Add what the baselines read; return those that will run, and why any will not."""
    typed, m1_encoder = request.baselines, request.m1_encoder
    asked = None if typed is None else [n.lower() for n in split_names(typed) if n != "none"]
    if unknown := set(asked or ()) - set(BASELINES):
        raise InputError(f"--baselines takes {', '.join(BASELINES)} or none, not {min(unknown)!r}.")
    if m1_encoder in (PAPER, WORDS):
        raise InputError(f"--m1-encoder must be a network such as resnet18, not {m1_encoder}.")
    rivals, notes = [name for name in BASELINES if asked is None or name in asked], []
    if "m2" in rivals:
        extractors[REGIONS] = make_extractor(REGIONS)
    if "m1" in rivals and m1_encoder not in extractors:
        try:
            extractors[m1_encoder] = make_extractor(m1_encoder, request.device)
        except InputError as error:
            if asked is not None:
                raise
            rivals.remove("m1")
            notes.append(f"The baseline M1 was left out. {error}")
    return rivals, notes


def _unlearnable(dataset: Dataset, result: CrossValidation) -> list[str]:
    labels, codes = dataset.data.labels, dataset.codes
    if not result.folds.any():
        missing = np.flatnonzero(~codes[dataset.trainable].any(axis=0))
        return [f"The train part has no picture of {labels[index]}." for index in missing]
    return [
        f"Every picture of {label} is in one fold, so it is tested by a model that never saw it."
        for label, has in zip(labels, codes[result.tested].T, strict=True)
        if len(np.unique(result.folds[has])) == 1
    ]


def _metrics(
    data: LabelledImages, recipe: Recipe, result: CrossValidation, referral: Referral
) -> dict[str, Any]:
    def scores(outcome: Outcome) -> dict[str, Any]:
        # Against the rest, the commonest answer for a class is nearly always "no".
        alone = replace(outcome, exclusive=False) if outcome is majority else outcome
        by_fold = alone.one_vs_rest_by_fold(result.folds)
        deviation = by_fold.std(axis=0, ddof=1) if len(by_fold) > 1 else np.nan * by_fold[0]
        columns = by_fold.mean(axis=0), deviation, outcome.label_aucs()
        return {
            "accuracy": outcome.accuracy(),
            **held_out_scores(outcome),
            "calibration_error": outcome.calibration_error(),
            "one_vs_rest": {
                label: {"accuracy": float(mean), "deviation": float(spread), "auc": float(area)}
                for label, mean, spread, area in zip(data.labels, *columns, strict=True)
            },
        }

    outcome, groups = result.methods["experts"], data.groups
    majority, weakest = outcome.majority(), outcome.weakest()
    rivals = {"majority": majority} | result.methods
    counts, confidence, accuracy = outcome.reliability()
    doubts = {"confidence": -outcome.confidence.min(axis=1), "uncertainty": result.uncertainty}
    matrix = outcome.class_matrix() if data.exclusive else outcome.label_matrices()
    return {
        "format_version": METRICS_VERSION,
        **scores(outcome),
        "all_labels_right": float(outcome.right.all(axis=1).mean()),
        "majority_share": majority.accuracy(),
        "weakest": None if weakest is None else data.labels[weakest],
        "recall": dict(zip(data.labels, outcome.recalls().tolist(), strict=True)),
        "precision": dict(zip(data.labels, outcome.precisions().tolist(), strict=True)),
        "error_rate": referral.error_rate,
        "error_rates": [
            each.tested(outcome, result.uncertainty, result.folds)
            for each in referral.among_usual()
        ],
        "images": len(data.examples),
        "labels": dict(zip(data.labels, outcome.truth.sum(axis=0).tolist(), strict=True)),
        "multilabel": not data.exclusive,
        "features": "+".join(recipe.names + [f"tuned {recipe.tuned}"] * bool(recipe.tuned)),
        "tested_part": tested_part(example.part for example in data.examples),
        "grouped_by": data.grouped_by,
        "groups": None if groups is None else len(np.unique(groups)),
        "folds": [
            fitted | {"images": int(own.sum()), "accuracy": float(outcome.right[own].mean())}
            for fold, fitted in enumerate(result.fitted)
            for own in [result.folds == fold]
        ],
        "confusion": matrix.tolist(),
        "reliability": [
            {"count": int(count), "confidence": float(sure), "accuracy": float(right)}
            for count, sure, right in zip(counts, confidence, accuracy, strict=True)
            if count
        ],
        "referral": {"referred": _REFERRED.tolist()}
        | {
            f"by_{name}": outcome.accuracy_after_referral(doubt, _REFERRED).tolist()
            for name, doubt in doubts.items()
        },
        "baselines": {name: scores(rival) for name, rival in rivals.items() if name != "experts"},
        "raters": rater_scores(data, outcome),
        "k_curve": [{"experts": size, **scores(own)} for size, own in result.by_size.items()],
        "notes": data.notes,
        "skipped": data.problems,
    }
