"""From a tuned encoder in torch to what a model file holds, and back."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError
from safetensors import torch as safetensors

from histoquorum.classification.tuning.describing import TorchDescriber
from histoquorum.classification.tuning.network import fix_side
from histoquorum.classification.tuning.stored import GRAPH, WEIGHTS, TunedEncoder
from histoquorum.classification.tuning.view import View
from histoquorum.errors import InputError
from histoquorum.inference.tracing import to_onnx_beside
from histoquorum.networks.building import check_backbone
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.patches import load_encoder
from histoquorum.networks.recipe import RANDOM
from histoquorum.networks.storage import dump_weights


def store_describer(describer: TorchDescriber, architecture: str, view: View) -> TunedEncoder:
    """This moves the network to the CPU."""
    widths, model = describer.widths(view.side), describer.model.cpu()
    files = {WEIGHTS: dump_weights(model)}
    example = torch.zeros(2, view.side, view.side, 3, dtype=torch.uint8)
    with TemporaryDirectory() as folder:
        (weights := Path(folder, WEIGHTS)).write_bytes(files[WEIGHTS])
        files[GRAPH] = to_onnx_beside(weights, "network.", model, example, {0: "batch"})
    return TunedEncoder(architecture, view, describer.network.turns, widths, files)


def restore_describer(stored: TunedEncoder, device: str | None) -> TorchDescriber:
    check_backbone(stored.architecture, RANDOM)
    encoder = load_encoder(stored.architecture, RANDOM)
    fix_side(encoder, stored.view.side)
    describer = TorchDescriber(encoder, stored.turns, Hardware.find(device))
    try:
        describer.network.load_state_dict(safetensors.load(stored.files[WEIGHTS]))
    except (RuntimeError, SafetensorError):
        raise InputError(
            f"The model's weights do not fit {stored.architecture} in this version of timm. "
            "Use --device cpu."
        ) from None
    return describer
