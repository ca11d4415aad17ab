"""The page of `classify predict`."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum.classification.image_classifier import Classification, ImageClassifier
from histoquorum.classification.pages.figures import thumbnail_uri
from histoquorum.classification.pages.sentences import referral_line
from histoquorum.classification.slides.outputs import LABELS_PICTURE, label_names
from histoquorum.io.classes import default_colour, hex_colour
from histoquorum.metrics.classification import decide
from histoquorum.metrics.confusion import ratio
from histoquorum.metrics.referral import UNFAMILIAR, Referral
from histoquorum.report.pages import write_page
from histoquorum.study.grades import Row

_SHOWN, _FEWEST = 60, 6
_SLIDES_SHOWN, _MAPS_SHOWN, _MAP_SIDE = 20, 12, 640


def write_predictions_page(
    folder: Path,
    model: ImageClassifier,
    root: Path,
    names: Sequence[str],
    found: Classification | None,
    referral: Referral,
    slides: Sequence[Row],
    skipped: Sequence[str],
) -> None:
    write_page(
        folder / "report.html",
        "classification/predictions.html",
        total=len(names),
        features="+".join(model.space.names),
        n_experts=model.classifier.n_experts_,
        n_training=len(model.training_images),
        grouped_by=model.settings.get("grouped_by"),
        colours={label: hex_colour(default_colour(i)) for i, label in enumerate(model.labels)},
        tile=model.tile.describe(),
        slides=slides,
        maps=[_maps(folder / row["maps"], row, model) for row in slides[:_SLIDES_SHOWN]],
        skipped=skipped,
        **(_pictures(model, root, names, found, referral) if found else {}),
    )


def _maps(folder: Path, row: Row, model: ImageClassifier) -> list[tuple[str, str | None]]:
    """Captions and pictures, the commonest label first."""
    named = zip(model.labels, label_names(model.labels), strict=True)
    ranked = sorted(named, key=lambda pair: -row[f"mm2_{pair[0]}"])[:_MAPS_SHOWN]
    files = [("Labels", LABELS_PICTURE)] * model.exclusive
    files += [(f"Probability of {label}", f"heat-{name}.jpg") for label, name in ranked]
    return [
        (text, thumbnail_uri(folder / file, model.brightness, _MAP_SIDE)) for text, file in files
    ]


def _pictures(
    model: ImageClassifier,
    root: Path,
    names: Sequence[str],
    found: Classification,
    referral: Referral,
) -> dict[str, Any]:
    similar, confidence = found.similar, found.confidence
    predicted = decide(found.probabilities, model.exclusive, model.shares)
    referred, unfamiliar = found.refer(referral.error_rate), found.uncertainty >= UNFAMILIAR
    label_of = dict(zip(model.training_images, model.training_labels, strict=False))

    def case(index: int) -> dict[str, Any]:
        return {
            "name": names[index],
            "picture": thumbnail_uri(root / names[index], model.brightness),
            "label": ", ".join(compress(model.labels, predicted[index])) or "no label",
            "confidence": confidence[index],
            "unfamiliar": unfamiliar[index],
            "referred": referred[index],
            "similar": [
                (
                    name,
                    label_of.get(name),
                    thumbnail_uri(Path(model.training_folder, name), model.brightness),
                )
                for name in similar[index]
            ],
        }

    def at(rate: Referral) -> dict[str, Any]:
        kept = ~found.refer(rate.error_rate)
        expected = ratio((1 - confidence[kept]).sum(), kept.sum())
        return {"rate": rate, "referred": int((~kept).sum()), "expected": float(expected)}

    # The referred come first; if they are few, the least sure of the others follow.
    doubted = np.lexsort((confidence, ~referred))[: np.clip(referred.sum(), _FEWEST, _SHOWN)]
    counts = predicted.sum(axis=0).tolist(), predicted[referred].sum(axis=0).tolist()
    return {
        "counts": list(zip(model.labels, *counts, strict=True)),
        "referral": referral,
        "referral_line": referral_line(found, referral),
        "referred": int(referred.sum()),
        "unfamiliar": int(unfamiliar.sum()),
        "rates": [at(rate) for rate in referral.among_usual()],
        "exclusive": model.exclusive,
        "labelled": bool(label_of),
        "median_confidence": np.median(confidence),
        "cases": [case(index) for index in doubted],
    }
