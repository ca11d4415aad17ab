import numpy as np
import pytest
import SimpleITK as sitk
from studies import noisy_masks

import histoquorum as hq


def simpleitk_staple(masks):
    staple = sitk.MultiLabelSTAPLEImageFilter()
    staple.SetLabelForUndecidedPixels(99)
    labels = sitk.GetArrayFromImage(staple.Execute([sitk.GetImageFromArray(m) for m in masks]))
    k = int(np.max(masks)) + 1
    matrices = [np.reshape(staple.GetConfusionMatrix(r), (k + 1, k))[:k] for r in range(len(masks))]
    return labels, np.array(matrices)


def literal_staple(masks, spill_ties=False):
    """STAPLE pixel by pixel, with -1 for a missing vote.

    `spill_ties` copies SimpleITK's fault: a tied pixel has the label K, one past the end of a
    row of the seed, so it is counted in the first cell of the next row.
    """
    said = np.array(masks).reshape(len(masks), -1).astype(int)
    k = said.max() + 1
    one_hot = (said[..., None] == np.arange(k)).astype(float)  # rater, pixel, class
    tally = one_hot.sum(axis=0)
    tied = (tally == tally.max(axis=1, keepdims=True)).sum(axis=1) > 1
    matrices = np.einsum("rpj,pk->rjk", one_hot[:, ~tied], np.eye(k)[tally.argmax(axis=1)[~tied]])
    if spill_ties:
        matrices[:, 1:, 0] += one_hot[:, tied].sum(axis=1)[:, :-1]
    matrices /= np.maximum(matrices.sum(axis=2, keepdims=True), 1)
    prior = tally.sum(axis=0) / tally.sum()

    def posterior():
        factors = [np.where(s[:, None] < 0, 1, m[s]) for m, s in zip(matrices, said, strict=True)]
        weights = prior * np.prod(factors, axis=0)
        return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)

    for _ in range(1000):
        updated = np.einsum("rpj,pk->rjk", one_hot, posterior())
        updated /= np.maximum(updated.sum(axis=1, keepdims=True), 1e-300)
        matrices, change = updated, np.abs(updated - matrices).max()
        if change < 1e-5:
            break
    return posterior().T.reshape(k, *np.shape(masks[0])), matrices


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [{"classes": 2, "raters": 5}, {"raters": 6}, {"raters": 5, "shape": (6, 30, 30), "block": 2}],
)
def test_staple_agrees_with_simpleitk(seed, options):
    masks = noisy_masks(seed, **{"shape": (120, 100), **options})
    labels, matrices = simpleitk_staple(masks)
    result = hq.staple(masks)
    assert result.converged
    assert np.array_equal(result.labels, labels)
    assert np.allclose(result.matrices, matrices, atol=2e-4)


def test_every_difference_from_simpleitk_comes_from_its_ties_spilling_into_the_seed():
    differing = 0
    for seed in range(40):
        masks = noisy_masks(seed, raters=4, classes=3, shape=(5, 6), noise=0.6, block=1)
        theirs, _ = simpleitk_staple(masks)
        ours = hq.staple(masks)
        for spill, labels in ((True, theirs), (False, ours.labels)):
            posteriors, _ = literal_staple(masks, spill)
            second, first = np.sort(posteriors, axis=0)[-2:]
            clear = first - second > 0.01
            assert np.array_equal(posteriors.argmax(axis=0)[clear], labels[clear])
        differing += not np.array_equal(ours.labels, theirs)
    assert differing


def test_posteriors_and_matrices_equal_the_literal_algorithm_with_abstentions():
    masks = np.array(noisy_masks(7, raters=11, shape=(150, 120), block=1), int)
    masks[0, :20] = masks[3, 10:50] = -1
    posteriors, matrices = literal_staple(masks)
    result = hq.staple(masks, ignore=-1)
    assert np.allclose(result.posteriors, posteriors, atol=1e-6)
    assert np.allclose(result.matrices, matrices, atol=1e-9)


def test_study_staple_is_staple_of_all_pixels_with_missing_raters_left_out():
    study = [noisy_masks(seed, raters=4) for seed in range(3)]
    study[1][2] = study[2][0] = None
    filled = [[np.full((40, 48), -1) if m is None else m for m in masks] for masks in study]
    posteriors, matrices = literal_staple(np.concatenate(filled, axis=1))
    results = hq.study_staple(study)
    assert np.allclose(results[0].matrices, matrices)
    assert np.array_equal(np.concatenate([r.labels for r in results]), posteriors.argmax(axis=0))


def test_labels_254_and_255_and_empty_masks_work():
    masks = noisy_masks(0, classes=2)
    assert np.array_equal(hq.staple([m + 254 for m in masks]).labels, hq.staple(masks).labels + 254)
    empty = hq.staple([np.zeros((4, 4), np.uint8)] * 3)
    assert not empty.labels.any()
    assert (empty.posteriors == 1).all()


def test_two_raters_fall_back_on_the_tie_rule_and_never_on_a_marker():
    masks = [np.array([[0, 0, 0, 4, 4]]), np.array([[0, 0, 0, 0, 4]])]
    result = hq.staple(masks)
    assert result.labels.tolist() == [[0, 0, 0, 4, 4]]
    assert result.posteriors[:, 0, 3].tolist() == [0.5, 0.5]
    assert result.tied_share == 0.2


def test_counts_stay_exact_past_2_to_the_24():
    masks = [np.zeros((4200, 4200), np.uint8) for _ in range(3)]
    for mask in masks:
        mask[:10] = 1
    masks[0][-1] = 1
    assert hq.staple(masks).matrices[0, 1, 0] == pytest.approx(1 / 4190, rel=1e-6)


def test_many_raters_do_not_underflow():
    masks = noisy_masks(0, raters=900, noise=0.55)
    assert np.allclose(hq.staple(masks).posteriors.max(axis=0), 1)


def test_the_cap_on_iterations_is_reported():
    result = hq.staple(noisy_masks(0), max_iterations=1)
    assert (result.iterations, result.converged) == (1, False)
