"""GPUs that are small, old or Apple's, imitated on the CPU; and a real one that is nearly full."""

from dataclasses import replace

import numpy as np
import pytest
from tasks import scene

import histoquorum as hq

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

from histoquorum.features.devices import find_device  # noqa: E402
from histoquorum.features.encoder import Encoder  # noqa: E402
from histoquorum.networks.building import NormalisedNetwork, build_network  # noqa: E402
from histoquorum.networks.hardware import Hardware  # noqa: E402
from histoquorum.networks.learning.sampling import Crops  # noqa: E402
from histoquorum.networks.learning.trainer import Trainer  # noqa: E402
from histoquorum.networks.pspnet import BINS, pool  # noqa: E402
from histoquorum.networks.recipe import Architecture, TrainingRecipe  # noqa: E402

RECIPE = TrainingRecipe(crop=64, batch_size=7, optimiser="sgd", warm_up=0, warps=False)


def full_above(most):
    def hook(_, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    return hook


def after_one_step(most):
    torch.manual_seed(0)
    model = NormalisedNetwork(torch.nn.Conv2d(3, 3, 1), [0.5] * 3, [0.5] * 3)
    model.register_forward_pre_hook(full_above(most))
    crops = Crops([scene(0, 128)], [0], RECIPE, 0)
    trainer = Trainer(model, crops, RECIPE, Hardware(torch.device("cpu"), None), 0)
    next(trainer.steps())
    return trainer


def test_a_batch_that_does_not_fit_takes_the_same_step_in_parts():
    whole, parts = after_one_step(7), after_one_step(3)
    assert parts.limit.most == 2
    assert parts.take_loss() == pytest.approx(whole.take_loss(), rel=1e-5)
    torch.testing.assert_close(parts.model.network.weight.grad, whole.model.network.weight.grad)


def test_a_single_crop_that_does_not_fit_is_a_clear_error():
    with pytest.raises(hq.InputError, match=r"out of memory.*smaller network or crop"):
        after_one_step(0)


def test_an_encoder_gives_the_same_features_in_smaller_batches(tmp_path):
    import timm

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pt")
    encoder = Encoder("test_resnet", str(tmp_path / "weights.pt"), "cpu")
    pictures = [scene(seed, 64)[0] for seed in range(5)]
    expected = encoder.encode(pictures)
    encoder._network.conv1.register_forward_pre_hook(full_above(2))
    for found, wanted in zip(encoder.encode(pictures), expected, strict=True):
        np.testing.assert_allclose(np.hstack(found), np.hstack(wanted), atol=0.02)


def test_a_gpu_that_gives_memory_but_cannot_compute_is_refused(monkeypatch):
    def too_old(_):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice")

    monkeypatch.setattr(torch.Tensor, "sum", too_old)
    with pytest.raises(hq.InputError, match=r"no kernel image is available\)\. Try --device cpu"):
        find_device("cpu")


@pytest.mark.parametrize("shape", [(16, 16), (7, 20), (2, 5), (96, 96)])
def test_pooling_by_matrices_equals_torchs_own(shape):
    features = torch.randn(2, 5, *shape, generator=torch.Generator().manual_seed(0))
    for size in BINS:
        expected = functional.adaptive_avg_pool2d(features, size)
        torch.testing.assert_close(pool(features, size), expected)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
def test_training_goes_on_in_a_real_gpu_with_little_memory():
    hardware, recipe = Hardware.find("cuda"), replace(RECIPE, crop=512, batch_size=32)
    model = build_network(Architecture("unet", "resnet18", 3), "random")
    trainer = Trainer(model, Crops([scene(0, 512)], [0], recipe, 0), recipe, hardware, 0)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        for position in trainer.steps():
            if position.step == 3:
                break
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert trainer.limit.most < 32
    assert 0 < trainer.take_loss() < 10
