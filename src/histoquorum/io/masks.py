"""Reading mask files as they were saved. `legend` decides what their values mean."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from kornia_rs import io as kornia_io
from numpy.typing import NDArray
from PIL.ImageFile import ImageFile

from histoquorum.consensus.runs import cell_centres
from histoquorum.consensus.specks import speck_limit
from histoquorum.errors import InputError
from histoquorum.io.classes import MAX_VALUE, Colour
from histoquorum.io.images import open_image

# A mask's classes form areas. With this many values that do not, a picture is not a mask.
_MAX_SCATTERED_VALUES = 24
_MIN_SMOOTHING_LEVELS = 3  # fewer may be classes for outlines
_KORNIA_MODES = {"L": "mono", "P": "mono", "RGB": "rgb"}


class Mode(StrEnum):
    BIT = "1-bit"
    GREY = "grey"
    DEEP = "16-bit"
    PALETTE = "palette"
    COLOUR = "RGB"


@dataclass(frozen=True)
class Ink:
    """One of the values in a mask file."""

    level: int | None  # the number stored; None in an RGB file
    colour: Colour | None  # how it shows, in an RGB or palette file
    pixels: int

    @property
    def is_black_or_white(self) -> bool:
        return set(self.colour or [self.level]) in ({0}, {255})


@dataclass(frozen=True)
class MaskFile:
    path: Path
    mode: Mode
    pixels: NDArray[Any]  # 2-D; an RGB file's four bytes a pixel are packed into one number
    palette: list[int]

    def inks(self, values: NDArray[np.int64], counts: NDArray[np.int64]) -> list[Ink]:
        """Describe the distinct `values` of `pixels`, given how often each occurs."""
        pairs = list(zip(values.tolist(), counts.tolist(), strict=True))
        if self.mode is Mode.COLOUR:
            return self._colour_inks(pairs)
        if self.mode is Mode.PALETTE:
            colours = [*self.palette, *[0] * 768]
            return [
                Ink(v, (colours[3 * v], colours[3 * v + 1], colours[3 * v + 2]), n)
                for v, n in pairs
            ]
        return [Ink(value, None, count) for value, count in pairs]

    def refuse_if_not_a_mask(self, inks: list[Ink]) -> None:
        """Refuse a photograph, and a drawing in black and white whose edges were smoothed."""
        between = [ink for ink in inks if not ink.is_black_or_white]
        smoothed = (
            len(inks) - len(between) == 2
            and len(between) >= _MIN_SMOOTHING_LEVELS
            and sum(ink.pixels for ink in between) > speck_limit(self.pixels.size)
        )
        if len(inks) <= _MAX_SCATTERED_VALUES and not smoothed:
            return
        rows = self.pixels[:: max(1, len(self.pixels) // 512)]
        values, codes = np.unique(rows, return_inverse=True)
        flat = codes.ravel()
        runs = np.bincount(flat[np.r_[True, flat[1:] != flat[:-1]]], minlength=len(values))
        scattered = np.sum(np.bincount(flat) < 3 * runs)
        if scattered > _MAX_SCATTERED_VALUES or (smoothed and 0 < scattered == len(values) - 2):
            raise not_a_mask(self.path)

    def _colour_inks(self, pairs: list[tuple[int, int]]) -> list[Ink]:
        rgba = np.array([value for value, _ in pairs], np.uint32).view(np.uint8).reshape(-1, 4)
        clear = (rgba[:, 3] == 0) & rgba[:, 3].any()
        rgba[clear, :3] = 0  # nothing drawn reads as black
        if np.ptp(rgba[:, 3]) and not rgba[~clear, :3].any(axis=1).all():
            raise InputError(
                f"{self.path} has black that differs from its surroundings only in transparency. "
                "Export it without an alpha channel."
            )
        colours = rgba[:, :3].tolist()
        return [Ink(None, (r, g, b), n) for (r, g, b), (_, n) in zip(colours, pairs, strict=True)]


def not_a_mask(path: Path) -> InputError:
    return InputError(
        f"{path} has the scattered values of a photograph or a smoothed drawing, not areas of "
        "classes. Pass a folder of photographs with --images; export masks without anti-aliasing."
    )


def read_mask(path: Path) -> MaskFile:
    with open_image(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise InputError(
                f"{path} is a JPEG: a photograph, or a mask whose values compression has changed. "
                "Pass a folder of photographs with --images; export masks as PNG."
            )
        if (pages := getattr(image, "n_frames", 1)) > 1:
            raise InputError(f"{path} has {pages} pages. Export one mask per file.")
        if image.mode == "P":
            # `getpalette` would decode the pixels, which `_decode` does faster.
            assert image.palette is not None
            pixels = _decode(path, image)
            raw = image.format == "PNG"
            palette = list(image.palette.palette) if raw else image.getpalette() or []
            return MaskFile(path, Mode.PALETTE, pixels, palette)
        if image.mode == "1":
            return MaskFile(path, Mode.BIT, np.asarray(image).astype(np.uint8), [])
        if image.mode == "L":
            return MaskFile(path, Mode.GREY, _decode(path, image), [])
        if image.mode.startswith(("I", "F")):
            return MaskFile(path, Mode.DEEP, _as_16_bit(path, np.asarray(image)), [])
        if image.format == "PNG" and str(image.tile[0].args).endswith(";16B"):
            raise InputError(f"{path} has several 16-bit channels. Export it as 16-bit grey.")
        if image.mode == "RGB":
            rgba = cv2.cvtColor(_decode(path, image), cv2.COLOR_RGB2RGBA)
        else:
            rgba = np.array(image.convert("RGBA"))
        return MaskFile(path, Mode.COLOUR, rgba.view(np.uint32)[..., 0], [])


def resize_mask(pixels: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    """Nearest-neighbour scaling, which invents no value."""
    ys, xs = map(cell_centres, pixels.shape, shape)
    return pixels.take(xs, axis=1).take(ys, axis=0)


def _decode(path: Path, image: ImageFile) -> NDArray[Any]:
    # kornia-rs is the fastest PNG decoder we measured, but it reads only whole bytes a channel.
    if image.format == "PNG" and image.tile[0].args == image.mode:
        shape, mode = (image.height, image.width), _KORNIA_MODES[image.mode]
        pixels = kornia_io.decode_image_png_u8(path.read_bytes(), shape, mode)
        return pixels if mode == "rgb" else pixels.reshape(shape)
    return np.array(image)


def _as_16_bit(path: Path, pixels: NDArray[Any]) -> NDArray[np.uint16]:
    with np.errstate(invalid="ignore"):
        narrow = pixels.astype(np.uint16)
    if not np.array_equal(narrow, pixels):
        raise InputError(
            f"{path} has values from {pixels.min():g} to {pixels.max():g}, but classes are whole "
            f"numbers from 0 to {MAX_VALUE}. Export it as a label image."
        )
    return narrow
