"""Matplotlib charts in the reports' style, as data URIs."""

import base64
import io
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#0b63a5", "#d55e00", "#8a93a1"


def new_axes(x_title: str, y_title: str, width: float = 5.2) -> "Axes":
    from matplotlib.figure import Figure  # slow to import, and most commands draw no chart

    axes = Figure(figsize=(width, 3.7), layout="constrained").subplots()
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8ebf0")
    return axes


def chart_uri(axes: "Axes") -> str:
    from matplotlib import rc_context

    buffer = io.BytesIO()
    figure: Any = axes.figure
    with rc_context({"svg.hashsalt": "histoquorum"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
