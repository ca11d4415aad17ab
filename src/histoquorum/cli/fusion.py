"""The commands `demo`, `simulate`, `audit` and `fuse`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import histoquorum as hq
from histoquorum.choices import Method
from histoquorum.cli import options as common
from histoquorum.cli import study_options as reading
from histoquorum.cli.console import progress_bars
from histoquorum.cli.running import run
from histoquorum.defaults import BALANCE_WEIGHT
from histoquorum.metrics.gleason import MIN_PATTERN_SHARE

app = Typer()

TissueSize = Annotated[
    int | None,
    Option(
        "--tissue-size",
        min=0,
        metavar="PIXELS",
        help="Reduce the report's tissue pictures to this side; 0 leaves them out.",
    ),
]


@app.command()
def demo(out: common.Out = Path("histoquorum-demo"), seed: common.Seed = 0) -> None:
    """Simulate a small study and fuse it."""
    print("Fusing a simulated study: its tissue and raters are not real.", flush=True)
    run("demo", locals())


@app.command()
def audit(
    study: reading.StudyPath,
    out: common.Out,
    images: common.Images = None,
    classes: reading.Classes = None,
    ignore: reading.Ignore = None,
    unclosed: reading.UnclosedPolicy = None,
    repair: reading.Repair = False,
    resize_masks: reading.ResizeMasks = False,
    skip_bad: common.SkipBad = False,
    decisions: reading.Decisions = None,
    min_pattern_share: reading.MinPatternShare = MIN_PATTERN_SHARE,
    tissue_size: TissueSize = None,
    group: common.Group = None,
    group_pattern: common.GroupPattern = None,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
) -> None:
    """Find faulty annotations and measure agreement."""
    run("audit", locals())


@app.command()
def fuse(
    study: reading.StudyPath,
    out: common.Out,
    method: Annotated[
        Method, Option(case_sensitive=False, help="How the masks are made.")
    ] = Method.DSF,
    images: common.Images = None,
    classes: reading.Classes = None,
    ignore: reading.Ignore = None,
    unclosed: reading.UnclosedPolicy = None,
    repair: reading.Repair = False,
    resize_masks: reading.ResizeMasks = False,
    skip_bad: common.SkipBad = False,
    decisions: reading.Decisions = None,
    prefer: reading.Prefer = None,
    reference: reading.Reference = Method.STAPLE,
    balance_weight: reading.BalanceWeight = BALANCE_WEIGHT,
    min_pattern_share: reading.MinPatternShare = MIN_PATTERN_SHARE,
    posteriors: Annotated[
        bool, Option("--posteriors", help="Also write STAPLE's class probabilities.")
    ] = False,
    disagreement: Annotated[
        bool, Option("--disagreement", help="Also write maps of where raters differ.")
    ] = False,
    geojson: common.Geojson = False,
    tissue_size: TissueSize = None,
    group: common.Group = None,
    group_pattern: common.GroupPattern = None,
    seed: common.Seed = 0,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
) -> None:
    """Audit a study and make one mask for each image."""
    run("fuse", locals())


@app.command()
def simulate(
    out: common.Out,
    cores: Annotated[int, Option(metavar="N", help="The number of cores.")] = 24,
    size: Annotated[int, Option(metavar="PIXELS", help="The side of each core.")] = 512,
    seed: common.Seed = 0,
    workers: common.Workers = None,
) -> None:
    """Write a simulated Gleason-style study with a known truth."""
    with progress_bars() as progress:
        hq.simulate(out, cores=cores, size=size, seed=seed, workers=workers, progress=progress)
    print(f"Wrote {cores} simulated cores to {out}.")
