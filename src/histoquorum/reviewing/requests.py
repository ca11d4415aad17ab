"""The arguments of `review`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from histoquorum.arguments import About
from histoquorum.runs.options import RunOptions


@dataclass(frozen=True)
class ReviewRequest(RunOptions):
    """Review a run in the browser, with slides at full resolution and decisions saved at once."""

    folder: Annotated[
        str | Path, About("DIR", "The --out folder of fuse, audit, evaluate or predict.")
    ]
    _: KW_ONLY
    decisions: Annotated[
        str | Path | None, About("FILE", "The CSV file to write to; by default DIR/decisions.csv.")
    ] = None
    reviewer: Annotated[
        str | None, About("NAME", "Who decides; by default your login. The page can change it.")
    ] = None
    images: Annotated[
        str | Path | None, About("DIR", "Where the images are now, if they have moved.")
    ] = None
    port: Annotated[
        int | None,
        About("N", "The port; by default 8470, or else a free one.", least=0, most=65535),
    ] = None
