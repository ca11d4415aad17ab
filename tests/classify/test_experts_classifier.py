"""GPExpertsClassifier as its users meet it. All data here is simulated."""

import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.datasets import make_blobs, make_moons
from sklearn.utils.estimator_checks import parametrize_with_checks

from histoquorum.experts import training
from histoquorum.experts.classifier import GPExpertsClassifier, default_experts
from histoquorum.experts.state import from_state, to_state


@parametrize_with_checks([GPExpertsClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_approach_the_true_posterior(n_classes):
    centres = 1.6 * np.eye(4)[:n_classes]
    X, y = make_blobs(3000, centers=centres, random_state=0)
    truth = softmax(-cdist(X[2000:], centres, "sqeuclidean") / 2, axis=1)
    found = GPExpertsClassifier().fit(X[:2000], y[:2000]).predict_proba(X[2000:])
    assert np.abs(found - truth).mean() < 0.05
    assert found.max(axis=1).mean() == pytest.approx(truth.max(axis=1).mean(), abs=0.035)


def test_several_labels_including_one_that_never_occurs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    truth = np.c_[expit(3 * X[:, 0]), expit(3 * X[:, 1] - 3), np.zeros(1500)]
    y = rng.random(truth.shape) < truth
    model = GPExpertsClassifier().fit(X[:1000], y[:1000])
    assert np.abs(model.predict_proba(X[1000:]) - truth[1000:]).mean() < 0.04
    assert model.predict(X).dtype == bool


@pytest.mark.parametrize(
    "options", [{}, {"max_inducing": 40}, {"n_experts": 1}, {"n_experts": 15, "overlap": 0}]
)
def test_learns_a_curved_border(options):
    X, y = make_moons(900, noise=0.15, random_state=0)
    model = GPExpertsClassifier(**options).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.97
    assert max(len(expert.inducing) for expert in model.ensemble_.experts) <= model.max_inducing


def test_paper_weights_ask_everyone_almost_equally():
    X, y = make_moons(500, noise=0.15, random_state=0)
    paper = GPExpertsClassifier(5, weighting="paper").fit(X, y).explain(X).weights
    assert paper == pytest.approx(np.full((500, 5), 0.2), abs=0.04)
    assert GPExpertsClassifier(5).fit(X, y).explain(X).weights[:, 0].mean() > 0.65


def test_calibration_respects_groups():
    # Each group is a tight clump with a random label: easy within groups, a coin toss across.
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(120), 8)
    X = rng.normal(size=(120, 2))[groups] + rng.normal(size=(960, 2)) / 50
    y = rng.integers(2, size=120)[groups]
    confidence = [
        GPExpertsClassifier().fit(X[:640], y[:640], given).predict_proba(X[640:]).max(axis=1).mean()
        for given in (groups[:640], None)
    ]
    assert confidence[0] < 0.65 < 0.75 < confidence[1]


def test_explanation_and_uncertainty():
    X, y = make_blobs(400, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)
    model = GPExpertsClassifier(3, standardize=False).fit(X, np.array(["a", "b", "c"])[y])
    queries = np.array([[6, 0], [3, 0], [90, 90]])
    found = model.explain(queries, n_similar=4)
    assert found.labels[0] == "b"
    assert found.uncertainty[0] < 0.05 < found.uncertainty[1] < 1 < found.uncertainty[2]
    assert found.probabilities[2] == pytest.approx([1 / 3] * 3, abs=0.02)
    assert np.array_equal(found.similar, cdist(queries, X).argsort(axis=1)[:, :4])
    assert found.similar[0, 0] in model.ensemble_.experts[found.experts[0, 0]].inducing
    assert found.weights.sum(axis=1) == pytest.approx(1)
    assert np.array_equal(found.uncertainty, model.predict_uncertainty(queries))


def test_number_of_experts_grows_and_can_be_validated():
    assert [default_experts(n) for n in (10, 300, 2000, 10**6)] == [1, 3, 5, 2000]
    X, y = make_moons(600, noise=0.1, random_state=0)
    # Two inducing points cannot draw this border; twenty experts with two each can.
    model = GPExpertsClassifier([1, 20], max_inducing=2).fit(X, y)
    assert model.n_experts_ == 20
    assert model.validation_losses_[20] < model.validation_losses_[1]


LINE = np.arange(6.0)[:, None]
SIDES = [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        (np.repeat(LINE, 400, axis=0), np.repeat(SIDES, 400), {"n_experts": 9}),
        (np.repeat(LINE, 400, axis=0), np.repeat(SIDES, 400), {"max_inducing": 50}),
        (np.c_[LINE, np.full(6, 0.1)], SIDES, {}),
        (LINE + 100 * np.c_[SIDES], SIDES, {"n_experts": 2, "overlap": 0}),
        (LINE, SIDES, {"n_experts": 50}),
        (LINE + 1e6, SIDES, {}),
        (LINE[:2], [0, 1], {}),
        (LINE, [7] * 6, {}),
        (np.ones((6, 3)), [7] * 6, {"standardize": False}),
    ],
    ids=[
        "duplicates",
        "duplicate inducing points",
        "constant feature",
        "one-class clusters",
        "fewer rows than experts",
        "offset",
        "two rows",
        "one class",
        "all constant",
    ],
)
def test_survives_degenerate_data(X, y, options, dtype):
    model = GPExpertsClassifier(**options).fit(X.astype(dtype), y)
    assert np.array_equal(model.predict(X), y)
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_result_depends_on_neither_threads_nor_kept_factors_nor_saving(monkeypatch):
    X, y = make_blobs(700, centers=4, cluster_std=3, random_state=0)
    expected = GPExpertsClassifier(n_jobs=1).fit(X, y).predict_proba(X)
    monkeypatch.setattr(training, "_KEPT_FACTOR_BYTES", 0)
    model = GPExpertsClassifier(n_jobs=3).fit(X, y)
    values, arrays = to_state(model)
    assert all(expert.factor is None for expert in model.ensemble_.experts)
    assert np.array_equal(model.predict_proba(X), expected)
    restored = from_state(json.loads(json.dumps(values)), arrays)
    assert restored.predict_proba(X) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "option",
    [{"n_experts": 0}, {"n_experts": "many"}, {"weighting": "x"}, {"noise": 0}, {"overlap": 2}],
)
def test_bad_settings_are_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        GPExpertsClassifier(**option).fit(LINE, SIDES)


def test_float32_survives_tight_clumps_far_apart():
    # Rounding in distances once made this kernel matrix indefinite.
    rng = np.random.default_rng(0)
    y = np.arange(1800) % 2
    X = (rng.normal(size=(2, 200))[y] + rng.normal(size=(1800, 200)) / 1e4).astype(np.float32)
    assert GPExpertsClassifier(1, theta=0.05, noise=1e-3).fit(X, y).score(X, y) == 1
