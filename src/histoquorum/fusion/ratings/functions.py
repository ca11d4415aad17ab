"""Agreement and consensus of ratings in Python, with no files written."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from histoquorum.arguments import takes
from histoquorum.fusion.ratings.agreement import RatingScores
from histoquorum.fusion.ratings.command import HasTables
from histoquorum.fusion.ratings.consensus import fuse_table
from histoquorum.fusion.ratings.tables import agreement_metrics, agreement_tables
from histoquorum.fusion.ratings.wording import agreement_points, cautions
from histoquorum.fusion.requests import ConsensusRequest, RatingsRequest
from histoquorum.runs.output import without_nan
from histoquorum.study.listing.groups import Grouping
from histoquorum.study.ratings.table import RatingTable, read_rating_table


@dataclass(frozen=True, repr=False)
class RatingAgreement(HasTables):
    """`metrics` is as in metrics.json. Each table, such as `raters` or `pairs`, is a DataFrame."""

    metrics: dict[str, Any]
    summary: list[str]
    tables: dict[str, pd.DataFrame]

    def __repr__(self) -> str:
        return "\n".join(self.summary)


@takes(RatingsRequest)
def rating_agreement(request: RatingsRequest) -> RatingAgreement:
    """Kappa, alpha, AC1, ICC and repeatability of a table of ratings, with 95% intervals.

    Examples
    --------
    >>> grades = [[1, 1, 2], [2, 2, 2], [3, 3, None], [1, 2, 1]]  # items by raters
    >>> round(hq.rating_agreement(grades).metrics["percent_agreement"], 2)
    0.67
    """
    agreement = RatingScores(_read(request))
    summary = agreement_points(agreement) + cautions(agreement)
    metrics = without_nan(agreement_metrics(agreement))
    return RatingAgreement(metrics, summary, agreement_tables(agreement))


@takes(ConsensusRequest)
def rating_consensus(request: ConsensusRequest) -> pd.DataFrame:
    """One label for each item of a table of ratings, with the columns of labels.csv.

    Examples
    --------
    >>> said = {"Anna": ["gland", "stroma"], "Ben": ["gland", "stroma"], "Chen": ["gland", "gland"]}
    >>> hq.rating_consensus(said)["label"].tolist()
    ['gland', 'stroma']
    """
    table = _read(request)
    voters = table.ratings.of_raters(table.voters)
    return fuse_table(table, voters, request.method, request.prefer).frame


def _read(request: RatingsRequest) -> RatingTable:
    grouping = Grouping(request.group, request.group_pattern)
    return read_rating_table(
        request.ratings, request, grouping, roles=request.roles, reference=request.reference
    )
