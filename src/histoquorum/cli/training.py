"""The commands `train` and `compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from histoquorum.choices import Augmentation, Method, Network, Preset
from histoquorum.cli import options as common
from histoquorum.cli import study_options as reading
from histoquorum.cli import training_options as training
from histoquorum.cli.running import run
from histoquorum.defaults import BALANCE_WEIGHT

app = Typer()


@app.command()
def train(
    study: reading.StudyPath,
    out: Annotated[Path, Option(metavar="MODEL", help="Folder for the model.")],
    preset: training.PresetName = Preset.DEFAULT,
    model: Annotated[
        Network | None,
        Option(case_sensitive=False, help="By default the best for the time and backbone."),
    ] = None,
    backbone: training.Backbone = None,
    weights: training.Weights = None,
    labels: Annotated[
        Method, Option(case_sensitive=False, metavar="METHOD", help="Any method of `fuse`.")
    ] = Method.DSF,
    split: training.Split = None,
    epochs: training.Epochs = None,
    minutes: training.Minutes = None,
    scale: training.Scale = None,
    mpp: common.Mpp = None,
    image_mpp: common.ImageMpp = None,
    crop: training.Crop = None,
    batch_size: training.BatchSize = None,
    learning_rate: training.LearningRate = None,
    augmentation: Annotated[
        Augmentation | None, Option(case_sensitive=False, help="How crops are varied.")
    ] = None,
    levelling: Annotated[
        float | None, Option(metavar="0..1", help="How far images of rare classes are repeated.")
    ] = None,
    auxiliary_weight: Annotated[
        float | None, Option(metavar="WEIGHT", help="Add the PSPNet's auxiliary branch.")
    ] = None,
    filter_glass: Annotated[
        bool | None, Option("--filter-glass/--no-filter-glass", help="Label glass as background.")
    ] = None,
    images: common.Images = None,
    classes: reading.Classes = None,
    ignore: reading.Ignore = None,
    unclosed: reading.UnclosedPolicy = None,
    repair: reading.Repair = False,
    resize_masks: reading.ResizeMasks = False,
    skip_bad: common.SkipBad = False,
    decisions: reading.Decisions = None,
    group: common.Group = None,
    group_pattern: common.GroupPattern = None,
    prefer: reading.Prefer = None,
    balance_weight: reading.BalanceWeight = BALANCE_WEIGHT,
    seed: common.Seed = 0,
    device: training.Device = None,
    workers: common.Workers = None,
) -> None:
    """Train a segmenter on fused labels."""
    run("train", locals())


@app.command()
def compare(
    study: reading.StudyPath,
    out: common.Out,
    preset: training.PresetName = Preset.DEFAULT,
    seeds: Annotated[int, Option(metavar="N", help="Train each row this many times.")] = 1,
    truth: Annotated[
        Path | None, Option(metavar="DIR", help="True masks to score against as well.")
    ] = None,
    experts: Annotated[bool, Option("--experts", help="Add a row for --model experts.")] = False,
    backbone: training.Backbone = None,
    weights: training.Weights = None,
    split: training.Split = None,
    epochs: training.Epochs = None,
    minutes: training.Minutes = None,
    scale: training.Scale = None,
    mpp: common.Mpp = None,
    image_mpp: common.ImageMpp = None,
    crop: training.Crop = None,
    batch_size: training.BatchSize = None,
    learning_rate: training.LearningRate = None,
    images: common.Images = None,
    classes: reading.Classes = None,
    ignore: reading.Ignore = None,
    unclosed: reading.UnclosedPolicy = None,
    repair: reading.Repair = False,
    resize_masks: reading.ResizeMasks = False,
    skip_bad: common.SkipBad = False,
    decisions: reading.Decisions = None,
    group: common.Group = None,
    group_pattern: common.GroupPattern = None,
    seed: common.Seed = 0,
    device: training.Device = None,
    workers: common.Workers = None,
) -> None:
    """Train and score every row of the DSF paper's tables."""
    run("compare", locals())
