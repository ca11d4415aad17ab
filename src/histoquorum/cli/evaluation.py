"""The command `evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from histoquorum.choices import Method
from histoquorum.cli import options as common
from histoquorum.cli import study_options as reading
from histoquorum.cli import training_options as training
from histoquorum.cli.running import run
from histoquorum.defaults import BALANCE_WEIGHT
from histoquorum.metrics.gleason import MIN_PATTERN_SHARE

app = Typer()


@app.command()
def evaluate(
    predictions: Annotated[
        Path, Argument(metavar="PREDICTIONS", help="Masks by `predict` or by any other tool.")
    ],
    study: reading.StudyPath,
    out: common.Out,
    reference: reading.Reference = Method.STAPLE,
    split: training.Split = None,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Also score images that the model saw in training.")
    ] = False,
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
    min_pattern_share: reading.MinPatternShare = MIN_PATTERN_SHARE,
    seed: common.Seed = 0,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
) -> None:
    """Score predicted masks against each consensus and rater."""
    run("evaluate", locals())
