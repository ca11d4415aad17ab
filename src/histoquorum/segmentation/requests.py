"""The arguments of `train`, `compare`, `predict` and `evaluate`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from histoquorum.arguments import About
from histoquorum.choices import Augmentation, Preset
from histoquorum.runs.options import ClusterOptions, Out, RunOptions, White, WorkerOptions
from histoquorum.study.options import (
    AnyStudy,
    FusionOptions,
    Geojson,
    GradingOptions,
    ImageMpp,
    ReadingOptions,
    Reference,
    SkipOptions,
    SplitChoice,
    StudySource,
    TissueSize,
)

ModelMpp = Annotated[
    float | None, About("MICRONS", "The microns per pixel at which the model works.")
]
Split = Annotated[str | Path | None, About("FILE", "A table with the columns image and part.")]


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    mpp: ModelMpp = None
    device: Annotated[
        str | None, About("NAME", "cpu, cuda or mps; by default a CUDA GPU if any.")
    ] = None


@dataclass(frozen=True)
class TrainingOptions(ModelOptions, ReadingOptions, FusionOptions, WorkerOptions):
    """An option left at None takes the preset's value."""

    study: StudySource
    out: Out
    _: KW_ONLY
    preset: Annotated[str, About("|".join(Preset), "The recipe that other options change.")] = (
        Preset.DEFAULT.value
    )
    backbone: Annotated[str | None, About("NAME", "A timm network, such as resnet50.")] = None
    weights: Annotated[
        str | Path | None, About("FILE|random", "Instead of the backbone's published weights.")
    ] = None
    split: SplitChoice = None
    epochs: Annotated[int | None, About("N", "The length of training.")] = None
    minutes: Annotated[float | None, About("N", "Fit the schedule to this time instead.")] = None
    scale: Annotated[float | None, About("FACTOR", "Resize images by this, such as 0.5.")] = None
    image_mpp: ImageMpp = None
    crop: Annotated[int | None, About("PIXELS", "The side of training crops.")] = None
    batch_size: Annotated[int | None, About("N", "Crops in each step of each process.")] = None
    learning_rate: Annotated[float | None, About("RATE", "The highest learning rate.")] = None

    @property
    def balances_background(self) -> bool:
        return Preset(self.preset) is Preset.PAPER


@dataclass(frozen=True, kw_only=True)
class TrainRequest(TrainingOptions):
    """Train a segmenter on fused labels."""

    model: Annotated[
        str | None,
        About(
            "KIND",
            "vit, unet, experts, pspnet or deeplabv3plus; by default the best for the time "
            "and backbone.",
        ),
    ] = None
    labels: Annotated[str | None, About("METHOD", "Any method of `fuse`, with its default.")] = None
    augmentation: Annotated[str | None, About("|".join(Augmentation), "How crops are varied.")] = (
        None
    )
    levelling: Annotated[
        float | None, About("0..1", "How far images of rare classes are repeated.")
    ] = None
    auxiliary_weight: Annotated[
        float | None, About("WEIGHT", "Add the PSPNet's auxiliary branch.")
    ] = None
    filter_glass: Annotated[bool | None, About("", "Label glass as background.")] = None


@dataclass(frozen=True, kw_only=True)
class CompareRequest(TrainingOptions):
    """Train and score every row of the DSF paper's tables."""

    seeds: Annotated[int, About("N", "Train each row this many times.", least=1)] = 1
    truth: Annotated[str | Path | None, About("DIR", "True masks to score against as well.")] = None
    experts: Annotated[bool, About("", "Add a row for --model experts.")] = False


@dataclass(frozen=True)
class SegmenterRequest(ModelOptions):
    model: Annotated[str | Path, About("MODEL", "A folder written by `train`.")]
    _: KW_ONLY
    tile: Annotated[
        int | None, About("PIXELS", "The largest side of a tile; by default the model's.")
    ] = None
    overlap: Annotated[
        float | None, About("SHARE", "How much tiles overlap; by default as little as it can.")
    ] = None
    float32: Annotated[bool, About("", "Compute in full precision: slower, and more exact.")] = (
        False
    )
    white: White = None


@dataclass(frozen=True)
class PredictRequest(SegmenterRequest, GradingOptions, SkipOptions, ClusterOptions):
    """Segment pictures and whole slides with a trained model."""

    images: Annotated[
        AnyStudy | Mapping[str, Path], About("IMAGES", "A picture or slide, a folder, or a study.")
    ]
    out: Out
    _: KW_ONLY
    image_mpp: ImageMpp = None
    geojson: Geojson = False


@dataclass(frozen=True)
class UpgradeRequest(RunOptions):
    """Copy a segmenter of an earlier version, so that it predicts faster and without torch."""

    model: Annotated[str | Path, About("MODEL", "A folder written by `train`.")]
    images: Annotated[
        AnyStudy, About("IMAGES", "Typical pictures or slides, which show every class.")
    ]
    out: Out
    _: KW_ONLY
    mpp: ModelMpp = None
    image_mpp: ImageMpp = None


@dataclass(frozen=True)
class EvaluateRequest(ReadingOptions, FusionOptions, GradingOptions, WorkerOptions, ClusterOptions):
    """Score predicted masks against each consensus and rater."""

    predictions: Annotated[
        str | Path, About("PREDICTIONS", "Masks by `predict` or by any other tool.")
    ]
    study: StudySource
    out: Out
    _: KW_ONLY
    reference: Reference = None
    split: Split = None
    tissue_size: TissueSize = None
    include_seen: Annotated[
        bool, About("", "Also score images that the model saw in training.")
    ] = False
