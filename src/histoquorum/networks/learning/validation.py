"""The loss, and scores on crops of held-out images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from histoquorum.consensus.table import ABSTAIN
from histoquorum.features.devices import SMALLER_NETWORK, BatchLimit
from histoquorum.metrics.confusion import accuracy, cohen_kappa, confusion_matrix, iou, mean_defined
from histoquorum.networks.building import NormalisedNetwork
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.learning.sampling import Crops, likeliest

_PIXELS = 2**21
_LEAST_KAPPA = 0.1  # below it, answers have next to nothing to do with the labels


def pixel_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Mean cross-entropy over the labelled pixels; zero, not NaN, if there are none."""
    if target.ndim == 4:
        shares = target / 255
        total = -(shares * logits.float().log_softmax(dim=1)).sum()
        return total / shares.sum().clamp(min=1)
    total = functional.cross_entropy(
        logits.float(), target.long(), ignore_index=ABSTAIN, reduction="sum"
    )
    return total / (target != ABSTAIN).sum().clamp(min=1)


def validation_size(crops: Crops) -> int:
    """How many of the crops `validate` takes."""
    return min(len(crops.epoch), max(16, _PIXELS // crops.recipe.crop**2))


def validate(
    model: NormalisedNetwork, crops: Crops, n_classes: int, hardware: Hardware
) -> dict[str, float]:
    model.eval()
    total, matrix = 0.0, np.zeros((n_classes, n_classes), np.int64)
    numbers = range(validation_size(crops))
    loader: Any = DataLoader(crops, crops.recipe.batch_size, sampler=numbers)  # type: ignore[arg-type]
    limit = BatchLimit(SMALLER_NETWORK)
    with torch.no_grad(), hardware.autocast():
        for pixels, labels in loader:
            target = torch.from_numpy(np.stack([*map(likeliest, labels.numpy())]))
            logits = torch.cat(limit.map(model, pixels.to(hardware.device)))
            loss = pixel_loss(logits, target.to(hardware.device)).item()
            total += loss * int((target != ABSTAIN).sum())
            matrix += confusion_matrix(target, logits.argmax(dim=1).cpu(), n_classes)
    return {
        "validation_loss": float(total / max(matrix.sum(), 1)),
        "validation_accuracy": float(accuracy(matrix)),
        "validation_mean_iou": float(mean_defined(iou(matrix))),
        "validation_kappa": float(cohen_kappa(matrix)),
    }


def has_learned(
    model: NormalisedNetwork,
    scores: Mapping[str, float],
    training: Crops,
    n_classes: int,
    hardware: Hardware,
) -> bool:
    """Whether it beats chance, by its validation `scores` or else on the crops that it knows."""
    return (
        scores.get("validation_kappa", 0) >= _LEAST_KAPPA
        or validate(model, training, n_classes, hardware)["validation_kappa"] >= _LEAST_KAPPA
    )
