"""The crops on which `train` checks lower precision."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from histoquorum.networks.learning.sampling import Crops, Example, likeliest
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
            image, target = crops[number]
            labels = likeliest(target)
            holds = np.bincount(labels.ravel(), minlength=256)[: len(wanted)] > 0
            if len(chosen) < count or (holds & (wanted > 0)).any():
                chosen.append((image, labels))
                wanted = wanted - holds
    return chosen
