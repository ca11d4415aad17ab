"""Fine-tuning an encoder within a time: choose its view, train it, and describe the pictures."""

import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from timm.models import VisionTransformer

from histoquorum.classification.extraction import checked_source
from histoquorum.classification.feature_cache import Arrays
from histoquorum.classification.tuning.converting import store_describer
from histoquorum.classification.tuning.describing import TorchDescriber
from histoquorum.classification.tuning.network import Learning, fix_side, on_bytes
from histoquorum.classification.tuning.probing import try_views
from histoquorum.classification.tuning.samples import (
    LabelledSamples,
    ViewedPictures,
    class_loss,
    label_loss,
)
from histoquorum.classification.tuning.stored import MOST_TURNS, TunedEncoder, by_layer
from histoquorum.classification.tuning.view import View
from histoquorum.errors import InputError
from histoquorum.experts.arrays import Floats, Indices
from histoquorum.experts.folds import assign_folds
from histoquorum.features.backbones import patch_side
from histoquorum.features.encoder import load_named
from histoquorum.features.published import ENCODERS
from histoquorum.geometry.tissue import Pixels
from histoquorum.networks.building import is_backbone
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.learning.trainer import Trainer
from histoquorum.networks.recipe import TrainingRecipe
from histoquorum.runs.parallel import Pool
from histoquorum.wording import counted

_CONVOLUTIONAL = TrainingRecipe(
    batch_size=32, epochs=60, learning_rate=1e-3, warm_up=0.1, gradient_limit=1
)
_TRANSFORMER = replace(_CONVOLUTIONAL, batch_size=16, learning_rate=4e-5)
_FEWEST_STEPS = 300
_PROBING, _DESCRIBING = 0.06, 0.1  # shares of the time
_PARTS, _MOST_HELD_OUT = 6, 1500
_BATCH = 32


@dataclass(frozen=True)
class Lesson:
    """The pictures to tune on, by their places in these arrays."""

    read: Callable[[int], Pixels]
    y: NDArray[Any]  # as the experts take it
    targets: Floats  # (pictures, labels) shares of the votes, or 0 and 1
    exclusive: bool
    groups: NDArray[Any]


@dataclass(frozen=True)
class Tuned:
    architecture: str
    view: View
    describer: TorchDescriber
    fresh: NDArray[np.bool_]  # the lesson's pictures that it did not learn from
    steps: int

    def describe(self, cut: Callable[[int], Pixels], pictures: Indices, pool: Pool) -> list[Arrays]:
        """The layers of these pictures, given each one's view."""
        found, widths = [], self.describer.widths(self.view.side)
        for start in range(0, len(pictures), _BATCH):
            batch = [cut(index) for index in pictures[start : start + _BATCH].tolist()]
            found += by_layer(self.describer(batch), widths)
            pool.report("Tuned features", len(found), len(pictures))
        return found

    def stored(self) -> TunedEncoder:
        return store_describer(self.describer, self.architecture, self.view)

    @property
    def record(self) -> dict[str, Any]:
        own = {"encoder": self.architecture, "steps": self.steps, "held_out": int(self.fresh.sum())}
        return own | vars(self.view) | {"turns": self.describer.network.turns}

    def __str__(self) -> str:
        return (
            f"Tuned {self.architecture} for {counted(self.steps, 'step')} on "
            f"{self.describer.hardware}. It looks at {self.view.describe()}."
        )


@dataclass(frozen=True)
class Untuned:
    architecture: str
    encoder: Any

    @classmethod
    def load(cls, name: str, device: str | None) -> Self:
        """`name` is a feature, such as dinov2 or NAME=FILE."""
        Hardware.find(device)  # so that it fails before the pictures are read
        architecture, weights = checked_source(name)
        if not is_backbone(architecture):
            raise InputError(
                f"{architecture!r} cannot be tuned. Use dinov2, the name of a timm model such as "
                f"resnet18, or one of {', '.join(ENCODERS)}; for your own weights, NAME=FILE."
            )
        return cls(architecture, load_named(architecture, weights))


def tune(
    start: Untuned, lesson: Lesson, seconds: float, device: str | None, seed: int, pool: Pool
) -> tuple[Tuned, list[Arrays]]:
    """Tune a copy of the encoder. Returns each picture's layers too."""
    deadline, hardware = time.perf_counter() + seconds, Hardware.find(device)
    rng, count = np.random.default_rng(seed), len(lesson.y)
    torch.manual_seed(seed)
    architecture, encoder = start.architecture, deepcopy(start.encoder)
    fresh = hold_out(lesson, rng)
    learned = np.flatnonzero(~fresh)

    pool.report("Choosing the view", 0, 1)
    describer = TorchDescriber(encoder, 1, hardware)
    order = rng.permutation(learned)
    trials = try_views(
        _views(encoder), describer, lesson.read, order, lesson.y, lesson.groups, _PROBING * seconds
    )
    view = min(trials, key=lambda each: trials[each].loss)
    pool.report("Choosing the view", 1, 1)

    turns = plan_turns(fresh, _DESCRIBING * seconds / trials[view].seconds)
    fix_side(encoder, view.side)
    pictures = ViewedPictures(lesson.read, view)
    left = max(deadline - time.perf_counter() - turns.sum() * trials[view].seconds, seconds / 2)
    steps = _train(describer, pictures, lesson, learned, left, seed, pool)

    found: dict[int, Arrays] = {}
    for copies in np.unique(turns).tolist():  # the most come last, and those predict
        tuned = Tuned(architecture, view, TorchDescriber(encoder, copies, hardware), fresh, steps)
        own = np.flatnonzero(turns == copies)
        found.update(zip(own.tolist(), tuned.describe(pictures.plain, own, pool), strict=True))
    return tuned, [found[picture] for picture in range(count)]


def plan_turns(fresh: NDArray[np.bool_], affordable: float) -> Indices:
    """Over how many turned copies to describe each picture, if `affordable` copies fit the time.

    The fresh pictures calibrate the experts, so they must be described as new pictures will be.
    """
    plans = np.full(len(fresh), MOST_TURNS), np.where(fresh, MOST_TURNS, 1)
    return next((plan for plan in plans if plan.sum() <= affordable), np.ones(len(fresh), np.intp))


def hold_out(lesson: Lesson, rng: np.random.Generator) -> NDArray[np.bool_]:
    """About a sixth of the pictures, in whole groups, and with about a sixth of each label."""
    targets, parts = lesson.targets, max(_PARTS, math.ceil(len(lesson.y) / _MOST_HELD_OUT))
    strata = targets.argmax(axis=1) if lesson.exclusive else targets
    folds = assign_folds(strata, lesson.groups if len(set(lesson.groups)) > 1 else None, parts, rng)
    totals = np.maximum(targets.sum(axis=0), 1e-9)

    def unevenness(fold: int) -> float:
        return float(np.square(targets[folds == fold].sum(axis=0) / totals - 1 / parts).sum())

    return folds == min(np.unique(folds), key=unevenness)


def _views(encoder: Any) -> Sequence[View]:
    step, config = patch_side(encoder), encoder.pretrained_cfg
    if not step and config.get("fixed_input_size"):
        return [View(share, config["input_size"][-1]) for share in (1, 0.5)]
    step = step or 32
    return [View(share, step * round(side / step)) for share, side in ((1, 112), (0.5, 96))]


def _train(
    describer: TorchDescriber,
    pictures: ViewedPictures,
    lesson: Lesson,
    learned: Indices,
    seconds: float,
    seed: int,
    pool: Pool,
) -> int:
    """Returns the number of steps."""
    encoder = describer.network.encoder
    recipe = _TRANSFORMER if isinstance(encoder, VisionTransformer) else _CONVOLUTIONAL
    samples = LabelledSamples(pictures, lesson.targets, learned, recipe, seed)
    few = math.ceil(_FEWEST_STEPS * recipe.batch_size / len(samples.epoch))
    recipe = replace(recipe, epochs=max(recipe.epochs or 0, few))
    width = describer.widths(pictures.view.side)[-1]
    network = Learning(describer.network, width, lesson.targets.shape[1], recipe.learning_rate)
    loss = class_loss if lesson.exclusive else label_loss
    trainer = Trainer(on_bytes(network, encoder), samples, recipe, describer.hardware, seed, loss)
    if describer.hardware.is_gpu:
        pictures.keep(learned)
    for position in trainer.steps(seconds):
        pool.report("Tuning, in per cent", round(100 * position.progress), 100)
    trainer.take_loss()  # which fails if training diverged
    return trainer.position.step
