"""Several features as one vector. What this learns, it learns from training pictures alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.experts.arrays import Floats
from histoquorum.features.classic import COLOUR_BINS
from histoquorum.features.names import PAPER, WORDS
from histoquorum.features.words import fit_codebook, word_histograms

# By feature name, the arrays that describe each picture.
Descriptions = Mapping[str, Sequence[Sequence[NDArray[Any]]]]


@dataclass(frozen=True)
class FeatureSpace:
    """Colour, SIFT and each depth of an encoder are blocks, scaled to count equally."""

    names: list[str]
    codebook: Floats  # empty unless there are visual words
    scales: Floats  # one per block

    def transform(self, pictures: Descriptions) -> Floats:
        return self.join(_blocks(pictures, self.names, self.codebook))

    def join(self, blocks: Sequence[Floats]) -> Floats:
        scaled = [block / scale for block, scale in zip(blocks, self.scales.tolist(), strict=True)]
        return np.hstack(scaled)


def block_scale(block: Floats) -> float:
    """What to divide (pictures, features) by for a total variance of 1."""
    spread = float(np.sqrt(block.var(axis=0, dtype=np.float64).sum()))
    return spread if spread > 1e-6 else 1.0


def fit_space(pictures: Descriptions, seed: int) -> tuple[FeatureSpace, Floats]:
    """The space of these training pictures, and their vectors in it."""
    names = list(pictures)
    codebook: Floats = np.empty((0, 128), np.float32)
    if WORDS in names:
        codebook = fit_codebook([arrays[1] for arrays in pictures[WORDS]], seed)
    blocks = _blocks(pictures, names, codebook)
    space = FeatureSpace(names, codebook, np.array([block_scale(block) for block in blocks]))
    return space, space.join(blocks)


def _blocks(pictures: Descriptions, names: Sequence[str], codebook: Floats) -> list[Floats]:
    blocks: list[Floats] = []
    for name in names:
        parts = list(zip(*pictures[name], strict=True))
        if name == PAPER:
            blocks += np.hsplit(np.array(parts[0]), [COLOUR_BINS])
        elif name == WORDS:
            blocks += [np.array(parts[0]), word_histograms(parts[1], codebook)]
        else:
            blocks += [np.array(part) for part in parts]
    return blocks
