import itertools

import numpy as np
import pytest
from sklearn import metrics
from studies import noisy_masks

import histoquorum as hq


def test_pairwise_scores_equal_scikit_learn_on_the_pixels_that_both_judged():
    masks = noisy_masks(0, raters=4)
    masks[1][:9] = 77
    agreement = hq.rater_agreement(masks, ignore=77)
    for a, b in itertools.permutations(range(4), 2):
        both = (masks[a] != 77) & (masks[b] != 77)
        x, y = masks[a][both], masks[b][both]
        assert agreement.kappa[a, b] == pytest.approx(metrics.cohen_kappa_score(x, y))
        assert agreement.dice[a, b] == pytest.approx(metrics.f1_score(x, y, average=None))


def test_fleiss_kappa_by_hand():
    # Agreeing pairs: 1, 1/3, 1/3 and 1, so 2/3; the classes are level, so chance is 1/2.
    masks = [np.array([row]) for row in ([0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 0, 1])]
    agreement = hq.rater_agreement(masks)
    assert agreement.observed == pytest.approx(2 / 3)
    assert agreement.fleiss_kappa == pytest.approx(1 / 3)


@pytest.mark.parametrize("raters", [2, 3, 6])
def test_each_rater_is_compared_with_the_vote_of_the_others(raters):
    masks = np.array(noisy_masks(1, raters=raters, noise=0.5)).reshape(raters, 1, -1)
    found = hq.rater_agreement(masks).confusion_with_others
    for rater in range(raters):
        others = np.delete(masks, rater, axis=0)[:, 0]
        tally = np.array([(others == k).sum(axis=0) for k in range(4)])
        leaders = tally == tally.max(axis=0)
        assert np.allclose(found[rater], leaders / leaders.sum(axis=0) @ np.eye(4)[masks[rater, 0]])


def test_agreement_is_undefined_not_perfect_without_anything_to_compare():
    assert np.isnan(hq.rater_agreement([np.eye(3, dtype=int)]).fleiss_kappa)
    assert np.isnan(hq.rater_agreement([np.zeros((2, 2), int)] * 2).kappa[0, 1])


@pytest.mark.parametrize(
    ("areas", "score", "group"),
    [
        ({0: 100}, "benign", 0),
        ({3: 10}, "3+3", 1),
        ({3: 97, 4: 3}, "3+4", 2),
        ({3: 30, 4: 70}, "4+3", 3),
        ({3: 5, 4: 95}, "4+3", 3),
        ({3: 4, 4: 96}, "4+4", 4),
        ({3: 50, 4: 50}, "4+3", 3),
        ({3: 60, 4: 39, 5: 1}, "3+5", 4),
        ({5: 60, 3: 37, 4: 3}, "5+3", 4),
        ({4: 60, 5: 40}, "4+5", 5),
        ({5: 1}, "5+5", 5),
    ],
)
def test_gleason_grade(areas, score, group):
    grade = hq.gleason_grade(areas)
    assert (grade.score, grade.group) == (score, group)


def test_patterns_under_the_minimum_area_are_dropped_first():
    assert hq.gleason_grade({3: 1000, 5: 9}, min_area=10).score == "3+3"
