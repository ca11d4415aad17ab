"""Whether a study's objects are too small for the experts, who judge patches of 14 pixels."""

import numpy as np

from histoquorum.consensus.table import ABSTAIN
from histoquorum.networks.learning.sampling import likeliest
from histoquorum.segmentation.training.examples import Examples

SMALL_OBJECTS = (
    "The model is a fine-tuned transformer, since the objects are too small for --model experts, "
    "which is otherwise chosen when there is no GPU and so little time."
)
_LEAST_WIDTH = 21  # a patch and a half
_SAMPLE = 50  # examples


def object_width(examples: Examples) -> float:
    """How far a row runs through a region on average, for all classes but the largest."""
    largest, pixels, runs = examples.areas.sum(axis=0).argmax(), 0, 0
    holders = np.flatnonzero(examples.areas.sum(axis=1) > examples.areas[:, largest])
    for index in holders[:: 1 + len(holders) // _SAMPLE].tolist():
        labels = likeliest(examples.cache[index][1])
        inside = (labels != largest) & (labels != ABSTAIN)
        pixels += int(inside.sum())
        runs += int(inside[:, 0].sum() + (inside[:, 1:] & (labels[:, 1:] != labels[:, :-1])).sum())
    return pixels / runs if runs else np.inf


def has_small_objects(examples: Examples) -> bool:
    return object_width(examples) < _LEAST_WIDTH
