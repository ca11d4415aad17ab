"""Learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from histoquorum.report.plot import BLUE, ORANGE, Axis, Plot, svg_uri

_CHARTS = {
    "Loss": {"loss": ("training", BLUE), "validation_loss": ("validation", ORANGE)},
    "Validation score": {
        "validation_accuracy": ("accuracy", BLUE),
        "validation_mean_iou": ("mean IoU", ORANGE),
    },
}


def learning_curves(history: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    charts, across = {}, Axis.spanning("Epoch", [0, history[-1]["epoch"]])
    for title, columns in _CHARTS.items():
        lines = {
            entry: np.array(points).T
            for column, entry in columns.items()
            if (points := [(row["epoch"], row[column]) for row in history if column in row])
        }
        if lines:
            values = np.concatenate([[0], *(own for _, own in lines.values())])
            plot = Plot(across, Axis.spanning(title, values), list(lines))
            for (_, colour), (epochs, own) in lines.items():
                plot.curve(epochs, own, colour)
            charts[title] = svg_uri(plot.svg)
    return charts
