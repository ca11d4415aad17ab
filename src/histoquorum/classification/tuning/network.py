"""An encoder as it is tuned, and as it then describes pictures."""

from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from histoquorum.features.backbones import patch_side, pooled_layers
from histoquorum.networks.building import NormalisedNetwork
from histoquorum.networks.transformer import freeze_first_blocks

_HEAD_RATE = 1e-3


class Describing(nn.Module):
    """Gives the encoder's layers side by side, as their mean over turned and mirrored copies."""

    def __init__(self, encoder: Any, turns: int) -> None:
        super().__init__()
        self.encoder, self.turns = encoder, turns

    def layers(self, pixels: Tensor) -> list[Tensor]:
        transformer = isinstance(self.encoder, VisionTransformer)
        return pooled_layers(self.encoder, pixels, mean_patch=transformer)

    def forward(self, pixels: Tensor) -> Tensor:
        across = pixels.transpose(2, 3)
        copies = [pixels, across.flip(2, 3), pixels.flip(2, 3), across][: self.turns]
        layers = torch.cat(self.layers(torch.cat(copies)), dim=1)
        return layers.reshape(self.turns, -1, layers.shape[1]).mean(dim=0)


class Learning(nn.Module):
    """Gives a logit for each label, by a linear layer that is thrown away afterwards."""

    def __init__(self, describing: Describing, width: int, n_labels: int, rate: float) -> None:
        super().__init__()
        self.describing, self.rate = describing, rate
        self.head = nn.Linear(width, n_labels)
        nn.init.zeros_(self.head.weight)  # or its first, random gradients would harm the encoder
        if isinstance(describing.encoder, VisionTransformer):
            freeze_first_blocks(describing.encoder)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.describing.layers(pixels)[-1])

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each with its `share` of the learning rate."""
        return [
            {"params": list(self.describing.parameters())},
            {"params": list(self.head.parameters()), "share": _HEAD_RATE / self.rate},
        ]


def on_bytes(network: nn.Module, encoder: Any) -> NormalisedNetwork:
    config = encoder.pretrained_cfg
    model: Any = NormalisedNetwork(network, config["mean"], config["std"])
    return model.to(memory_format=torch.channels_last)


def fix_side(encoder: Any, side: int) -> None:
    """Resample a transformer's position embedding once, and not for every batch."""
    if patch_side(encoder):
        encoder.set_input_size((side, side))
