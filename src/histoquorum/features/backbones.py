"""Loading timm networks as encoders, and tapping them at several depths."""

from contextlib import suppress
from typing import Any, TypeVar

import timm
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from timm.layers.mlp import SwiGLUPacked
from torch import Tensor, nn

from histoquorum.errors import InputError
from histoquorum.features.published import Published, published
from histoquorum.features.weights import load_whole

T = TypeVar("T")

VIT_SIDE = 224  # that a vision transformer's position embedding is stored for
_DEPTHS = 4


def load_backbone(
    architecture: str, weights: str | None, *, remedy: str, pretrained: bool = True
) -> Any:
    """`weights` is a file that replaces the published ones; `remedy` says how users give one."""
    if known := published(architecture):
        weights = weights or (_download(known, remedy) if pretrained else None)
        network = _build(known)
    else:
        try:
            network = _create(architecture, pretrained=pretrained and not weights)
        except Exception as error:  # the hub client, safetensors and torch each raise their own
            raise InputError(
                f"Cannot load the weights of {architecture} ({_reason(error)}). "
                f"Check the connection, or {remedy}."
            ) from None
    if weights:
        load_whole(network, architecture, weights)
    return network


def load_as_in_0_2(architecture: str, weights: str | None) -> Any:
    """For stored models only: timm drops the tensors of a file that it has no place for."""
    source = {"file": weights, "custom_load": False} if weights else None
    return _create(architecture, pretrained=True, pretrained_cfg_overlay=source)


def _create(architecture: str, **options: Any) -> Any:
    if architecture.startswith("vit_") and timm.models.is_model_in_modules(
        architecture, ["vision_transformer"]
    ):
        options |= {"img_size": VIT_SIDE, "dynamic_img_size": True}
    return timm.create_model(architecture, num_classes=0, **options).eval()


def _build(known: Published) -> Any:
    gated = {"mlp_ratio": known.gated_ratio, "mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    return _create(
        "vit_base_patch16_224",
        embed_dim=known.width,
        depth=known.depth,
        num_heads=known.heads,
        patch_size=known.patch,
        reg_tokens=known.registers,
        no_embed_class=not known.placed_class,
        init_values=1e-5 if known.layer_scale else None,
        pretrained_cfg_overlay={"mean": known.mean, "std": known.deviation},
        **(gated if known.gated_ratio else {}),
    )


def _download(known: Published, remedy: str) -> str:
    """Only tensors are fetched, so no code from the repository runs."""
    try:
        with suppress(EntryNotFoundError):
            return hf_hub_download(known.repository, "model.safetensors")
        return hf_hub_download(known.repository, "pytorch_model.bin")
    except Exception as error:  # the hub client raises its own, and those of its HTTP library
        raise InputError(
            f"Cannot download {known.repository} ({_reason(error)}). It may need permission: ask "
            f"for it at https://huggingface.co/{known.repository}, and run `hf auth login`. Or "
            f"{remedy}."
        ) from None


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def patch_side(network: Any) -> int | None:
    """That of a transformer which takes any multiple of it."""
    if hasattr(network, "patch_embed") and getattr(network, "dynamic_img_size", False):
        return int(network.patch_embed.patch_size[0])
    return None


def pooled_layers(network: Any, pixels: Tensor, *, mean_patch: bool) -> list[Tensor]:
    """The mean maps of up to four depths, and then the usual output.

    With `mean_patch`, that output is a transformer's class token beside the mean of its patches.
    """
    if hasattr(network, "forward_intermediates"):
        last, maps = network.forward_intermediates(pixels)
    else:
        last, maps = network.forward_features(pixels), []
    layers = [found.float().mean(dim=(2, 3)) for found in spread_depths(maps)]
    if not mean_patch:
        return [*layers, network.forward_head(last, pre_logits=True).float().flatten(1)]
    patches = last[:, network.num_prefix_tokens :].float().mean(dim=1)
    return [*layers, torch.cat([last[:, 0].float(), patches], dim=1)]


def spread_depths(maps: list[T]) -> list[T]:
    """Up to four of a network's maps, evenly spread, the last one last.

    Tissue is told apart largely by texture, which the last layer has learned to ignore.
    """
    return maps[:: -max(1, len(maps) // _DEPTHS)][:_DEPTHS][::-1]
