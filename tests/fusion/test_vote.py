import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from studies import noisy_masks

import histoquorum as hq
from histoquorum.consensus.table import tabulate

stacks = arrays(
    np.uint8,
    st.tuples(st.integers(1, 6), st.integers(1, 5), st.integers(1, 9)),
    elements=st.sampled_from([0, 1, 2, 254, 255]),
)


def rows(*labels):
    return [np.array([row]) for row in labels]


@pytest.mark.parametrize(
    "options",
    [
        {"raters": 2},
        {"raters": 6},
        {"raters": 4, "shape": (7, 20, 30)},
        {"raters": 30, "classes": 20, "shape": (700, 801), "noise": 0.55, "block": 1},
        {"raters": 6, "classes": 9, "shape": (900, 700), "noise": 0.15, "block": 1},
        {"raters": 300, "classes": 3, "noise": 0.05},
    ],
)
def test_vote_equals_simpleitk_and_ties_in_the_same_places(options):
    masks = noisy_masks(1, **options)
    voted = sitk.LabelVoting([sitk.GetImageFromArray(mask) for mask in masks], 99)
    expected = sitk.GetArrayFromImage(voted)
    assert np.array_equal(hq.majority_vote(masks, undecided=99).labels, expected)
    result = hq.majority_vote(masks)
    assert np.array_equal(result.labels[expected != 99], expected[expected != 99])
    assert result.tied_share == pytest.approx(np.mean(expected == 99))


@given(stacks)
def test_the_table_holds_every_pixel(stack):
    raw, runs = tabulate(list(stack))
    assert raw.counts.sum() == stack[0].size
    assert np.array_equal([runs.paint(column) for column in raw.codes], stack)


@given(stacks)
def test_vote_follows_a_literal_reading_of_the_tie_rule(stack):
    flat = stack.reshape(len(stack), -1)
    allies = (flat[:, None] == flat).sum(axis=(1, 2))
    expected = [
        max(
            set(pixel.tolist()),
            key=lambda k: (np.sum(pixel == k), allies[pixel == k].sum(), -np.sum(flat == k), k),
        )
        for pixel in flat.T
    ]
    assert hq.majority_vote(stack).labels.ravel().tolist() == expected


@pytest.mark.parametrize("fuse", [hq.majority_vote, hq.staple, hq.simple])
@given(stacks, st.randoms(use_true_random=False))
def test_rater_order_does_not_matter(fuse, stack, random):
    shuffled = random.sample(list(stack), len(stack))
    assert np.array_equal(fuse(stack).labels, fuse(shuffled).labels)


def test_a_tie_between_two_raters_goes_to_the_rarer_class_or_the_preferred_rater():
    masks = rows([0, 0, 0, 5], [0, 0, 0, 0])
    assert hq.majority_vote(masks).labels.tolist() == [[0, 0, 0, 5]]
    assert hq.majority_vote(masks, prefer=1).labels.tolist() == [[0, 0, 0, 0]]


def test_a_preferred_rater_does_not_beat_a_majority():
    assert hq.majority_vote(rows([1], [2], [2]), prefer=0).labels.item() == 2


def test_ignored_pixels_abstain():
    result = hq.majority_vote(rows([9, 9, 1], [9, 9, 2], [3, 9, 2]), ignore=9)
    assert result.labels.tolist() == [[3, 9, 2]]
    assert result.classes.tolist() == [1, 2, 3]
    assert pytest.approx(np.array([[0, 0, 3], [0, 0, 0], [1, 2, 0]]) / 3) == result.shares[:, 0].T
    assert result.disagreement[0] == pytest.approx([0, 0, 1 / 3])


def test_soft_labels_are_vote_shares():
    masks = np.array(noisy_masks(2, shape=(5, 9, 8)))
    expected = [(masks == k).mean(axis=0) for k in range(4)]
    assert np.allclose(hq.soft_labels(masks), expected)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, ">i4"])
def test_wide_and_negative_labels_come_back_as_given(dtype):
    masks, values = noisy_masks(3), np.array([-7, 0, 300, 20_000], dtype)
    labels = hq.majority_vote([values[mask] for mask in masks]).labels
    assert np.array_equal(labels, values[hq.majority_vote(masks).labels])
    assert labels.dtype.itemsize == values.dtype.itemsize


def test_booleans_views_and_read_only_arrays_work_and_stay_unchanged():
    masks = [(mask > 1).T[::2] for mask in noisy_masks(4)]
    copies = [mask.copy() for mask in masks]
    for mask in masks:
        mask.flags.writeable = False
    labels = hq.majority_vote(masks).labels
    assert labels.dtype == bool
    assert np.array_equal(labels, np.sum(masks, axis=0) > 2)
    assert np.array_equal(masks, copies)


def test_a_marker_that_needs_a_wider_type_gets_one():
    masks = [np.uint8([[0, 1]]), np.uint8([[0, 2]])]
    assert hq.majority_vote(masks, undecided=-1).labels.tolist() == [[0, -1]]


def test_simple_drops_a_poor_rater_and_overturns_the_tie_they_made():
    good = [0] * 8 + [1] * 8
    masks = rows([*good, 1], [*good, 1], [*good, 0], [1 - v for v in good] + [0])
    result = hq.simple(masks)
    assert result.weights[3] == 0
    assert result.weights[:3].min() > 0.9
    assert result.labels.tolist() == [[*good, 1]]
    assert result.tied_share == 0


@pytest.mark.parametrize(
    ("masks", "options", "message"),
    [
        ([], {}, "at least one mask"),
        ([np.zeros((2, 2), int), np.zeros((2, 3), int)], {}, r"shape \(2, 3\)"),
        ([np.zeros((2, 2))], {}, "float64"),
        (np.zeros((4, 4), int), {}, "one for each rater"),
        ([np.arange(300).reshape(2, -1)], {}, "limit"),
        (rows([1], [2]), {"undecided": 2}, "also a class"),
        (rows([1], [2]), {"prefer": 2}, "prefer"),
        (rows([1]), {"ignore": 1}, "ignored"),
    ],
)
def test_bad_arguments_are_explained(masks, options, message):
    with pytest.raises(hq.InputError, match=message):
        hq.majority_vote(masks, **options)
