"""What to train, and how."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histoquorum.choices import Augmentation
from histoquorum.errors import InputError
from histoquorum.features.names import timm_name

STRIDE = 32  # every network takes sides that are a multiple of this
MAX_CROP = 4096
RANDOM = "random"  # in place of a file of weights
Weights = str | Path | None  # a file, RANDOM, or None for the published ones
_FEWEST_STEPS, _MOST_STEPS = 500, 20_000  # of a run whose length was not given
TOO_FEW_STEPS = 20  # a run with fewer gets a warning


@dataclass(frozen=True)
class Architecture:
    network: str
    backbone: str
    n_classes: int
    auxiliary: bool = False


@dataclass(frozen=True)
class Scaling:
    """How an image is reduced before a network sees it: by `scale`, or to a longer `side`."""

    scale: float = 1.0
    side: int | None = None
    microns: float | None = None  # per pixel that the network sees, if the images had a scale

    def shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        factor = self.side / max(shape[:2]) if self.side else self.scale
        return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def check_mpp(mpp: float | None, image_mpp: float | None) -> None:
    for option, value in {"--mpp": mpp, "--image-mpp": image_mpp}.items():
        if value is not None and not 0.01 <= value <= 1000:
            raise InputError(f"{option} is in microns per pixel, such as 0.5, not {value}.")


@dataclass(frozen=True)
class TrainingRecipe:
    network: str = "unet"  # a name in `kinds.KINDS`
    backbone: str = "resnet18"
    auxiliary_weight: float = 0.0
    scale: float | None = None  # None chooses one from the study's images, unless `side` is set
    side: int | None = None
    mpp: float | None = None  # microns per pixel to work at, in place of `scale` or `side`
    image_mpp: float | None = None  # of the files that state none
    crop: int = 128
    batch_size: int = 8  # in each process
    epochs: int | None = None  # None suits the length to the study
    usual_epochs: int = 100  # within limits on the steps
    minutes: float | None = None  # if set, replaces `epochs`
    optimiser: str = "adamw"
    learning_rate: float = 2e-3
    weight_decay: float = 0.05
    warm_up: float = 0.03  # the share of the schedule over which the rate rises from zero
    gradient_limit: float | None = None  # on its norm
    augmentation: Augmentation = Augmentation.FULL
    warps: bool = True  # crops may be resampled; else they only turn by right angles
    levelling: float = 0.5  # how far rare classes are repeated: 0 not at all, 1 until level
    crops_by_area: bool = True  # an epoch covers each image about once; else one crop of each
    filter_glass: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "backbone", timm_name(self.backbone))
        object.__setattr__(self, "augmentation", Augmentation(self.augmentation))
        positive = {
            "--batch-size": self.batch_size,
            "--epochs": self.epochs,
            "--minutes": self.minutes,
            "--scale": self.scale,
            "--learning-rate": self.learning_rate,
        }
        for option, value in positive.items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{option} must be a positive number, not {value}.")
        if self.scale and self.scale > 4:
            raise InputError(f"--scale is a factor such as 0.5, at most 4, not {self.scale}.")
        check_mpp(self.mpp, self.image_mpp)
        if self.crop % STRIDE or not 2 * STRIDE <= self.crop <= MAX_CROP:
            raise InputError(
                f"--crop must be a multiple of {STRIDE} from {2 * STRIDE} to {MAX_CROP}, "
                f"not {self.crop}."
            )
        if not 0 <= self.levelling <= 1:
            raise InputError(f"--levelling runs from 0 to 1, not {self.levelling}.")
        if not 0 <= self.auxiliary_weight < math.inf:
            raise InputError(f"--auxiliary-weight cannot be {self.auxiliary_weight}.")

    def steps_for(self, crops_per_epoch: int, processes: int) -> int:
        epochs = self.epochs or self.usual_epochs
        steps = math.ceil(epochs * crops_per_epoch / self.batch_size / processes)
        return steps if self.epochs else min(max(steps, _FEWEST_STEPS), _MOST_STEPS)

    def rate_at(self, progress: float) -> float:
        """Eq. 14 of the DSF paper, after the warm-up; `progress` runs from 0 to 1."""
        rise = min(1, (progress + 1e-3) / self.warm_up) if self.warm_up else 1
        return self.learning_rate * rise * max(0, 1 - progress) ** 0.9


PAPER = TrainingRecipe(
    network="pspnet",
    backbone="resnet101",
    side=1024,
    crop=768,
    batch_size=2,
    epochs=50,
    optimiser="sgd",
    learning_rate=1e-3,
    weight_decay=1e-4,
    warm_up=0,
    augmentation=Augmentation.GEOMETRY,
    levelling=1,
    crops_by_area=False,
)


def choose_scale(shapes: Sequence[Sequence[int]]) -> float:
    """Full size, unless the median image would then exceed 1024 pixels a side."""
    side = statistics.median(max(shape) for shape in shapes)
    return round(min(1, 1024 / side), 4)
