"""How often the 95% intervals hold the true value, in simulated studies with clustered patients.

python benchmarks/ratings/intervals.py [STUDIES]
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from histoquorum.metrics.reliability.icc import icc_scores
from histoquorum.metrics.reliability.paired import with_one
from histoquorum.metrics.reliability.panel import panel_scores
from histoquorum.metrics.reliability.ratings import Ratings

RATERS = 4
SHOWN = ("percent_agreement", "kappa", "weighted_kappa", "fleiss_kappa", "krippendorff_alpha")
SHOWN += ("gwet_ac1", "gwet_ac2", "icc")
KINDS = {  # where the grades are cut, the raters' noise, and the share of blanks
    "four grades": ([-0.7, 0, 0.8], 0.5, 0),
    "four grades, poor raters, blanks": ([-0.7, 0, 0.8], 1.2, 0.25),
    "a rare label": ([1.0], 0.4, 0),
    "four grades, 96% agreement": ([-0.7, 0, 0.8], 0.03, 0),
    "two labels, 99% agreement": ([0], 0.02, 0),
    "measurements": (None, 0.5, 0),
    "measurements, ICC 0.99": (None, 0.07, 0),
    "skewed measurements": (None, 0.4, 0),
}


def study(random, kind, patients):
    """A patient's items share their grade in part, their difficulty, and each rater's error."""
    cuts, noise, blanks = KINDS[kind]
    sizes = 1 + random.poisson(random.gamma(3, 5 / 3, patients))  # six on average
    patient = np.repeat(np.arange(patients), sizes)
    truth = 0.7 * (random.normal(size=patients)[patient] + random.normal(size=len(patient)))
    difficulty = np.exp(0.3 * random.normal(size=(patients, 1)))[patient]
    errors = difficulty * random.normal(size=(len(patient), RATERS))
    errors += 0.5 * random.normal(size=(patients, RATERS))[patient] + np.linspace(-0.4, 0.4, RATERS)
    table = truth[:, None] + noise * errors
    table[random.random(table.shape) < blanks] = np.nan
    items, raters = np.nonzero(~np.isnan(table))
    values = np.exp(table / 2) if "skewed" in kind else table
    ratings = Ratings(items, raters, values[items, raters], patient, RATERS)
    if cuts is None:
        return ratings
    grades, positions = np.digitize(ratings.values, cuts), np.arange(len(cuts) + 1.0)
    return replace(ratings, values=grades, n_classes=len(positions), positions=positions)


def scores(ratings):
    pair = {name: each[1] for name, each in with_one(ratings, 0, [1]).scores.items()}
    found = pair | panel_scores(ratings) | icc_scores(ratings)
    return {name: found[name] for name in SHOWN if name in found}


def coverage(random, kind, patients, truth, studies):
    """Of the studies that gave an interval."""
    drawn = [scores(study(random, kind, patients)) for _ in range(studies)]
    return {
        name: np.mean(
            [s[name].low <= true.value <= s[name].high for s in drawn if s[name].interval]
        )
        for name, true in truth.items()
    }


if __name__ == "__main__":
    random, studies, rows = (
        np.random.default_rng(2028),
        int(sys.argv[1]) if sys.argv[1:] else 1000,
        {},
    )
    for kind in KINDS:
        truth = scores(study(random, kind, 100_000))
        for patients in (5, 10, 30, 100):
            rows[kind, patients] = coverage(random, kind, patients, truth, studies)
    print((100 * pd.DataFrame(rows).T).round(1).to_string(na_rep=""))
