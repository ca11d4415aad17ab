"""Simulated ratings, as (items, raters) arrays with NaN for a blank."""

from dataclasses import replace

import numpy as np

from histoquorum.metrics.reliability.ratings import Ratings


def simulated(seed, items=40, raters=4, classes=4, blanks=0.0, noise=0.6):
    """Grades from 0, or measurements if `classes` is 0."""
    random = np.random.default_rng(seed)
    table = random.normal(size=(items, 1)) + np.linspace(-0.3, 0.3, raters)
    table += noise * random.normal(size=table.shape)
    if classes:
        table = np.digitize(table, np.linspace(-1, 1, classes + 1)[1:-1]).astype(float)
    return np.where(random.random(table.shape) < blanks, np.nan, table)


def measured(table, clusters=None):
    """`clusters` names each item's patient."""
    values = np.asarray(table, np.float64)
    items, raters = np.nonzero(~np.isnan(values))
    names = np.arange(len(values)) if clusters is None else np.asarray(clusters)
    index = np.unique(names, return_inverse=True)[1]
    return Ratings(items, raters, values[items, raters], index, values.shape[1])


def graded(table, ordered=True, clusters=None):
    ratings, classes = measured(table, clusters), int(np.nanmax(table)) + 1
    positions = np.arange(classes, dtype=float) if ordered else None
    return replace(
        ratings, values=ratings.values.astype(int), n_classes=classes, positions=positions
    )


def with_repeats(ratings, rater_of_column):
    """Columns that stand for the same rater become that rater's repeated readings."""
    raters = np.array(rater_of_column)[ratings.raters]
    return replace(ratings, raters=raters, n_raters=max(rater_of_column) + 1)
