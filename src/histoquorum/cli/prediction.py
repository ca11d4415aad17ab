"""The command `predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from histoquorum.cli import options as common
from histoquorum.cli import study_options as reading
from histoquorum.cli import training_options as training
from histoquorum.cli.running import run
from histoquorum.defaults import OVERLAP
from histoquorum.metrics.gleason import MIN_PATTERN_SHARE

app = Typer()


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A folder written by `train`.")],
    images: Annotated[
        Path, Argument(metavar="IMAGES", help="A picture or slide, or a folder of them.")
    ],
    out: common.Out,
    mpp: common.Mpp = None,
    image_mpp: common.ImageMpp = None,
    geojson: common.Geojson = False,
    tile: Annotated[
        int | None, Option(metavar="PIXELS", help="The side of a tile; by default the model's.")
    ] = None,
    overlap: Annotated[float, Option(metavar="SHARE", help="How much tiles overlap.")] = OVERLAP,
    min_pattern_share: reading.MinPatternShare = MIN_PATTERN_SHARE,
    skip_bad: common.SkipBad = False,
    device: training.Device = None,
    float32: Annotated[
        bool, Option("--float32", help="Compute in full precision: slower, and more exact.")
    ] = False,
    scheduler: common.Scheduler = None,
) -> None:
    """Segment pictures and whole slides with a trained model."""
    run("predict", locals())
