"""Class colours or probabilities over tissue, with a legend and a scale bar."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.table import ABSTAIN
from histoquorum.io.classes import ClassSet
from histoquorum.report.colours import tint_colours
from histoquorum.report.picture_key import KeyEntry, Pixels, with_key

_TINT = 0.35
_MOST_TINTS = 4  # more cannot be told apart through the colours of a stain
_OVER_GREY = 0.65  # of a colour that is laid over the tissue in grey
_MID_GREY = 190  # about that of stained tissue


def overlay(
    image: Pixels, labels: Pixels, classes: ClassSet, full_width: int, mpp: float | None
) -> Pixels:
    """Tint each region and outline it. The background and what has no class stay clear.

    `full_width` and `mpp` are those of the picture or slide that `image` was reduced from.
    """
    tints, clear = tint_colours(classes), classes.background
    palette, tinted = np.zeros((256, 1, 3), np.uint8), np.ones(256, np.uint8)
    palette[: len(tints), 0] = tints
    tinted[[ABSTAIN, ABSTAIN if clear is None else clear]] = 0
    colours = cv2.LUT(cv2.cvtColor(labels, cv2.COLOR_GRAY2RGB), palette)
    if len(tints) - (clear is not None) > _MOST_TINTS:
        blend = _over_grey(colours, _grey(image))
    else:
        blend = np.asarray(cv2.addWeighted(image, 1 - _TINT, colours, _TINT, 0), np.uint8)
    border = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    outlined = cv2.copyTo(colours, border, blend)
    shown = np.asarray(cv2.copyTo(outlined, cv2.LUT(labels, tinted), image.copy()), np.uint8)
    entries = [KeyEntry(title, (tints[k],)) for k, title in enumerate(classes.titles) if k != clear]
    entries += [] if clear is None else [KeyEntry(classes.titles[clear], ())]
    return with_key(shown, tuple(entries), full_width, mpp)


def heat_map(
    image: Pixels,
    levels: Pixels,
    tissue: NDArray[np.bool_],
    label: str,
    full_width: int,
    mpp: float | None,
) -> Pixels:
    """`levels` are a label's probabilities, out of 255. Glass stays grey."""
    grey = _grey(image)
    shown = np.where(tissue[..., None], _heated(levels, grey), grey)
    ramp = _heated(np.arange(256, dtype=np.uint8)[None], np.full((1, 256, 3), _MID_GREY, np.uint8))
    entry = KeyEntry(f"0 to 1: probability of {label}", tuple(map(tuple, ramp[0].tolist())))
    return with_key(shown, (entry,), full_width, mpp)


def _heated(levels: Pixels, grey: Pixels) -> Pixels:
    colours = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    return _over_grey(colours, grey)


def _over_grey(colours: NDArray[Any], grey: Pixels) -> Pixels:
    return np.asarray(cv2.addWeighted(colours, _OVER_GREY, grey, 1 - _OVER_GREY, 0), np.uint8)


def _grey(image: Pixels) -> Pixels:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), np.uint8)
