"""The page of `classify validate`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum.classification.labels.labelled_images import LabelledImages
from histoquorum.classification.pages import figures
from histoquorum.io.images.brightness import Brightness
from histoquorum.metrics.classification import Outcome
from histoquorum.metrics.confusion import ratio
from histoquorum.metrics.referral import SOLID_FOLD
from histoquorum.report.pages import write_page

_MISTAKES, _OF_ONE_CLASS, _OF_THE_WEAKEST = 120, 7, 14  # pictures shown
_TITLES = {
    "majority": "Majority class",
    "m1": "M1: CNN features",
    "m2": "M2: bags of regions",
    "paper_weights": "Experts, paper’s weights",
}


def write_validation_page(
    path: Path,
    metrics: Mapping[str, Any],
    data: LabelledImages,
    brightness: Brightness,
    outcome: Outcome,
    warning: Sequence[str],
    verdicts: tuple[str, str],
) -> None:
    """`verdicts` are the sentences on the weakest class and on referral."""
    methods = {_TITLES[name]: scores for name, scores in metrics["baselines"].items()}
    counts = np.array(metrics["confusion"])
    write_page(
        path,
        "classification/validation.html",
        source=data.source.resolve().name,
        metrics=metrics,
        warning=warning,
        methods=methods | {"Gaussian-process experts": metrics},
        confusion_shares=ratio(counts, counts.sum(axis=-1, keepdims=True)),
        reliability=figures.reliability_chart(metrics["reliability"]),
        referral=figures.referral_chart(metrics["referral"]),
        sizes=metrics["k_curve"] and figures.size_chart(metrics["k_curve"], data.labels),
        weakest_line=verdicts[0],
        referral_line=verdicts[1],
        solid_fold=SOLID_FOLD,
        classes=_classes(data, brightness, outcome),
    )


def _classes(
    data: LabelledImages, brightness: Brightness, outcome: Outcome
) -> list[dict[str, Any]]:
    """Each class with its mistakes, the weakest first."""

    def mistake(index: int, label: int) -> dict[str, Any]:
        given = outcome.predicted[index]
        said = "Wrongly given" if given[label] else "Missed"
        return {
            "name": data.examples[index].name,
            "picture": figures.thumbnail_uri(data.examples[index].path, brightness),
            "said": data.labels[given.argmax()] if data.exclusive else said,
            "confidence": outcome.confidence[index, 0 if data.exclusive else label],
        }

    classes: list[dict[str, Any]] = []
    room = _MISTAKES
    for label in np.argsort(outcome.recalls(), kind="stable").tolist():
        wrong = outcome.mistakes(label)
        shown = wrong[: min(room, _OF_ONE_CLASS if classes else _OF_THE_WEAKEST)]
        room -= len(shown)
        instead = Counter(data.labels[index] for index in outcome.predicted[wrong].argmax(axis=1))
        classes.append(
            {
                "name": data.labels[label],
                "wrong": len(wrong),
                "taken_for": instead.most_common(3) if data.exclusive else [],
                "mistakes": [mistake(index, label) for index in shown],
            }
        )
    return classes
