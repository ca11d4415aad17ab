"""The arguments of `classify fit`, `classify predict` and `classify validate`."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Union

from histoquorum.arguments import About, check_arguments, documented
from histoquorum.errors import InputError
from histoquorum.features.names import PAPER, WORDS, split_features
from histoquorum.runs.options import ClusterOptions, Out, Seed, White, WorkerOptions
from histoquorum.study.options import (
    AnyStudy,
    ImageMpp,
    ListingOptions,
    RatingOptions,
    RoleOptions,
    SkipOptions,
    SplitChoice,
)

if TYPE_CHECKING:
    from histoquorum.classification.labels.labelled_images import LabelledImages

MAX_COPIES = 16
USUALLY_TUNED = "dinov2"

ErrorRate = Annotated[
    float, About("SHARE", "Refer a picture to a person if its label's risk of error is higher.")
]


@documented
@dataclass(frozen=True)
class Recipe:
    """How a classifier is trained; `fit` and `validate` take the same.

    Examples
    --------
    >>> hq.Recipe("paper+dinov2", balanced=True).names
    ['paper', 'dinov2']
    """

    features: Annotated[
        str,
        About(
            "NAME",
            "paper, bow, dinov2, uni, a timm name or NAME=FILE; join with +. By default paper, "
            f"or with --minutes {USUALLY_TUNED}.",
        ),
    ] = ""
    experts: Annotated[
        str | int, About("K", "A number; auto, which grows with the data; or best of several.")
    ] = "auto"
    weighting: Annotated[str, About("RULE", "variance, or paper for the equations as printed.")] = (
        "variance"
    )
    augment: Annotated[int, About("N", "Also train on N restained copies of each picture.")] = 0
    seed: Seed = 0
    balanced: Annotated[bool, About("", "Decide labels as if they were equally common.")] = False
    minutes: Annotated[
        float | None, About("N", "Fine-tune the encoder, in this time for each model.")
    ] = None

    def __post_init__(self) -> None:
        check_arguments(Recipe, "Recipe", (), vars(self))
        if str(self.experts).isdecimal() and int(self.experts) >= 1:
            object.__setattr__(self, "experts", int(self.experts))
        elif self.experts not in ("auto", "best"):
            raise InputError(f"--experts must be auto, best or at least 1, not {self.experts!r}.")
        if self.weighting not in ("variance", "paper"):
            raise InputError(f"--weighting must be variance or paper, not {self.weighting!r}.")
        if not 0 <= self.augment <= MAX_COPIES:
            raise InputError(f"--augment must be from 0 to {MAX_COPIES}, not {self.augment}.")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise InputError(f"--minutes must be a positive number, not {self.minutes}.")
        if self.minutes and self.augment:
            raise InputError("Leave out --augment: with --minutes, tuning restains the pictures.")
        usual = USUALLY_TUNED if self.minutes else PAPER
        object.__setattr__(self, "features", self.features or usual)

    @property
    def tuned(self) -> str | None:
        """The encoder to fine-tune: the first among the features."""
        encoders = (name for name in split_features(self.features) if name not in (PAPER, WORDS))
        return next(encoders, USUALLY_TUNED) if self.minutes else None

    @property
    def names(self) -> list[str]:
        """The features that stay as they are."""
        return [name for name in split_features(self.features) if name != self.tuned]


@dataclass(frozen=True)
class LabelsRequest(RoleOptions, RatingOptions, ListingOptions):
    data: Annotated[
        Union[str, Path, "LabelledImages"],
        About("DATA", "A folder of class folders, or a table of labels or ratings."),
    ]
    _: KW_ONLY
    image_column: Annotated[
        str | None, About("COLUMN", "Table column that names the pictures.")
    ] = None
    labels: Annotated[
        str | Iterable[str] | None, About("A,B,...", "Table column of classes, or the 0/1 columns.")
    ] = None
    ratings: Annotated[bool, About("", "The table's columns are raters, not labels.")] = False
    split: SplitChoice = None


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(SkipOptions, WorkerOptions, ClusterOptions):
    cache: Annotated[bool, About("", "Read and write cached features.")] = True
    device: Annotated[
        str | None, About("NAME", "For encoders: cpu, cuda or mps; by default a GPU if any.")
    ] = None


@dataclass(frozen=True)
class LearningRequest(LabelsRequest, FeatureOptions):
    out: Annotated[str | Path, About("MODEL", "File for the model.")]
    recipe: Recipe | None = None


@dataclass(frozen=True)
class FitRequest(LearningRequest):
    """Train a classifier on labelled pictures."""

    _: KW_ONLY
    image_mpp: ImageMpp = None


@dataclass(frozen=True)
class ValidateRequest(LearningRequest):
    """Cross-validate a classifier beside its baselines."""

    out: Out
    _: KW_ONLY
    folds: Annotated[int, About("N", "Number of folds.", least=2)] = 10
    baselines: Annotated[
        str | Iterable[str] | None,
        About("A,B,...", "m1, m2, paper_weights or none; by default all."),
    ] = None
    m1_encoder: Annotated[str, About("NAME", "M1's network.")] = "resnet18"
    max_experts: Annotated[
        int, About("K", "End of the curve over K; 0 skips it.", least=0, most=100)
    ] = 15
    error_rate: ErrorRate = 0.1


@dataclass(frozen=True)
class ClassifyRequest(FeatureOptions):
    """Label new pictures and map whole slides, with confidence and reasons."""

    model: Annotated[str | Path, About("MODEL", "A file from `classify fit`.")]
    images: Annotated[AnyStudy, About("IMAGES", "A picture or slide, a folder, or a study.")]
    out: Out
    _: KW_ONLY
    error_rate: ErrorRate = 0.1
    features: Annotated[
        str | None, About("NAME", "The model's features, if their weights moved.")
    ] = None
    training_images: Annotated[
        str | Path | None, About("DIR", "The training pictures, if they moved.")
    ] = None
    white: White = None
    mpp: Annotated[
        float | None, About("MICRONS", "For slides: the training scale, if the model lacks it.")
    ] = None
    tile: Annotated[
        int | None, About("PIXELS", "For slides: the tiles' side, if the model lacks it.", least=8)
    ] = None
    image_mpp: ImageMpp = None


def split_names(names: str | Iterable[str]) -> list[str]:
    """A list, from one that may have been typed with commas."""
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names)
