"""Simulated tiles, each of one pattern, with the grades of three simulated raters."""

import numpy as np
from numpy.typing import NDArray

from histoquorum.simulation.cores import BENIGN, RATERS, misjudge
from histoquorum.simulation.texture import paint_tile

_TILES_PER_PATIENT = 8
_LABELS = (BENIGN, 3, 4, 5)


def graded_tiles(patient: int, seed: int) -> list[tuple[NDArray[np.uint8], list[str]]]:
    """A patient's tiles, which share a stain, and each one's grades."""
    rng = np.random.default_rng([seed, patient])
    stain, tiles = rng.normal(1, 0.1, 3), []
    for label in rng.choice(_LABELS, _TILES_PER_PATIENT, p=(0.3, 0.3, 0.25, 0.15)).tolist():
        said = [misjudge(rng, rater, label) for rater in RATERS[:3]]
        grades = [f"pattern {each}" if each >= 3 else "benign" for each in said]
        tiles.append((paint_tile(rng, label, stain), grades))
    return tiles
