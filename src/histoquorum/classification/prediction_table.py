"""predictions.csv."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.io.tables.table import column_key, write_table
from histoquorum.metrics.classification import decide, decision_confidence
from histoquorum.metrics.referral import Referral


def write_predictions(
    path: Path,
    images: Sequence[str],
    labels: Sequence[str],
    probabilities: NDArray[Any],
    *,
    exclusive: bool,
    shares: NDArray[Any] | None,
    referral: Referral,
    more: Mapping[str, Sequence[Any]],
    earlier: Iterable[Mapping[str, Any]] = (),
) -> None:
    """A row per picture: its label or 0/1 columns, confidence, probabilities, `more`, and `refer`.

    `more` has the uncertainty. The `earlier` rows are referred anew, so one rate holds for all.
    """
    chosen = decide(probabilities, exclusive, shares)
    after: dict[str, Sequence[Any]] = {
        "confidence": decision_confidence(probabilities, exclusive, shares).min(axis=1).tolist(),
        **{f"p_{label}": own for label, own in zip(labels, probabilities.T.tolist(), strict=True)},
        **more,
    }
    after["refer"] = referral.refers(after["confidence"], more["uncertainty"]).astype(int).tolist()
    columns: dict[str, Sequence[Any]] = {"image": images}
    if exclusive:
        columns["label"] = [labels[index] for index in chosen.argmax(axis=1)]
    else:
        # A label may be called "confidence"; then every label gets a prefix.
        taken = {"image", *map(column_key, after)}
        prefix = "label_" if taken & set(map(column_key, labels)) else ""
        flags = chosen.astype(np.uint8).T.tolist()
        columns |= {prefix + label: own for label, own in zip(labels, flags, strict=True)}
    columns |= after
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    write_table(path, list(columns), chain(referred_anew(earlier, referral), rows))


def referred_anew(rows: Iterable[Mapping[str, Any]], referral: Referral) -> list[dict[str, Any]]:
    return [
        {**row, "refer": int(referral.refers(float(row["confidence"]), float(row["uncertainty"])))}
        for row in rows
    ]
