import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from histoquorum.experts.baselines.models import bag_distances, m1, m2
from histoquorum.experts.baselines.relevance import fit_relevance
from histoquorum.metrics.classification import Outcome


def test_average_hausdorff_distance_by_hand():
    # From {0, 10} to {1, 2, 6} the nearest are 1 and 4 away; back, 1, 2 and 4.
    a, b = np.array([[[0.0], [10]]]), np.array([[[1.0], [2], [6]], [[0], [10], [10]]])
    assert bag_distances(a, b)[0] == pytest.approx([12 / 5, 0])


def test_relevance_machine_recovers_a_sparse_model():
    rng = np.random.default_rng(0)
    basis, truth = rng.normal(size=(3000, 30)), np.r_[2, -1.5, np.zeros(28)]
    weights = fit_relevance(basis, rng.random(3000) < expit(basis @ truth))
    assert weights == pytest.approx(truth, abs=0.2)
    assert np.count_nonzero(weights) < 15


def test_m2_finds_labels_carried_by_single_instances():
    rng = np.random.default_rng(0)
    bags, codes = rng.normal(size=(300, 4, 2)) / 3, rng.random((300, 3)) < [0.5, 0.3, 0]
    bags[codes[:, 0], 0, 0] += 4
    bags[codes[:, 1], 1, 1] += 4
    bags = np.array([rng.permutation(bag) for bag in bags])
    found = m2(bags[:200], codes[:200], bags[200:], exclusive=False, rng=rng)
    assert np.mean((found > 0.5) == codes[200:]) > 0.98


@pytest.mark.parametrize("exclusive", [True, False])
def test_m1_copes_with_a_label_missing_from_training(exclusive):
    rng = np.random.default_rng(0)
    codes = np.eye(3, dtype=bool)[rng.choice([0, 2], 200)]
    X = 4 * codes + rng.normal(size=(200, 3))
    found = m1(X[:150], codes[:150], X[150:], exclusive=exclusive, groups=None, rng=rng)
    assert np.array_equal(found > 0.5, codes[150:])


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    y, p = rng.choice(3, 200, p=[0.6, 0.3, 0.1]), rng.random((200, 3)).round(1)  # with ties
    single = Outcome(np.eye(3, dtype=bool)[y], p, exclusive=True)
    assert single.accuracy() == metrics.accuracy_score(y, p.argmax(1))
    assert single.balanced_accuracy() == pytest.approx(
        metrics.balanced_accuracy_score(y, p.argmax(1))
    )
    assert np.array_equal(single.class_matrix(), metrics.confusion_matrix(y, p.argmax(1)))
    truth = rng.random((200, 3)) < 0.3
    several = Outcome(truth, p, exclusive=False)
    assert several.accuracy() == pytest.approx(1 - metrics.hamming_loss(truth, p > 0.5))
    assert several.label_aucs() == pytest.approx(metrics.roc_auc_score(truth, p, average=None))
    matrices = metrics.multilabel_confusion_matrix(truth, p > 0.5)
    assert np.array_equal(several.label_matrices(), matrices)


def test_calibration_referral_and_mistakes_by_hand():
    sure = np.array([0.9, 0.9, 0.62, 0.62])
    outcome = Outcome(np.eye(2, dtype=bool)[[0, 1, 0, 0]], np.c_[sure, 1 - sure], exclusive=True)
    assert outcome.calibration_error() == pytest.approx((0.4 + 0.38) / 2)
    assert [outcome.mistakes(label).tolist() for label in (0, 1)] == [[], [1]]
    referred = outcome.accuracy_after_referral(np.array([0, 3, 1, 2]), np.array([0, 0.25]))
    assert referred.tolist() == [0.75, 1]
    assert outcome.one_vs_rest_by_fold(np.array([0, 0, 1, 1])).tolist() == [[0.5, 0.5], [1, 1]]
