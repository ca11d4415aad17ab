"""The files that make an exported segmenter a bioimage.io package, in version 0.5 of its format."""

import re
from keyword import iskeyword
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.exporting.onnx_files import DESCRIPTION, GRAPH
from histoquorum.inference.tracing import INPUT, OPSET, OUTPUT
from histoquorum.runs.output import file_digest, write_json

_HALO = 16  # pixels at a tile's edge that a tool should drop
_README = """# A histoquorum segmenter

Its network is: {network}. It is for research, not diagnosis.

It takes RGB values from 0 to 255, and gives the probability of each class for each pixel.
{scale} Use tiles of about {tile} pixels.
`description.json` lists the classes.

## Validation

The test tensors are simulated, and only show that a tool runs the network correctly.
Check its accuracy on your own pictures.
"""


def write_package(
    folder: Path,
    description: dict[str, Any],
    pixels: NDArray[np.float32],
    probabilities: NDArray[np.float32],
) -> None:
    """Beside the graph. `pixels` and `probabilities` are the test of a tool that loads it."""

    def file(name: str) -> dict[str, str]:
        return {"source": name, "sha256": file_digest(folder / name)}

    def tensor(name: str, test: NDArray[Any], channels: list[str], sides: list[Any]) -> Any:
        np.save(folder / f"test_{name}.npy", test)
        axes = [{"type": "batch"}, {"type": "channel", "channel_names": channels}]
        return {
            "id": name,
            "axes": axes + [{"type": "space", **unit, **side} for side in sides],
            "data": {"type": "float32"},
            "test_tensor": file(f"test_{name}.npy"),
        }

    scale, tile, network = description["scale"], description["tile"], description["network"]
    microns, step = scale["microns_per_pixel"], tile["multiple_of"]
    unit = {"unit": "micrometer", "scale": microns} if microns else {}
    free = [{"id": axis, "size": {"min": 2 * step, "step": step}} for axis in "yx"]
    same = [{"id": a, "size": {"tensor_id": INPUT, "axis_id": a}, "halo": _HALO} for a in "yx"]
    readme = _README.format(network=network, scale=scale["in_words"], tile=tile["side"])
    readme += "".join(f"\n**{warning}**\n" for warning in description["warnings"])
    (folder / "README.md").write_text(readme, encoding="utf-8")
    names = [each["name"] for each in description["classes"]]
    package = {
        "type": "model",
        "format_version": "0.5.5",
        "name": "histoquorum segmenter",
        "description": f"Segments pathology pictures with {network}. For research, not diagnosis.",
        "documentation": "README.md",
        "tags": ["semantic-segmentation", "pathology", "2d"],
        "attachments": [file(DESCRIPTION)],
        "inputs": [tensor(INPUT, pixels, ["red", "green", "blue"], free)],
        "outputs": [tensor(OUTPUT, probabilities, _identifiers(names), same)],
        "weights": {"onnx": file(GRAPH) | {"opset_version": OPSET}},
    }
    write_json(folder / "rdf.yaml", package)  # JSON is YAML


def _identifiers(names: list[str]) -> list[str]:
    """The format wants a channel's name to be a Python identifier."""
    plain = [re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") for name in names]
    return [
        name
        if name[:1].isalpha() and not iskeyword(name) and plain.count(name) == 1
        else f"class_{k}_{name}".rstrip("_")
        for k, name in enumerate(plain)
    ]
