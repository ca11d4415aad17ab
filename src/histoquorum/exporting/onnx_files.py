"""An exported graph, and the description that goes with it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from histoquorum._version import __version__
from histoquorum.errors import InputError
from histoquorum.inference.runtime import CpuNetwork, reading_graph
from histoquorum.inference.tracing import INPUT, to_onnx
from histoquorum.io.images.brightness import Brightness
from histoquorum.runs.output import write_json

GRAPH, DESCRIPTION = "model.onnx", "description.json"
_FORMAT = {"format": "histoquorum-export", "format_version": 1, "package_version": __version__}
_MOST_BYTES = 2 * 10**9  # one ONNX file holds less than 2 GiB


def check_size(model: Path, weights: int) -> None:
    if weights > _MOST_BYTES:
        raise InputError(f"{model} has over 2 GB of weights, which one ONNX file cannot hold.")


def checked_graph(
    model: Path,
    network: torch.nn.Module,
    example: torch.Tensor,
    free: dict[int, str],
    pixels: NDArray[np.float32],
) -> tuple[bytes, NDArray[np.float32]]:
    """The graph as traced on `example`, and the answer to `pixels`, which it must give too."""
    with torch.no_grad(), reading_graph():
        graph = to_onnx(network, example, free)
        expected = network(torch.from_numpy(pixels)).contiguous().numpy()
        found = CpuNetwork.of(graph)(pixels)
    if found.shape != expected.shape or not np.allclose(found, expected, atol=1e-3):
        raise InputError(f"{model} cannot be exported: as ONNX, its network gives other answers.")
    return graph, expected


def describe_input(normalisation: Mapping[str, Any], brightness: Brightness) -> dict[str, Any]:
    return {
        "input": {"name": INPUT, "axes": "batch, RGB, height, width", "range": [0, 255]},
        "normalisation": {**normalisation, "inside_the_graph": True},
        "brightness": {"black": brightness.black, "white": brightness.white},
    }


def write_onnx(folder: Path, graph: bytes, description: dict[str, Any]) -> None:
    """The description is also in the graph's metadata, as JSON, so that one file is enough."""
    model, description = onnx.load_from_string(graph), _FORMAT | description
    onnx.helper.set_model_props(model, {key: json.dumps(each) for key, each in description.items()})
    (folder / GRAPH).write_bytes(model.SerializeToString())
    write_json(folder / DESCRIPTION, description)
