"""Cross-validation: every method on the same folds, with everything fitted inside each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from histoquorum.classification.dataset import Dataset, make_experts
from histoquorum.classification.extraction import REGIONS
from histoquorum.classification.labels.held_out import tested_part
from histoquorum.classification.requests import FeatureOptions, Recipe
from histoquorum.errors import InputError
from histoquorum.experts.arrays import Floats, Indices
from histoquorum.experts.baselines import models as baselines
from histoquorum.experts.classifier import PAPER_EXPERTS, GPExpertsClassifier
from histoquorum.experts.folds import assign_folds
from histoquorum.features.classic import COLOUR_BINS, SIFT_LENGTH
from histoquorum.features.space import block_scale
from histoquorum.metrics.classification import Outcome
from histoquorum.runs.parallel import Pool

_UNTESTED = -1  # in place of a fold


@dataclass(frozen=True)
class CrossValidation:
    """Each tested picture's prediction by models that were trained without its fold."""

    tested: Indices  # all the pictures, or a part of the user's own split
    folds: Indices
    methods: dict[str, Outcome]  # "experts", and any of "paper_weights", "m1", "m2"
    by_size: dict[int, Outcome]  # the experts again, for each K
    uncertainty: Floats
    fitted: list[dict[str, Any]]  # per fold: K, θ, the noise and any tuning


def plan_folds(dataset: Dataset, n_folds: int, seed: int) -> Indices:
    """Each picture's fold. The held-out part of the user's own split is the only one."""
    parts = [example.part for example in dataset.data.examples]
    if held_out := tested_part(parts):
        return np.where([part is held_out for part in parts], 0, _UNTESTED)
    used, folds = dataset.trainable, np.full(len(dataset), _UNTESTED)
    groups = dataset.groups
    if groups is None and 1 < len(set(dataset.contents[used])) < len(used):
        groups = dataset.contents  # or each fold that has a copy would lose it for training
    rng = np.random.default_rng(seed)
    folds[used] = assign_folds(
        dataset.y[used], None if groups is None else groups[used], n_folds, rng
    )
    if folds.max() < 1:
        raise InputError(
            f"Every picture has the same {dataset.data.grouped_by}, so none can be held out. "
            "Add more, or pass --group none to test on pictures from the same one."
        )
    return folds


def split(dataset: Dataset, folds: Indices, fold: int) -> tuple[Indices, Indices]:
    """Training and test pictures. A copy of a test file is never trained on."""
    test, train = np.flatnonzero(folds == fold), dataset.trainable
    train = train[~np.isin(dataset.contents[train], dataset.contents[test])]
    if len(train) < 2:
        raise InputError(f"{dataset.data.source} has too few different pictures to validate on.")
    return train, test


def cross_validate(
    dataset: Dataset,
    recipe: Recipe,
    folds: Indices,
    *,
    rivals: Sequence[str] = (),
    m1_encoder: str = "",
    sizes: Sequence[int] = (),
    options: FeatureOptions,
) -> CrossValidation:
    """Test the recipe, the `rivals` named in `CrossValidation.methods`, and each K in `sizes`."""
    codes, exclusive = dataset.codes, dataset.data.exclusive
    pool = Pool(options.workers, options.progress)
    methods = [*rivals, "experts"]
    keys: list[str | int] = [*methods, *sizes]
    found = {key: np.zeros(codes.shape) for key in keys}
    uncertainty = np.zeros(len(dataset))
    fitted: list[dict[str, Any]] = []
    shares = np.zeros(codes.shape)  # in the training part of each picture's fold
    n_folds, done = int(folds.max()) + 1, 0

    def record(key: str | int, test: Indices, probabilities: Floats, columns: Any) -> None:
        nonlocal done
        # A class that is missing from the training part keeps probability 0.
        found[key][np.ix_(test, columns)] = probabilities
        done += 1
        pool.report("Models", done, n_folds * len(found))

    pool.report("Models", 0, n_folds * len(found))
    for fold in range(n_folds):
        pictures, test = split(dataset, folds, fold)
        train = dataset.training_set(pictures, recipe, options)
        unseen = dataset.vectors(test, train)
        fitting = make_experts(recipe, len(train.X), pool.workers).fit_sizes(
            train.X, train.y, train.groups, sizes, fresh=train.fresh
        )
        model = next(fitting)
        for size, other in zip(sizes, fitting, strict=True):
            record(size, test, other.predict_proba(unseen), other.classes_)
        explanation = model.explain(unseen, n_similar=0)
        record("experts", test, explanation.probabilities, model.classes_)
        uncertainty[test], shares[test] = explanation.uncertainty, train.shares
        fitted.append({"experts": model.n_experts_, "theta": model.theta_, "noise": model.noise_})
        fitted[-1] |= {"tuned": train.tuned.record} if train.tuned else {}

        if "paper_weights" in rivals:  # with the fold's kernel, so that little else differs
            paper: GPExpertsClassifier = clone(model).set_params(
                theta=model.theta_, noise=model.noise_, n_experts=PAPER_EXPERTS, weighting="paper"
            )
            paper.fit_held_out(train.X, train.y, train.groups, fresh=train.fresh)
            record("paper_weights", test, paper.predict_proba(unseen), paper.classes_)

        every = np.arange(codes.shape[1])
        rng = np.random.default_rng([recipe.seed, fold])
        if "m1" in rivals:
            record("m1", test, _m1(dataset, train.pictures, test, m1_encoder, rng), every)
        if "m2" in rivals:
            record("m2", test, _m2(dataset, train.pictures, test, rng), every)

    tested = np.flatnonzero(folds != _UNTESTED)

    def outcome(key: str | int) -> Outcome:
        own = shares[tested] if recipe.balanced else None
        return Outcome(codes[tested], found[key][tested], exclusive, own)

    return CrossValidation(
        tested,
        folds[tested],
        {name: outcome(name) for name in methods},
        {size: outcome(size) for size in sizes},
        uncertainty[tested],
        fitted,
    )


def _m1(
    dataset: Dataset, train: Indices, test: Indices, encoder: str, rng: np.random.Generator
) -> Floats:
    known, unknown = (
        np.array([layers[-1] for layers in dataset.describe(part, [encoder])[encoder]])
        for part in (train, test)
    )
    groups = None if dataset.groups is None else dataset.groups[train]
    exclusive = dataset.data.exclusive
    return baselines.m1(
        known, dataset.codes[train], unknown, exclusive=exclusive, groups=groups, rng=rng
    )


def _m2(dataset: Dataset, train: Indices, test: Indices, rng: np.random.Generator) -> Floats:
    known, unknown = (
        np.array([arrays[0] for arrays in dataset.describe(part, [REGIONS])[REGIONS]])
        for part in (train, test)
    )
    # Colour and SIFT count equally in a region, as they do in a whole picture.
    spreads = [block_scale(block) for block in np.hsplit(np.concatenate(known), [COLOUR_BINS])]
    scales = np.repeat(np.array(spreads, np.float32), [COLOUR_BINS, SIFT_LENGTH])
    exclusive = dataset.data.exclusive
    return baselines.m2(
        known / scales, dataset.codes[train], unknown / scales, exclusive=exclusive, rng=rng
    )
