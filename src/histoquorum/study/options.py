"""Options that say how a study is read and fused. A request inherits those that it takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Union

from histoquorum.arguments import About
from histoquorum.choices import BALANCE_WEIGHT, GleasonRule, Unclosed
from histoquorum.metrics.gleason import MIN_PATTERN_SHARE
from histoquorum.runs.options import Seed

if TYPE_CHECKING:
    from histoquorum.study.study import Study

AnyStudy = Union[str, Path, "Study"]
StudySource = Annotated[
    AnyStudy,
    About(
        "STUDY",
        "A folder with masks/<rater>/, a folder of rater folders, the Gleason 2019 download, "
        "or a table with the columns image, rater and mask.",
    ),
]
Reference = Annotated[
    str | None,
    About("METHOD|RATER", "What to score against; by default staple for Gleason, else vote."),
]
ImageMpp = Annotated[
    float | None, About("MICRONS", "The microns per pixel of files that do not say.")
]
SplitChoice = Annotated[
    str | Path | None,
    About("FILE|none", "A table with the columns image and part; by default the data's own split."),
]
TissueSize = Annotated[
    int | None,
    About("PIXELS", "Reduce the report's tissue to this side; 0 leaves it out.", least=0),
]
Geojson = Annotated[bool, About("", "Also write the masks as polygons for QuPath.")]


@dataclass(frozen=True, kw_only=True)
class SkipOptions:
    skip_bad: Annotated[
        bool, About("", "Go on without unusable files, and list them in the results.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class ListingOptions:
    images: Annotated[str | Path | None, About("DIR", "Folder of the images.")] = None
    id_pattern: Annotated[
        str | None,
        About("REGEX", "Take the groups image, and optionally rater and class, from files' paths."),
    ] = None
    group: Annotated[
        str | None, About("COLUMN", "Table column of the patient or slide, or 'none'.")
    ] = None
    group_pattern: Annotated[
        str | None, About("REGEX", "Take each image's group from its name.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class RoleOptions:
    roles: Annotated[
        str | Path | Mapping[str, str] | None,
        About("FILE", "Each rater's role: reference, adjudicator, excluded, or a group."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(RoleOptions, ListingOptions, SkipOptions):
    classes: Annotated[str | Path | None, About("gleason|FILE", "What the mask values mean.")] = (
        None
    )
    ignore: Annotated[
        Iterable[int] | int, About("VALUE", "A mask value that casts no vote. May be repeated.")
    ] = ()
    background: Annotated[
        str | int | None,
        About("VALUE|NAME|none", "The class around what was drawn; by default it is worked out."),
    ] = None
    read_as: Annotated[
        Iterable[str] | str,
        About(
            "[RATER[/IMAGE]:]HOW",
            "Settle masks that have two readings: saved, objects, resampled, or pairs of values "
            "such as 1=2,2=1. May be repeated.",
        ),
    ] = ()
    unclosed: Annotated[
        str | None,
        About(
            "|".join(Unclosed),
            "Maps with unclosed contours: dropped in a Gleason study and kept in others.",
        ),
    ] = None
    repair: Annotated[bool, About("", "Close and fill unclosed contours.")] = False
    resize_masks: Annotated[bool, About("", "Scale masks that were saved at another size.")] = False
    decisions: Annotated[
        str | Path | None, About("FILE", "A reviewer's decisions, saved from the report.")
    ] = None


@dataclass(frozen=True)
class StudyRequest(ReadingOptions):
    path: StudySource


Names = str | Iterable[Any] | None  # a list, or one text with commas


@dataclass(frozen=True, kw_only=True)
class RatingOptions:
    """How a table of ratings is read."""

    scale: Annotated[str | None, About("SCALE", "Of ratings: nominal, ordinal or continuous.")] = (
        None
    )
    order: Annotated[Names, About("A,B,C", "Of ratings: the labels, from lowest to highest.")] = (
        None
    )
    missing: Annotated[Names, About("A,B", "Of ratings: cells that mean no rating.")] = None
    item_column: Annotated[
        Names, About("A,B", "Of ratings: the columns that together name an item, or 'none'.")
    ] = None
    label_column: Annotated[
        str | None, About("COLUMN", "Of ratings, a row each: the column that holds them.")
    ] = None
    skip_columns: Annotated[Names, About("A,B", "Of ratings: columns to leave out.")] = None


@dataclass(frozen=True, kw_only=True)
class FusionOptions:
    prefer: Annotated[str | None, About("RATER", "The rater whose class wins a tie.")] = None
    balance_weight: Annotated[float, About("C", "DSF's reward for scarce classes.", least=0)] = (
        BALANCE_WEIGHT
    )
    seed: Seed = 0

    @property
    def balances_background(self) -> bool:
        """Whether DSF treats the background as any other class, as its paper does."""
        return False


@dataclass(frozen=True, kw_only=True)
class GradingOptions:
    min_pattern_share: Annotated[
        float,
        About("SHARE", "Gleason patterns under this share of the image do not count for a grade."),
    ] = MIN_PATTERN_SHARE
    gleason_rule: Annotated[
        str, About("|".join(GleasonRule), "The specimen whose rule gives Gleason scores.")
    ] = GleasonRule.BIOPSY.value
