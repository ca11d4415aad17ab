"""Rewriting a trained network for fast prediction."""

from typing import Any

import torch
from torch import nn

from histoquorum.networks.building import NormalisedNetwork
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.pspnet import PSPNet
from histoquorum.networks.recipe import STRIDE

# Rounding in a ResNet's first stages moves borders most, and in a PSPNet they cost little.
_EARLY_STAGES = ("conv1", "layer1")


class _FullPrecision(nn.Module):
    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.stage(features.float())


def freeze(model: NormalisedNetwork, hardware: Hardware) -> NormalisedNetwork:
    """Change `model` in place, after which it cannot be trained."""
    model.eval().requires_grad_(False).to(hardware.device)
    _fold_normalisations(model, hardware.device)
    if not hardware.reduced:
        return model
    exact: set[nn.Module] = set()
    if isinstance(model.network, PSPNet):
        for name, stage in list(model.network.encoder.named_children()):
            if name in _EARLY_STAGES:
                exact.update(stage.modules())
                model.network.encoder.add_module(name, _FullPrecision(stage))
    for module in model.modules():  # or every call would convert the weights again
        if isinstance(module, nn.Conv2d | nn.Linear) and module not in exact:
            module.to(hardware.reduced)
    return model


def _fold_normalisations(model: nn.Module, device: torch.device) -> None:
    """Merge each batch normalisation into the convolution that feeds it, found by a trial run."""
    last: list[Any] = [None, None]
    pairs: list[tuple[Any, Any]] = []

    def note_convolution(module: nn.Module, _: Any, output: torch.Tensor) -> None:
        last[:] = module, output

    def note_normalisation(module: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        if inputs[0] is last[1]:
            pairs.append((last[0], module))

    names = {module: name for name, module in model.named_modules()}
    hooks = [m.register_forward_hook(note_convolution) for m in names if type(m) is nn.Conv2d]
    # Subclasses may do more than normalise, so only the plain class is folded.
    norms = (m for m in names if type(m) is nn.BatchNorm2d)
    hooks += [m.register_forward_pre_hook(note_normalisation) for m in norms]
    trial = torch.randint(256, (1, 2 * STRIDE, 2 * STRIDE, 3), device=device)
    expected = model(trial)
    for hook in hooks:
        hook.remove()

    def replace(old: nn.Module, new: nn.Module) -> None:
        model.set_submodule(names[old], new)

    for convolution, norm in pairs:
        replace(convolution, nn.utils.fuse_conv_bn_eval(convolution, norm))
        replace(norm, nn.Identity())
    # In an unusual backbone a convolution may feed something else as well.
    if not torch.allclose(model(trial), expected, rtol=0.01, atol=0.01):
        for module in (module for pair in pairs for module in pair):
            replace(module, module)
