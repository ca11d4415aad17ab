"""Accuracy and calibration on Kather 2016 beside a tuned SVM, M1 and M2, on the same folds."""

import argparse

import numpy as np
from kather import BEST, header, load, matrices, row, tuned_svm

from histoquorum.classification.extraction import REGIONS
from histoquorum.classification.folds import cross_validate, plan_folds, split
from histoquorum.classification.requests import FeatureOptions, Recipe
from histoquorum.metrics.classification import Outcome

TITLES = {
    "experts": "**Experts**",
    "paper_weights": "Experts, the paper's weights",
    "m1": "M1",
    "m2": "M2",
    "majority": "Majority class",
}


def compare(recipe: Recipe, by_slide: bool, *, baselines: bool) -> None:
    def show(method, features, accuracy, outcome):
        protocol = "by slide" if by_slide else "stratified"
        row(protocol, features, method, f"{accuracy:.2%}", f"{outcome.calibration_error():.3f}")

    dataset = load(recipe, by_slide=by_slide, also=("resnet18", REGIONS) if baselines else ())
    folds = plan_folds(dataset, 10, recipe.seed)
    rivals = ("m1", "m2", "paper_weights") if baselines else ()
    result = cross_validate(
        dataset, recipe, folds, rivals=rivals, m1_encoder="resnet18", options=FeatureOptions()
    )
    features = f"`{recipe.features}`" + (f", `--augment {recipe.augment}`" * bool(recipe.augment))
    majority = {} if by_slide else {"majority": result.methods["experts"].majority()}
    for name, outcome in (majority | result.methods).items():
        if baselines or name == "experts":
            own = {"m1": "ResNet-18", "m2": "regions", "majority": "none"}.get(name, features)
            show(TITLES[name], own, outcome.accuracy(), outcome)
    if recipe.augment:
        return
    predicted, probabilities = np.empty(len(dataset), int), np.empty(dataset.codes.shape)
    for fold in np.unique(folds):
        train, test = split(dataset, folds, fold)
        known, unseen = matrices(dataset, recipe, train, test)
        predicted[test], probabilities[test] = tuned_svm(known.X, known.y, known.groups, unseen)
    outcome = Outcome(dataset.codes, probabilities, exclusive=True)
    # The SVM's votes and its calibrated probabilities can disagree; it gets the better score.
    show(
        "Tuned RBF SVM", features, max(np.mean(predicted == dataset.y), outcome.accuracy()), outcome
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", default=["paper", "bow", BEST])
    parser.add_argument("--folds", nargs="+", choices=["stratified", "slide"])
    parser.add_argument("--augment", type=int, default=0, help="restained copies; experts only")
    options = parser.parse_args()
    header("Folds", "Features", "Method", "Accuracy", "Calibration error")
    for protocol in options.folds or ("stratified", "slide"):
        for features in options.features:
            baselines = features == "paper" and not options.augment
            recipe = Recipe(features, augment=options.augment)
            compare(recipe, protocol == "slide", baselines=baselines)


if __name__ == "__main__":
    main()
