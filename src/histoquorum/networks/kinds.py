"""The table of kinds of segmenter. A new one needs its own file, and a line in `KINDS`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from histoquorum.choices import Preset
from histoquorum.errors import InputError
from histoquorum.features.names import DINOV2, timm_name
from histoquorum.features.published import published
from histoquorum.networks.convolutional import deeplab, pspnet, unet
from histoquorum.networks.patches import PatchEncoder
from histoquorum.networks.recipe import PAPER, Architecture, TrainingRecipe, Weights
from histoquorum.networks.transformer import TransformerNet

_EXPERTS_MINUTES = 2  # in less, a network on a CPU has not yet learned large structures
_GRADIENT_OPTIONS = ("epochs", "crop", "batch_size", "learning_rate", "auxiliary_weight")
_GRADIENT_SETTINGS = (*_GRADIENT_OPTIONS, "optimiser", "weight_decay", "warm_up", "gradient_limit")


@dataclass(frozen=True)
class SegmenterKind:
    assemble: Callable[[Architecture, Weights], nn.Module]
    recipe: TrainingRecipe = field(default_factory=TrainingRecipe)  # its defaults
    tile: int = 0  # large tiles waste less on overlap, but a model that pools needs its crop's size
    margin: int = 0  # the pixels that tiles share, if it takes them in any size; see `TileFit`
    auxiliary: bool = False  # whether it can have an auxiliary branch
    frozen: bool = False  # it is an encoder on which experts are fitted, with no gradient descent
    why: str = ""  # said when it is chosen by default

    def described(self, recipe: TrainingRecipe) -> dict[str, Any]:
        """The settings that have an effect."""
        idle = ("usual_epochs", *_GRADIENT_SETTINGS * self.frozen)
        return {name: value for name, value in vars(recipe).items() if name not in idle}


_VIT = SegmenterKind(
    TransformerNet,
    TrainingRecipe(
        backbone=DINOV2,
        crop=160,
        batch_size=4,
        usual_epochs=30,
        learning_rate=5e-4,
        warm_up=0.1,
        gradient_limit=1,
        warps=False,
    ),
    tile=352,  # in smaller ones, a whole tile of lung could go wrong for want of its surroundings
    margin=14,
    why="The model is a fine-tuned transformer, which was the best overall in our benchmarks. "
    "--model unet predicts faster, and --model experts has calibrated uncertainty.",
)
_EXPERTS = SegmenterKind(
    PatchEncoder,
    # A frozen encoder takes the blur of resampling for a change of texture. Repeating rare classes
    # would make them seem likelier than they are.
    TrainingRecipe(backbone=DINOV2, crop=256, warps=False, levelling=0),
    tile=288,
    margin=16,
    frozen=True,
    why="With no GPU and so little time, the model is the experts. "
    "Given longer, --model vit is often more accurate.",
)
KINDS = {
    "pspnet": SegmenterKind(pspnet, auxiliary=True),
    "unet": SegmenterKind(
        unet,
        tile=512,
        margin=32,
        why="The model is a U-Net, which suits the backbone or weights given.",
    ),
    "deeplabv3plus": SegmenterKind(deeplab),
    "vit": _VIT,
    "experts": _EXPERTS,
}


def kind_named(name: str) -> SegmenterKind:
    if name not in KINDS:
        raise InputError(f"The model {name!r} is not one of: {', '.join(KINDS)}.")
    return KINDS[name]


def make_recipe(preset: str, network: str, **changes: Any) -> TrainingRecipe:
    """A preset, with each of `changes` that is not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    if "epochs" in given and "minutes" in given:
        raise InputError("Give --epochs or --minutes, not both.")
    if "scale" in given and "mpp" in given:
        raise InputError("Give --scale or --mpp, not both.")
    if "scale" in given or "mpp" in given:
        given["side"] = None
    paper, kind = Preset(preset) is Preset.PAPER, kind_named(network)
    unusable = ["preset paper"] * paper + [name for name in _GRADIENT_OPTIONS if name in given]
    if kind.frozen and unusable:
        option = unusable[0].replace("_", "-")
        raise InputError(f"--{option} is for networks, not for --model {network}. Leave one out.")
    recipe = replace(PAPER if paper else kind.recipe, network=network, **given)
    if recipe.auxiliary_weight and not kind.auxiliary:
        raise InputError("Only the PSPNet has an auxiliary branch. Add --model pspnet.")
    return recipe


def default_network(weights: Weights, *, lone_cpu: bool, **changes: Any) -> str:
    """The best model in our benchmarks, among those that the options leave."""
    given = {name for name, value in changes.items() if value is not None}
    backbone = timm_name(changes.get("backbone") or DINOV2)
    if not (backbone.startswith("vit_") or published(backbone)):
        return "unet"
    if weights is not None and "backbone" not in given:  # a file for the U-Net's ResNet-18
        return "unet"
    hurried = lone_cpu and (changes.get("minutes") or math.inf) < _EXPERTS_MINUTES
    return "experts" if hurried and not given & {*_GRADIENT_OPTIONS} else "vit"
