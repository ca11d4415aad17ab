"""A segmenter as ONNX, in the layout that other tools expect."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from histoquorum.exporting.bioimage import write_package
from histoquorum.exporting.onnx_files import (
    GRAPH,
    check_size,
    checked_graph,
    describe_input,
    write_onnx,
)
from histoquorum.inference.tracing import OUTPUT
from histoquorum.io.classes import describe_classes, hex_colour
from histoquorum.networks.building import NormalisedNetwork
from histoquorum.networks.recipe import STRIDE
from histoquorum.networks.storage import restore_network
from histoquorum.segmentation.model_folder import ModelCard, read_model

_TEST_SHAPE = 4 * STRIDE, 5 * STRIDE


class _Probabilities(nn.Module):
    def __init__(self, model: NormalisedNetwork) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels.permute(0, 2, 3, 1)).softmax(dim=1)


def export_segmenter(model: Path, folder: Path) -> list[str]:
    """Returns what to tell the user."""
    card, weights = read_model(model)
    check_size(model, len(weights))
    network = _Probabilities(restore_network(card.architecture, card.normalisation, weights))
    # Simulated, so that the package holds no patient's tissue.
    blobs = np.random.default_rng(0).integers(256, size=(16, 20, 3), dtype=np.uint8)
    pixels = np.array([cv2.split(cv2.resize(blobs, _TEST_SHAPE[::-1]))], np.float32)
    example, free = torch.zeros(2, 3, 2 * STRIDE, 3 * STRIDE), {0: "batch", 2: "height", 3: "width"}
    graph, expected = checked_graph(model, network, example, free, pixels)
    description = _describe(card)
    write_onnx(folder, graph, description)
    write_package(folder, description, pixels, expected)
    return [
        *card.warnings,
        f"{GRAPH} takes RGB values from 0 to 255, and gives each class's probability.",
        describe_classes(card.classes),
        description["scale"]["in_words"],
        "The folder is a bioimage.io package: open its rdf.yaml.",
    ]


def _describe(card: ModelCard) -> dict[str, Any]:
    scaling, shape = card.scaling, card.architecture
    if scaling.microns:
        words = f"Give it pictures at {scaling.microns:.4g} microns per pixel."
    elif scaling.side:
        words = f"First resize each picture so that its longer side has {scaling.side} pixels."
    else:
        words = "Give it pictures at the magnification of its training images"
        words += "." if scaling.scale == 1 else f", resized by a factor of {scaling.scale:g}."
    return {
        "kind": "segmenter",
        "network": f"{shape.network} on {shape.backbone}",
        **describe_input(card.normalisation, card.brightness),
        "output": {"name": OUTPUT, "axes": "batch, class, height, width", "range": [0, 1]},
        "classes": [
            {"name": each.name, "value": each.value, "colour": hex_colour(each.colour)}
            for each in card.classes.classes
        ],
        "scale": {
            "microns_per_pixel": scaling.microns,
            "longer_side": scaling.side,
            "factor": None if scaling.microns or scaling.side else scaling.scale,
            "in_words": words,
        },
        "tile": {"side": card.tile, "multiple_of": STRIDE},
        "calibrated": card.calibrated,
        "warnings": card.warnings,
    }
