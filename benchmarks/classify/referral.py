"""Is the error rate that the user chose kept on held-out pictures, and at what cost?"""

import argparse

import numpy as np
from kather import DATA, header, row
from sklearn.metrics import roc_auc_score

from histoquorum.classification.dataset import load_dataset
from histoquorum.classification.extraction import make_extractor
from histoquorum.classification.folds import cross_validate, plan_folds
from histoquorum.classification.labels.labelled_images import read_labels
from histoquorum.classification.requests import FeatureOptions, Recipe
from histoquorum.metrics.referral import Referral

STUDIES = {
    "Kather, stratified": ("kather2016/labels.csv", "none"),
    "Kather, by slide": ("kather2016/labels.csv", "slide"),
    "Mitoses, by slide": ("mitoses/majority.csv", "slide"),
}
RATES = (0.02, 0.05, 0.1, 0.2)


def by_the_mean(confidence, folds, rate):
    """The rival rule: in each fold, keep as many as have a mean confidence of 1 - rate."""
    referred = np.ones(len(confidence), bool)
    for fold in np.unique(folds):
        own = np.flatnonzero(folds == fold)
        own = own[np.argsort(-confidence[own])]
        referred[own] = np.cumsum(1 - confidence[own]) > rate * np.arange(1, len(own) + 1)
    return referred


def cell(referred, wrong):
    kept = int((~referred).sum())
    error = f"{wrong[~referred].mean():.1%} of {kept:,}" if kept else "none kept"
    return f"{error} ({referred.mean():.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", default="paper")
    recipe = Recipe(parser.parse_args().features)
    extractors, areas = {name: make_extractor(name) for name in recipe.names}, []
    header("Data", "Rule", *(f"{rate:.0%}" for rate in RATES))
    for title, (table, group) in STUDIES.items():
        data = read_labels(DATA / table, group=group)
        dataset = load_dataset(data, recipe, extractors, FeatureOptions())
        result = cross_validate(
            dataset, recipe, plan_folds(dataset, 10, 0), options=FeatureOptions()
        )
        outcome, uncertainty = result.methods["experts"], result.uncertainty
        sure, wrong = outcome.confidence[:, 0], ~outcome.right[:, 0]
        row(title, "**ours**", *(cell(Referral(r).refers(sure, uncertainty), wrong) for r in RATES))
        row(title, "mean", *(cell(by_the_mean(sure, result.folds, r), wrong) for r in RATES))
        first, second = np.sort(outcome.probabilities, axis=1).T[:-3:-1]
        doubts = -sure, second - first, uncertainty
        areas.append([title, *(f"{roc_auc_score(wrong, doubt):.3f}" for doubt in doubts)])
    header("AUC for finding errors", "Confidence", "Lead over the second class", "Uncertainty")
    for cells in areas:
        row(*cells)


if __name__ == "__main__":
    main()
