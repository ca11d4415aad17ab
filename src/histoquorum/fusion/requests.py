"""The arguments of `audit`, `fuse`, `simulate` and `demo`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, Union

from histoquorum.arguments import About
from histoquorum.choices import SimulatedForm
from histoquorum.runs.options import ClusterOptions, Out, RunOptions, Seed, WorkerOptions
from histoquorum.study.options import (
    AnyStudy,
    FusionOptions,
    Geojson,
    GradingOptions,
    ImageMpp,
    RatingOptions,
    ReadingOptions,
    RoleOptions,
    TissueSize,
)

if TYPE_CHECKING:
    from pandas import DataFrame

ReferenceRater = Annotated[str | None, About("RATER", "The rater to score the others against.")]


@dataclass(frozen=True)
class AuditRequest(RatingOptions, ReadingOptions, GradingOptions, WorkerOptions, ClusterOptions):
    """Find faulty annotations and measure agreement, in masks or in a table of ratings."""

    study: Annotated[
        Union[AnyStudy, "DataFrame"],
        About(
            "STUDY",
            "A folder of masks, or a table with the columns image, rater and mask. Or a table of "
            "ratings, with the columns item, rater and label, or with a column for each rater.",
        ),
    ]
    out: Out
    _: KW_ONLY
    reference: ReferenceRater = None
    tissue_size: TissueSize = None
    image_mpp: ImageMpp = None
    distances: Annotated[
        bool | None,
        About("", "Measure distances between borders. `audit` does, unless the study is large."),
    ] = None
    surface_tolerance: Annotated[
        float,
        About("DISTANCE", "For surface Dice: microns if the scale is known, else pixels.", least=0),
    ] = 2.0

    def given(self, names: Iterable[str]) -> list[str]:
        """As the command spells them, those of these options that differ from their defaults."""
        defaults = {each.name: each.default for each in fields(self)}
        # The command passes an empty list for a repeatable option that was not given.
        changed = (n for n in names if str(getattr(self, n)) not in (str(defaults[n]), "[]"))
        return [f"--{name.replace('_', '-')}" for name in changed]


@dataclass(frozen=True, kw_only=True)
class FuseRequest(FusionOptions, AuditRequest):
    """Audit a study, and make one mask for each image or one label for each rated item."""

    method: Annotated[
        str | None,
        About(
            "METHOD",
            "dsf, ssf, optimal, vote, staple, study-staple, simple or soft. By default dsf, or "
            "vote for one class on a background. Of ratings: bayes (the default), dawid-skene or "
            "vote.",
        ),
    ] = None
    reference: Annotated[
        str | None,
        About(
            "METHOD|RATER",
            "The rater to score the others against or, of masks, the method behind grades and "
            "scores: by default staple for Gleason, else vote.",
        ),
    ] = None
    posteriors: Annotated[bool, About("", "Also write STAPLE's class probabilities.")] = False
    disagreement: Annotated[bool, About("", "Also write maps of where raters differ.")] = False
    geojson: Geojson = False


@dataclass(frozen=True)
class RatingsRequest(RatingOptions, RoleOptions):
    ratings: Annotated[
        Any, About("", "A long or wide table, as a path or a DataFrame; or (items, raters) values.")
    ]
    _: KW_ONLY
    reference: ReferenceRater = None
    group: Annotated[str | None, About("", "The column of the patients, or 'none'.")] = None
    group_pattern: Annotated[str | None, About("", "Take each item's patient from its name.")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class ConsensusRequest(RatingsRequest):
    method: Annotated[str | None, About("", "bayes (the default), dawid-skene or vote.")] = None
    prefer: Annotated[str | None, About("", "The rater whose label wins a tie.")] = None


@dataclass(frozen=True)
class SimulateRequest(WorkerOptions):
    """Write a simulated Gleason-style study, a slide, or graded tiles."""

    out: Out
    _: KW_ONLY
    form: Annotated[
        str,
        About(
            "|".join(SimulatedForm),
            "Cores with six raters' masks; one slide of cores; or tiles with three raters' grades.",
        ),
    ] = SimulatedForm.CORES.value
    cores: Annotated[int, About("N", "The number of cores or, for tiles, of patients.")] = 24
    size: Annotated[int, About("PIXELS", "The side of each core.")] = 512
    seed: Seed = 0


@dataclass(frozen=True)
class DemoRequest(RunOptions):
    """Simulate a small study and fuse it."""

    out: Out = "histoquorum-demo"
    _: KW_ONLY
    seed: Seed = 0
