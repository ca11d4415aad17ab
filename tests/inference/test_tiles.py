import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from tasks import scene

import histoquorum as hq
from histoquorum.networks.prediction.layout import TileFit, Tiling
from histoquorum.networks.prediction.tiling import Canvas, TiledPredictor

torch = pytest.importorskip("torch")

from histoquorum.networks.building import NormalisedNetwork  # noqa: E402
from histoquorum.networks.hardware import Hardware  # noqa: E402
from histoquorum.networks.prediction.torch_engine import TorchEngine  # noqa: E402

EXACT = Hardware(torch.device("cpu"), None)


@given(st.integers(1, 5000), st.sampled_from([32, 64, 288, 512]), st.sampled_from([14, 16, 32]))
def test_fitted_tiles_cover_the_image_and_share_their_margin(length, tile, step):
    row = Tiling(tile, TileFit(step, 14)).along(length)
    assert row.side % step == 0 and row.side <= tile
    assert row.starts[0] == 0 and row.starts[-1] == max(length - row.side, 0)
    assert all(0 < gap <= row.side - 14 for gap in np.diff(row.starts))
    assert row.weights.min() > 0


@pytest.mark.parametrize("shape", [(522, 775), (1024, 1024), (300, 300), (5120, 40_000)])
def test_a_transformer_computes_each_pixel_little_more_than_once(shape):
    rows = map(Tiling(288, TileFit(14, 14)).along, shape)
    assert np.prod([row.side * len(row.starts) for row in rows]) < 1.26 * np.prod(shape)


def colours_as_logits():
    return TorchEngine(NormalisedNetwork(torch.nn.Identity(), [0] * 3, [0.2] * 3), EXACT)


@pytest.mark.parametrize("shape", [(1, 1), (20, 200), (131, 67)])
def test_blending_gives_back_what_all_tiles_agree_on(shape):
    image = scene(0, 200)[0][: shape[0], : shape[1]]
    predictor = TiledPredictor(colours_as_logits(), 3, Tiling(64, TileFit(14, 14)))
    found = np.hstack(list(predictor.probabilities(image)))
    assert np.allclose(found, softmax(image.transpose(2, 0, 1) / 51, axis=0), atol=1e-5)


def judging_whole_tiles(summary):
    engine = colours_as_logits()
    engine.model.network.register_forward_hook(
        lambda _, __, maps: summary(maps, dim=(2, 3), keepdim=True) + 0 * maps
    )
    return TiledPredictor(engine, 3, Tiling(64, TileFit(14, 14)))


def red_logits(predictor, image, columns=None):
    red, green, _ = np.hstack(list(predictor.probabilities(image, columns)))
    return np.log(red / green)


def test_tiles_that_disagree_are_joined_by_a_slope_from_middle_to_middle():
    image = np.zeros((98, 98, 3), np.uint8)
    image[-1, -1, 0] = 255  # which only the last of four tiles sees, and which makes it all 5
    slope = ((np.arange(98) + 0.5 - 28) / 42).clip(0, 1)
    found = red_logits(judging_whole_tiles(torch.amax), image)
    assert found[0] == pytest.approx(0, abs=1e-4)
    assert found[-1] == pytest.approx(5 * slope, abs=1e-4)
    assert found == pytest.approx(5 * np.outer(slope, slope), abs=0.1)


def patchwork():
    blocks = np.random.default_rng(0).integers(256, size=(4, 10, 3), dtype=np.uint8)
    return blocks.repeat(37, axis=0).repeat(37, axis=1)


@given(st.integers(0, 369), st.integers(1, 120))
def test_a_stripe_is_levelled_as_the_whole_image_is(start, width):
    predictor, image = judging_whole_tiles(torch.mean), patchwork()
    columns = range(start, min(start + width, 370))
    whole = red_logits(predictor, image)[:, columns]
    assert red_logits(predictor, image, columns) == pytest.approx(whole, abs=1e-5)


def test_a_tile_with_no_neighbour_keeps_its_own_logits():
    predictor, image = judging_whole_tiles(torch.mean), patchwork()[:140, :140]
    alone = Canvas((140, 140), Canvas.of(image).read, lambda top, left, *_: top == left == 42)
    found = np.hstack(list(predictor.probabilities(alone)))[:, 56:84, 56:84]
    expected = softmax(image[42:98, 42:98].mean(axis=(0, 1)) / 51)
    assert np.allclose(found, expected[:, None, None], atol=1e-5)


def test_with_an_overlap_that_the_user_chose_no_tile_ends_in_a_step():
    tiling = Tiling(512, 0.25, fades=True)
    down, across = tiling.along(522), tiling.along(574)
    window, (second, both) = tiling.window(down, across)[0], np.zeros((2, 574))  # at the very top
    second[62:] = both[62:] = window
    both[:512] += window
    assert across.starts == [0, 62]
    assert np.abs(np.diff(second / both)).max() < 0.02


@pytest.mark.parametrize("most", [3, 0])
def test_a_batch_shrinks_to_fit_and_a_tile_that_cannot_is_a_clear_error(most):
    engine, image = colours_as_logits(), scene(0, 200)[0]
    predictor = TiledPredictor(engine, 3, Tiling(64, TileFit(16, 16)))
    expected = predictor.segment(image, (200, 200)).labels

    def full(_, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    engine.model.register_forward_pre_hook(full)
    if most:
        assert np.array_equal(predictor.segment(image, (200, 200)).labels, expected)
    else:
        with pytest.raises(hq.InputError, match=r"out of memory.*smaller --tile"):
            predictor.segment(image, (200, 200))
