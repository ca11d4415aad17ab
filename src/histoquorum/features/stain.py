"""Stain augmentation: the same tissue as another laboratory and scanner might show it."""

import cv2
import numpy as np
from numpy.typing import NDArray

# Optical densities of haematoxylin and eosin in red, green and blue (Ruifrok and Johnston 2001).
_H, _E = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_STAINS = np.stack([_H, _E, np.cross(_H, _E)], axis=1)
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


def restain(rgb: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Change at random the amount and hue of each stain, the lamp, the focus and the orientation.

    The stains are fixed, not estimated from the picture, so a blank tile is no special case.
    """
    amounts = np.exp(rng.uniform(-0.35, 0.35, 3) + rng.uniform(-0.25, 0.25))
    hues = _STAINS + rng.normal(0, 0.06, (3, 3))
    mixing = hues * amounts @ np.linalg.inv(_STAINS)
    lamp = rng.uniform(-0.08, 0.08) + rng.normal(0, 0.025, (3, 1))
    density = cv2.transform(cv2.LUT(rgb, _DENSITY), np.hstack([mixing, lamp]))
    light = cv2.exp(-density)
    sharpen = rng.uniform(-0.6, 0.6)
    soft = cv2.GaussianBlur(light, (0, 0), 1.0)
    light = cv2.addWeighted(light, 256 * (1 + sharpen), soft, -256 * sharpen, -1)
    turned = np.rot90(np.clip(light, 0, 255).round().astype(np.uint8), int(rng.integers(4)))
    return np.ascontiguousarray(turned[::-1] if rng.integers(2) else turned)
