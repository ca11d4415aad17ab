"""`--minutes`: fine-tuning an encoder, on simulated cells."""

import json
import os
import pickle
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import histoquorum as hq
from histoquorum.classification.tuning.view import View

torch = pytest.importorskip("torch")

import timm  # noqa: E402

from histoquorum.classification.tuning import tuner  # noqa: E402
from histoquorum.classification.tuning.converting import (  # noqa: E402
    restore_describer,
    store_describer,
)
from histoquorum.classification.tuning.describing import TorchDescriber  # noqa: E402
from histoquorum.classification.tuning.network import fix_side  # noqa: E402
from histoquorum.classification.tuning.samples import LabelledSamples, ViewedPictures  # noqa: E402
from histoquorum.networks.experts_head import ExpertsHead  # noqa: E402
from histoquorum.networks.hardware import Hardware  # noqa: E402
from histoquorum.networks.patches import load_encoder  # noqa: E402
from histoquorum.networks.recipe import TrainingRecipe  # noqa: E402
from histoquorum.runs.parallel import Pool  # noqa: E402

STORED = Path(__file__).parent / "simulated-v3.hqc"  # by `fit_cells`
LABELS = ["ring", "spot"]


def cell(label, seed):
    """A ring or a spot in the middle, with others of both kinds around it."""
    rng = np.random.default_rng(seed)
    picture = rng.normal((225, 170, 200), 6, (64, 64, 3)).clip(0, 255).astype(np.uint8)
    edges = [(x, y) for x in (7, 32, 57) for y in (7, 32, 57) if (x, y) != (32, 32)]
    around = (edges + rng.integers(-6, 7, (8, 2))).tolist()
    for place, kind in [((32, 32), label), *((each, rng.choice(LABELS)) for each in around)]:
        cv2.circle(picture, place, 6, (70, 40, 120), 2 if kind == "ring" else -1)
    return picture


def write_cells(folder, count=96):
    folder.mkdir()
    lines = ["image,label,slide"]
    for number in range(count):
        Image.fromarray(cell(LABELS[number % 2], number)).save(folder / f"{number}.png")
        lines.append(f"{number}.png,{LABELS[number % 2]},s{number // 8}")
    (folder / "labels.csv").write_text("\n".join(lines))
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), folder / "weights.pt")
    return folder / "labels.csv", hq.Recipe(f"test_resnet={folder / 'weights.pt'}", minutes=5)


def shorten(patch, epochs):
    """Few, small steps, which end long before the time does."""
    short = replace(tuner._CONVOLUTIONAL, epochs=epochs, batch_size=8, learning_rate=3e-3)
    patch.setattr(tuner, "_CONVOLUTIONAL", short)
    patch.setattr(tuner, "_FEWEST_STEPS", 1)
    patch.setattr(tuner, "_views", lambda _: [View(1, 32), View(0.5, 32)])


def fit_cells(folder, device="cpu"):
    table, recipe = write_cells(folder / "cells")
    with pytest.MonkeyPatch.context() as patch:
        shorten(patch, 8)
        result = hq.fit_classifier(table, folder / "m.hqc", recipe, device=device, cache=False)
    (folder / "cells/weights.pt").unlink()  # the model must not need them
    return result


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_cells(tmp_path_factory.mktemp("tuned"))


NEW = [LABELS[seed % 2] for seed in range(20)]
PICTURES = [cell(label, 1000 + seed) for seed, label in enumerate(NEW)]


def test_it_finds_that_the_centre_matters_and_labels_new_cells(fitted):
    assert fitted.metrics["tuned"]["share"] == 0.5
    assert fitted.metrics["held_out"] == fitted.metrics["tuned"]["held_out"] == 16
    assert "looks at the central 50%" in str(fitted)
    assert hq.load_classifier(fitted.out).predict(PICTURES).labels == NEW


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
def test_an_encoder_tuned_on_a_gpu_answers_alike_on_both(tmp_path):
    model = fit_cells(tmp_path, "cuda").out
    gpu, cpu = (hq.load_classifier(model, device=own).predict(PICTURES) for own in ("cuda", "cpu"))
    assert gpu.labels == cpu.labels == NEW
    np.testing.assert_allclose(gpu.probabilities, cpu.probabilities, atol=0.05)


def test_a_stored_model_predicts_without_torch(tmp_path):
    np.save(tmp_path / "cells.npy", PICTURES)
    script = (
        "import sys, numpy, histoquorum as hq;"
        f"model = hq.load_classifier({str(STORED)!r}, device='cpu');"
        "print(*model.predict(numpy.load('cells.npy')).labels, 'torch' in sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert run.stdout.decode().split() == [*NEW, "False"], run.stderr


def test_an_export_gives_the_models_probabilities(fitted, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    out = hq.export(fitted.out, tmp_path / "exported").out
    description = json.loads((out / "description.json").read_bytes())
    assert [each["name"] for each in description["classes"]] == LABELS
    assert [description["scale"][key] for key in ("central_share", "side")] == [0.5, 32]
    centres = np.float32(PICTURES)[:, 16:48, 16:48].transpose(0, 3, 1, 2)
    (found,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, {"pixels": centres})
    expected = hq.load_classifier(fitted.out).predict(PICTURES).probabilities
    np.testing.assert_allclose(found, expected, atol=0.02)  # ours may compute in 16 bits
    with pytest.raises(hq.InputError, match="Only a classifier on a tuned encoder"):
        hq.export(Path(__file__).parents[1] / "pixels/simulated-v2.hqc", tmp_path / "other")


@pytest.mark.parametrize("several", [False, True])
def test_experts_as_tensors_ask_the_same_two_of_many(several):
    X = np.random.default_rng(0).normal(size=(350, 3)).astype(np.float32)
    experts = hq.GPExpertsClassifier(6).fit(X[:300], X[:300] > 0 if several else X[:300].argmax(1))
    found = ExpertsHead(experts, 3)(torch.from_numpy(X[300:]))
    np.testing.assert_allclose(found, experts.predict_proba(X[300:]), atol=1e-3)


def test_a_worker_is_sent_the_models_name_and_not_its_weights(fitted):
    own = hq.load_classifier(fitted.out).extractors["tuned"]
    message = pickle.dumps(own)
    assert len(message) < 1000
    batch = [[picture[16:48, 16:48]] for picture in PICTURES[:2]]
    np.testing.assert_equal(pickle.loads(message).finish(batch), own.finish(batch))


@pytest.mark.parametrize("member", ["encoder.safetensors", "encoder.onnx"])
def test_a_changed_encoder_is_refused(fitted, tmp_path, member):
    with zipfile.ZipFile(fitted.out) as old, zipfile.ZipFile(tmp_path / "m.hqc", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[:-1] + b"x" if name == member else old.read(name))
    with pytest.raises(hq.InputError, match="its encoder is not the one"):
        hq.load_classifier(tmp_path / "m.hqc")


def test_a_transformers_graph_and_restored_weights_give_its_features():
    torch.manual_seed(0)
    name, view = "vit_tiny_patch16_224", View(1, 32)
    encoder = load_encoder(name, "random")
    fix_side(encoder, view.side)
    describer = TorchDescriber(encoder, 4, Hardware(torch.device("cpu"), None))
    cuts = [view.cut(picture) for picture in PICTURES[:3]]
    expected, stored = describer(cuts), store_describer(describer, name, view)
    by_graph = [np.hstack(own) for own in stored.extractor("cpu").finish([[c] for c in cuts])]
    # Its four turns are a group, so a picture that is turned by one of them gives the same mean.
    turned = describer([cut.transpose(1, 0, 2) for cut in cuts])
    for found in (by_graph, restore_describer(stored, "cpu")(cuts), turned):
        assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("affordable", "expected"), [(12, [4, 4, 4]), (11, [1, 4, 1]), (6, [1, 4, 1]), (5, [1, 1, 1])]
)
def test_the_fresh_pictures_are_the_last_to_lose_their_turns(affordable, expected):
    assert tuner.plan_turns(np.array([False, True, False]), affordable).tolist() == expected


def test_the_pictures_that_calibrate_are_described_as_new_ones_are(monkeypatch):
    shorten(monkeypatch, 1)
    monkeypatch.setattr(tuner, "plan_turns", lambda fresh, _: np.where(fresh, 4, 1))
    y = np.arange(20) % 2
    lesson = tuner.Lesson(PICTURES.__getitem__, y, np.eye(2, dtype="f")[y], True, np.arange(20))
    start = tuner.Untuned("test_resnet", load_encoder("test_resnet", "random"))
    tuned, found = tuner.tune(start, lesson, 60, "cpu", 0, Pool())
    as_new = tuned.describe(lambda i: tuned.view.cut(PICTURES[i]), np.arange(20), Pool())
    ours, new = (np.array([np.hstack(layers) for layers in each]) for each in (found, as_new))
    gaps = np.linalg.norm(ours - new, axis=1)
    assert gaps[tuned.fresh].max() < gaps[~tuned.fresh].min() / 2
    assert tuned.stored().turns == 4


def test_validation_never_tunes_or_calibrates_on_a_tested_slide(tmp_path, monkeypatch):
    table, recipe = write_cells(tmp_path / "cells", 48)
    shorten(monkeypatch, 1)
    lessons, shown = [], []
    tune, sample = tuner.tune, LabelledSamples.__init__

    def note_lesson(start, lesson, *rest):
        tuned, features = tune(start, lesson, *rest)
        lessons.append((lesson.groups, tuned.fresh))
        return tuned, features

    def note_samples(self, *arguments):
        sample(self, *arguments)
        shown.append(self.epoch)

    monkeypatch.setattr(tuner, "tune", note_lesson)
    monkeypatch.setattr(LabelledSamples, "__init__", note_samples)
    options = {"folds": 2, "baselines": "paper_weights", "max_experts": 2, "device": "cpu"}
    result = hq.validate_classifier(table, tmp_path / "out", recipe, **options)
    rows = np.genfromtxt(result.out / "predictions.csv", None, delimiter=",", names=True)
    slides = np.array([f"s{number // 8}" for number in range(48)])
    for fold, ((groups, fresh), epoch) in enumerate(zip(lessons, shown, strict=True), start=1):
        parts = [set(slides[rows["fold"] == fold]), set(groups[fresh]), set(groups[epoch])]
        assert all(parts)
        assert sorted(slide for part in parts for slide in part) == sorted(set(slides))
    folds = json.loads((result.out / "metrics.json").read_bytes())["folds"]
    assert [fold["tuned"]["steps"] for fold in folds] == [2, 2]
    assert "tuned for only 2 steps" in result.summary[0]


def test_one_slide_is_never_said_to_be_held_out(tmp_path, monkeypatch):
    table, recipe = write_cells(tmp_path / "cells", 48)
    table.write_text(re.sub(r",s\d", ",s0", table.read_text()))
    shorten(monkeypatch, 1)
    assert "held out singly" in str(hq.fit_classifier(table, tmp_path / "m.hqc", recipe))
    assert "too few steps" in hq.load_classifier(tmp_path / "m.hqc").warnings[-1]


def test_several_labels_a_picture_are_tuned_on_whole_beside_other_features(tmp_path, monkeypatch):
    table, recipe = write_cells(tmp_path / "cells", 48)
    lines = [f"{number}.png,{number % 2},{int(number % 3 == 0)}" for number in range(48)]
    table.write_text("\n".join(["image,spot,third", *lines]))
    shorten(monkeypatch, 2)
    monkeypatch.setattr(tuner, "_views", lambda _: [View(1, 64)])
    recipe = replace(recipe, features=f"paper+{recipe.features}")
    hq.fit_classifier(table, tmp_path / "m.hqc", recipe, device="cpu")
    found = hq.load_classifier(tmp_path / "m.hqc", features="paper").predict(PICTURES)
    assert found.probabilities.shape == (20, 2)
    assert not np.allclose(found.probabilities.sum(axis=1), 1)


def test_a_view_is_the_middle_of_its_surroundings():
    ramp = np.broadcast_to(np.arange(128, dtype=np.uint8)[:, None], (128, 128, 3)).copy()
    assert View(0.5, 64).cut(ramp)[0, :, 0].tolist() == list(range(32, 96))
    assert View(1, 32).cut(ramp)[0, :2, 0].tolist() == [2, 6]  # means of 0 to 3 and 4 to 7
    for view in (View(0.5, 98), View(0.35, 64), View(1, 112)):
        pictures = ViewedPictures(lambda _: PICTURES[0][:50], view)
        np.testing.assert_array_equal(pictures.plain(0), view.cut(PICTURES[0][:50]))


def test_a_label_that_is_nine_times_rarer_is_shown_three_times_as_often():
    targets = np.eye(2, dtype=np.float32)[[0] * 90 + [1] * 10 + [1] * 5]
    samples = LabelledSamples(None, targets, np.arange(100), TrainingRecipe(), 0)
    assert np.bincount(samples.epoch).tolist() == [1] * 90 + [3] * 10


def test_the_only_slide_of_a_label_is_not_held_out():
    groups = np.repeat(np.arange(6), 10)
    y = np.where(groups == 0, 2, np.arange(60) % 2)
    lesson = tuner.Lesson(None, y, np.eye(3)[y], True, groups)
    for seed in range(10):
        (held,) = set(groups[tuner.hold_out(lesson, np.random.default_rng(seed))])
        assert held != 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"minutes": 0}, "positive number"),
        ({"minutes": 1, "augment": 2}, "Leave out --augment"),
        ({"minutes": 1, "features": "hf-hub:a/b"}, "cannot be tuned"),
        ({"minutes": 1, "features": "resnet18=absent.pt"}, "do not exist"),
    ],
)
def test_bad_settings_are_refused(tiles, tmp_path, settings, message):
    with pytest.raises(hq.InputError, match=message):
        hq.fit_classifier(tiles, tmp_path / "m.hqc", hq.Recipe(**settings))
