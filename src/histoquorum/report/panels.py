"""Small pictures of masks over their tissue."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.contours import Outline
from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import ABSTAIN, Labels
from histoquorum.io.classes import IGNORED_COLOUR, ClassSet
from histoquorum.report.pages import picture_uri

_SIDE = 240
_OVERSAMPLING = 2  # smooths borders, and keeps thin structures visible
_ALERT = (196, 56, 29)


@dataclass(frozen=True)
class Panel:
    uri: str
    caption: str
    style: str = ""


@dataclass(frozen=True)
class Gallery:
    image: str
    agreement: float
    fleiss_kappa: float
    panels: list[Panel]


def panel_size(shape: Sequence[int]) -> tuple[int, int]:
    scale = _SIDE / max(shape)
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


class PanelPainter:
    """Draws values of a vote table's rows, shaded by the tissue if there is an image."""

    def __init__(self, runs: Runs, classes: ClassSet, tissue: NDArray[np.uint8] | None) -> None:
        self._shape, self._tissue = runs.shape, tissue
        self._height, self._width = panel_size(runs.shape)
        self._rows = runs.sample(self._height * _OVERSAMPLING, self._width * _OVERSAMPLING)
        self._colours = np.full((ABSTAIN + 1, 3), IGNORED_COLOUR, np.uint8)
        self._colours[: len(classes.classes)] = [each.colour for each in classes.classes]

    def tissue(self) -> str:
        assert self._tissue is not None
        return picture_uri(self._tissue)

    def labels(self, labels: Labels, outlines: Sequence[Outline] = ()) -> str:
        picture = self._reduce(self._colours.take(labels.take(self._rows), axis=0))
        if self._tissue is not None:
            shade = cv2.cvtColor(cv2.cvtColor(self._tissue, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
            picture = np.asarray(cv2.addWeighted(picture, 0.75, shade, 0.25, 0))
        for outline in outlines:
            # Redrawn in red: at this size a real stroke is thinner than a pixel.
            top, left, bottom, right = np.multiply(outline.box, self._height / self._shape[0])
            ys, xs = np.nonzero(outline.line)
            ys = top + (ys + 0.5) * (bottom - top) / outline.line.shape[0]
            xs = left + (xs + 0.5) * (right - left) / outline.line.shape[1]
            picture[
                np.minimum(ys.astype(int), self._height - 1),
                np.minimum(xs.astype(int), self._width - 1),
            ] = _ALERT
        return picture_uri(picture)

    def heat(self, shares: NDArray[np.float32]) -> str:
        """White where all agree, darkening until half of the votes dissent."""
        depth = np.minimum(2 * shares.take(self._rows), 1)[..., None]
        return picture_uri(self._reduce((255 - depth * np.array([195, 235, 145])).astype(np.uint8)))

    def _reduce(self, picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
        size = self._width, self._height
        return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))
