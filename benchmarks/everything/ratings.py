"""Ratings: 200, 2,000 and 20,000 items, each with five ratings by twelve raters."""

import pandas as pd
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa
from timing import fresh, row, script, seconds

import histoquorum as hq

crowd = script("ratings/speed.py").crowd


def kappa_alone(path):
    def work():
        wide = pd.read_csv(path).sort_values("item")["label"].to_numpy().reshape(-1, 5)
        return fleiss_kappa(aggregate_raters(wide)[0])

    return seconds(work)


def dawid_skene(path):
    from crowdkit.aggregation import DawidSkene

    names = {"item": "task", "rater": "worker"}
    return seconds(lambda: DawidSkene().fit_predict(pd.read_csv(path).rename(columns=names)))


def measure(folder):
    tables = [folder / f"{items}.csv" for items in (200, 2000, 20_000)]
    for path in tables:
        crowd(int(path.stem), raters=12).to_csv(path, index=False)
    kappa = "statsmodels' kappa, with no interval", kappa_alone, tables
    consensus = "crowd-kit's Dawid–Skene", dawid_skene, tables
    row("`rating_agreement`", hq.rating_agreement, *kappa)
    row("`rating_consensus`", hq.rating_consensus, *consensus)
    for name, peer in ("audit", kappa), ("fuse", consensus):
        row(
            f"`{name}`, ratings",
            lambda path, name=name: getattr(hq, name)(path, fresh(folder)),
            *peer,
            lambda path, name=name: [name, path, "--out", fresh(folder)],
        )
