"""Telling a mask from a smoothed drawing, which is sharpened, and a photograph, which is not."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.errors import InputError
from histoquorum.geometry.sharpening import count_without_area, may_be_blended, sharpen
from histoquorum.io.masks.mask_file import MaskFile, Mode

# A mask's classes form areas. With this many values that do not, a picture is not a mask.
MAX_SCATTERED_VALUES = 24
_MIN_SMOOTHING_LEVELS = 3
_EIGHT_BIT = (Mode.GREY, Mode.PALETTE, Mode.COLOUR)


def not_a_mask(path: Path) -> InputError:
    return InputError(
        f"{path} has the scattered values of a photograph, of probabilities, or of a drawing too "
        "smoothed to tell its classes apart. Pass a folder of photographs with --images; "
        "threshold probabilities; export masks as PNG, without anti-aliasing."
    )


def settled(file: MaskFile, values: NDArray[np.int64], counts: NDArray[np.int64]) -> MaskFile:
    """`file` itself if its distinct `values` can be classes, or else a sharpened copy."""
    if file.sharpened or file.checked or file.mode is Mode.SHAPES:
        return file
    many = len(values) > MAX_SCATTERED_VALUES
    blended = file.mode in _EIGHT_BIT and may_be_blended(_as_seen(file.rgba(values)), counts)
    if not (many or blended) or (pixels := file.painted()) is None:
        return file
    if many and _scattered(pixels) > MAX_SCATTERED_VALUES:
        return sharpened(file)
    if not blended:
        return file
    thin = count_without_area(_as_seen(file.rgba(pixels)))
    if thin < _MIN_SMOOTHING_LEVELS:
        return file
    try:
        return sharpened(file)
    except InputError:
        # Speckled classes look like blends too, but seldom between two areas alone.
        if thin == len(values) - 2 and {0, 255} <= set(file.rgba(values)[:, 0].tolist()):
            raise
        return file


def sharpened(file: MaskFile, *, lossy: bool = False) -> MaskFile:
    if file.mode not in _EIGHT_BIT or (pixels := file.painted()) is None:
        raise not_a_mask(file.path)
    rgba = file.rgba(pixels)
    seen = _as_seen(rgba)
    if not (found := sharpen(seen)):
        if lossy:
            kind = "lossy WebP" if file.path.suffix.lower() == ".webp" else "JPEG"
            raise InputError(
                f"{file.path} is a {kind} of a photograph, or of classes too alike to survive "
                "compression. Pass a folder of photographs with --images; export masks as PNG."
            )
        raise not_a_mask(file.path)
    codes, colours = found
    firsts = [np.argmax(seen.view(np.uint32) == colour) for colour in colours.view(np.uint32)]
    if file.mode is Mode.GREY and not lossy:
        return replace(file, pixels=pixels.take(firsts)[codes], sharpened=True)
    # A palette that holds blends was made by the program that saved it, so its order means nothing.
    packed = rgba.view(np.uint32).take(firsts)[codes]
    return replace(file, mode=Mode.LOSSY if lossy else Mode.COLOUR, pixels=packed, sharpened=True)


def _as_seen(rgba: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Colours weighted by their opacity, in which blending is linear."""
    picture = rgba.reshape(-1, *rgba.shape[-2:])
    return np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGBA2mRGBA), np.uint8).reshape(rgba.shape)


def _scattered(pixels: NDArray[np.generic]) -> int:
    """How many values come in runs of under three pixels."""
    values, codes = np.unique(pixels[:: max(1, len(pixels) // 512)], return_inverse=True)
    flat = codes.ravel()
    runs = np.bincount(flat[np.r_[True, flat[1:] != flat[:-1]]], minlength=len(values))
    return int(np.sum(np.bincount(flat) < 3 * runs))
