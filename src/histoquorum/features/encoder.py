"""Frozen timm networks as feature extractors of whole pictures."""

import hashlib
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.errors import InputError, needs_extra
from histoquorum.features.published import ENCODERS, published

try:
    import timm
    import torch
    from timm.models import VisionTransformer

    from histoquorum.features.backbones import (
        VIT_SIDE,
        load_as_in_0_2,
        load_backbone,
        patch_side,
        pooled_layers,
    )
    from histoquorum.features.devices import (
        SMALLER_ENCODER,
        BatchLimit,
        find_device,
        has_bfloat16,
        needing_memory,
    )
except ImportError as error:
    raise needs_extra("Pretrained encoders need", "deep", error) from None

MAX_SIDE = VIT_SIDE


class Encoder:
    """A pretrained network, on the GPU if there is one.

    `architecture` is a pathology encoder, a name that timm knows, `hf-hub:OWNER/NAME` or
    `local-dir:FOLDER`. `weights` names a file to load in place of the published weights.
    """

    def __init__(
        self,
        architecture: str,
        weights: str | None = None,
        device: str | None = None,
        *,
        as_in_0_2: bool = False,
    ) -> None:
        self._device = find_device(device or ("mps" if torch.backends.mps.is_available() else None))
        network = (load_as_in_0_2 if as_in_0_2 else load_named)(architecture, weights)
        known = None if as_in_0_2 else published(architecture)
        # A transformer that does not pool gives every token, and those depend on where things lie.
        unpooled = isinstance(network, VisionTransformer) and not network.global_pool
        self._mean_patch = known.mean_patch if known else unpooled and not as_in_0_2
        digest = hashlib.sha256(type(network).__name__.encode())
        for tensor in network.state_dict().values():
            digest.update(tensor.float().numpy().tobytes())
        if known or self._mean_patch:  # the same weights give other features
            digest.update(known.repository.encode() if known else b"pooled")
        self.fingerprint = digest.hexdigest()[:16]

        config = network.pretrained_cfg
        patch = patch_side(network)
        self._step, self._size = patch or 32, None
        if known or (not patch and config.get("fixed_input_size")):
            self._size = tuple(config["input_size"][:0:-1])

        self._reduced = has_bfloat16(self._device)
        self._limit = BatchLimit(SMALLER_ENCODER)
        with needing_memory(SMALLER_ENCODER):
            self._network: Any = network.to(self._device, memory_format=torch.channels_last)
        self._mean, self._deviation = (
            255 * torch.tensor(config[key], device=self._device).view(3, 1, 1)
            for key in ("mean", "std")
        )

    def resize(self, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The whole picture at a size the network takes: its own, up to `MAX_SIDE` pixels."""
        height, width = rgb.shape[:2]
        shrink = min(1, MAX_SIDE / max(height, width))
        size = self._size or tuple(
            self._step * max(2, round(side * shrink / self._step)) for side in (width, height)
        )
        method = cv2.INTER_AREA if size[0] < width else cv2.INTER_CUBIC
        return np.asarray(cv2.resize(rgb, size, interpolation=method))

    def encode(self, pictures: Sequence[NDArray[np.uint8]]) -> list[list[NDArray[np.float32]]]:
        """The `pooled_layers` of each resized picture."""
        results: list[list[NDArray[np.float32]]] = [[] for _ in pictures]
        for shape in {picture.shape for picture in pictures}:
            alike = [i for i, picture in enumerate(pictures) if picture.shape == shape]
            parts = self._limit.map(self._layers, np.stack([pictures[i] for i in alike]))
            for layer in map(np.concatenate, zip(*parts, strict=True)):
                for index, vector in zip(alike, layer, strict=True):
                    results[index].append(vector)
        return results

    def _layers(self, batch: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        autocast = torch.autocast(self._device.type, torch.bfloat16, enabled=self._reduced)
        with torch.inference_mode(), autocast:
            pixels = torch.from_numpy(batch).to(self._device).permute(0, 3, 1, 2)
            pixels = (pixels - self._mean) / self._deviation
            layers = pooled_layers(self._network, pixels, mean_patch=self._mean_patch)
            return [layer.cpu().numpy() for layer in layers]


def load_named(architecture: str, weights: str | None) -> Any:
    if not (":" in architecture or published(architecture) or timm.is_model(architecture)):
        raise InputError(
            f"{architecture!r} is not a known feature. Use paper, bow, dinov2 or the name of a "
            "timm model such as resnet18, joined with +; for your own weights, NAME=FILE. "
            f"The pathology encoders are {', '.join(ENCODERS)}."
        )
    remedy = f"give a file of weights as {architecture}=FILE"
    return load_backbone(architecture, weights, remedy=remedy)
