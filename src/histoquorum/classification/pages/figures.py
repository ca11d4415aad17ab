"""Charts and thumbnails for the classification reports, as data URIs."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum.errors import InputError
from histoquorum.io.classes import default_colour, hex_colour
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.pictures import image_shape, read_thumbnail
from histoquorum.report.pages import picture_uri
from histoquorum.report.plot import BLUE, GREY, INK, ORANGE, Axis, Plot, svg_uri

_THUMBNAIL = 150
_SOLID_BIN = 20  # a line through bins with fewer decisions would draw noise
_MAX_LINES = 10  # beyond which labels cannot be told apart by colour


def thumbnail_uri(path: Path, brightness: Brightness, longest: int = _THUMBNAIL) -> str | None:
    """None if the picture is no longer there."""
    try:
        shape = image_shape(path)
        height, width = (max(1, side * longest // max(shape)) for side in shape)
        return picture_uri(read_thumbnail(path, (width, height), brightness))
    except InputError:
        return None


def reliability_chart(bins: Sequence[Mapping[str, float]]) -> str:
    confidence, accuracy, counts = (
        np.array([entry[key] for entry in bins]) for key in ("confidence", "accuracy", "count")
    )
    plot = Plot(Axis.of_shares("Confidence", [0, 1]), Axis.of_shares("Accuracy", [0, 1]))
    plot.line([0, 1], [0, 1], GREY, dash=5)
    plot.line(confidence[counts >= _SOLID_BIN], accuracy[counts >= _SOLID_BIN], BLUE, 1)
    for x, y, share in zip(confidence, accuracy, counts / counts.sum(), strict=True):
        plot.dots([x], [y], BLUE, round(math.sqrt(4 + 100 * share), 1))
    return svg_uri(plot.svg)


def referral_chart(curves: Mapping[str, Sequence[float]]) -> str:
    lines = {
        ("the least confident first", BLUE): curves["by_confidence"],
        ("the most uncertain first", ORANGE): curves["by_uncertainty"],
    }
    across = Axis.of_shares("Pictures referred to a person", curves["referred"])
    plot = Plot(across, Axis.of_shares("Accuracy on the rest", [*lines.values()]), list(lines))
    for (_, colour), accuracies in lines.items():
        plot.line(curves["referred"], accuracies, colour)
    return svg_uri(plot.svg)


def size_chart(curve: Sequence[Mapping[str, Any]], labels: Sequence[str]) -> str:
    sizes = [point["experts"] for point in curve]
    lines = {("overall", INK): [point["accuracy"] for point in curve]}
    for index, label in enumerate(labels[:_MAX_LINES]):
        entry = label, hex_colour(default_colour(index))
        lines[entry] = [point["one_vs_rest"][label]["accuracy"] for point in curve]
    across = Axis.spanning("Number of experts, K", sizes, whole=True)
    plot = Plot(across, Axis.of_shares("Accuracy", [*lines.values()]), list(lines))
    for (_, colour), accuracies in lines.items():
        plot.curve(sizes, accuracies, colour)
    return svg_uri(plot.svg)
