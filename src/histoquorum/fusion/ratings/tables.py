"""The tables and `metrics.json` of a study of ratings."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from histoquorum.consensus.crowds.labels import UNRATED, error_counts
from histoquorum.consensus.crowds.panel_size import PanelSizes
from histoquorum.fusion.ratings.agreement import TITLES, RatingScores
from histoquorum.fusion.ratings.consensus import TableConsensus
from histoquorum.metrics.confusion import ratio
from histoquorum.metrics.reliability.intervals import Estimate
from histoquorum.metrics.reliability.paired import PairedScores
from histoquorum.metrics.reliability.ratings import Indices
from histoquorum.study.ratings.table import RatingTable

MAX_SECOND_OPINIONS = 1000
_MAX_RATINGS_SHOWN = 12


def scores_as_json(scores: Mapping[str, Estimate]) -> dict[str, Any]:
    values = {name: float(each.value) for name, each in scores.items()}
    return values | {"intervals": {name: each.interval for name, each in scores.items()}}


def agreement_metrics(agreement: RatingScores) -> dict[str, Any]:
    table, lead = agreement.table, agreement.lead
    metrics = {
        "kind": "ratings",
        "items": len(table.items),
        "raters": len(table.voters),
        "ratings": len(agreement.ratings),
        "scale": table.scale.value,
        "labels": table.labels,
        "lead": lead and lead.name,
        **scores_as_json(agreement.scores),
        "interval_unit": table.unit,
        "interval_units": agreement.units,
    }
    if agreement.textbook_intervals:
        metrics["icc_f_intervals"] = agreement.textbook_intervals
    if agreement.groups:
        metrics["groups"] = {name: scores_as_json(own) for name, own in agreement.groups.items()}
        metrics["group_differences"] = [
            {"group": a, "minus": b, **scores_as_json({agreement.group_score: difference})}
            for (a, b), difference in agreement.group_differences.items()
        ]
    return metrics


def agreement_tables(agreement: RatingScores) -> dict[str, pd.DataFrame]:
    table, scores = agreement.table, agreement.scores
    rows = [(n, TITLES[n], *map(float, (e.value, e.low, e.high))) for n, e in scores.items()]
    tables = {
        "agreement": pd.DataFrame(rows, columns=["score", "title", "value", "low", "high"]),
        "raters": _raters(agreement),
        "columns": pd.DataFrame(table.columns, columns=["column", "read_as"]),
    }
    if agreement.pairs:
        names = combinations([table.raters[rater] for rater in table.voters], 2)
        pairs = pd.DataFrame(names, columns=["rater", "other_rater"])
        pairs = pairs.assign(**_paired("", agreement.pairs))
        tables["pairs"] = pairs[pairs["items"] > 0].reset_index(drop=True)
    if table.labels:
        votes = agreement.ratings.tally.sum(axis=0)
        shares = {"label": table.labels, "share": votes / votes.sum()}
        tables["categories"] = pd.DataFrame(shares | _columns("", {"kappa": agreement.of_classes}))
    if agreement.groups:
        sizes = {name: len(raters) for name, raters in table.roles.groups.items()}
        tables["groups"] = pd.DataFrame(
            {"group": name, "raters": sizes[name]}
            | {k: float(v) for k, v in _columns("", own).items()}
            for name, own in agreement.groups.items()
        )
    return tables


def _columns(prefix: str, scores: Mapping[str, Estimate]) -> dict[str, Any]:
    return {
        f"{prefix}{name}{end}": values
        for name, each in scores.items()
        for end, values in (("", each.value), ("_low", each.low), ("_high", each.high))
    }


def _paired(prefix: str, paired: PairedScores | None) -> dict[str, Any]:
    return {f"{prefix}items": paired.items, **_columns(prefix, paired.scores)} if paired else {}


def _raters(agreement: RatingScores) -> pd.DataFrame:
    table = agreement.table
    return pd.DataFrame(
        {
            "rater": table.raters,
            "role": [table.roles.label(rater) for rater in table.raters],
            "ratings": np.bincount(table.ratings.raters, minlength=len(table.raters)),
            **_paired("", agreement.rest),
            **_paired("repeat_", agreement.repeats),
            **_paired("reference_", agreement.reference),
        }
    )


def error_matrices(agreement: RatingScores, consensus: TableConsensus) -> dict[str, Indices]:
    """(raters, true class, class given), with the consensus as the truth, and the reference."""
    table = agreement.table
    # A consensus of two is the items on which they agree, against which nobody ever errs.
    truths = {} if consensus.two_sided else {"consensus": consensus.values}
    if table.roles.reference is not None:
        theirs = table.ratings.of_raters([table.raters.index(table.roles.reference)])
        # Where the reference's own readings differ, there is no truth.
        sure = theirs.tally.max(axis=1) > 1 - 1e-9
        truths["reference"] = np.where(sure, theirs.tally.argmax(axis=1), UNRATED)
    return {name: error_counts(agreement.ratings, truth) for name, truth in truths.items()}


def errors_table(table: RatingTable, matrices: Mapping[str, Indices]) -> pd.DataFrame:
    """A row for each rater and true label, with the share of each label that they gave."""
    parts = []
    for against, counts in matrices.items():
        raters, truths = np.nonzero(counts.sum(axis=2))
        rows = counts[raters, truths]
        shares = ratio(rows, rows.sum(axis=1, keepdims=True))
        columns = {
            "rater": np.array(table.raters, object)[raters],
            "against": against,
            "label": np.array(table.labels, object)[truths],
            "ratings": rows.sum(axis=1),
            **{f"said_{label}": shares[:, k] for k, label in enumerate(table.labels)},
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def second_opinions(agreement: RatingScores, consensus: TableConsensus) -> pd.DataFrame:
    """The items in most doubt, with what each rater said."""
    table, ratings = agreement.table, agreement.ratings
    order = np.argsort(-consensus.doubt.round(9), kind="stable")[:MAX_SECOND_OPINIONS]
    order = order[consensus.doubt[order] > 0]

    def said(start: int, stop: int) -> str:
        shown = range(start, min(stop, start + _MAX_RATINGS_SHOWN))
        values = (ratings.values[i] for i in shown)
        texts = (table.labels[x] if table.labels else f"{x:g}" for x in values)
        parts = [
            f"{table.raters[ratings.raters[i]]}: {t}" for i, t in zip(shown, texts, strict=True)
        ]
        return "; ".join(parts + [f"and {stop - shown.stop} more"] * (stop > shown.stop))

    spans = zip(*np.searchsorted(ratings.items, [order, order + 1]).tolist(), strict=True)
    kept = [
        name for name in consensus.frame if name in ("item", "label", "confidence", "sd", "raters")
    ]
    frame = consensus.frame[kept].iloc[order].reset_index(drop=True)
    return frame.assign(ratings=[said(*span) for span in spans])


def panel_table(sizes: PanelSizes) -> pd.DataFrame:
    """`_low` and `_high` hold 95% of the panels that were drawn."""
    curves = {
        name: Estimate(sizes.means[name], *np.percentile(values, [2.5, 97.5], axis=0))
        for name, values in sizes.curves.items()
    }
    return pd.DataFrame({"raters": sizes.sizes, "items": sizes.items, **_columns("", curves)})
