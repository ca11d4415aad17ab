"""Is a tissue class that was left out of training flagged? AUC on a held-out third of Kather."""

import numpy as np
from kather import BEST, header, load, matrices, row, tuned_svm
from sklearn.metrics import roc_auc_score

from histoquorum.classification.dataset import make_experts
from histoquorum.classification.folds import plan_folds, split
from histoquorum.classification.requests import Recipe


def main() -> None:
    for features in ("paper", BEST):
        recipe = Recipe(features)
        dataset = load(recipe)
        train, test = split(dataset, plan_folds(dataset, 3, recipe.seed), 0)
        if features == "paper":
            header("Features", "Score", *(name[3:].lower() for name in dataset.data.labels), "Mean")
        areas = {}
        for left_out in range(len(dataset.data.labels)):
            known, unseen = matrices(dataset, recipe, train[dataset.y[train] != left_out], test)
            found = make_experts(recipe, len(known.X), None).fit(known.X, known.y).explain(unseen)
            doubts = {
                "**Experts' uncertainty**": found.uncertainty,
                "Experts' variance alone": found.variance,
                "SVM's confidence": -tuned_svm(known.X, known.y, None, unseen)[1].max(axis=1),
            }
            for name, doubt in doubts.items():
                areas.setdefault(name, []).append(roc_auc_score(dataset.y[test] == left_out, doubt))
        for name, own in areas.items():
            row(f"`{features}`", name, *(f"{area:.2f}" for area in own), f"{np.mean(own):.3f}")


if __name__ == "__main__":
    main()
