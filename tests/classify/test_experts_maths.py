"""The parts of the experts, against scikit-learn, finite differences and cases worked by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from histoquorum.experts.allocation import allocate
from histoquorum.experts.calibration import sigmoid_loss, softmax_loss
from histoquorum.experts.cholesky import factorise, inverse_diagonal, solve
from histoquorum.experts.expert import leave_one_out, train_expert
from histoquorum.experts.folds import assign_folds
from histoquorum.experts.holdout import plan_holdout
from histoquorum.experts.kernel import Kernel, fit_kernel, negative_log_evidence
from histoquorum.experts.labels import encode
from histoquorum.experts.weighting import Opinions, Weighting

KERNEL = Kernel(theta=1.3, noise=0.1)
ONES = np.ones(80)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def wave(rng):
    points = rng.normal(size=(80, 2))
    return points, np.sin(2 * points) + rng.normal(size=(80, 2)) / 5


def oracle(points, labels, unseen):
    process = GaussianProcessRegressor(RBF(KERNEL.theta / 2**0.5), alpha=0.1, optimizer=None)
    mean, deviation = process.fit(points, labels).predict(unseen, return_std=True)
    return mean, deviation[:, 0] ** 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 7])
def test_cholesky_matches_numpy(rng, dtype, size):
    root, right = rng.normal(size=(size, size)), rng.normal(size=(size, 3))
    inverse = np.linalg.inv(root @ root.T + 0.5 * np.eye(size))
    factor = factorise((root @ root.T).astype(dtype), 0.5)
    assert solve(factor, right) == pytest.approx(inverse @ right, abs=1e-4)
    assert inverse_diagonal(factor) == pytest.approx(np.diag(inverse), abs=1e-4)


def test_failed_cholesky_names_the_remedy():
    with pytest.raises(np.linalg.LinAlgError, match="Raise `noise`"):
        factorise(np.array([[1.0, 2], [2, 1]]), 0.1)


def test_exact_expert_is_scikit_learns_process(wave):
    points, labels = wave
    expert = train_expert(KERNEL, points, labels, ONES, np.arange(60), 100)
    found = expert.predict(KERNEL, points, points, np.arange(60, 80))
    for ours, theirs in zip(found, oracle(points[:60], labels[:60], points[60:]), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-6)


def test_leave_one_out_equals_retraining(wave):
    points, labels = wave
    members, chosen = np.arange(60)[::-1], np.array([3, 41, 70])
    expert = train_expert(KERNEL, points, labels, ONES, members, 100)
    means, variances = leave_one_out(expert, KERNEL, points, labels, chosen)
    for row, mean, variance in zip(chosen, means, variances, strict=True):
        rest = members[members != row]
        expected = oracle(points[rest], labels[rest], points[[row]])
        assert [*mean, variance] == pytest.approx([*expected[0][0], *expected[1]], abs=1e-6)


def test_inducing_points_give_the_subset_of_regressors_mean(wave):
    points, labels = wave
    cross = np.exp(-cdist(points[:20], points, "sqeuclidean") / 1.3**2)
    system = cross @ cross.T + 0.1 * (cross[:, :20] + 0.1 * np.eye(20))
    expert = train_expert(KERNEL, points, labels, ONES, np.arange(80), 20)
    mean, _ = expert.predict(KERNEL, points, points, np.arange(80))
    assert len(expert.inducing) == 20
    assert mean == pytest.approx(cross.T @ np.linalg.solve(system, cross @ labels), abs=1e-6)


def test_fitted_kernel_is_scikit_learns_optimum(wave):
    kernel = ConstantKernel() * RBF() + WhiteKernel()
    signal, length, noise = np.exp(GaussianProcessRegressor(kernel).fit(*wave).kernel_.theta)
    fitted = fit_kernel([wave], None, None)
    assert fitted.theta == pytest.approx(length * 2**0.5, rel=0.03)
    assert fitted.noise == pytest.approx(noise / signal, rel=0.1)
    assert fit_kernel([wave], 0.4, None).theta == pytest.approx(0.4)


def test_repeated_rows_do_not_change_the_kernel(wave):
    twice = fit_kernel([tuple(np.vstack([part, part]) for part in wave)], None, None)
    assert twice.noise == pytest.approx(fit_kernel([wave], None, None).noise, rel=1e-3)


def test_gradients_match_finite_differences(wave, rng):
    points, labels = wave
    scores, codes = rng.random((30, 3)), np.eye(3, dtype=bool)[rng.integers(3, size=30)]
    codes, w = 0.7 * codes + 0.1, rng.uniform(0.2, 3, 30)
    blocks = [(cdist(points[part], points[part]) ** 2, labels[part]) for part in np.s_[:30, 30:]]
    for loss, at, data in (
        (negative_log_evidence, [0.2, -1.5], (blocks,)),
        (softmax_loss, [3.0, 1.2, 0.3], (scores, codes, w, rng.normal(size=(30, 3)))),
        (sigmoid_loss, [3.0, -0.4], (scores[:, 0], codes[:, 0], w)),
    ):
        numeric = approx_fprime(at, lambda x, loss=loss, data=data: loss(x, *data)[0], 1e-7)
        assert loss(np.array(at), *data)[1] == pytest.approx(numeric, abs=1e-4)


OPINIONS = Opinions(
    experts=np.array([[0, 1]]),
    distances=np.array([[0.0, np.log(3)]]),
    scores=np.array([[[1.0], [0.0]]]),
    variances=np.array([[0.1, 0.3]]),
)


def test_default_weights_favour_the_surer_and_better_expert():
    # 0.9 / 0.2² against 0.6 / 0.4² is 22.5 against 3.75.
    weighting = Weighting(np.array([0.9, 0.6]), variance_power=2, accuracy_power=1)
    assert weighting.weights(OPINIONS, 0.1)[0] == pytest.approx([6 / 7, 1 / 7])
    assert weighting.mix(OPINIONS, 0.1)[0] == pytest.approx([6 / 7])


def test_paper_weights_follow_equations_2_and_4():
    # Eq. 2 gives 1/2 and 3/4, and 1/Δ(x, y) = 1/s(x) + 1/s(y) = 2 + eˣ + eʸ.
    deltas = 1 / (2 + np.exp([0.5, 0.75]) + np.exp([0.9, 0.6]))
    weights = Weighting(np.array([0.9, 0.6]), paper=True).weights(OPINIONS, 0.1)[0]
    assert weights == pytest.approx(deltas / deltas.sum())
    assert weights[0] < weights[1]  # the nearer and better expert counts less


def test_rows_go_to_their_nearest_centroid_and_border_rows_to_two(rng):
    points = np.r_[rng.normal(-5, 0.3, 49), -1, 1, rng.normal(5, 0.3, 49)][:, None]
    centroids, members = allocate(points, 2, overlap=0.02, tolerance=0, rng=rng)
    assert sorted(centroids[:, 0]) == pytest.approx([points[:50].mean(), points[50:].mean()])
    assert sorted(map(sorted, members)) == [list(range(51)), list(range(49, 100))]


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=60),
    st.integers(2, 6),
)
def test_folds_keep_groups_whole_and_spread_classes(rows, n_folds):
    y, groups = np.array(rows).T
    grouped = assign_folds(y, groups, n_folds, np.random.default_rng(0))
    assert set(grouped) == set(range(min(n_folds, len(set(groups)))))
    assert len(set(zip(groups, grouped, strict=True))) == len(set(groups))
    plain = assign_folds(y, None, n_folds, np.random.default_rng(0))
    assert all(np.ptp(np.bincount(plain[y == c], minlength=n_folds)) <= 1 for c in set(y))


def test_a_class_from_one_group_is_not_calibrated_on(rng):
    y, groups = np.array([0, 1, 0, 1, 0, 2, 2]), np.array([0, 0, 1, 1, 2, 2, 2])
    targets, every = encode(y, 3, np.ones(7)), np.arange(7)
    assert plan_holdout(targets, groups, every, rng).rows.tolist() == [0, 1, 2, 3, 4]
    assert not plan_holdout(targets, y, every, rng).by_group
