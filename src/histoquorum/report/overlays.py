"""Class colours over tissue."""

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.table import ABSTAIN
from histoquorum.io.classes import ClassSet

_TINT = 0.35


def overlay(
    image: NDArray[np.uint8], labels: NDArray[np.uint8], classes: ClassSet
) -> NDArray[np.uint8]:
    """Tint each region and outline it. The background and what has no class stay clear."""
    palette = np.array([each.colour for each in classes.classes], np.uint8)
    colours = palette.take(labels, axis=0, mode="clip")
    shown = np.asarray(cv2.addWeighted(image, 1 - _TINT, colours, _TINT, 0), np.uint8)
    border = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    np.copyto(shown, colours, where=border[..., None])
    clear = (labels == ABSTAIN) | (labels == classes.background)
    np.copyto(shown, image, where=clear[..., None])
    return shown
