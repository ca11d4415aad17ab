"""What a file's stored values stand for, and turning them into RGB bytes."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histoquorum.errors import InputError

Pixels = NDArray[np.uint8]
Values = NDArray[Any]  # (height, width, samples), as stored
BYTES = (np.dtype(np.uint8), np.dtype(np.bool_))


class Colours(StrEnum):
    GREY = auto()
    INVERTED = auto()  # grey in which 0 is white
    PALETTE = auto()
    RGB = auto()
    CHANNELS = auto()  # that the file does not call colours, as in fluorescence
    # By Pillow's names for them, since it converts these.
    CMYK = "CMYK"
    YCBCR = "YCbCr"
    LAB = "LAB"


class Alpha(Enum):
    STRAIGHT = auto()
    PREMULTIPLIED = auto()


@dataclass(frozen=True)
class PixelFormat:
    colours: Colours
    channels: int  # the samples of a pixel that give its colour; alpha follows them
    dtype: np.dtype[Any]
    bits: int
    alpha: Alpha | None = None
    palette: Pixels | None = None  # (values, 3)

    @classmethod
    def of(cls, values: Values) -> "PixelFormat":
        """As in a PNG: grey or RGB, and then alpha if there is one sample more."""
        samples, dtype = values.shape[2], values.dtype
        colours, channels = (Colours.RGB, 3) if samples > 2 else (Colours.GREY, 1)
        bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
        return cls(colours, channels, dtype, bits, Alpha.STRAIGHT if samples > channels else None)

    @property
    def deep(self) -> bool:
        """Whether it leaves open which values are black and white."""
        return self.palette is None and self.dtype not in BYTES


@dataclass(frozen=True)
class Stored:
    values: Values
    coding: PixelFormat

    @classmethod
    def of_array(cls, array: NDArray[Any], name: str) -> "Stored":
        """Channels may come last or first, and two are channels, not grey and alpha."""
        values = array[..., None] if array.ndim == 2 else array
        if values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:
            values = np.moveaxis(values, 0, 2)
        if values.ndim != 3 or values.shape[2] > 4 or values.dtype.kind not in "buif":
            raise InputError(
                f"{name} has the shape {array.shape} and the type {values.dtype}. Give numbers "
                "as (height, width) or (height, width, channels), with up to three channels."
            )
        if not values.size:
            raise InputError(f"{name} has no pixels.")
        coding = PixelFormat.of(values)
        if values.shape[2] == 2:
            coding = replace(coding, colours=Colours.CHANNELS, channels=2, alpha=None)
        return cls(values, coding).with_true_alpha(name)

    def with_true_alpha(self, name: object) -> "Stored":
        """Itself, unless its alpha is a fourth channel, which tifffile calls alpha by default."""
        if self.coding.alpha:
            alpha = self.values[..., self.coding.channels]
            if 2 * np.count_nonzero(alpha == alpha.max()) < np.count_nonzero(alpha):
                raise InputError(
                    f"{name} has a last channel that is marked as transparency, but varies as a "
                    f"stain does. {FEWER_CHANNELS}"
                )
        return self


FEWER_CHANNELS = (
    "Save a copy with the one to three channels that matter, as with Image > Duplicate in ImageJ."
)


def as_rgb(stored: Stored, black: float = 0, white: float = 256) -> Pixels:
    """(height, width, 3), with glass where it is transparent. Only deep values are scaled."""
    values, coding = stored.values, stored.coding
    own = values[..., : coding.channels]
    if coding.palette is not None:
        own = coding.palette.take(own[..., 0], axis=0)
    elif coding.deep:
        own = _scaled(own, black, white, 255 if coding.colours is Colours.RGB else 0)
    elif coding.bits < 8:
        own = own * np.uint8(255 // (2**coding.bits - 1))
    if coding.colours is Colours.INVERTED:
        own = 255 - own
    if coding.colours in (Colours.CMYK, Colours.YCBCR, Colours.LAB):
        coded = Image.frombytes(coding.colours.value, own.shape[1::-1], own.tobytes())
        own = np.asarray(coded.convert("RGB"))
    elif own.shape[2] == 1:
        own = own.repeat(3, axis=2)
    elif own.shape[2] == 2:
        own = np.pad(own, [(0, 0), (0, 0), (0, 1)])
    elif values.shape[2] == 4 and coding.channels == 3 and coding.bits == 8 and not coding.deep:
        own = cv2.cvtColor(values, cv2.COLOR_RGBA2RGB)  # far faster than copying the slice
    return _on_glass(own, values[..., coding.channels], coding.alpha) if coding.alpha else own


def _scaled(values: Values, black: float, white: float, unknown: int) -> Pixels:
    """In 256 equal steps. `unknown` stands for NaN: glass in brightfield, and else no signal."""
    out = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), 256):
        band = np.clip(values[top : top + 256].astype(np.float64), black, white)
        steps = np.minimum((band - black) * (256 / (white - black)), 255)
        out[top : top + 256] = np.nan_to_num(steps, nan=unknown)
    return out


def _on_glass(rgb: Pixels, alpha: NDArray[Any], kind: Alpha) -> Pixels:
    if alpha.dtype != np.uint8:  # 12 bits are stored in 16, so the type does not say what is opaque
        alpha = _scaled(alpha, 0, float(np.nan_to_num(alpha).max()) or 1, 0)
    if alpha.min() == 255:
        return rgb
    cover = cv2.merge([alpha] * 3)
    if kind is Alpha.PREMULTIPLIED:
        return np.asarray(cv2.add(rgb, 255 - cover), np.uint8)
    return np.asarray(255 - cv2.multiply(255 - rgb, cover, scale=1 / 255), np.uint8)
