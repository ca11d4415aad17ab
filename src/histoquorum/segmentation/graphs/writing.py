"""Writing a model's folder: its weights, a graph that points into them, and its card."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from histoquorum.inference.runtime import UnusableGraphError, reading_graph
from histoquorum.inference.tracing import to_onnx_beside
from histoquorum.networks.building import NormalisedNetwork
from histoquorum.networks.kinds import kind_named
from histoquorum.networks.prediction.cpu_engine import CpuEngine
from histoquorum.networks.prediction.layout import TileFit
from histoquorum.networks.recipe import STRIDE
from histoquorum.networks.storage import dump_weights
from histoquorum.runs.output import file_digest
from histoquorum.segmentation.graphs.precision import TrialCrops, choose_precision
from histoquorum.segmentation.model_folder import (
    GRAPH,
    WEIGHTS,
    GraphCard,
    ModelCard,
    stored_graph,
    write_card,
)

_FEWEST_WEIGHTS = 10**6  # a smaller network is fast in any arithmetic
_TOLERANCE = 1e-2  # of a logit, beside its size


def write_model(
    folder: Path, card: ModelCard, model: NormalisedNetwork, sample: Callable[[], TrialCrops] | None
) -> list[str]:
    """Returns what to tell the user. Without crops from `sample`, CPUs predict in float32."""
    (folder / WEIGHTS).write_bytes(dump_weights(model.cpu().eval()))
    card, notes = replace(card, tile_fit=_tile_fit(card, model), graph=None), []
    small = sum(each.numel() for each in model.parameters()) < _FEWEST_WEIGHTS
    try:
        graph, exact = _write_graph(folder, model, small)
        if sample and not small:
            graph, note = choose_precision(folder, exact, graph, sample(), card.classes)
            notes.append(note)
        elif sample:
            notes.append("CPUs will predict in float32, since so small a network is fast anyway.")
        card = replace(card, graph=graph)
    except (UnusableGraphError, RuntimeError, KeyError) as error:  # training must not be lost
        (folder / GRAPH).unlink(missing_ok=True)
        reason = " ".join(str(error).split())[:200]
        notes.append(f"This network has no ONNX graph, so `predict` will need torch ({reason}).")
    write_card(folder, card)
    return notes


def _tile_fit(card: ModelCard, model: NormalisedNetwork) -> TileFit | None:
    margin = kind_named(card.architecture.network).margin
    return TileFit(getattr(model.network, "patch", STRIDE), margin) if margin else None


def _write_graph(folder: Path, model: NormalisedNetwork, keep: bool) -> tuple[GraphCard, CpuEngine]:
    """A trace can freeze a size or a branch, so it is checked on a tile of another shape."""
    example = torch.zeros(2, 2 * STRIDE, 3 * STRIDE, 3, dtype=torch.uint8)
    free = {0: "batch", 1: "height", 2: "width"}
    (folder / GRAPH).write_bytes(to_onnx_beside(folder / WEIGHTS, "network.", model, example, free))
    graph = GraphCard(file_digest(folder / GRAPH), None, bfloat16=False)
    engine = CpuEngine(stored_graph(folder, graph), keep=keep)
    tile = np.random.default_rng(0).integers(256, size=(1, 5 * STRIDE, STRIDE, 3), dtype=np.uint8)
    with torch.no_grad(), reading_graph():
        found, expected = engine.logits(tile), model(torch.from_numpy(tile)).numpy()
    if found.shape != expected.shape or not np.allclose(found, expected, _TOLERANCE, _TOLERANCE):
        raise UnusableGraphError("its graph gave other answers")
    return graph, engine
