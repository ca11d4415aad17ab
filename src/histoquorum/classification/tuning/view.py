"""The part of a picture that a tuned encoder sees, and at what size."""

from dataclasses import dataclass

import cv2
import numpy as np

from histoquorum.geometry.tissue import Pixels


@dataclass(frozen=True)
class View:
    share: float  # of the picture's width and height, around its centre
    side: int  # of the square that this part is resized to

    @property
    def whole(self) -> int:
        """The side to which the whole picture is resized."""
        return self.side + 2 * round(self.side * (1 / self.share - 1) / 2)

    def surroundings(self, rgb: Pixels, margin: float = 0.3) -> Pixels:
        """The view with a margin on each side, as far as the picture reaches."""
        whole = self.whole
        method = cv2.INTER_AREA if whole < max(rgb.shape[:2]) else cv2.INTER_LINEAR
        resized = np.asarray(cv2.resize(rgb, (whole, whole), interpolation=method), np.uint8)
        return middle(resized, min(whole, self.side + 2 * round(margin * self.side))).copy()

    def cut(self, rgb: Pixels) -> Pixels:
        return self.surroundings(rgb, 0)

    def describe(self) -> str:
        part = f"the central {self.share:.0%} of each picture's width and height"
        return f"{'the whole picture' if self.share == 1 else part}, at {self.side} pixels"


def middle(square: Pixels, side: int) -> Pixels:
    start = (len(square) - side) // 2
    return square[start : start + side, start : start + side]
