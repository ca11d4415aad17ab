"""What smaller panels, drawn from the same raters, would have found."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.crowds.measurements import item_medians
from histoquorum.metrics.confusion import Scores
from histoquorum.metrics.reliability.ratings import Indices, Ratings

MAX_SIZE = 20
_MAX_PANELS, _MIN_PANELS = 200, 20
_MAX_WORK = 2_000_000  # ratings visited, over all panels
_ORDERS_FOR_MEAN = 20_000  # a standard error under 0.4 points, given 100 items or more


@dataclass(frozen=True)
class PanelSizes:
    """Each curve is (panels, sizes), for sizes from 1 up, on items that have that many raters."""

    items: int
    curves: dict[str, Scores]
    means: dict[str, Scores]  # over all possible panels, by size

    @property
    def panels(self) -> int:
        return len(next(iter(self.curves.values())))

    @property
    def sizes(self) -> Indices:
        return np.arange(1, next(iter(self.curves.values())).shape[1] + 1)


def panel_sizes(ratings: Ratings, seed: int = 0, items: int | None = None) -> PanelSizes | None:
    """Put the raters in a random order, and let each item have its first one, two, three...

    For classes: `unanimous`, the share of items with no dissent (as in the ONEST
    method), and `same_vote`, the share on which the panel votes as all the item's raters do. For
    measurements: `range`, from the lowest to the highest, and `median_shift` from that of all.
    With `items`, that many are sampled; otherwise as many as take little time.
    """
    counts = ratings.raters_per_item
    if counts.max(initial=0) < 2:
        return None
    size = min(int(np.median(counts[counts > 1])), MAX_SIZE)
    random, chosen = np.random.default_rng(seed), np.flatnonzero(counts >= size)
    cost = float(counts[chosen].mean()) * max(ratings.n_classes, size) / 2
    room = _MIN_PANELS * items if items else max(int(_MAX_WORK / cost), _MIN_PANELS)
    chosen = np.sort(random.permutation(chosen)[: room // _MIN_PANELS])
    part = ratings.keep(np.isin(ratings.items, chosen))
    readings = []  # for each panel: every item's values, in that panel's order
    for _ in range(min(room // len(chosen), _MAX_PANELS)):
        # One reading stands for a rater who repeated.
        turns = random.permutation(ratings.n_raters)[part.raters] + random.random(len(part)) / 2
        order = np.lexsort((turns, part.items))
        readings.append(part.values[order[np.diff(part.opinions[order], prepend=-1) != 0]])
    drawn = [_scores(values, counts[chosen], size, ratings.n_classes) for values in readings]
    curves = {name: np.array([each[name] for each in drawn]) for name in drawn[0]}

    # A few panels favour some raters by chance. So for the mean, each item has orders of its own.
    pooled = readings[: math.ceil(_ORDERS_FOR_MEAN / len(chosen))]
    lengths = np.tile(counts[chosen], len(pooled))
    order = np.argsort(np.arange(len(lengths)).repeat(lengths) + random.random(lengths.sum()) / 2)
    means = _scores(np.concatenate(pooled)[order], lengths, size, ratings.n_classes)
    return PanelSizes(len(chosen), curves, means)


def _scores(values: NDArray[Any], counts: Indices, size: int, n_classes: int) -> dict[str, Scores]:
    """Of the first `size` of each item's values."""
    panels = values[(np.cumsum(counts) - counts)[:, None] + np.arange(size)]
    if n_classes:
        return _of_classes(panels, values, counts, n_classes)
    return _of_measurements(panels, values, counts)


def _of_classes(panels: Indices, values: Indices, counts: Indices, side: int) -> dict[str, Scores]:
    cells = np.repeat(np.arange(len(counts)), counts) * side + values
    everybody = np.bincount(cells, minlength=len(counts) * side).reshape(-1, 1, side)
    votes = np.cumsum(panels[:, :, None] == np.arange(side), axis=1)
    leading, accepted = (v == v.max(axis=2, keepdims=True) for v in (votes, everybody))
    return {
        "unanimous": ((votes > 0).sum(axis=2) == 1).mean(axis=0),
        # A tie within the panel is settled by lot; any class tied among all raters is right.
        "same_vote": ((leading & accepted).sum(axis=2) / leading.sum(axis=2)).mean(axis=0),
    }


def _of_measurements(panels: Scores, values: Scores, counts: Indices) -> dict[str, Scores]:
    everybody = item_medians(values, counts)
    medians = [np.median(panels[:, : size + 1], axis=1) for size in range(panels.shape[1])]
    spans = np.maximum.accumulate(panels, axis=1) - np.minimum.accumulate(panels, axis=1)
    return {"range": spans.mean(axis=0), "median_shift": np.abs(medians - everybody).mean(axis=1)}
