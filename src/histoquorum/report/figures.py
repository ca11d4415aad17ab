"""Figures for a paper: SVG files whose text can be edited, which the report shows too."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from histoquorum.consensus.crowds.panel_size import PanelSizes
from histoquorum.io.classes import hex_colour
from histoquorum.metrics.confusion import Scores
from histoquorum.metrics.reliability.intervals import Estimate
from histoquorum.report.plot import BLUE, GREY, ORANGE, Axis, Plot, svg_uri

_MAX_POINTS = 2000
# From light to dark, so that order shows in grey too: five stops of the viridis scale.
_RAMP = np.array([(253, 231, 37), (94, 201, 98), (33, 145, 140), (59, 82, 139), (68, 1, 84)])


def save_figure(folder: Path, name: str, svg: bytes) -> str:
    """Write `folder/figures/name.svg`, and return it as a data URI for an <img>."""
    (folder / "figures").mkdir(exist_ok=True)
    (folder / "figures" / f"{name}.svg").write_bytes(svg)
    return svg_uri(svg)


def forest(scores: Mapping[str, Estimate], x_title: str, lead: str | None = None) -> bytes:
    """A dot and a 95% interval for each score. The one named `lead` stands out."""
    table = np.array([[e.value, e.low, e.high] for e in scores.values()], np.float64).clip(-1)
    plot = Plot(Axis.spanning(x_title, np.r_[0, 1, table.ravel()]), Axis.of_rows(list(scores)))
    for row, (name, (value, *ends)) in enumerate(zip(scores, table, strict=True)):
        colour = ORANGE if name == lead else BLUE
        plot.line(ends, [row, row], colour)
        plot.dots([value], [row], colour, 4)
    return plot.svg


def stacked_shares(rows: Sequence[str], parts: Sequence[str], shares: Scores, title: str) -> bytes:
    """A bar for each row, split by its (rows, parts) shares."""
    places = np.linspace(0, len(_RAMP) - 1, len(parts))
    channels = (np.interp(places, range(len(_RAMP)), each).astype(int) for each in _RAMP.T)
    colours = [hex_colour(colour) for colour in zip(*channels, strict=True)]
    legend = list(zip(parts, colours, strict=True))
    plot = Plot(Axis.spanning(title, [0, 100]), Axis.of_rows(rows), legend)
    ends = 100 * np.cumsum(shares, axis=1)
    for row, part in np.argwhere(shares > 0):
        left, right = ends[row, part] - 100 * shares[row, part], ends[row, part]
        plot.area([left, right, right, left], row + np.array([-0.4, -0.4, 0.4, 0.4]), colours[part])
    return plot.svg


def panel_curves(panels: PanelSizes, titles: Mapping[str, str], y_title: str, scale: int) -> bytes:
    """Up to three scores by the number of raters, times `scale`: their mean and 95% band."""
    colours, sizes = dict(zip(panels.curves, (BLUE, ORANGE, GREY), strict=False)), panels.sizes
    bands = [scale * np.percentile(each, [2.5, 97.5], axis=0) for each in panels.curves.values()]
    across = Axis.spanning("Raters in the panel", sizes, whole=True)
    legend = [(titles[name], colour) for name, colour in colours.items()]
    plot = Plot(across, Axis.spanning(y_title, np.r_[0, np.ravel(bands)]), legend)
    for (name, colour), (low, high) in zip(colours.items(), bands, strict=False):
        plot.area(np.r_[sizes, sizes[::-1]], np.r_[low, high[::-1]], colour, 0.15)
        plot.curve(sizes, scale * panels.means[name], colour)
    return plot.svg


def bland_altman(
    means: Scores, differences: Scores, x_title: str, y_title: str, *, sided: bool = True
) -> bytes:
    """Differences against means, with the 95% limits of agreement of all points.

    Only `sided` ones show their mean: those of each rater from the others always add up to 0.
    """
    bias, low, high = limits_of_agreement(differences)
    legend = [(f"Mean difference {rounded(bias)}", ORANGE)] * sided
    legend.append((f"Limits of agreement {rounded(low)} and {rounded(high)}", GREY))
    across = Axis.spanning(x_title, means)
    plot = Plot(across, Axis.spanning(y_title, np.r_[differences, low, high]), legend)
    shown = np.random.default_rng(0).permutation(len(means))[:_MAX_POINTS]
    plot.dots(means[shown], differences[shown], BLUE, 2.5, 0.45)
    for level, colour, dash in [(bias, ORANGE, 0)] * sided + [(low, GREY, 5), (high, GREY, 5)]:
        plot.line([across.low, across.high], [level, level], colour, dash=dash)
    return plot.svg


def limits_of_agreement(differences: Scores) -> tuple[float, float, float]:
    """The mean difference, and 1.96 standard deviations below and above it."""
    bias = float(differences.mean())
    bias *= abs(bias) > 1e-9 * np.abs(differences).max()  # rounding is no bias
    reach = 1.96 * float(differences.std(ddof=1)) if len(differences) > 1 else np.nan
    return float(bias), bias - reach, bias + reach


def rounded(value: float) -> str:
    """Three significant digits, or a whole number, and never with an exponent."""
    if np.isnan(value):
        return "–"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value + 0.0, 3, fractional=False, trim="-")
