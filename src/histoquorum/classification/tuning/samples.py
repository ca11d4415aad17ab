"""What an encoder is tuned on: an endless series of varied pictures, and their loss."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from histoquorum.classification.tuning.view import View, middle
from histoquorum.experts.arrays import Floats, Indices
from histoquorum.geometry.tissue import Pixels
from histoquorum.networks.learning.augmenting import crop_picture, random_view
from histoquorum.networks.learning.sampling import entry_of
from histoquorum.networks.recipe import TrainingRecipe

_KEPT_BYTES = 2**30
_SHIFT = 0.06  # of the view's side, at most


@dataclass(frozen=True)
class ViewedPictures:
    """Each picture's view with its surroundings. As many as fit are kept in memory."""

    read: Callable[[int], Pixels]
    view: View
    _kept: dict[int, Pixels] = field(default_factory=dict)

    def __getitem__(self, picture: int) -> Pixels:
        if (found := self._kept.get(picture)) is None:
            found = self.view.surroundings(self.read(picture))
            if len(self._kept) * found.nbytes < _KEPT_BYTES:
                self._kept[picture] = found
        return found

    def keep(self, pictures: Indices) -> None:
        """Read them now, or each of a GPU's loaders would keep copies of its own."""
        for picture in pictures.tolist():
            if len(self._kept) * self[picture].nbytes >= _KEPT_BYTES:
                break

    def plain(self, picture: int) -> Pixels:
        return middle(self[picture], self.view.side)


class LabelledSamples:
    """`targets` has a row for each picture, of which only `learned` are shown."""

    def __init__(
        self,
        pictures: ViewedPictures,
        targets: Floats,
        learned: Indices,
        recipe: TrainingRecipe,
        seed: int,
    ) -> None:
        self.pictures, self.targets, self.recipe, self.seed = pictures, targets, recipe, seed
        repeats = _repeats(targets[learned], recipe.levelling, np.random.default_rng([seed, 0]))
        self.epoch: NDArray[np.int64] = np.repeat(learned, repeats)

    def __getitem__(self, number: int) -> tuple[Pixels, Floats]:
        picture, side = entry_of(self.epoch, number, self.seed), self.pictures.view.side
        image, rng = self.pictures[picture], np.random.default_rng([self.seed, 2, number])
        shift = round(_SHIFT * side)
        centre = (len(image) - 1) / 2 + rng.integers(-shift, shift + 1, 2)
        view = random_view(rng, centre, side, self.recipe)
        return crop_picture(rng, image, view, side, self.recipe), self.targets[picture]


def _repeats(targets: Floats, levelling: float, rng: np.random.Generator) -> Indices:
    """How often an epoch shows each picture: at least once, and more if its labels are rare."""
    totals = np.maximum(targets.sum(axis=0), 1)
    wanted = targets @ (totals.max() / totals) ** levelling / np.maximum(targets.sum(axis=1), 1)
    return np.maximum(wanted + rng.random(len(targets)), 1).astype(np.intp)


def class_loss(logits: Tensor, shares: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), shares)


def label_loss(logits: Tensor, present: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits.float(), present)
