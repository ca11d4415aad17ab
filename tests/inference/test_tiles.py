import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from tasks import scene

import histoquorum as hq
from histoquorum.networks.prediction.layout import TileFit, Tiling
from histoquorum.networks.prediction.tiling import TiledPredictor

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


def test_tiles_that_disagree_fade_into_each_other():
    engine, image = colours_as_logits(), np.zeros((56, 98, 3), np.uint8)
    image[:, -1, 0] = 255  # which only the second tile sees, and which decides all its pixels
    engine.model.network.register_forward_hook(
        lambda _, __, maps: maps.amax(dim=(2, 3), keepdim=True).expand_as(maps)
    )
    predictor = TiledPredictor(engine, 3, Tiling(64, TileFit(14, 14)))
    red, green, _ = np.hstack(list(predictor.probabilities(image)))[:, 0]
    logits = np.log(red / green)
    assert logits[:42] == pytest.approx(0, abs=1e-4) and logits[56:] == pytest.approx(5, abs=1e-4)
    assert np.diff(logits[41:57]).min() > 0 and np.diff(logits).max() < 5 / 9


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
