"""Choosing the fastest arithmetic in which no class suffers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save
from scipy.special import softmax

from histoquorum.inference.quantising import Ranges, measure_ranges
from histoquorum.inference.runtime import core, has_fast_int8, has_native_bfloat16
from histoquorum.io.classes import ClassSet
from histoquorum.lookahead import on_threads
from histoquorum.metrics.confusion import confusion_matrix, dice
from histoquorum.networks.prediction.cpu_engine import CpuEngine
from histoquorum.runs.output import file_digest
from histoquorum.segmentation.model_folder import RANGES, GraphCard, stored_graph

Pixels = NDArray[np.uint8]
Scores = NDArray[np.float64]

CROP = 256  # about a tile
_MOST_LOST, _MOST_LOST_ON_AVERAGE = 0.005, 0.002  # of a class's Dice
_FEWEST_PIXELS = 100  # of a class, to judge it by


@dataclass(frozen=True)
class TrialCrops:
    """Crops of the model's own scale."""

    calibrating: Sequence[Pixels]  # give the ranges of the layers
    checking: Sequence[Pixels]  # others
    known: NDArray[np.bool_]  # the classes that the model may find
    labels: Sequence[Pixels] = field(default_factory=list)  # of `checking`, if it has any


class _Arithmetic(NamedTuple):
    name: str
    int8_layers: Ranges
    remark: str = ""


def choose_precision(
    folder: Path, exact: CpuEngine, graph: GraphCard, trial: TrialCrops, classes: ClassSet
) -> tuple[GraphCard, str]:
    """With a sentence on the choice. The ranges are left in `folder` if they are needed."""
    truth = [softmax(logits, axis=0) for logits in _logits(exact, trial)]
    before, areas = _scores(truth, truth, trial.labels)
    unseen = np.flatnonzero(trial.known & (areas < _FEWEST_PIXELS))
    candidates: list[_Arithmetic] = []
    refusal, reduced = "", has_native_bfloat16()
    if len(unseen):
        refusal = f" int8 could not be checked, as the crops lack {classes.spoken(unseen[0])}."
    elif has_fast_int8():
        model = core().read_model(stored_graph(folder, graph).path)
        ranges = measure_ranges(model, [crop[None] for crop in trial.calibrating])
        # The first layers' errors grow through the rest.
        later = dict([*ranges.items()][len(ranges) // 4 :])
        candidates += [
            _Arithmetic("Full int8", ranges),
            _Arithmetic("Partial int8", later, ", with no int8 in the first layers"),
        ]
    candidates += [_Arithmetic("Bfloat16", {})] * reduced
    for tried, layers, remark in candidates:
        if layers:
            (folder / RANGES).write_bytes(save(dict(layers)))
        digest = file_digest(folder / RANGES) if layers else None
        candidate = GraphCard(graph.sha256, digest, reduced)
        engine = CpuEngine(stored_graph(folder, candidate))
        how = f"a mix of {engine.arithmetic}" if layers else engine.arithmetic
        after, _ = _scores(_logits(engine, trial), truth, trial.labels)
        lost = np.nan_to_num(before - after)[:, areas >= _FEWEST_PIXELS]
        if lost.max() <= _MOST_LOST and lost.mean(axis=1).max() <= _MOST_LOST_ON_AVERAGE:
            return candidate, (
                f"CPUs will predict in {how}{remark}: on {len(truth)} crops, "
                f"no class lost more than {max(lost.max(), 1e-4):.4f} of its Dice.{refusal}"
            )
        worst = np.flatnonzero(areas >= _FEWEST_PIXELS)[lost.max(axis=0).argmax()]
        refusal += (
            f" {tried} was refused: {classes.spoken(worst)} lost {lost.max():.4f} of its Dice, "
            f"and the classes {lost.mean(axis=1).max():.4f} on average."
        )
        (folder / RANGES).unlink(missing_ok=True)
    return graph, f"CPUs will predict in float32.{refusal}"


def _logits(engine: CpuEngine, trial: TrialCrops) -> list[NDArray[np.float32]]:
    batches, threads = (crop[None] for crop in trial.checking), engine.streams
    return [
        one for (one,) in on_threads(engine.logits, batches, threads=threads, ahead=2 * threads)
    ]


def _scores(
    found: Sequence[NDArray[np.float32]],
    truth: Sequence[NDArray[np.float32]],
    labels: Sequence[Pixels],
) -> tuple[Scores, Scores]:
    """Each class's Dice as (measures, classes), and the pixels that it is judged on.

    One measure is against the labels, if there are any. The other is the Dice to expect if the
    probabilities of float32 were true, which a few crops or a rater's slips do not blur.
    """
    n = len(truth[0])
    best = [each.argmax(axis=0) for each in found]
    expected = np.zeros((n, n))
    for probabilities, chosen in zip(truth, best, strict=True):
        expected += [np.bincount(chosen.ravel(), plane.ravel(), n) for plane in probabilities]
    if not labels:
        return dice(expected)[None], expected.sum(axis=0)
    matrix = np.sum([confusion_matrix(*pair, n) for pair in zip(labels, best, strict=True)], axis=0)
    return np.array([dice(expected), dice(matrix)]), matrix.sum(axis=1)
