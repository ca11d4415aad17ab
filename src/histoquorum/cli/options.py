"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Option

Out = Annotated[Path, Option("--out", metavar="DIR", help="Folder for the results.")]
Images = Annotated[Path | None, Option("--images", metavar="DIR", help="Folder of the images.")]
Seed = Annotated[int, Option("--seed", min=0, max=2**32 - 1, metavar="N", help="Random seed.")]
Workers = Annotated[
    int | None,
    Option(
        "--workers", min=1, metavar="N", help="Parallel workers; by default the cores, up to 8."
    ),
]
SkipBad = Annotated[
    bool, Option("--skip-bad", help="Go on without unusable files, and list them in the results.")
]
Group = Annotated[
    str | None,
    Option("--group", metavar="COLUMN", help="Table column of the patient or slide, or 'none'."),
]
GroupPattern = Annotated[
    str | None,
    Option("--group-pattern", metavar="REGEX", help="Take each image's group from its name."),
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Run the work on each image on a Dask cluster."),
]
Geojson = Annotated[bool, Option("--geojson", help="Also write the masks as polygons for QuPath.")]
Mpp = Annotated[
    float | None,
    Option("--mpp", metavar="MICRONS", help="The microns per pixel at which the model works."),
]
ImageMpp = Annotated[
    float | None,
    Option(
        "--image-mpp", metavar="MICRONS", help="The microns per pixel of files that do not say."
    ),
]
