"""Building the networks on timm backbones."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from histoquorum.errors import InputError
from histoquorum.features.published import ENCODERS, published
from histoquorum.networks.kinds import kind_named
from histoquorum.networks.recipe import RANDOM, STRIDE, Architecture, Weights


class NormalisedNetwork(nn.Module):
    """A network that takes RGB bytes as (batch, height, width, 3), and returns logits."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, mean: Any, deviation: Any) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("deviation", 255 * torch.tensor(deviation), persistent=False)
        self.normalisation = {"mean": list(mean), "deviation": list(deviation)}

    def forward(self, pixels: Tensor) -> Any:
        # The permuted view is laid out channels-last, which convolutions are fastest on.
        return self.network(((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2))


def is_backbone(name: str) -> bool:
    """A stored model names only its architecture, so one that needs other files will not do."""
    return bool(published(name) or (":" not in name and timm.is_model(name)))


def check_backbone(backbone: str, weights: Weights) -> None:
    if not is_backbone(backbone):
        raise InputError(
            f"{backbone!r} is not a known backbone. Use a timm name such as resnet18, resnet50 "
            "or mobilenetv2_100, and --weights FILE for weights of your own. "
            f"The pathology encoders are {', '.join(ENCODERS)}."
        )
    if weights not in (None, RANDOM) and not Path(weights or "").is_file():
        raise InputError(f"--weights {weights} is neither a file nor the word {RANDOM}.")


def build_network(architecture: Architecture, weights: Weights = None) -> NormalisedNetwork:
    """`weights` is a file of backbone weights, "random", or None for the published ones."""
    network = assemble_network(architecture, weights)
    segmenter: Any = NormalisedNetwork(network, **_published_normalisation(architecture.backbone))
    return segmenter.to(memory_format=torch.channels_last)


def assemble_network(architecture: Architecture, weights: Weights) -> nn.Module:
    name = architecture.backbone
    check_backbone(name, weights)
    try:
        network = kind_named(architecture.network).assemble(architecture, weights)
    except InputError:
        raise
    except Exception as error:  # timm and torch each raise their own
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"Cannot build {architecture.network} on {name} ({reason}). Use a convolutional "
            "backbone such as a ResNet, or --model vit."
        ) from None
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.register_forward_pre_hook(_use_running_statistics_for_one_value)
    return network


def check_any_size(model: NormalisedNetwork, architecture: Architecture) -> None:
    """Refuse, before it is trained, a network that could not predict: tiles vary in size."""
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 2 * STRIDE, 3 * STRIDE, 3))
    except (AssertionError, RuntimeError, ValueError):
        raise InputError(
            f"{architecture.network} on {architecture.backbone} does not take tiles of any size, "
            "so it could not predict. Use a convolutional backbone such as a ResNet."
        ) from None


def _published_normalisation(backbone: str) -> dict[str, Any]:
    if known := published(backbone):
        return {"mean": known.mean, "deviation": known.deviation}
    config: Any = timm.models.get_pretrained_cfg(backbone)
    return {"mean": config.mean, "deviation": config.std}


def _use_running_statistics_for_one_value(norm: nn.Module, inputs: tuple[Tensor]) -> None:
    """A batch of one image, pooled to one cell, has no variance to normalise by."""
    if inputs[0][:, 0].numel() == 1:
        norm.training = False  # until the next `train()`
