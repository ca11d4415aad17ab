from dataclasses import replace

import numpy as np
import pytest
from tasks import TINY, scene, write_task

import histoquorum as hq
from histoquorum.networks.kinds import KINDS

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

from histoquorum.geometry.enlarging import enlarge_bands  # noqa: E402
from histoquorum.networks.building import build_network  # noqa: E402
from histoquorum.networks.hardware import Hardware  # noqa: E402
from histoquorum.networks.learning.sampling import Crops  # noqa: E402
from histoquorum.networks.learning.trainer import Trainer  # noqa: E402
from histoquorum.networks.learning.validation import pixel_loss  # noqa: E402
from histoquorum.networks.prediction.layout import Tiling  # noqa: E402
from histoquorum.networks.prediction.tiling import TiledPredictor  # noqa: E402
from histoquorum.networks.prediction.torch_engine import TorchEngine  # noqa: E402
from histoquorum.networks.pspnet import BINS, Pyramid  # noqa: E402
from histoquorum.networks.recipe import PAPER, Architecture  # noqa: E402
from histoquorum.networks.storage import restore_network  # noqa: E402
from histoquorum.segmentation.model_folder import read_model  # noqa: E402

SMALL_VIT = "vit_tiny_patch16_224"
EXACT = Hardware(torch.device("cpu"), None)


def test_the_papers_pspnet_has_96_square_features_and_takes_a_step():
    model = build_network(Architecture(PAPER.network, PAPER.backbone, 3), "random")
    shapes = []
    model.network.pyramid.register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape))
    before = model.network.encoder.conv1.weight.detach().clone()
    recipe = replace(PAPER, batch_size=1, crop=128)  # a step on its own crop takes over a minute
    trainer = Trainer(
        model, Crops([scene(0, 1024)], [0], recipe, 0), recipe, Hardware.find("cpu"), 0
    )
    next(trainer.steps())
    assert 0 < trainer.take_loss() < 10
    assert not torch.equal(before, model.network.encoder.conv1.weight)
    model.to("meta")(torch.zeros(1, PAPER.crop, PAPER.crop, 3, dtype=torch.uint8, device="meta"))
    assert shapes == [(1, 2048, 16, 16), (1, 2048, 96, 96)]


def test_the_pyramid_equals_upsampling_concatenating_and_convolving():
    torch.manual_seed(0)
    pyramid, features = Pyramid(16).eval(), torch.randn(2, 16, 13, 9)
    pooled = [
        functional.interpolate(
            level(functional.adaptive_avg_pool2d(features, size)), (13, 9), mode="bilinear"
        )
        for size, level in zip(BINS, pyramid.levels, strict=True)
    ]
    taps = [each.weight.view(3, 3, 4, 4).permute(2, 3, 0, 1) for each in pyramid.pooled_taps]
    kernel = torch.cat([pyramid.local.weight, *taps], dim=1)
    plain = functional.conv2d(torch.cat([features, *pooled], dim=1), kernel, padding=1)
    assert torch.allclose(pyramid(features), pyramid.norm(plain).relu(), atol=1e-6)


def test_the_loss_ignores_unlabelled_pixels_and_soft_labels_extend_hard_ones():
    torch.manual_seed(0)
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    hard = torch.randint(3, (2, 4, 4))
    soft = 255 * functional.one_hot(hard).permute(0, 3, 1, 2)
    hard[0, 0], soft[0, :, 0] = 255, 0
    expected = functional.cross_entropy(logits, hard, ignore_index=255).item()
    assert pixel_loss(logits, hard).item() == pytest.approx(expected)
    assert pixel_loss(logits, soft).item() == pytest.approx(expected)
    for nothing in (torch.full_like(hard, 255), 0 * soft):
        pixel_loss(logits, nothing).backward()
        assert not logits.grad.any()


@pytest.mark.parametrize("network", ["pspnet", "unet", "deeplabv3plus"])
@pytest.mark.parametrize("shape", [(64, 64), (150, 97), (20, 200)])
def test_tiles_are_blended_as_a_plain_loop_over_the_unchanged_network_would(network, shape):
    torch.manual_seed(0)
    model = build_network(Architecture(network, "resnet10t", 3), "random")
    image = scene(0, 200)[0][: shape[0], : shape[1]]
    model(torch.from_numpy(np.stack([scene(i, 64)[0] for i in range(4)])))  # moves the statistics
    model.eval()
    tall = 64 if shape[0] > 32 else 32
    padded = np.pad(image, ((0, max(0, tall - shape[0])), (0, 0), (0, 0)), "symmetric")
    bells = [np.exp(-32 * ((np.arange(n) + 0.5) / n - 0.5) ** 2) for n in (tall, 64)]
    window = np.outer(*bells).clip(0.001)
    sums, weights = np.zeros((3, *padded.shape[:2])), np.zeros(padded.shape[:2])
    for y in {min(y, len(padded) - tall) for y in range(0, len(padded), tall // 2)}:
        for x in {min(x, shape[1] - 64) for x in range(0, shape[1], 32)}:
            tile = torch.from_numpy(padded[None, y : y + tall, x : x + 64].copy())
            sums[:, y : y + tall, x : x + 64] += model(tile)[0].detach().numpy() * window
            weights[y : y + tall, x : x + 64] += window
    expected = torch.from_numpy(sums / weights).softmax(dim=0).numpy()[:, : shape[0]]
    bands = list(TiledPredictor(TorchEngine(model, EXACT), 3, Tiling(64, 0.5)).probabilities(image))
    assert max(band.shape[1] for band in bands) <= 64
    assert np.allclose(np.concatenate(bands, axis=1), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(23, 17), (161, 90), (9, 5)])
def test_enlarging_in_bands_equals_interpolating_the_whole(shape):
    torch.manual_seed(0)
    small = torch.randn(1, 4, 23, 17).softmax(dim=1)
    best, expected = functional.interpolate(small, shape, mode="bilinear")[0].max(dim=0)
    labels, doubt = enlarge_bands(np.split(small[0].numpy(), [1, 8, 20], axis=1), (23, 17), shape)
    assert np.mean(labels == expected.numpy()) > 0.999
    assert np.abs(doubt - 255 * (1 - best.numpy())).max() < 0.51


def test_a_pspnets_first_stages_stay_in_float32_under_16_bit_prediction():
    model = build_network(Architecture("pspnet", "resnet10t", 3), "random")
    types = {}
    for name in ("layer1", "layer4"):
        model.network.encoder[name].register_forward_hook(
            lambda _, __, output, name=name: types.update({name: output.dtype})
        )
    engine = TorchEngine(model, Hardware(torch.device("cpu"), torch.bfloat16))
    engine.logits(scene(0, 64)[0][None])
    assert types == {"layer1": torch.float32, "layer4": torch.bfloat16}


def test_fine_tuning_keeps_a_transformers_first_blocks_and_slows_the_rest(tmp_path):
    import timm
    from safetensors.torch import save_file

    source = timm.create_model(SMALL_VIT)
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    options = {"backbone": SMALL_VIT, "weights": tmp_path / "w.safetensors", "crop": 64}
    result = hq.train(write_task(tmp_path / "study"), tmp_path / "model", epochs=1, **options)
    assert "fine-tuned transformer" in repr(result)
    card, weights = read_model(result.out)
    network = restore_network(card.architecture, card.normalisation, weights).network
    moved = [
        (ours.mlp.fc1.weight - theirs.mlp.fc1.weight).abs().max().item()
        for ours, theirs in zip(network.encoder.blocks, source.blocks, strict=True)
    ]
    assert moved[:3] == [0, 0, 0] and min(moved[3:]) > 0
    assert max(moved) < network.head.weight.abs().max() / 5
    with pytest.raises(hq.InputError, match="plain vision transformer"):
        build_network(Architecture("vit", "resnet10t", 2), "random")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
@pytest.mark.parametrize("network", KINDS)
def test_a_model_trained_on_a_gpu_predicts_alike_on_both(tmp_path, network):
    study = write_task(tmp_path / "study")
    options = TINY | {"backbone": "resnet10t", "epochs": 40, "learning_rate": 0.005}
    if network == "vit":
        options["backbone"] = SMALL_VIT
    elif network == "experts":
        options = {"backbone": "resnet10t", "weights": "random"}
    result = hq.train(study, tmp_path / "model", model=network, device="cuda", **options)
    assert result.metrics["accuracy"] > 0.9
    for device in ("cuda", "cpu"):
        hq.predict(tmp_path / "model", study, tmp_path / device, device=device)
    same = hq.evaluate(tmp_path / "cuda", tmp_path / "cpu/masks", tmp_path / "e", include_seen=True)
    assert same.metrics["accuracy"] > 0.995
