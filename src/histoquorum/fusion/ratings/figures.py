"""The figures of a study of ratings."""

import numpy as np

from histoquorum.consensus.crowds.measurements import rater_means
from histoquorum.consensus.crowds.panel_size import PanelSizes
from histoquorum.fusion.ratings.agreement import TITLES, RatingScores
from histoquorum.fusion.ratings.wording import PAIRED_TITLES
from histoquorum.metrics.confusion import ratio
from histoquorum.report.figures import bland_altman, forest, panel_curves, stacked_shares

MAX_RATERS_SHOWN = 40
_MAX_LABELS_SHOWN = 20
_CURVES = {
    "same_vote": "The panel votes as all raters do",
    "unanimous": "All in the panel agree",
    "range": "Highest minus lowest rating",
    "median_shift": "Distance from the median of all raters",
}


def raters_shown(agreement: RatingScores) -> list[int]:
    """The voters with the most ratings, in the order of their names."""
    counts = np.bincount(agreement.ratings.raters)
    return sorted(sorted(agreement.table.voters, key=lambda r: -counts[r])[:MAX_RATERS_SHOWN])


def draw_figures(agreement: RatingScores, sizes: PanelSizes | None) -> dict[str, bytes]:
    table, ratings, shown = agreement.table, agreement.ratings, raters_shown(agreement)
    figures, names = {}, [table.raters[rater] for rater in shown]
    if agreement.lead:
        scores = {TITLES[n]: e for n, e in agreement.scores.items() if "average" not in n}
        figures["agreement"] = forest(scores, "Score and 95% interval", TITLES[agreement.lead.name])
    if agreement.shared_items:
        name = agreement.paired_score
        each = {table.raters[rater]: agreement.rest.scores[name][rater] for rater in shown}
        figures["raters"] = forest(
            each, f"{PAIRED_TITLES[name].capitalize()} with the other raters"
        )
    if 0 < len(table.labels) <= _MAX_LABELS_SHOWN:
        cells = ratings.raters * ratings.n_classes + ratings.values
        used = np.bincount(cells, ratings.weights, ratings.n_raters * ratings.n_classes)
        used = used.reshape(ratings.n_raters, -1)[shown]
        shares, labels = ratio(used, used.sum(axis=1, keepdims=True)), list(map(str, table.labels))
        figures["label_use"] = stacked_shares(
            names, labels, shares, "Share of the rater's items (%)"
        )
    if not table.labels and agreement.shared_items:
        figures["bland_altman"] = _differences(agreement)
    if sizes:
        title, scale = ("Items (%)", 100) if table.labels else ("Mean over items", 1)
        figures["panel_size"] = panel_curves(sizes, _CURVES, title, scale)
    return figures


def _differences(agreement: RatingScores) -> bytes:
    """Of two raters, or else of each rating from the mean of its item's other raters."""
    single = rater_means(agreement.ratings)
    single = single.keep(single.raters_per_item[single.items] > 1)
    counts = single.raters_per_item[single.items]
    totals = np.bincount(single.items, single.values)[single.items]
    means, gaps = totals / counts, single.values - (totals - single.values) / (counts - 1)
    if len(agreement.table.voters) > 2:
        return bland_altman(
            means, gaps, "Mean of the item's raters", "A rater minus the others' mean", sided=False
        )
    first, second = (agreement.table.raters[rater] for rater in agreement.table.voters)
    return bland_altman(means[::2], gaps[::2], "Mean of the two raters", f"{first} minus {second}")
