"""Choosing a view, by how well experts on the untuned encoder do with each on held-out groups."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.classification.tuning.describing import TorchDescriber
from histoquorum.classification.tuning.view import View
from histoquorum.experts.arrays import Floats, Indices
from histoquorum.experts.classifier import GPExpertsClassifier
from histoquorum.features.space import block_scale
from histoquorum.geometry.tissue import Pixels

_BATCH = 32
_FEWEST, _MOST = 128, 1024  # pictures


@dataclass(frozen=True)
class Trial:
    loss: float  # the experts' log loss
    seconds: float  # to describe one picture


def try_views(
    views: Sequence[View],
    describer: TorchDescriber,
    read: Callable[[int], Pixels],
    pictures: Indices,
    y: NDArray[Any],
    groups: NDArray[Any],
    seconds: float,
) -> dict[View, Trial]:
    """On as many of `pictures` as there is time for, the same ones for every view."""
    found: dict[View, list[Floats]] = {view: [] for view in views}
    costs: dict[View, list[float]] = {view: [] for view in views}
    deadline, done = time.perf_counter() + seconds, 0
    while done < min(len(pictures), _MOST) and (done < _FEWEST or time.perf_counter() < deadline):
        waiting = map(read, pictures[done : done + _BATCH])
        batch = [[view.cut(rgb) for view in views] for rgb in waiting]
        for view, cuts in zip(views, zip(*batch, strict=True), strict=True):
            began = time.perf_counter()
            found[view].append(describer(cuts))
            costs[view].append((time.perf_counter() - began) / len(batch))
        done += len(batch)
    ends, used = np.cumsum(describer.widths(views[0].side))[:-1], pictures[:done]

    def loss(features: Floats) -> float:
        rows = np.hstack([block / block_scale(block) for block in np.hsplit(features, ends)])
        experts = GPExpertsClassifier(1, standardize=False).fit(rows, y[used], groups[used])
        return experts.validation_losses_[1]

    return {v: Trial(loss(np.vstack(found[v])), float(np.median(costs[v]))) for v in views}
