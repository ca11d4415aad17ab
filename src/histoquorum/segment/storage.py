"""A network's weights and a trainer's state as bytes."""

from typing import Any, BinaryIO

import torch
from safetensors import torch as safetensors

from histoquorum.errors import InputError
from histoquorum.segment.networks import RANDOM, Segmenter, build_network
from histoquorum.segment.recipe import Architecture


def dump_weights(model: Segmenter) -> bytes:
    state = model.network.state_dict()
    return safetensors.save({name: tensor.cpu().contiguous() for name, tensor in state.items()})


def restore_network(
    architecture: Architecture, normalisation: dict[str, list[float]], weights: bytes
) -> Segmenter:
    # Built without values, since drawing random ones takes longer than loading the real ones.
    with torch.device("meta"):
        empty = build_network(architecture, RANDOM, normalisation).network
    try:
        empty.load_state_dict(safetensors.load(weights), assign=True)
    except RuntimeError:
        raise InputError(
            f"The model's weights do not fit {architecture.network} on {architecture.backbone}."
        ) from None
    model: Any = Segmenter(empty, **normalisation)
    return model.to(memory_format=torch.channels_last)


def dump_state(state: dict[str, Any], file: BinaryIO) -> None:
    torch.save(state, file)


def load_state(file: BinaryIO) -> dict[str, Any]:
    return torch.load(file, map_location="cpu", weights_only=True)
