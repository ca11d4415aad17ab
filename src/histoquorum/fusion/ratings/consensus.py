"""The consensus of a table of ratings, after the adjudicators have had their say."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histoquorum.consensus.crowds.labels import UNRATED, RatingMethod, fuse_classes
from histoquorum.consensus.crowds.measurements import fuse_measurements
from histoquorum.errors import InputError
from histoquorum.metrics.reliability.intervals import Estimate
from histoquorum.metrics.reliability.paired import with_one
from histoquorum.metrics.reliability.ratings import Ratings
from histoquorum.study.ratings.scales import Scale
from histoquorum.study.ratings.table import RatingTable
from histoquorum.study.roles import Role, find_rater

MEDIAN = "median"
OPEN = "no consensus"


@dataclass(frozen=True)
class TableConsensus:
    method: str
    values: NDArray[Any]  # per item: a class index or UNRATED; or a measurement or NaN
    known: NDArray[np.bool_]
    doubt: NDArray[np.float64]  # higher where another opinion is worth more; 0 for none
    frame: pd.DataFrame  # as in labels.csv
    rounds: int = 0
    converged: bool = True
    preferring: bool = False  # one rater wins ties
    two_sided: bool = False  # nothing shows which rater errs
    overruled: int = 0  # items for which the method chose a label that did not have the most votes

    def count(self, decided_by: str) -> int:
        return int((self.frame["decided_by"] == decided_by).sum())


def fuse_table(
    table: RatingTable, voters: Ratings, method: str | None = None, prefer: str | None = None
) -> TableConsensus:
    """`voters` are the table's ratings by those who vote."""
    adjudicators = [table.raters.index(name) for name in table.roles.having(Role.ADJUDICATOR)]
    rulings = table.ratings.keep(np.isin(table.ratings.raters, adjudicators))
    differ = (np.diff(rulings.items) == 0) & (np.diff(rulings.values) != 0)
    if differ.any():
        raise InputError(
            f"In {table.source}, {table.items[rulings.items[np.argmax(differ)]]!r} is adjudicated "
            "twice, with different ratings. Keep one of them."
        )
    if table.scale is not Scale.CONTINUOUS:
        return _of_classes(table, voters, rulings, method, prefer)
    if prefer is not None or (method or MEDIAN).casefold() != MEDIAN:
        raise InputError(
            f"The ratings in {table.source} are read as measurements, whose consensus is the "
            "median. Leave out --method and --prefer, or give --scale ordinal or nominal."
        )
    return _of_measurements(table, voters, rulings)


def _of_classes(
    table: RatingTable, voters: Ratings, rulings: Ratings, method: str | None, prefer: str | None
) -> TableConsensus:
    name = (method or RatingMethod.BAYES).casefold().replace("_", "-")
    if name not in list(RatingMethod):
        raise InputError(
            f"--method {method} does not fuse a table of ratings. Give one of: "
            f"{', '.join(RatingMethod)}."
        )
    names = [table.raters[rater] for rater in table.voters]
    preferred = table.raters.index(find_rater(prefer, names, "--prefer names")) if prefer else None
    fused = fuse_classes(voters, RatingMethod(name), preferred)
    labels, probabilities = fused.labels, fused.probabilities
    name = RatingMethod.VOTE.value if fused.two_sided else name
    undecided = fused.tied & fused.two_sided & (voters.raters_per_item == 2)
    undecided[rulings.items] = False
    if preferred is not None:
        undecided[voters.items[voters.raters == preferred]] = False
    labels[undecided], labels[rulings.items] = UNRATED, rulings.values
    probabilities[rulings.items] = np.eye(len(table.labels))[rulings.values]
    known = labels != UNRATED
    probabilities[~known & ~undecided] = np.nan
    decided = _decided_by(name, known, rulings)
    decided[fused.tied & (decided == name)] = "tie rule"
    decided[undecided] = OPEN
    confidence = probabilities.round(6, out=probabilities).max(axis=1)
    columns = {
        "item": table.items,
        "label": pd.array(table.labels).take(labels, allow_fill=True),
        "confidence": confidence,
        **{f"p_{label}": probabilities[:, k] for k, label in enumerate(table.labels)},
        "raters": voters.raters_per_item,
        "decided_by": decided,
        **_groups(table),
    }
    # The chance that the label is wrong, had the item also one vote for each side. So an item
    # with few ratings is in doubt even where they agree.
    counts, most = voters.raters_per_item, voters.tally.max(axis=1)
    doubt = (counts * (1 - np.nan_to_num(confidence)) + 1) / (counts + 2)
    doubt[(counts > 1) & (most > counts - 1e-9)] = doubt[rulings.items] = 0
    chosen = np.flatnonzero(known & (decided != "adjudicator"))
    fewer = voters.tally[chosen, labels[chosen]] < most[chosen] - 1e-9
    return TableConsensus(
        name,
        labels,
        known,
        doubt,
        pd.DataFrame(columns),
        rounds=fused.rounds,
        converged=fused.converged,
        preferring=bool(prefer),
        two_sided=fused.two_sided,
        overruled=int(fewer.sum()),
    )


def _of_measurements(table: RatingTable, voters: Ratings, rulings: Ratings) -> TableConsensus:
    fused, counts = fuse_measurements(voters), voters.raters_per_item
    values = fused.median
    values[rulings.items] = rulings.values
    known = ~np.isnan(values)
    # The standard error of the item's mean. A lone rating is taken to be as unsure as is usual.
    usual = np.sqrt(np.nanmean(fused.deviation**2)) if (counts > 1).any() else 1.0
    doubt = np.nan_to_num(fused.deviation, nan=usual) / np.sqrt(np.maximum(counts, 1))
    doubt[rulings.items] = 0
    columns = {"item": table.items, "label": values, "mean": fused.mean, "sd": fused.deviation}
    columns |= {"raters": counts, "decided_by": _decided_by(MEDIAN, known, rulings)}
    columns |= _groups(table)
    return TableConsensus(MEDIAN, values, known, doubt, pd.DataFrame(columns))


def _groups(table: RatingTable) -> dict[str, Any]:
    """Kept beside the labels, so that a classifier trained on them keeps patients apart."""
    groups = table.groups
    return {groups.header: np.array(groups.texts, object)[groups.codes]} if groups else {}


def _decided_by(method: str, known: NDArray[np.bool_], rulings: Ratings) -> NDArray[Any]:
    decided = np.array(["no votes", method], object)[known.astype(int)]
    decided[rulings.items] = Role.ADJUDICATOR.value
    return decided


def against_reference(
    table: RatingTable, consensus: TableConsensus
) -> tuple[int, dict[str, Estimate]]:
    """On how many items the consensus meets the reference, and its scores there."""
    theirs = table.ratings.of_raters([table.raters.index(table.roles.reference or "")])
    ours = np.flatnonzero(consensus.known)
    order = np.argsort(items := np.concatenate([ours, theirs.items]), kind="stable")
    both = replace(
        theirs,
        items=items[order],
        raters=(order >= len(ours)).astype(np.int64),
        values=np.concatenate([consensus.values[ours], theirs.values])[order],
        n_raters=2,
        rounds=None,
    )
    paired = with_one(both, 1, [0])
    return int(paired.items[0]), {name: each[0] for name, each in paired.scores.items()}
