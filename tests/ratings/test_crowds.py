from dataclasses import replace

import numpy as np
import pytest
from rating_tables import graded, measured, simulated, with_repeats
from scipy.special import digamma

import histoquorum as hq
from histoquorum.consensus.crowds import models
from histoquorum.consensus.crowds.labels import UNRATED, RatingMethod, error_counts, fuse_classes
from histoquorum.consensus.crowds.measurements import fuse_measurements
from histoquorum.consensus.crowds.models import bayesian, dawid_skene
from histoquorum.consensus.crowds.panel_size import panel_sizes

N = np.nan


def crowd(seed, accuracies, items=600, classes=3):
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=(items, 1))
    guesses = random.integers(classes, size=(items, len(accuracies)))
    return truth[:, 0], np.where(random.random(guesses.shape) < accuracies, truth, guesses) * 1.0


def test_dawid_skene_equals_the_literal_algorithm_with_blanks_and_repeats():
    ratings = with_repeats(graded(simulated(0, raters=6, blanks=0.2)), [0, 0, 1, 2, 3, 4])
    counts = np.zeros((40, 5, 4))
    np.add.at(counts, (ratings.items, ratings.raters, ratings.values), 1)
    posteriors = counts.sum(axis=1) / counts.sum(axis=(1, 2))[:, None]
    for _ in range(15):
        errors = np.einsum("irj,ik->rjk", counts, posteriors)
        errors /= errors.sum(axis=1, keepdims=True)
        likely = (np.maximum(errors, 1e-10) ** counts[..., None]).prod(axis=(1, 2))
        posteriors = posteriors.mean(axis=0) * likely
        posteriors /= posteriors.sum(axis=1, keepdims=True)
    fit = dawid_skene(ratings, max_rounds=15, tolerance=0)
    assert (fit.rounds, fit.converged) == (15, False)
    assert np.allclose(fit.posteriors, posteriors)


@pytest.mark.parametrize("seed", range(4))
def test_the_vote_settles_ties_as_it_does_for_masks(seed):
    table = simulated(seed, items=200, noise=2, blanks=0.2)
    masks = np.nan_to_num(table, nan=-1).astype(int).T[:, None]
    found = fuse_classes(graded(table), RatingMethod.VOTE)
    assert found.tied.sum() > 20
    assert np.array_equal(found.labels, hq.majority_vote(masks, ignore=-1).labels[0])


def test_a_preferred_rater_wins_ties_only():
    ratings = graded(np.array([[0, 1, N], [1, 0, N], [0, 1, 1]]))
    assert fuse_classes(ratings, RatingMethod.VOTE, prefer=0).labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize("method", [RatingMethod.BAYES, RatingMethod.DAWID_SKENE])
def test_the_models_find_two_good_raters_among_five_poor_ones(method):
    truth, table = crowd(0, [0.9, 0.9] + [0.25] * 5)
    vote, model = (fuse_classes(graded(table), m).labels for m in (RatingMethod.VOTE, method))
    assert (model != truth).sum() < 0.7 * (vote != truth).sum()


@pytest.mark.parametrize("method", RatingMethod)
def test_the_order_of_items_and_raters_changes_nothing(method):
    table = crowd(1, [0.8, 0.6, 0.5, 0.4])[1]
    forward, backward = (fuse_classes(graded(t), method) for t in (table, table[::-1, ::-1]))
    assert np.array_equal(forward.labels, backward.labels[::-1])
    assert np.allclose(forward.probabilities, backward.probabilities[::-1])


@pytest.mark.parametrize("method", RatingMethod)
def test_unrated_items_unused_classes_and_huge_panels_give_sound_probabilities(method):
    table = crowd(2, [0.3] * 1500, items=8)[1]
    table[3] = N
    found = fuse_classes(replace(graded(table), n_classes=4, positions=None), method)
    assert found.labels[3] == UNRATED
    assert found.probabilities.sum(axis=1) == pytest.approx([1, 1, 1, 0, 1, 1, 1, 1])


def test_repeating_an_answer_gives_a_rater_no_more_say():
    table = crowd(3, [0.7] * 3)[1]
    thrice = with_repeats(graded(table[:, [0, 0, 0, 1, 2]]), [0, 0, 0, 1, 2])
    assert np.allclose(
        fuse_classes(thrice).probabilities, fuse_classes(graded(table)).probabilities
    )


def test_error_counts_have_the_consensus_in_their_rows():
    ratings = graded(np.array([[0, 1], [1, 1], [0, 0]]))
    assert error_counts(ratings, np.array([0, 1, UNRATED]))[1].tolist() == [[0, 1], [0, 1]]


def test_measurements_are_fused_by_the_median_of_each_raters_mean():
    table = np.array([[1, 3, 5, 90], [N, N, N, N], [N, N, 4, 6], [N, N, N, 7]])
    found = fuse_measurements(with_repeats(measured(table), [0, 0, 1, 2]))
    assert np.array_equal(found.median, [5, N, 5, 7], equal_nan=True)
    assert found.deviation[0] == pytest.approx(np.std([2, 5, 90], ddof=1))


def test_smaller_panels_follow_the_chances_of_drawing_the_dissenter():
    table = np.tile([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], (3, 1))
    grades = panel_sizes(graded(table))
    assert grades.means["unanimous"] == pytest.approx([1, 1 / 2, 1 / 4, 0], abs=0.03)
    assert grades.means["same_vote"] == pytest.approx([3 / 4, 3 / 4, 1, 1], abs=0.03)
    numbers = panel_sizes(measured(table))
    assert numbers.means["range"] == pytest.approx([0, 1 / 2, 3 / 4, 1], abs=0.03)
    assert numbers.means["median_shift"] == pytest.approx([1 / 4, 1 / 4, 0, 0], abs=0.03)
    # The means are sampled. But each rater dissents equally often, so every drawn panel is exact.
    assert np.allclose(grades.curves["unanimous"], [1, 1 / 2, 1 / 4, 0])
    assert np.allclose(grades.curves["same_vote"], [3 / 4, 3 / 4, 1, 1])
    assert np.allclose(numbers.curves["range"], [0, 1 / 2, 3 / 4, 1])
    assert np.allclose(numbers.curves["median_shift"], [1 / 4, 1 / 4, 0, 0])


@pytest.mark.parametrize("seed", range(3))
def test_panels_of_two_agree_as_often_as_all_pairs_do_however_unlike_the_raters(seed):
    table = np.tile([0.0, 0, 0, 1, 2], (8000, 1))  # three pairs of ten agree
    found = panel_sizes(graded(table), seed)
    assert found.panels < 30
    assert found.means["unanimous"][1] == pytest.approx(0.3, abs=0.01)


def test_the_shortcuts_for_large_tables_change_no_answer(monkeypatch):
    ratings = graded(crowd(0, np.linspace(0.2, 0.8, 20))[1])
    with monkeypatch.context() as patch:
        patch.setattr(models, "_exp_digamma", lambda x: np.exp(digamma(x)))
        exact = bayesian(ratings).posteriors
    monkeypatch.setattr(models, "_LARGE", 0)
    assert np.allclose(bayesian(ratings).posteriors, exact, atol=1e-3)
