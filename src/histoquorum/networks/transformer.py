"""A segmenter that fine-tunes a vision transformer, with a light head."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from histoquorum.errors import InputError
from histoquorum.features.backbones import patch_side, spread_depths
from histoquorum.networks.patches import load_encoder
from histoquorum.networks.recipe import Architecture, Weights

_FROZEN_SHARE = 0.25  # of the blocks; the first ones see only texture, and skipping them is faster
_ENCODER_RATE = 0.06  # of the head's: at the same rate the encoder would forget what it knows
_CELLS, _DETAIL = 2, 16  # cells along a patch, and channels that place borders within a cell


class TransformerNet(nn.Module):
    """Reads four depths of each patch linearly, and refines the borders from the pixels."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        super().__init__()
        backbone, n_classes = architecture.backbone, architecture.n_classes
        self.encoder: Any = load_encoder(backbone, weights)
        if not (patch := patch_side(self.encoder)):
            raise InputError(
                f"--model vit needs a plain vision transformer, such as dinov2, not {backbone}."
            )
        self.patch = patch
        self.depths = spread_depths(list(range(len(self.encoder.blocks))))
        width = len(self.depths) * self.encoder.embed_dim
        self.head = nn.Conv2d(width, n_classes * _CELLS**2, 1)
        self.context = nn.Conv2d(width, _DETAIL * _CELLS**2, 1)
        self.pixels = nn.Conv2d(3, _DETAIL, 4, stride=2, padding=1)
        self.refine = nn.Conv2d(_DETAIL, n_classes, 3, padding=1, padding_mode="replicate")
        for last in (self.head, self.refine):
            nn.init.zeros_(last.weight)

    def forward(self, pixels: Tensor) -> Tensor:
        height, width = pixels.shape[2:]
        # Padded and not resampled, since the encoder takes blur for a change of texture.
        pixels = functional.pad(
            pixels, (0, -width % self.patch, 0, -height % self.patch), "reflect"
        )
        maps = self.encoder.forward_intermediates(
            pixels, self.depths, norm=True, intermediates_only=True
        )
        patches, fine = torch.cat(maps, dim=1), self.pixels(pixels)
        coarse, context = (
            _resized(functional.pixel_shuffle(layer(patches), _CELLS), fine)
            for layer in (self.head, self.context)
        )
        logits = coarse.float() + self.refine(functional.relu(fine + context))
        return _resized(logits, pixels)[:, :, :height, :width]

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each with its `share` of the learning rate."""
        heads = (self.head, self.context, self.pixels, self.refine)
        return [
            {"params": list(self.encoder.parameters()), "share": _ENCODER_RATE},
            {"params": [each for head in heads for each in head.parameters()]},
        ]


def freeze_first_blocks(encoder: Any) -> None:
    encoder.requires_grad_(False)
    first = int(_FROZEN_SHARE * len(encoder.blocks))
    for part in (encoder.blocks[first:], encoder.norm):
        part.requires_grad_(True)


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(maps, like.shape[2:], mode="bilinear")
