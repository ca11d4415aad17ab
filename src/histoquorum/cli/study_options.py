"""Arguments and options of the commands that read a study."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from histoquorum.choices import Method, Unclosed

StudyPath = Annotated[
    Path,
    Argument(
        metavar="STUDY",
        help="A folder with masks/<rater>/, a folder of rater folders, the Gleason 2019 download, "
        "or a table with the columns image, rater and mask.",
    ),
]
Classes = Annotated[
    str | None,
    Option("--classes", metavar="gleason|FILE", help="What the mask values mean."),
]
Ignore = Annotated[
    list[int] | None,
    Option("--ignore", metavar="VALUE", help="A mask value that casts no vote. May be repeated."),
]
UnclosedPolicy = Annotated[
    Unclosed | None,
    Option(
        "--unclosed",
        case_sensitive=False,
        help="Maps with unclosed contours: dropped in a Gleason study and kept in others.",
    ),
]
Repair = Annotated[bool, Option("--repair", help="Close and fill unclosed contours.")]
ResizeMasks = Annotated[
    bool, Option("--resize-masks", help="Scale masks that were saved at another size.")
]
Prefer = Annotated[
    str | None, Option("--prefer", metavar="RATER", help="The rater whose class wins a tie.")
]
BalanceWeight = Annotated[
    float,
    Option("--balance-weight", min=0, metavar="C", help="DSF's reward for scarce classes."),
]
MinPatternShare = Annotated[
    float,
    Option(
        "--min-pattern-share",
        metavar="SHARE",
        help="Gleason patterns under this share of the image do not count for the grade.",
    ),
]
Reference = Annotated[
    Method,
    Option(case_sensitive=False, metavar="METHOD", help="The method behind grades and scores."),
]
Decisions = Annotated[
    Path | None,
    Option("--decisions", metavar="FILE", help="A reviewer's decisions, saved from the report."),
]
