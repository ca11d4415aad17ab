"""Rendering: one Jinja environment, so that every report escapes text and looks the same."""

import base64
import hashlib
import io
import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image

from histoquorum._version import __version__
from histoquorum.consensus.methods import Method
from histoquorum.metrics.confusion import ratio


def _formatted(value: float | None, pattern: str) -> str:
    return "–" if value is None or math.isnan(value) else format(value, pattern)


def _script(*names: str) -> tuple[Markup, str]:
    """Our own scripts as one, and the hash by which a page's security policy admits it."""
    folder = files("histoquorum.report") / "scripts"
    code = "\n".join((folder / name).read_text(encoding="utf-8") for name in names)
    return Markup(code), base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("histoquorum.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["score"] = lambda value, digits=2: _formatted(value, f"z.{digits}f")
    environment.filters["percent"] = lambda value, digits=1: _formatted(value, f".{digits}%")
    environment.filters["number"] = "{:,}".format
    environment.filters["shares"] = lambda counts: ratio(counts, sum(counts))
    environment.globals.update(version=__version__, zip=zip, Method=Method, script=_script)
    return environment


def render(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(**content)


def write_page(path: Path, template: str, **content: Any) -> None:
    path.write_text(render(template, **content), encoding="utf-8", errors="backslashreplace")


def picture_uri(pixels: NDArray[np.uint8]) -> str:
    """An RGB picture as a data URI, so that the page is a single file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def fitted(shape: Sequence[int], side: int) -> tuple[int, int]:
    """The height and width of a picture that is reduced, if need be, to this longer side."""
    scale = min(1, side / max(shape))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))
