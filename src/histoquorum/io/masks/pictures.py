"""Masks that were saved as pictures: their stored values, whatever the depth."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.run_masks import RunMask
from histoquorum.errors import InputError
from histoquorum.io.classes import MAX_VALUE
from histoquorum.io.images.colours import (
    BYTES,
    Colours,
    PixelFormat,
    Pixels,
    Stored,
    Values,
    as_rgb,
)
from histoquorum.io.images.common import CommonImage
from histoquorum.io.images.pictures import open_stored, turn
from histoquorum.io.images.tiff import TiffImage
from histoquorum.io.masks.mask_file import MaskFile, Mode
from histoquorum.io.masks.png_runs import png_runs
from histoquorum.io.masks.smoothed import not_a_mask, sharpened

_MAX_SLIDE_VALUES = 256
_WIDENED = 257  # saving 8 bits as 16 multiplies by this

Convert = Callable[[Values], NDArray[Any]]  # from stored values to those of a `MaskFile`


def read_mask_picture(path: Path) -> MaskFile:
    with open_stored(path) as image:
        if image.pages > 1:
            raise InputError(
                f"{path} has {image.pages:,} pages or channels. Export each mask as a file with "
                "one page, which holds each pixel's class."
            )
        if isinstance(image, TiffImage):
            if image.is_slide:
                return _read_large(image)
            stored = Stored(image.level().read(0, 0, *image.shape), image.coding)
        elif drawn := _as_runs(image):
            return drawn
        else:
            stored = image.stored()
        file = _mask_of(path, stored)
        lossy = image.lossy or _is_lossy_webp(image)
    assert not isinstance(file.pixels, RunMask)
    if image.orientation != 1 or not file.pixels.flags.c_contiguous:
        upright = turn(file.pixels, image.orientation)
        file = replace(file, pixels=upright, oriented=image.orientation != 1)
    return sharpened(file, lossy=True) if lossy else file


def mask_of_array(path: Path, values: NDArray[Any]) -> MaskFile:
    """The mask that a picture file with these (height, width) or RGB(A) values would be."""
    values = np.ascontiguousarray(values).reshape(*values.shape[:2], -1)
    return _mask_of(path, Stored(values, PixelFormat.of(values)))


def read_mask_bands(path: Path) -> Iterator[NDArray[Any]]:
    """The stored values of a mask with one channel, in bands of whole rows."""
    with open_stored(path) as image:
        bands = image.level().bands() if isinstance(image, TiffImage) else [image.stored().values]
        yield from (band[..., 0] for band in bands)


def _mask_of(path: Path, stored: Stored) -> MaskFile:
    mode, convert = _conversion(path, stored.coding, [stored.values])
    return MaskFile(path, mode, convert(stored.values), _listed(stored.coding.palette))


def _is_lossy_webp(image: TiffImage | CommonImage) -> bool:
    """Pillow does not say. The pixels are in a chunk named "VP8 " if lossy, and else in "VP8L"."""
    if not isinstance(image, CommonImage) or image.format != "WEBP":
        return False
    data, start = image.path.read_bytes(), 12
    while (name := data[start : start + 4]) not in (b"VP8 ", b"VP8L", b""):
        size = int.from_bytes(data[start + 4 : start + 8], "little")
        start += 8 + (16 if name == b"ANMF" else size + size % 2)  # a frame holds its own chunks
    return name == b"VP8 "


def _as_runs(image: CommonImage) -> MaskFile | None:
    """The fast way with a drawn PNG."""
    height, width = image.shape
    if not image.is_plain_png:
        return None
    image.check_size()
    runs, palette = png_runs(image.png_bytes(), height, width), image.palette
    mode = Mode.GREY if palette is None else Mode.PALETTE
    return MaskFile(image.path, mode, runs, _listed(palette)) if runs else None


def _read_large(image: TiffImage) -> MaskFile:
    """A slide-sized mask, one band at a time."""
    path, level = image.path, image.level()
    if image.lossy:
        raise InputError(
            f"{path} is compressed as JPEG: a slide, or a mask whose values compression has "
            "changed. Pass a folder of slides with --images; export masks with LZW or deflate."
        )
    mode, convert = _conversion(path, image.coding, level.bands())

    def checked(band: NDArray[Any]) -> NDArray[Any]:
        if len(np.unique(band[len(band) // 2])) > _MAX_SLIDE_VALUES:
            raise not_a_mask(path)  # before a photograph fills the memory with runs
        return band

    runs = RunMask.of_bands(checked(convert(band)) for band in level.bands())
    return MaskFile(path, mode, runs, _listed(image.coding.palette))


def _listed(palette: Pixels | None) -> list[int]:
    return [] if palette is None else palette.ravel().tolist()


def _conversion(path: Path, coding: PixelFormat, bands: Iterable[Values]) -> tuple[Mode, Convert]:
    """Only for several deep channels does it depend on the values, which `bands` then give."""
    if coding.channels == 1 and not coding.alpha:
        if coding.dtype not in BYTES:
            return Mode.DEEP, lambda band: _as_numbers(path, band[..., 0])
        mode = Mode.BIT if coding.bits == 1 else Mode.GREY
        mode = mode if coding.palette is None else Mode.PALETTE
        return mode, lambda band: band[..., 0].view(np.uint8)
    if coding.colours is Colours.CHANNELS and coding.channels != 3:
        raise InputError(
            f"{path} has {coding.channels} channels. Export the mask with one channel, which "
            "holds each pixel's class."
        )
    if coding.deep:
        return _deep_conversion(path, coding, bands)
    return Mode.COLOUR, partial(_packed, coding=coding)


def _deep_conversion(
    path: Path, coding: PixelFormat, bands: Iterable[Values]
) -> tuple[Mode, Convert]:
    """Deep channels hold 8-bit colours, as they are or widened, or else one deep value."""
    count, samples = coding.channels, coding.channels + bool(coding.alpha)
    tops, widened, equal = np.zeros(samples, np.uint16), True, True
    for band in bands:
        whole = _as_16_bit(path, band[..., :samples])
        tops = np.maximum(tops, whole.max(axis=(0, 1)))
        widened = widened and not (whole[..., :count] % _WIDENED).any()
        equal = equal and bool((whole[..., :count] == whole[..., :1]).all())
    top = tops[:count].max()
    if top < 256 or widened:
        narrow = replace(coding, dtype=np.dtype(np.uint8), bits=8)
        divisors = np.where(tops > 255, _WIDENED, 1).astype(np.uint16)
        return Mode.COLOUR, lambda band: _packed(
            (band[..., :samples] // divisors).astype(np.uint8), narrow
        )
    if equal or np.count_nonzero(tops[:count]) == 1:
        channel = int(tops[:count].argmax())

        def value(band: Values) -> NDArray[np.uint16]:
            own = band[..., channel].astype(np.uint16)
            return own * (band[..., count] > 0) if coding.alpha else own

        return Mode.DEEP, value
    raise InputError(
        f"{path} has colours with values up to {top:,}, as a photograph has. Pass a folder of "
        "photographs with --images; export masks with 8-bit colours, or with one channel."
    )


def _packed(values: Values, coding: PixelFormat) -> NDArray[np.uint32]:
    """RGBA, as one number a pixel."""
    if coding.colours is Colours.RGB and coding.alpha and coding.bits == 8:
        rgba = values[..., :4]
    else:
        grey = coding.colours is Colours.INVERTED  # as stored, not as shown
        plain = replace(coding, alpha=None, colours=Colours.GREY if grey else coding.colours)
        rgba = cv2.cvtColor(as_rgb(Stored(values, plain)), cv2.COLOR_RGB2RGBA)
        if coding.alpha:
            rgba[..., 3] = values[..., coding.channels]
    return np.ascontiguousarray(rgba).view(np.uint32)[..., 0]


def _as_numbers(path: Path, pixels: NDArray[Any]) -> NDArray[Any]:
    """Classes fit 16 bits, but objects may be numbered with 32."""
    if MAX_VALUE < float(pixels.max()) < 2**32 and pixels.min() >= 0 and not (pixels % 1).any():
        return pixels.astype(np.uint32)
    return _as_16_bit(path, pixels)


def _as_16_bit(path: Path, pixels: NDArray[Any]) -> NDArray[np.uint16]:
    with np.errstate(invalid="ignore"):
        narrow = pixels.astype(np.uint16)
    if np.array_equal(narrow, pixels):
        return narrow
    if np.isnan(pixels).any():
        raise InputError(
            f"{path} has NaN, which may mean background or not annotated. Save it with a number "
            "there, and pass that number to --ignore if it means not annotated."
        )
    raise InputError(
        f"{path} has values from {pixels.min():g} to {pixels.max():g}, but classes are whole "
        f"numbers from 0 to {MAX_VALUE}. Export it as a label image."
    )
