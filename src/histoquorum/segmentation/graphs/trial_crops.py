"""The crops on which `train` checks lower precision."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.table import ABSTAIN
from histoquorum.networks.learning.sampling import Crops, Example
from histoquorum.segmentation.graphs.precision import CROP, TrialCrops

_CALIBRATING, _CHECKING = 8, 20
_FOR_EACH_CLASS, _TRIES = 4, 300


def trial_crops(training: Crops, validation: Crops | None, known: NDArray[np.bool_]) -> TrialCrops:
    """Held-out crops, and further ones for each rare class: from training, if only that has it."""
    own, held_out = (
        Crops(each.examples, each.epoch, replace(each.recipe, crop=CROP), each.seed + 1)
        for each in (training, validation or training)
    )
    calibrating = _with_every_class([own], 0, _CALIBRATING, known.astype(int))
    start = _CALIBRATING + _TRIES  # past the numbers that calibration may take
    checking = _with_every_class([held_out, own], start, _CHECKING, _FOR_EACH_CLASS * known)
    images, labels = zip(*checking, strict=True)
    return TrialCrops([image for image, _ in calibrating], images, known, labels)


def _with_every_class(
    sources: list[Crops], start: int, count: int, wanted: NDArray[np.int64]
) -> list[Example]:
    """`count` crops, and more until each class is in as many as `wanted`."""
    chosen: list[Example] = []
    for crops in sources:
        for number in range(start, start + count + _TRIES):
            if len(chosen) >= count and wanted.max() <= 0:
                return chosen
            image, labels = crops[number]
            if labels.ndim == 3:  # soft labels count as their likeliest class
                labels = np.where(labels.any(axis=0), labels.argmax(axis=0), ABSTAIN)
            holds = np.bincount(labels.ravel(), minlength=256)[: len(wanted)] > 0
            if len(chosen) < count or (holds & (wanted > 0)).any():
                chosen.append((image, labels.astype(np.uint8)))
                wanted = wanted - holds
    return chosen
