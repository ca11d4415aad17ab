"""Features of every patch of a tile, from a frozen encoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from histoquorum.errors import InputError
from histoquorum.features.backbones import load_backbone, patch_side, spread_depths
from histoquorum.networks.recipe import RANDOM, Architecture, Weights

_CONVOLUTIONAL_PATCH = 16
_SURROUNDINGS = 2.0  # the deviation of the blur that describes them, in patches


def load_encoder(backbone: str, weights: Weights) -> Any:
    return load_backbone(
        backbone,
        None if weights in (None, RANDOM) else str(weights),
        remedy="give a file of weights with --weights FILE",
        pretrained=weights != RANDOM,
    )


class PatchEncoder(nn.Module):
    """Describes each patch at up to four depths, and its surroundings at the same depths."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        super().__init__()
        backbone = architecture.backbone
        self.network: Any = load_encoder(backbone, weights)
        self.patch = patch_side(self.network)
        fixed = not self.patch and self.network.pretrained_cfg.get("fixed_input_size")
        if fixed or not hasattr(self.network, "forward_intermediates"):
            raise InputError(
                f"{backbone} does not give feature maps for tiles of any size, which the experts "
                "need. Use dinov2, another vision transformer or a ResNet."
            )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Blocks of (batch, features, rows, columns), all on one grid of patches."""
        side = self.patch or _CONVOLUTIONAL_PATCH
        grid = [(length + side // 2) // side for length in pixels.shape[2:]]
        if self.patch:
            pixels = functional.interpolate(
                pixels, [side * cells for cells in grid], mode="bicubic"
            )
        maps = self.network.forward_intermediates(pixels, norm=True, intermediates_only=True)
        with torch.autocast(pixels.device.type, enabled=False):
            own = [_on_grid(found.float(), grid) for found in spread_depths(maps)]
            down, across = (_blur(cells).to(pixels.device) for cells in grid)
            return own + [down @ found @ across.T for found in own]


def _on_grid(features: Tensor, grid: list[int]) -> Tensor:
    if list(features.shape[2:]) == grid:
        return features
    return functional.interpolate(features, grid, mode="bilinear", antialias=True)


def _blur(cells: int) -> Tensor:
    """A Gaussian blur along one side, as a matrix whose rows sum to 1 up to the tile's edge."""
    places = torch.arange(cells, dtype=torch.float32)
    # The floor keeps far weights from being denormal, which processors crawl through.
    return (-0.5 * ((places[:, None] - places) / _SURROUNDINGS) ** 2).clamp(min=-20).softmax(dim=1)
