"""Training the experts segmenter: sample pixels, describe them, and fit the experts."""

import timeit
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from histoquorum.experts.classifier import GPExpertsClassifier
from histoquorum.experts.folds import assign_folds
from histoquorum.experts.threads import thread_map
from histoquorum.networks.building import NormalisedNetwork
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.learning.sampling import Crops, labelled

BATCH = 4
_EXPERTS, _INDUCING, _AXES, _FOLDS = 2, 1500, 384, 5
# Pixels of one image repeat each other, so the likeliest kernel would be far too narrow.
_THETA, _NOISE = 1.3, 1.0
_AXIS_ROWS = 6000
_PRODUCTS_PER_ROW = 16  # with a square of the inducing points: overlap × folds × 2, and the rest


@dataclass(frozen=True)
class SampledPixels:
    """Labelled pixels, a row for each."""

    features: Tensor  # in bfloat16, to halve the memory
    labels: NDArray[np.int64]
    examples: NDArray[np.int64]  # that each came from
    widths: list[int]  # of the blocks of features


def draw_pixels(
    target: NDArray[np.uint8], share: float, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The flat places of a `share` of the labelled pixels, and a class for each.

    A soft label gives one of its classes at random, by their shares. The experts' squared error
    and the calibration's log loss then have the same expectation as on the soft label itself.
    """
    known = np.flatnonzero(labelled(target))
    places = rng.choice(known, rng.binomial(len(known), share), replace=False)
    if target.ndim == 2:
        return places, target.ravel()[places].astype(np.int64)
    totals = target.reshape(len(target), -1)[:, places].cumsum(axis=0, dtype=np.int64)
    return places, (totals <= rng.integers(totals[-1])).sum(axis=0)


class Describer:
    """Goes through the crops a batch at a time, and describes up to `room` pixels in all."""

    def __init__(
        self, encoder: NormalisedNetwork, crops: Crops, room: int, hardware: Hardware, seed: int
    ) -> None:
        self.encoder, self.crops, self.hardware = encoder.to(hardware.device), crops, hardware
        self.rng, self.room = np.random.default_rng([seed, 3]), room
        self.crops_done, self.rows = 0, 0
        self._widths = [block.shape[1] for block in self._encode([crops[0][0]])]
        self._features = torch.empty(room, sum(self._widths), dtype=torch.bfloat16)
        self._labels, self._examples = np.empty((2, room), np.int64)
        self._ranks = np.empty(room)  # of each row within its batch

    @property
    def pixels(self) -> SampledPixels:
        filled = slice(self.rows)
        return SampledPixels(
            self._features[filled], self._labels[filled], self._examples[filled], self._widths
        )

    def batch(self, crops_left: int) -> None:
        """Describe the next crops, giving them their part of the room.

        `crops_left` is a guess from the clock, which one slow moment throws off. So once the room
        is full, new rows replace those of the batches that took most.
        """
        numbers = range(self.crops_done, self.crops_done + BATCH)
        due = self.room * BATCH / (self.crops_done + crops_left)
        self.crops_done += BATCH
        images, targets = zip(*(self.crops[number] for number in numbers), strict=True)
        known = sum(int(labelled(target).sum()) for target in targets)
        if not known:
            return
        described = torch.cat(self._encode(images), dim=1)
        drawn = [draw_pixels(target, min(1, due / known), self.rng) for target in targets]
        counts = [len(places) for places, _ in drawn]
        slots = np.split(self._make_room(sum(counts)), np.cumsum(counts)[:-1])
        for number, patches, (places, labels), own in zip(
            numbers, described, drawn, slots, strict=True
        ):
            kept, side = own >= 0, targets[0].shape[-1]
            features = _features_at(patches, places[kept], side)
            self._features[own[kept]] = features.to(self._features)
            self._labels[own[kept]] = labels[kept]
            self._examples[own[kept]] = self.crops.example_of(number)

    def _make_room(self, count: int) -> NDArray[np.int64]:
        """The row of each of `count` new pixels, or -1 for one that is not kept."""
        new = self.rng.permutation(count) + self.rng.random(count)
        ranks, old = np.r_[self._ranks[: self.rows], new], self.rows
        kept = np.ones(len(ranks), np.bool_)
        if len(ranks) > self.room:
            kept[np.argpartition(ranks, self.room)[self.room :]] = False
        self.rows = min(len(ranks), self.room)
        slots = np.full(count, -1)
        slots[kept[old:]] = np.r_[np.flatnonzero(~kept[:old]), old : self.rows]
        self._ranks[slots[kept[old:]]] = new[kept[old:]]
        return slots

    def _encode(self, images: Sequence[NDArray[np.uint8]]) -> list[Tensor]:
        with torch.no_grad(), self.hardware.autocast():
            return self.encoder(torch.from_numpy(np.stack(images)).to(self.hardware.device))


def _features_at(patches: Tensor, places: NDArray[np.int64], side: int) -> Tensor:
    """(places, features), interpolated between the patches as they are in prediction."""
    xy = np.stack(np.divmod(places, side)[::-1], axis=1)
    grid = torch.from_numpy((2 * xy + 1) / side - 1).to(patches)
    found = functional.grid_sample(
        patches[None], grid[None, None], padding_mode="border", align_corners=False
    )
    return found[0, :, 0].T


def fit_axes(pixels: SampledPixels, seed: int) -> tuple[Tensor, Tensor]:
    """The features' centre and principal axes, with every block counting equally."""
    sample = pixels.features[:: max(1, len(pixels.labels) // _AXIS_ROWS)].float()
    centre, spreads = sample.mean(dim=0), sample.std(dim=0, correction=0)
    scales = []
    for spread in spreads.split(pixels.widths):
        # Features are nearly standardised: one that hardly varies must not become loud noise.
        own = spread + 0.1 * spread.mean() + 1e-6
        scales.append(own * (spread / own).norm().clamp(min=1))
    scale = torch.cat(scales)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        _, _, axes = torch.svd_lowrank((sample - centre) / scale, min(_AXES, *sample.shape))
    return centre, axes / scale[:, None]


def project(features: Tensor, centre: Tensor, axes: Tensor) -> NDArray[np.float32]:
    return torch.cat([(part.float() - centre) @ axes for part in features.split(4096)]).numpy()


def fit_experts(
    rows: NDArray[np.float32], labels: NDArray[np.int64], groups: NDArray[np.int64], seed: int
) -> GPExpertsClassifier:
    """Weights and probabilities are tuned on whole `groups` that the experts did not see."""
    folds = assign_folds(labels, groups, _FOLDS, np.random.default_rng([seed, 4]))
    experts = GPExpertsClassifier(
        min(_EXPERTS, -(-len(rows) // _INDUCING)),
        max_inducing=_INDUCING,
        theta=_THETA,
        noise=_NOISE,
        standardize=False,
        random_state=seed,
    )
    return experts.fit(rows, labels, groups=folds)


def seconds_per_row() -> float:
    """What a row will add to the time of fitting here, judged by a matrix product per expert."""
    square = np.ones((_INDUCING, _INDUCING), np.float32)
    with thread_map(-1) as mapper:
        laps = timeit.repeat(
            lambda: list(mapper(lambda _: square @ square, range(_EXPERTS))), number=1, repeat=3
        )
    return min(laps) / (_EXPERTS * _INDUCING) * _PRODUCTS_PER_ROW
