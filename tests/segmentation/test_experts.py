"""The experts segmenter, on a tiny encoder from random weights."""

import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from studies import fused_masks, load, save
from tasks import COLOURS, scene, write_task

import histoquorum as hq
from histoquorum.networks.kinds import KINDS
from histoquorum.networks.recipe import Architecture

torch = pytest.importorskip("torch")

from histoquorum.networks.building import build_network  # noqa: E402
from histoquorum.networks.hardware import Hardware  # noqa: E402
from histoquorum.networks.kinds import default_network  # noqa: E402
from histoquorum.networks.learning import expert_training  # noqa: E402
from histoquorum.networks.learning.sampling import Crops  # noqa: E402
from histoquorum.networks.prediction.freezing import freeze  # noqa: E402
from histoquorum.networks.storage import restore_network  # noqa: E402
from histoquorum.segmentation.model_folder import read_model  # noqa: E402
from histoquorum.segmentation.training import (  # noqa: E402
    fitting_experts,
    train,
)
from histoquorum.segmentation.training.examples import Examples  # noqa: E402
from histoquorum.segmentation.training.object_size import object_width  # noqa: E402

FIXTURE = Path(__file__).parent / "segmenter-v2"
SMALL = {"model": "experts", "backbone": "test_resnet", "weights": "random"}
VALUES = np.uint8([0, 3, 4])


@pytest.fixture(autouse=True)
def small_experts(monkeypatch):
    monkeypatch.setattr(expert_training, "_INDUCING", 200)
    monkeypatch.setattr(expert_training, "_AXES", 32)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("task") / "study")


def card(model):
    return json.loads((model / "model.json").read_text())


@pytest.mark.parametrize("options", [{"labels": "soft"}, {"backbone": "test_vit"}])
def test_they_learn_a_small_task_and_doubt_their_errors(study, tmp_path, options):
    result = hq.train(study, tmp_path / "model", classes="gleason", **SMALL | options)
    assert "uncertainty is calibrated" in repr(result)
    assert card(result.out)["calibrated"]
    image, labels = scene(50, 200)
    hq.predict(result.out, save(tmp_path / "a.png", image[:, :170]), tmp_path / "out")
    wrong = fused_masks(tmp_path / "out")["a"] != VALUES[labels[:, :170]]
    doubt = load(tmp_path / "out/uncertainty/a.png")
    assert wrong.mean() < 0.1
    assert doubt[wrong].mean() > 2 * doubt[~wrong].mean()


def test_the_stored_model_answers_as_the_trained_one_and_training_repeats(
    study, tmp_path, monkeypatch
):
    fitted, fit = [], fitting_experts.fit_patch_experts
    monkeypatch.setattr(
        fitting_experts, "fit_patch_experts", lambda *a: fitted.append(fit(*a)) or fitted[-1]
    )
    # Gleason's classes include one that no mask here has.
    for name in "ab":
        hq.train(study, tmp_path / name, classes="gleason", **SMALL)
    assert card(tmp_path / "a") == card(tmp_path / "b")
    stored, weights = read_model(tmp_path / "a")
    restored = restore_network(stored.architecture, stored.normalisation, weights)
    tiles = torch.from_numpy(np.stack([scene(seed)[0][:64] for seed in (50, 51)]))
    with torch.no_grad():
        found = freeze(restored, Hardware.find("cpu", float32=True))(tiles).softmax(dim=1)
        assert torch.allclose(found, fitted[0].model(tiles).softmax(dim=1), atol=2e-3)
    assert found.shape == (2, 4, 64, 96)
    assert found[:, 3].max() < 1e-9


def test_dropping_the_other_rows_changes_no_answer():
    rng = np.random.default_rng(0)
    rows, new = rng.normal(size=(600, 4)), rng.normal(size=(50, 4))
    experts = hq.GPExpertsClassifier(2, max_inducing=60).fit(rows, rows[:, :3].argmax(axis=1))
    before = experts.predict_proba(new)
    experts.ensemble_ = experts.ensemble_.for_prediction()
    assert len(experts.ensemble_.points) <= 120
    assert np.allclose(experts.predict_proba(new), before)


def test_soft_labels_are_drawn_by_their_shares_and_unlabelled_pixels_never():
    target = np.zeros((3, 200, 200), np.uint8)
    target[:, :100] = np.uint8([51, 0, 204])[:, None, None]
    places, labels = expert_training.draw_pixels(target, 0.5, np.random.default_rng(0))
    assert places.max() < 100 * 200
    assert len(places) == pytest.approx(10_000, rel=0.03)
    assert np.bincount(labels) / len(labels) == pytest.approx([0.2, 0, 0.8], abs=0.015)
    assert not len(expert_training.draw_pixels(0 * target, 1, np.random.default_rng(0))[1])


def test_a_pixels_features_are_those_of_its_own_place():
    image, _ = scene(0, 256)
    numbered = np.arange(256 * 256).reshape(256, 256)
    labels = np.where(numbered == 40 * 256 + 201, 1, 255).astype(np.uint8)
    recipe = type(KINDS["experts"].recipe)(
        **vars(KINDS["experts"].recipe) | {"augmentation": "none"}
    )
    encoder, exact = (
        build_network(Architecture("experts", "test_resnet", 2), "random").eval(),
        Hardware.find("cpu", float32=True),
    )
    crops = Crops([(image, labels)], np.array([0]), recipe, 0)
    describer = expert_training.Describer(encoder, crops, 100, exact, 0)
    describer.batch(4)
    found = describer.pixels.features[0].float()
    with torch.no_grad():
        patches = torch.cat(encoder(torch.from_numpy(image[None])), dim=1)
    expected = torch.nn.functional.interpolate(patches, 256, mode="bilinear")[0, :, 40, 201]
    assert torch.allclose(found, expected, rtol=0.01, atol=1e-5)


def test_a_wrong_guess_of_the_time_does_not_let_a_few_crops_fill_the_room():
    recipe = type(KINDS["experts"].recipe)(**vars(KINDS["experts"].recipe) | {"crop": 64})
    crops = Crops([scene(seed, 64) for seed in range(40)], np.arange(40), recipe, 0)
    encoder = build_network(Architecture("experts", "test_resnet", 2), "random").eval()
    describer = expert_training.Describer(encoder, crops, 4000, Hardware.find("cpu"), 0)
    for left in (4, *range(36, 0, -4)):  # the first batch seems to be the last
        describer.batch(left)
    counts = np.bincount(describer.pixels.examples)
    assert len(counts) == 40 and counts.sum() == 4000
    assert 60 < counts.min() <= counts.max() < 160


def test_what_only_holds_within_an_image_gives_no_confidence():
    """Each image's classes are easy to tell apart, but by a rule of its own."""
    rng = np.random.default_rng(0)
    groups, labels = np.repeat(np.arange(150), 20), np.tile([0, 1], 1500)
    rows = rng.normal(size=(150, 2, 16))[groups, labels] + rng.normal(0, 0.1, (3000, 16))
    seen = groups < 100
    experts = expert_training.fit_experts(np.float32(rows[seen]), labels[seen], groups[seen], 0)
    assert experts.calibrated_by_group_
    assert experts.predict_proba(np.float32(rows[~seen])).max(axis=1).mean() < 0.6


def test_patients_are_held_out_whole_and_one_patient_cannot_calibrate(study, tmp_path, monkeypatch):
    seen, fit = [], fitting_experts.fit_experts
    monkeypatch.setattr(fitting_experts, "fit_experts", lambda *a: seen.append(a[2]) or fit(*a))
    for patients in (3, 1):
        names = "".join(f"p{i // 2}_{i % 2},train\n" for i in range(2 * patients))
        (tmp_path / "split.csv").write_text(f"image,part\n{names}")
        options = {"split": tmp_path / "split.csv", "group_pattern": r"p\d"}
        result = hq.train(study, tmp_path / "model", **SMALL, **options)
        assert len(set(seen[-1])) == patients
    assert "is not calibrated" in repr(result)
    assert not card(result.out)["calibrated"]


def test_a_time_budget_ends_the_describing(study, tmp_path, monkeypatch):
    """On a clock that advances by a second at each look."""
    clock = SimpleNamespace(perf_counter=itertools.count().__next__)
    monkeypatch.setattr(fitting_experts, "time", clock)
    monkeypatch.setattr(fitting_experts, "seconds_per_row", lambda: 1e-3)
    monkeypatch.setattr(train, "time", SimpleNamespace(perf_counter=lambda: 0))
    metrics = hq.train(study, tmp_path / "model", minutes=0.4, **SMALL).metrics
    assert 18 <= metrics["seconds"] <= 24
    assert metrics["pixels"] == pytest.approx(2000, rel=0.1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "vit"),
        ({"minutes": 5, "scale": 0.5, "mpp": None}, "vit"),
        ({"minutes": 1}, "experts"),
        ({"minutes": 1, "lone_cpu": False}, "vit"),
        ({"minutes": 1, "crop": 64}, "vit"),
        ({"backbone": "dinov2", "weights": "own.safetensors"}, "vit"),
        ({"backbone": "resnet50", "minutes": 1}, "unet"),
        ({"weights": "random"}, "unet"),
    ],
)
def test_the_default_model_suits_the_time_and_the_backbone(options, expected):
    assert default_network(**{"lone_cpu": True, "weights": None} | options) == expected


def test_a_minute_on_a_cpu_trains_the_experts_and_says_so(study, tmp_path, monkeypatch):
    monkeypatch.setattr(
        fitting_experts,
        "build_network",
        lambda *_: build_network(Architecture("experts", "test_vit", 2), "random").eval(),
    )
    result = hq.train(study, tmp_path / "model", device="cpu", minutes=1)
    assert "the model is the experts" in repr(result)
    assert "dinov2" in card(tmp_path / "model")["architecture"]["backbone"]


def test_small_objects_get_a_network_however_little_time_there_is(tmp_path):
    rows, columns = np.indices((96, 96))
    dots = np.uint8((rows % 24 < 8) & (columns % 24 < 8))
    for name in "ab":
        save(tmp_path / f"study/images/{name}.png", np.uint8(COLOURS[dots]))
        save(tmp_path / f"study/masks/anna/{name}.png", dots)
    options = {"backbone": "vit_tiny_patch16_224", "weights": "random", "minutes": 0.02}
    for model, expected in [(None, "vit"), ("experts", "experts")]:
        result = hq.train(tmp_path / "study", tmp_path / "m", model=model, device="cpu", **options)
        assert card(tmp_path / "m")["architecture"]["network"] == expected
        assert ("too small for --model experts" in repr(result)) == (model is None)


def test_the_width_of_objects_by_hand():
    labels = np.zeros((4, 20), np.uint8)
    labels[0, :3], labels[0, 3:8], labels[2, 10:14], labels[3] = 1, 2, 1, 255
    areas = np.array([[48, 7, 5]])
    assert (
        object_width(Examples([(None, labels)], areas, areas, np.zeros(1), {})) == (3 + 5 + 4) / 3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3}, "--epochs is for networks"),
        ({"preset": "paper"}, "--preset paper is for networks"),
        ({"backbone": "mixer_s32_224"}, "tiles of any size"),
    ],
)
def test_what_the_experts_cannot_use_is_refused(study, tmp_path, options, message):
    with pytest.raises(hq.InputError, match=message):
        hq.train(study, tmp_path / "model", **SMALL | options)


def test_a_stored_model_of_format_version_2_still_works(tmp_path):
    image, labels = scene(50, 200)
    picture = save(tmp_path / "a.png", image)
    hq.predict(FIXTURE, picture, tmp_path / "out", image_mpp=1)
    assert np.mean(fused_masks(tmp_path / "out")["a"] == VALUES[labels]) > 0.9

    other = shutil.copytree(FIXTURE, tmp_path / "model") / "model.json"
    other.write_text(other.read_text().replace("test_vit", "test_resnet"))
    with pytest.raises(hq.InputError, match="do not fit"):
        hq.predict(other.parent, picture, tmp_path / "other", image_mpp=1)
