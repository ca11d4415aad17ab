"""A mask as its file holds it. `legend` decides what its values mean."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.run_masks import RunMask
from histoquorum.consensus.runs import cell_centres
from histoquorum.errors import InputError
from histoquorum.io.classes import Colour
from histoquorum.io.images.limits import MAX_PIXELS

_GREYS = np.array([(level, level, level, 255) for level in range(256)], np.uint8)


class Mode(StrEnum):
    BIT = "1-bit"
    GREY = "grey"
    DEEP = "16-bit"
    PALETTE = "palette"
    COLOUR = "RGB"
    LOSSY = "lossy"  # JPEG or WebP: as RGB, but each colour may be a little off
    SHAPES = "annotation"
    OBJECTS = "objects"  # it numbered more objects than there can be classes; now all are 1


@dataclass(frozen=True)
class Ink:
    """One of the values in a mask file."""

    level: int | None  # the number stored; None in an RGB or annotation file
    colour: Colour | None  # how it shows, unless the file is grey
    pixels: int
    name: str | None = None  # in an annotation file
    has_area: bool = False  # although it is as small as a speck


@dataclass(frozen=True)
class MaskFile:
    path: Path
    mode: Mode
    pixels: NDArray[Any] | RunMask  # 2-D; an RGB file's four bytes a pixel are packed into one
    palette: list[int] = field(default_factory=list)
    names: list[tuple[str, Colour | None]] = field(default_factory=list)  # of each value
    sharpened: bool = False
    checked: bool = False  # for smoothing, before it was scaled
    oriented: bool = False  # it was turned upright by an EXIF tag of its own

    def painted(self) -> NDArray[Any] | None:
        """The pixels as an array, unless they are a whole slide's."""
        if not isinstance(self.pixels, RunMask):
            return self.pixels
        return self.pixels.band(0, self.pixels.shape[0]) if self.pixels.size <= MAX_PIXELS else None

    def inks(self, values: NDArray[np.int64], counts: NDArray[np.int64]) -> list[Ink]:
        """Describe the distinct `values` of `pixels`, given how often each occurs."""
        pairs = list(zip(values.tolist(), counts.tolist(), strict=True))
        if self.mode is Mode.SHAPES:
            return [Ink(None, self.names[v][1], n, self.names[v][0]) for v, n in pairs]
        if self.mode not in (Mode.COLOUR, Mode.LOSSY, Mode.PALETTE):
            return [Ink(value, None, count) for value, count in pairs]
        colours = self._opaque(self.rgba(values)).tolist()
        return [
            Ink(value if self.mode is Mode.PALETTE else None, (r, g, b), count)
            for (r, g, b), (value, count) in zip(colours, pairs, strict=True)
        ]

    def rgba(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """How values of an 8-bit file show, with the four channels on a new last axis."""
        if self.mode in (Mode.COLOUR, Mode.LOSSY):
            packed = np.array(values, np.uint32)
        else:
            shown = _GREYS
            if self.mode is Mode.PALETTE:
                shown, listed = shown.copy(), bytes(self.palette).ljust(768, b"\0")
                shown[:, :3] = np.frombuffer(listed, np.uint8, 768).reshape(256, 3)
            packed = shown.view(np.uint32).take(values)
        return packed[..., None].view(np.uint8)

    def resized(self, shape: tuple[int, int]) -> "MaskFile":
        """Nearest-neighbour scaling, in runs, since the new size may be a whole slide's."""
        runs = self.pixels if isinstance(self.pixels, RunMask) else RunMask.of_bands([self.pixels])
        return replace(self, pixels=runs.resized(shape))

    def _opaque(self, rgba: NDArray[np.uint8]) -> NDArray[np.uint8]:
        colours, alpha = rgba[:, :3], rgba[:, 3]
        if len(set(alpha.tolist())) == 1:
            return colours
        drawn = colours[alpha > 0]
        if (drawn == drawn[0]).all() and (not drawn.any() or len(drawn) > 1):
            return alpha[:, None].repeat(3, axis=1)  # the classes are in the alpha channel
        if not alpha.all() and not drawn.any(axis=1).all():
            raise InputError(
                f"{self.path} has colours, black and transparent areas, so it is unclear whether "
                "black is a class or nothing. Export it without an alpha channel."
            )
        return colours * (alpha[:, None] > 0)  # nothing drawn reads as black


def resize_mask(pixels: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    """Nearest-neighbour scaling, which invents no value."""
    ys, xs = map(cell_centres, pixels.shape, shape)
    return pixels.take(xs, axis=1).take(ys, axis=0)
