"""Soft labels, weights and held-out predictions of the experts."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import roc_auc_score

from histoquorum.experts.classifier import GPExpertsClassifier
from histoquorum.experts.expert import leave_one_out, train_expert
from histoquorum.experts.kernel import Kernel
from histoquorum.experts.state import from_state, to_state


@pytest.fixture
def votes():
    """Rows, three classes' shares, and weights."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(120, 3))
    return rows, softmax(1.5 * rows, axis=1), rng.uniform(0.2, 4, 120)


def dense(points, labels, noises, unseen):
    process = GaussianProcessRegressor(RBF(0.5**0.5), alpha=noises, optimizer=None)
    mean, deviation = process.fit(points, labels).predict(unseen, return_std=True)
    return mean, deviation[:, 0] ** 2


def test_one_expert_is_the_dense_process_also_once_stored(votes):
    rows, shares, weights = votes
    fitted = GPExpertsClassifier(1, theta=1, noise=0.1).fit(rows, shares, sample_weight=weights)
    points, unseen = ((part - rows.mean(0)) / rows.std(0) / 3**0.5 for part in (rows, rows + 0.3))
    mean, variance = dense(points, shares - 1 / 3, 0.1 * weights.mean() / weights, unseen)
    for model in (fitted, from_state(*to_state(fitted))):
        opinions = model.ensemble_.opinions(unseen, map)
        assert opinions.scores[:, 0] == pytest.approx(mean + 1 / 3, abs=1e-6)
        assert opinions.variances[:, 0] == pytest.approx(variance, abs=1e-6)
        assert model.explain(rows).similar[:, 0].tolist() == list(range(120))


def test_weights_in_leaving_one_out_and_through_inducing_points(votes):
    rows, shares, weights = votes
    kernel, every = Kernel(1, 0.1), np.arange(120)
    exact = train_expert(kernel, rows, shares, weights, every, 200)
    found = leave_one_out(exact, kernel, rows, shares, every[:1])
    expected = dense(rows[1:], shares[1:], 0.1 / weights[1:], rows[:1])
    assert np.c_[found] == pytest.approx(np.c_[expected], abs=1e-6)

    cross = np.exp(-cdist(rows[:20], rows, "sqeuclidean"))
    system = (cross * weights) @ cross.T + 0.1 * (cross[:, :20] + np.diag(0.1 / weights[:20]))
    sparse = train_expert(kernel, rows, shares, weights, every, 20)
    assert sparse.alpha == pytest.approx(np.linalg.solve(system, cross * weights @ shares))


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_follow_the_shares_of_the_votes(votes, classes):
    rows, shares = votes[0], softmax(1.5 * votes[0][:, :classes], axis=1)
    soft, hard = (
        np.abs(GPExpertsClassifier().fit(rows, y).predict_proba(rows) - shares).mean()
        for y in (shares, shares.argmax(axis=1))
    )
    assert soft < 0.04 < hard


def test_light_rows_hardly_count_and_only_relative_weights_matter(votes):
    rows, y = votes[0], votes[0][:, 0] > 0
    wrong = np.arange(120) % 3 > 0
    first, second = (
        GPExpertsClassifier().fit(rows, y ^ wrong, sample_weight=np.where(wrong, 1e-3, 1) * scale)
        for scale in (1, 64)
    )
    assert first.score(rows, y) > 0.9
    assert first.predict_proba(rows) == pytest.approx(second.predict_proba(rows))


def test_bad_shares_and_weights_are_refused(votes):
    rows, shares, weights = votes
    with pytest.raises(ValueError, match="sum to 1"):
        GPExpertsClassifier().fit(rows, shares * 2)
    with pytest.raises(ValueError, match="not negative"):
        GPExpertsClassifier().fit(rows, shares, sample_weight=weights - 1)


def test_held_out_rows_are_not_predicted_from_their_group_or_their_copies():
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(4)
    centres, y = rng.normal(size=(60, 8))[groups], groups % 2

    def auc(rows, groups):
        found = GPExpertsClassifier().fit_held_out(rows, y, groups)
        return roc_auc_score(y[found.rows], found.probabilities[:, 1])

    alike = centres + rng.normal(size=(240, 8)) / 20
    assert auc(alike, None) > 0.99
    assert auc(alike, groups) < 0.7
    assert auc(centres, None) < 0.7


def test_features_that_gave_away_their_labels_are_not_calibrated_on():
    rng = np.random.default_rng(0)
    y, groups = rng.integers(2, size=2400), np.arange(2400) // 20
    learned = np.arange(2400) < 1000  # as an encoder's features are for its own training pictures
    X = (y + rng.normal(size=2400) * np.where(learned, 0.05, 0.8))[:, None]
    known, new = slice(1400), slice(1400, None)

    def overconfidence(fresh):
        model = GPExpertsClassifier()
        held_out = model.fit_held_out(X[known], y[known], groups[known], fresh=fresh)
        found = model.predict_proba(X[new])
        return held_out.rows, found.max(axis=1).mean() - (found.argmax(axis=1) == y[new]).mean()

    rows, gap = overconfidence(~learned[known])
    assert rows.tolist() == list(range(1000, 1400))
    assert abs(gap) < 0.05 < 0.1 < overconfidence(None)[1]


def test_other_sizes_share_the_kernel_and_one_expert_is_the_exact_process():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    model, one, three = GPExpertsClassifier().fit_sizes(X, y, None, [1, 3])
    assert [each.n_experts_ for each in (model, one, three)] == [5, 1, 3]
    np.testing.assert_array_equal(
        model.predict_proba(X), GPExpertsClassifier().fit(X, y).predict_proba(X)
    )
    exact = GPExpertsClassifier(1, theta=model.theta_, noise=model.noise_).fit(X, y)
    new = rng.normal(size=(50, 4))
    np.testing.assert_allclose(one.predict_uncertainty(new), exact.predict_uncertainty(new))
