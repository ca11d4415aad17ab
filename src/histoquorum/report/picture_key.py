"""The strip below a picture that says what its colours mean and how large things are."""

import math
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from histoquorum.io.classes import Colour

Pixels = NDArray[np.uint8]

_NARROWEST = 240  # a narrower picture gets a white margin
_LETTERS_ACROSS, _SMALLEST_LETTER = 40, 12
_INK = (29, 36, 48)


@dataclass(frozen=True)
class KeyEntry:
    name: str
    colours: tuple[Colour, ...]  # one; none if the tissue is left clear; or a ramp from 0 to 1


def scale_bar(full_width: int, mpp: float | None) -> tuple[float, str]:
    """A round length of up to a quarter of the picture: its share of the width, and its name."""
    across = full_width * (mpp or 1)
    longest = across / 4 if mpp else max(across / 4, 1)
    power = 10.0 ** math.floor(math.log10(longest))
    length = max((step * power for step in (2, 5) if step * power <= longest), default=power)
    if not mpp:
        return length / across, f"{length:,.0f} pixel{'s' * (length > 1)}"
    return length / across, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def with_key(
    picture: Pixels, entries: tuple[KeyEntry, ...], full_width: int, mpp: float | None
) -> Pixels:
    """The picture stays at the top left, uncovered. `full_width` and `mpp` are its source's."""
    height, width = picture.shape[:2]
    share, length = scale_bar(full_width, mpp)
    strip = _strip(max(width, _NARROWEST), entries, max(1, round(share * width)), length)
    if width < _NARROWEST:
        picture = np.hstack([picture, np.full((height, _NARROWEST - width, 3), 255, np.uint8)])
    return np.vstack([picture, strip])


@lru_cache(maxsize=16)
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, without importing it. Pillow's own font has no µ and no accents."""
    package = find_spec("matplotlib")
    assert package
    file = Path(str(package.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(file, size)


@lru_cache(maxsize=16)
def _strip(width: int, entries: tuple[KeyEntry, ...], bar: int, length: str) -> Pixels:
    em = max(_SMALLEST_LETTER, width // _LETTERS_ACROSS)
    font, gap, line = _font(em), em // 2, 3 * em // 2
    items = [(np.full((em // 3, bar, 3), _INK, np.uint8), length)]
    items += [(_sample(entry.colours, em), entry.name) for entry in entries]
    placed, x, y = [], gap, gap // 2 + line // 2
    for mark, name in items:
        text = _cut(name, font, width - mark.shape[1] - 3 * gap)
        room = mark.shape[1] + gap + round(font.getlength(text))
        if x > gap and x + room > width - gap:
            x, y = gap, y + line
        placed.append((mark, text, x, y))
        x += room + em + gap
    strip = Image.new("RGB", (width, y + line // 2 + gap // 2), "white")
    pen = ImageDraw.Draw(strip)
    for mark, text, x, y in placed:
        strip.paste(Image.fromarray(mark), (x, y - len(mark) // 2))
        pen.text((x + mark.shape[1] + gap, y), text, _INK, font, anchor="lm")
    return np.asarray(strip)


def _sample(colours: tuple[Colour, ...], em: int) -> Pixels:
    """A framed square, or a ramp."""
    shades, width = (
        np.array(colours or [(255, 255, 255)], np.uint8),
        em * (1 + 5 * (len(colours) > 1)),
    )
    mark = np.full((em, width, 3), _INK, np.uint8)
    mark[1:-1, 1:-1] = shades[np.linspace(0, len(shades) - 1, width - 2).round().astype(int)]
    return mark


def _cut(name: str, font: ImageFont.FreeTypeFont, room: int) -> str:
    text = " ".join(name.split())[: 4 * _LETTERS_ACROSS]
    while len(text) > 1 and font.getlength(text) > room:
        text = f"{text[:-2]}…"
    return text
