"""An exported graph, and the description that goes with it."""

import json
from pathlib import Path
from typing import Any

import onnx

from histoquorum._version import __version__
from histoquorum.runs.output import write_json

GRAPH, DESCRIPTION = "model.onnx", "description.json"
_FORMAT = {"format": "histoquorum-export", "format_version": 1, "package_version": __version__}


def write_onnx(folder: Path, graph: bytes, description: dict[str, Any]) -> None:
    """The description is also in the graph's metadata, as JSON, so that one file is enough."""
    model, description = onnx.load_from_string(graph), _FORMAT | description
    onnx.helper.set_model_props(model, {key: json.dumps(each) for key, each in description.items()})
    (folder / GRAPH).write_bytes(model.SerializeToString())
    write_json(folder / DESCRIPTION, description)
