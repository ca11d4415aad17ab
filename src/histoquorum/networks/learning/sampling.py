"""Training crops. Each depends only on the seed and its number, so a run resumes exactly."""

from functools import lru_cache
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.table import ABSTAIN
from histoquorum.networks.learning.augmenting import crop_picture, random_view, warp
from histoquorum.networks.recipe import TrainingRecipe

# An image as (height, width, 3), with class indices as (height, width) or soft labels as
# (classes, height, width), in 255ths.
Example = tuple[NDArray[np.uint8], NDArray[np.uint8]]


class ExampleSource(Protocol):
    def __getitem__(self, index: int, /) -> Example: ...


_TRIES = 4  # at finding a crop that is not all ignored, before one is put on a labelled pixel


def plan_epoch(
    areas: NDArray[np.int64], recipe: TrainingRecipe, background: int | None, seed: int
) -> NDArray[np.int64]:
    """The image behind each crop of an epoch, given (images, classes) pixels at training scale."""
    labelled = areas.sum(axis=1)
    crops = np.maximum(1, np.rint(labelled / recipe.crop**2 * recipe.crops_by_area)).astype(int)
    entries = np.repeat(np.arange(len(areas)), crops * (labelled > 0)).tolist()
    holds = areas > 0
    if background is not None:
        holds[:, background] = False
    holds = holds[:, holds.any(axis=0)]
    counts = holds[entries].sum(axis=0)
    targets = np.floor(counts ** (1 - recipe.levelling) * counts.max(initial=0) ** recipe.levelling)
    rng = np.random.default_rng([seed, 0])
    holders = [np.repeat(np.arange(len(areas)), crops * column) for column in holds.T]
    while (counts < targets).any():
        image = int(rng.choice(holders[int(np.argmin(counts / targets))]))
        entries.append(image)
        counts += holds[image]
    return np.array(entries, np.int64)


class Crops:
    """An endless series of crops that goes through `epoch` in a new order each time."""

    def __init__(
        self, examples: ExampleSource, epoch: NDArray[np.int64], recipe: TrainingRecipe, seed: int
    ) -> None:
        self.examples, self.epoch, self.recipe, self.seed = examples, epoch, recipe, seed

    def example_of(self, number: int) -> int:
        return entry_of(self.epoch, number, self.seed)

    def __getitem__(self, number: int) -> Example:
        image, labels = self.examples[self.example_of(number)]
        rng = np.random.default_rng([self.seed, 2, number])
        size = self.recipe.crop
        slack = np.array(image.shape[1::-1]) - size
        for attempt in range(2 * _TRIES):
            centre = rng.integers(np.minimum(slack, 0), np.maximum(slack, 0) + 1) + (size - 1) / 2
            view = random_view(rng, centre, size, self.recipe)
            if attempt >= _TRIES and len(spots := np.argwhere(labelled(labels))):
                place = rng.integers(size // 4, size - size // 4, 2)
                view[:, 2] = rng.choice(spots)[::-1] - view[:, :2] @ place
            target = _warp_labels(labels, view, size)
            if labelled(target).any():
                break
        return crop_picture(rng, image, view, size, self.recipe), target


def likeliest(labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Class indices, in which soft labels count as their likeliest class."""
    if labels.ndim == 2:
        return labels
    return np.where(labelled(labels), labels.argmax(axis=0), ABSTAIN).astype(np.uint8)


def labelled(labels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return np.asarray(labels.any(axis=0) if labels.ndim == 3 else labels != ABSTAIN)


def entry_of(epoch: NDArray[np.int64], number: int, seed: int) -> int:
    """The entry at this place in an endless series of epochs, each in an order of its own."""
    lap, place = divmod(number, len(epoch))
    return int(epoch[_order(seed, lap, len(epoch))[place]])


@lru_cache(maxsize=4)
def _order(seed: int, lap: int, size: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 1, lap]).permutation(size)


def _warp_labels(
    labels: NDArray[np.uint8], view: NDArray[np.float64], size: int
) -> NDArray[np.uint8]:
    """What lies outside the image is ignored."""
    nearest = cv2.INTER_NEAREST, cv2.BORDER_CONSTANT
    if labels.ndim == 2:
        return warp(labels, view, size, *nearest, ABSTAIN)
    return np.array([warp(plane, view, size, *nearest) for plane in labels])
