"""Prediction in overlapping tiles, holding one row of tiles at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from histoquorum.errors import InputError
from histoquorum.segment.enlarging import enlarge_bands
from histoquorum.segment.freezing import freeze
from histoquorum.segment.hardware import Hardware
from histoquorum.segment.networks import Segmenter
from histoquorum.segment.recipe import MAX_CROP, STRIDE

_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}


@dataclass(frozen=True)
class Segmentation:
    labels: NDArray[np.uint8]  # class indices
    uncertainty: NDArray[np.uint8]  # one minus the probability of that class, in 255ths


def check_tiling(tile: int, overlap: float) -> None:
    if tile % STRIDE or not STRIDE <= tile <= MAX_CROP or not 0 <= overlap <= 0.9:
        raise InputError(
            f"--tile must be a multiple of {STRIDE} up to {MAX_CROP}, and --overlap a share "
            f"from 0 to 0.9, not {tile} and {overlap}."
        )


class TiledPredictor:
    """Takes over `model`, which it rewrites for speed and which cannot be trained afterwards."""

    def __init__(self, model: Segmenter, hardware: Hardware, tile: int, overlap: float) -> None:
        self.hardware, self.tile, self.overlap = hardware, tile, overlap
        self.model = freeze(model, hardware)

    def segment(self, image: NDArray[np.uint8], shape: tuple[int, int]) -> Segmentation:
        """Segment an RGB image at the network's scale, and give the result the size `shape`."""
        return Segmentation(*enlarge_bands(self.probabilities(image), image.shape[:2], shape))

    def probabilities(self, image: NDArray[np.uint8]) -> Iterator[NDArray[np.float32]]:
        """Consecutive bands of (classes, rows, width) probabilities, from blended logits."""
        height, width = image.shape[:2]
        tall, wide = (min(self.tile, math.ceil(side / STRIDE) * STRIDE) for side in (height, width))
        below, right = max(tall - height, 0), max(wide - width, 0)
        if below or right:
            image = np.asarray(cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REFLECT))
        tops, lefts = self._starts(len(image), tall), self._starts(image.shape[1], wide)
        device = self.hardware.device
        window = torch.outer(_bell(tall), _bell(wide)).to(device)
        per_batch = max(1, _BATCH_PIXELS.get(device.type, 2**20) // (tall * wide))

        sums: Any = None
        weights = torch.zeros(tall, image.shape[1], device=device)
        for top, next_top in zip(tops, [*tops[1:], height], strict=True):
            for first in range(0, len(lefts), per_batch):
                batch = lefts[first : first + per_batch]
                logits = self._logits(
                    np.stack([image[top : top + tall, x : x + wide] for x in batch])
                )
                if sums is None:
                    sums = torch.zeros(logits.shape[1], *weights.shape, device=device)
                for left, each in zip(batch, logits, strict=True):
                    sums[:, :, left : left + wide].addcmul_(each, window)
                    weights[:, left : left + wide] += window
            done = next_top - top  # no later tile reaches these rows
            band = (sums[:, :done, :width] / weights[:done, :width]).softmax(dim=0)
            yield band.cpu().numpy()
            sums, weights = sums.roll(-done, 1), weights.roll(-done, 0)
            sums[:, tall - done :], weights[tall - done :] = 0, 0

    def _starts(self, length: int, tile: int) -> list[int]:
        return [*range(0, length - tile, max(1, int(tile * (1 - self.overlap)))), length - tile]

    def _logits(self, tiles: NDArray[np.uint8]) -> torch.Tensor:
        with torch.no_grad(), self.hardware.autocast():
            return self.model(torch.from_numpy(tiles).to(self.hardware.device)).float()


def _bell(size: int) -> torch.Tensor:
    """A Gaussian weight across a tile, because a network is least sure near a tile's edge."""
    offsets = (torch.arange(size) - (size - 1) / 2) / (size / 8)
    return torch.exp(-0.5 * offsets**2).clamp(min=0.01)
