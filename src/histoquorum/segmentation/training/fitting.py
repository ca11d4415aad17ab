"""Running a trainer, with checkpoints, learning curves and progress."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from histoquorum.networks.building import NormalisedNetwork, build_network, check_any_size
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.learning.sampling import Crops
from histoquorum.networks.learning.trainer import Trainer
from histoquorum.networks.learning.validation import has_learned, validate, validation_size
from histoquorum.networks.recipe import RANDOM, Architecture, TrainingRecipe, Weights
from histoquorum.networks.storage import dump_state, load_state
from histoquorum.networks.transformer import TransformerNet, freeze_first_blocks
from histoquorum.runs.parallel import Pool
from histoquorum.wording import counted

_CURVE_POINTS = 50
_POINTS_PER_VALIDATION = 5
_TRAINED_PER_SCORED = 5  # crops, which keeps validation under a tenth of the time
_MIN_CHECKPOINT_SECONDS = 10
_CHECKPOINT_SHARE = 0.01  # of the time, at most


@dataclass(frozen=True)
class TrainingJob:
    """All that a process needs in order to train."""

    architecture: Architecture
    weights: Weights
    recipe: TrainingRecipe
    training: Crops
    validation: Crops | None
    groups: NDArray[np.int64]  # of each training example; one group may not check itself
    labelled: int  # their pixels
    seed: int
    checkpoint: Path
    seconds: float | None  # what is left of the time budget


@dataclass(frozen=True)
class FittedModel:
    model: NormalisedNetwork
    history: list[dict[str, Any]]
    work: str  # how much it learned from, in words
    notes: list[str]
    learned: bool  # anything at all
    calibrated: bool = False  # on images that the model had not seen


def fit(job: TrainingJob, hardware: Hardware, pool: Pool, *, first: bool) -> FittedModel:
    """Train, from the job's checkpoint if there is one. Only the `first` process writes."""
    began = time.perf_counter()
    state = load_state(job.checkpoint.read_bytes()) if job.checkpoint.exists() else None
    torch.manual_seed(job.seed)
    # The others get their weights from the first process.
    model = build_network(job.architecture, job.weights if first and not state else RANDOM)
    check_any_size(model, job.architecture)
    # By the job's weights, since a resumed run and the other processes are built from random ones.
    if isinstance(model.network, TransformerNet) and job.weights != RANDOM:
        freeze_first_blocks(model.network.encoder)
    trainer = Trainer(model, job.training, job.recipe, hardware, job.seed)
    history: list[dict[str, Any]] = []
    seconds = job.seconds and max(job.seconds - (time.perf_counter() - began), job.seconds / 2)
    if state:
        trainer.restore(state)
        history, seconds = state["history"], state["seconds"]
    resumed_at = trainer.position.step

    def save() -> float:
        """Write a checkpoint, and return when the next is due."""
        start, draft = time.perf_counter(), job.checkpoint.with_suffix(".draft")
        draft.write_bytes(dump_state(trainer.state() | {"history": history, "seconds": seconds}))
        draft.replace(job.checkpoint)
        end = time.perf_counter()
        return end + max(_MIN_CHECKPOINT_SECONDS, (end - start) / _CHECKPOINT_SHARE)

    due = time.perf_counter() + _MIN_CHECKPOINT_SECONDS
    point = int(trainer.position.progress * _CURVE_POINTS)
    total = max(1, round(seconds)) if seconds else trainer.total_steps
    for position in trainer.steps(seconds):
        if not first:
            continue
        previous, point = point, int(position.progress * _CURVE_POINTS)
        if point > previous:
            turn = point // _POINTS_PER_VALIDATION > previous // _POINTS_PER_VALIDATION
            scored = position.progress >= 1 or (turn and _has_earned_scores(trainer, job, history))
            history.append(_measure(trainer, job, scored=scored))
        if time.perf_counter() > due:
            due = save()
        pool.report(
            "Training, in seconds" if seconds else "Training",
            round(position.progress * total),
            total,
        )
    notes = [f"The run was resumed at step {resumed_at:,}."] * bool(resumed_at)
    if trainer.limit.most < job.recipe.batch_size:
        notes.append(f"To fit the GPU, each batch ran in parts of {trainer.limit.most}.")
    n_classes = job.architecture.n_classes
    learned = first and has_learned(model, history[-1], job.training, n_classes, hardware)
    return FittedModel(model, history, counted(trainer.position.step, "step"), notes, learned)


def _has_earned_scores(trainer: Trainer, job: TrainingJob, history: list[dict[str, Any]]) -> bool:
    """Counted in crops and not in seconds, so that a run of so many epochs can be repeated."""
    last = max((row["step"] for row in history if "validation_loss" in row), default=0)
    crops = (trainer.position.step - last) * job.recipe.batch_size
    return bool(job.validation and crops >= _TRAINED_PER_SCORED * validation_size(job.validation))


def _measure(trainer: Trainer, job: TrainingJob, *, scored: bool) -> dict[str, Any]:
    position = trainer.position
    row = {
        "step": position.step,
        "epoch": trainer.epoch,
        "seconds": position.seconds,
        "loss": trainer.take_loss(),
    }
    if scored and job.validation:
        row |= validate(trainer.model, job.validation, job.architecture.n_classes, trainer.hardware)
    return row
