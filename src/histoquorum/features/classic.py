"""The paper's features, colour and SIFT, for a whole picture and for its regions."""

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.arguments import checked
from histoquorum.features.sift import sift

Floats = NDArray[np.float32]

COLOUR_BINS = 64
SIFT_LENGTH = 128
GRID = 3  # regions a side
MAX_DESCRIPTORS = 256  # kept per picture for visual words


def colour_histogram(rgb: NDArray[np.uint8]) -> Floats:
    """Square roots of the shares of 4 × 4 × 4 colours, so that distances are Hellinger's."""
    counts = cv2.calcHist([rgb], [0, 1, 2], None, [4, 4, 4], [0, 256] * 3).ravel()
    return np.sqrt(counts / max(counts.sum(), 1), dtype=np.float32)


def _colour_and_shape(rgb: NDArray[np.uint8], descriptors: NDArray[np.uint8]) -> Floats:
    # Descriptors have length 512; with no keypoint the mean is zeros.
    mean = descriptors.sum(axis=0, dtype=np.uint32) / (512 * max(len(descriptors), 1))
    return np.concatenate([colour_histogram(rgb), mean], dtype=np.float32)


class Picture:
    """An RGB picture whose keypoints are found once, however many features use them."""

    def __init__(self, rgb: NDArray[np.uint8]) -> None:
        self.rgb = rgb
        self._found: tuple[Floats, NDArray[np.uint8]] | None = None

    # Not a cached_property: in Python 3.11 its one lock would let a single thread work at a time.
    @property
    def _sift(self) -> tuple[Floats, NDArray[np.uint8]]:
        if self._found is None:
            self._found = sift(np.asarray(cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY)))
        return self._found

    def paper(self) -> Floats:
        """(192,): the colour histogram and the mean SIFT descriptor."""
        return _colour_and_shape(self.rgb, self._sift[1])

    def colour(self) -> Floats:
        """(64,): the colour histogram."""
        return colour_histogram(self.rgb)

    def descriptors(self) -> NDArray[np.uint8]:
        """(n, 128): the SIFT descriptors, evenly thinned to at most `MAX_DESCRIPTORS`."""
        every = self._sift[1]
        count = min(len(every), MAX_DESCRIPTORS)
        return every[np.linspace(0, len(every), count, endpoint=False).astype(int)]

    def regions(self) -> Floats:
        """(9, 192): the paper's features of each cell of a grid."""
        positions, descriptors = self._sift
        height, width = self.rgb.shape[:2]
        column, row = (positions * GRID // (width, height)).T
        return np.stack(
            [
                _colour_and_shape(cell, descriptors[(row == i) & (column == j)])
                for i, band in enumerate(np.array_split(self.rgb, GRID, axis=0))
                for j, cell in enumerate(np.array_split(band, GRID, axis=1))
            ]
        )


@checked
def paper_features(rgb: NDArray[np.uint8]) -> Floats:
    """The paper's 64 colour and 128 SIFT features of a (height, width, 3) RGB picture.

    Parameters
    ----------
    rgb
        The picture, as bytes.

    Examples
    --------
    >>> hq.paper_features(np.zeros((64, 64, 3), np.uint8)).shape
    (192,)
    """
    return Picture(rgb).paper()
