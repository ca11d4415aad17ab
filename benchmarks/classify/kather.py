"""What the classification benchmarks share: the data, the folds and the SVM peer."""

import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_score
from sklearn.svm import SVC

from histoquorum.classification.dataset import Dataset, load_dataset
from histoquorum.classification.extraction import make_extractor
from histoquorum.classification.labels.labelled_images import read_labels
from histoquorum.classification.requests import FeatureOptions, Recipe

DATA = Path(__file__).resolve().parents[2].parent / "shared" / "data"
BEST = "paper+dinov2"


def load(recipe: Recipe, *, by_slide: bool = False, also: tuple[str, ...] = ()) -> Dataset:
    table = DATA / "kather2016" / "labels.csv"
    if not table.exists():
        sys.exit(f"This benchmark needs the Kather 2016 tiles and their table, {table}.")
    data = read_labels(table, group="slide" if by_slide else "none")
    return load_dataset(
        data,
        recipe,
        {name: make_extractor(name) for name in (*recipe.names, *also)},
        FeatureOptions(),
    )


def matrices(dataset: Dataset, recipe: Recipe, train, test):
    """A fold's training set, and its test rows in the same feature space."""
    known = dataset.training_set(train, recipe, FeatureOptions())
    return known, dataset.vectors(test, known)


def tuned_svm(X, y, groups, unseen):
    """An RBF SVM's classes, and its calibrated probabilities.

    The width and C are searched on three inner folds, of whole slides if there are any.
    Kernels are precomputed only to save time.
    """
    spread = X.var(axis=0).sum()
    inner, outer = (euclidean_distances(rows, X, squared=True) / spread for rows in (X, unseen))
    splitter = StratifiedKFold(3, shuffle=True, random_state=0) if groups is None else GroupKFold(3)
    folds = list(splitter.split(X, y, groups))
    scores = {}
    for gamma in (0.25, 0.5, 1, 2, 4):
        gram = np.exp(-gamma * inner).astype(float)
        for c in (1, 8, 64):
            svm = SVC(C=c, kernel="precomputed")
            scores[gamma, c] = cross_val_score(svm, gram, y, cv=folds).mean()
    gamma, c = max(scores, key=scores.get)
    gram, cross = (np.exp(-gamma * squared).astype(float) for squared in (inner, outer))
    # LIBSVM's pairwise probabilities are deprecated, but they are the SVM at its best: the
    # replacement, CalibratedClassifierCV, is less well calibrated here and flags new classes worse.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        svm = SVC(C=c, kernel="precomputed", probability=True, random_state=0).fit(gram, y)
        return svm.predict(cross), svm.predict_proba(cross)


def row(*cells) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))
