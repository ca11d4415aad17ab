"""A tuned classifier as ONNX: its encoder and its experts in one graph."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from histoquorum.classification.image_classifier import ImageClassifier
from histoquorum.classification.model_file import load_classifier
from histoquorum.classification.tuning.converting import restore_describer
from histoquorum.classification.tuning.stored import WEIGHTS, TunedEncoder
from histoquorum.errors import InputError
from histoquorum.exporting.onnx_files import (
    GRAPH,
    check_size,
    checked_graph,
    describe_input,
    write_onnx,
)
from histoquorum.features.names import TUNED
from histoquorum.inference.tracing import OUTPUT
from histoquorum.networks.experts_head import ExpertsHead
from histoquorum.wording import listed


class _Classifying(nn.Module):
    scales: Tensor

    def __init__(self, model: ImageClassifier, encoder: TunedEncoder) -> None:
        super().__init__()
        self.describing = restore_describer(encoder, "cpu").model
        scales = np.repeat(model.space.scales, encoder.widths)
        self.register_buffer("scales", torch.tensor(scales, dtype=torch.float32))
        experts = model.classifier
        experts.classes_ = np.arange(len(model.labels))  # the labels that it lacks were left out
        experts.ensemble_ = experts.ensemble_.for_prediction()
        self.head = ExpertsHead(experts, len(model.labels))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.describing(pixels.permute(0, 2, 3, 1)) / self.scales)


def export_classifier(path: Path, folder: Path) -> list[str]:
    """Returns what to tell the user."""
    model = load_classifier(path)
    if not (encoder := model.encoder) or model.space.names != [TUNED]:
        raise InputError(
            f"{path} uses the features {'+'.join(model.space.names)}. Only a classifier on a "
            "tuned encoder alone can be exported: fit one with --minutes and no other features."
        )
    check_size(path, len(encoder.files[WEIGHTS]))
    network, side = _Classifying(model, encoder).eval(), encoder.view.side
    pixels = np.random.default_rng(0).integers(256, size=(3, 3, side, side)).astype(np.float32)
    graph, _ = checked_graph(path, network, torch.zeros(2, 3, side, side), {0: "batch"}, pixels)
    description = _describe(model, encoder)
    description |= describe_input(network.describing.normalisation, model.brightness)
    write_onnx(folder, graph, description)
    return [
        *model.warnings,
        f"{GRAPH} takes RGB values from 0 to 255, and gives each label's probability.",
        f"Labels: {listed(model.labels)}.",
        description["scale"]["in_words"],
    ]


def _describe(model: ImageClassifier, encoder: TunedEncoder) -> dict[str, Any]:
    view, tile = encoder.view, model.tile
    return {
        "kind": "classifier",
        "network": f"experts on {encoder.architecture}",
        "output": {"name": OUTPUT, "axes": "batch, class", "range": [0, 1]},
        "classes": [{"name": label} for label in model.labels],
        "exclusive": model.exclusive,
        "balanced_by": None if model.shares is None else model.shares.tolist(),
        "warnings": model.warnings,
        "scale": {
            "microns_per_pixel": tile.mpp,
            "picture": tile.shape,
            "central_share": view.share,
            "side": view.side,
            "resize": {"to": view.whole, "shrinking": "area", "enlarging": "bilinear"},
            "in_words": f"It was trained on pictures of {tile.describe()}. "
            f"Give it {view.describe()}.",
        },
    }
