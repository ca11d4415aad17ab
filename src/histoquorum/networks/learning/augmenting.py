"""Random changes that leave a label true: turning, mirroring, zooming and restaining."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.choices import Augmentation
from histoquorum.networks.recipe import TrainingRecipe

_MAX_ZOOM = 1.25
_STAIN_SPREAD = 0.15


def random_view(
    rng: np.random.Generator, centre: NDArray[np.floating], size: int, recipe: TrainingRecipe
) -> NDArray[np.float64]:
    """The affine map from the pixels of a crop around `centre` (x, y) to the image's."""
    linear = np.eye(2)
    if recipe.augmentation is not Augmentation.NONE:
        angle = rng.uniform(0, 2 * math.pi) if recipe.warps else rng.integers(4) * math.pi / 2
        rotation = np.array([[1, 0], [0, 1]]) * math.cos(angle)
        rotation += np.array([[0, -1], [1, 0]]) * math.sin(angle)
        linear = rotation * rng.choice([-1, 1], 2)
    if recipe.augmentation is Augmentation.FULL and recipe.warps:
        linear *= _MAX_ZOOM ** rng.uniform(-1, 1)
    return np.column_stack([linear, centre - linear.sum(axis=1) * (size - 1) / 2])


def crop_picture(
    rng: np.random.Generator,
    image: NDArray[np.uint8],
    view: NDArray[np.float64],
    size: int,
    recipe: TrainingRecipe,
) -> NDArray[np.uint8]:
    crop = warp(image, view, size, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
    return _restain(rng, crop) if recipe.augmentation is Augmentation.FULL else crop


def warp(
    pixels: NDArray[np.uint8],
    view: NDArray[np.float64],
    size: int,
    interpolation: int,
    border: int,
    outside: int = 0,
) -> NDArray[np.uint8]:
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(pixels, view, (size, size), None, flags, border, (outside,)))


def _restain(rng: np.random.Generator, crop: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Vary the strength and hue of the stains, which leaves glass nearly white."""
    mixing = np.eye(3) * np.exp(rng.normal(0, _STAIN_SPREAD))
    mixing += rng.normal(0, _STAIN_SPREAD / 3, (3, 3))
    offset = 255 * (1 - mixing.sum(axis=1)) + rng.normal(0, 5)
    return np.asarray(cv2.transform(crop, np.column_stack([mixing, offset])))
