import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from studies import fused_masks, load, read_csv, save, snapshot
from tasks import TINY, scene, write_task

import histoquorum as hq

pytest.importorskip("torch")

from histoquorum.segmentation import compare
from histoquorum.segmentation.training import fitting
from histoquorum.segmentation.training import setup as train_setup
from histoquorum.study.audit.whole_study import audit_study

FIXTURE = Path(__file__).parent / "segmenter-v1"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("task") / "study")


@pytest.fixture(scope="module")
def model(study):
    options = {"classes": "gleason", "group_pattern": r"p\d", "epochs": 25, "learning_rate": 0.01}
    return hq.train(study, study.parent / "model", **TINY | options).out


def card(model):
    return json.loads((model / "model.json").read_text())


@pytest.mark.parametrize(
    "options",
    [
        {"model": "pspnet", "auxiliary_weight": 0.5},
        {"model": "unet", "labels": "soft"},
        {"model": "vit", "backbone": "test_vit"},
        {"model": "deeplabv3plus", "labels": "study-staple", "backbone": "resnet10t"},
    ],
)
def test_each_network_learns_a_small_task(study, tmp_path, options):
    hq.train(study, tmp_path / "model", **TINY | {"epochs": 25, "learning_rate": 0.01} | options)
    hq.predict(tmp_path / "model", study, tmp_path / "masks")
    scores = hq.evaluate(tmp_path / "masks", study, tmp_path / "scores").metrics
    assert scores["images"] == 2
    assert scores["mean_iou"] > 0.7


@pytest.mark.parametrize("network", ["pspnet", "deeplabv3plus"])
@pytest.mark.usefixtures("without_graphs")
def test_batches_of_one_and_sparse_labels_do_no_harm(study, tmp_path, network):
    shutil.copytree(study, tmp_path / "study")
    for path in (tmp_path / "study/masks").rglob("*.png"):
        save(path, np.where(np.indices((96, 96)).sum(axis=0) < 12, np.eye(96), 9).astype(np.uint8))
    options = TINY | {"backbone": "resnet10t", "batch_size": 1, "epochs": 2, "ignore": 9}
    hq.train(tmp_path / "study", tmp_path / "model", model=network, **options)
    losses = [float(row["loss"]) for row in read_csv(tmp_path / "model/history.csv")]
    assert min(losses) > 0
    assert np.isfinite(losses).all()


@pytest.mark.usefixtures("without_graphs")
def test_the_learning_curve_takes_little_from_a_short_run(study, tmp_path, monkeypatch):
    sizes, validate = [], fitting.validate
    monkeypatch.setattr(
        fitting, "validate", lambda *a: sizes.append(len(a[1].epoch)) or validate(*a)
    )
    hq.train(study, tmp_path / "model", **TINY | {"epochs": 4})
    last = read_csv(tmp_path / "model/history.csv")[-1]
    assert last["validation_loss"] and len(sizes) > 1
    assert sum(sizes[:-1]) <= int(last["step"]) * TINY["batch_size"] / 5


@pytest.mark.usefixtures("without_graphs")
def test_a_killed_run_resumes_and_ends_like_an_unbroken_one(study, tmp_path):
    options = TINY | {"model": "pspnet", "epochs": 6}
    script = f"""
import os, torch, histoquorum as hq
torch.set_num_threads({sys.modules["torch"].get_num_threads()})  # rounding depends on it
from histoquorum.segmentation.training import fitting
fitting._MIN_CHECKPOINT_SECONDS, fitting._CHECKPOINT_SHARE = 0, 100
def die(stage, done, total):
    if stage == "Training" and done == 9:
        os.kill(os.getpid(), 9)
hq.train({str(study)!r}, {str(tmp_path / "killed")!r}, progress=die, **{options!r})
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode
    with pytest.raises(hq.InputError, match="not a finished model"):
        hq.predict(tmp_path / "killed", study, tmp_path / "masks")
    assert "resumed at step 9" in repr(hq.train(study, tmp_path / "killed", **options))
    hq.train(study, tmp_path / "whole", **options)
    assert card(tmp_path / "killed") == card(tmp_path / "whole")  # which has the weights' digest
    assert not list((tmp_path / "killed").glob(".*"))

    assert "already trained" in repr(hq.train(study, tmp_path / "whole", **options))
    hq.train(study, tmp_path / "whole", **options, seed=1)
    assert card(tmp_path / "killed")["sha256"] != card(tmp_path / "whole")["sha256"]


@pytest.mark.usefixtures("without_graphs")
def test_masks_read_in_another_way_are_trained_on_anew(study, tmp_path):
    options = TINY | {"epochs": 1}
    hq.train(study, tmp_path / "model", **options)
    before = card(tmp_path / "model")["sha256"]
    options["read_as"] = "3=4,4=3"
    assert "already trained" not in repr(hq.train(study, tmp_path / "model", **options))
    assert card(tmp_path / "model")["sha256"] != before
    assert "already trained" in repr(hq.train(study, tmp_path / "model", **options))


def test_two_processes_under_torchrun_train_one_model(study, tmp_path):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = ["train", study, "--out", tmp_path / "model", "--device=cpu", "--epochs=30"]
    command = [sys.executable, "-m", *launcher, "-m", "histoquorum", *arguments, *options]
    done = subprocess.run(
        [*command, "--learning-rate=0.01"], capture_output=True, text=True, timeout=400, check=False
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Trained unet") == 1
    assert card(tmp_path / "model")["training"]["processes"] == 2
    metrics = json.loads((tmp_path / "model/metrics.json").read_text())
    assert metrics["step"] == np.ceil(30 * 14 / 8)  # 7 images of 2 crops, 4 a step in each process
    assert metrics["accuracy"] > 0.85


@pytest.mark.usefixtures("without_graphs")
def test_a_time_budget_ends_the_schedule(study, tmp_path):
    result = hq.train(study, tmp_path / "model", minutes=0.01, **TINY)
    assert result.metrics["step"] >= 1
    assert card(tmp_path / "model")["training"]["recipe"]["minutes"] == 0.01


@pytest.mark.usefixtures("without_graphs")
def test_nothing_in_held_out_images_changes_the_model(study, tmp_path, monkeypatch):
    parts = {
        f"p{i // 2}_{i % 2}": "train" if i < 6 else "test" if i < 9 else "val" for i in range(10)
    }
    (tmp_path / "split.csv").write_text(
        "image,part\n" + "".join(f"{n},{p}\n" for n, p in parts.items())
    )
    changed = shutil.copytree(study, tmp_path / "changed")
    for seed, name in enumerate(list(parts)[6:], start=99):
        save(changed / "images" / f"{name}.png", scene(seed)[0])
        save(changed / "masks/ben" / f"{name}.png", np.full((96, 96), 4, np.uint8))
    planned, plan = [], train_setup.plan_fusion

    def record(audited, cases, *arguments):
        planned.append({parts[case.name] for case in cases})
        return plan(audited, cases, *arguments)

    monkeypatch.setattr(train_setup, "plan_fusion", record)
    for source, out in ((study, "a"), (changed, "b")):
        hq.train(source, tmp_path / out, split=tmp_path / "split.csv", epochs=2, **TINY)
    assert planned == [{"train"}, {"val"}] * 2
    assert card(tmp_path / "a")["sha256"] == card(tmp_path / "b")["sha256"]


def test_patients_stay_on_one_side_and_seen_images_are_not_scored(study, model, tmp_path):
    split = read_csv(model / "split.csv")
    assert len({(row["image"][:2], row["part"]) for row in split}) == 5
    images = shutil.copytree(study / "images", tmp_path / "images")
    trained = next(row["image"] for row in split if row["part"] == "train")
    shutil.copy(images / f"{trained}.png", images / "renamed.png")
    save(images / f"{trained}.png", load(images / f"{trained}.png"), compress_level=0)
    hq.predict(model, images, tmp_path / "out")
    seen = {row["image"]: row["seen"] for row in read_csv(tmp_path / "out/cases.csv")}
    assert seen["renamed"] == seen[trained] == "train"

    for source in (tmp_path / "out", tmp_path / "out/masks"):
        assert "this study names none" in repr(hq.evaluate(source, study, tmp_path / "scores"))
        scored = [row["image"] for row in read_csv(tmp_path / "scores/cases.csv")]
        assert scored == [row["image"] for row in split if row["part"] == "test"]
    assert hq.evaluate(source, study, tmp_path / "all", include_seen=True).metrics["images"] == 10


def test_predictions_have_each_images_own_size_areas_and_grade(model, tmp_path):
    image, labels = scene(50, 300)
    for name, window in {
        "large": np.s_[:, :211],
        "tiny": np.s_[:5, :9],
        "a/large": np.s_[:],
    }.items():
        save(tmp_path / "images" / f"{name}.png", image[window])
    hq.predict(model, tmp_path / "images", tmp_path / "out")
    masks = fused_masks(tmp_path / "out")
    assert {n: m.shape for n, m in masks.items()} == {
        "a_large": (300, 300),
        "large": (300, 211),
        "tiny": (5, 9),
    }
    assert np.mean(masks["a_large"] == np.uint8([0, 3, 4])[labels]) > 0.9
    row = read_csv(tmp_path / "out/cases.csv")[0]
    areas = {k: int(np.sum(masks["a_large"] == k)) for k in (3, 4)}
    assert int(row["area_pattern 4"]) == areas[4]
    assert row["gleason_score"] == hq.gleason_grade(areas).score
    doubt = load(tmp_path / "out/uncertainty/a_large.png")
    wrong = masks["a_large"] != np.uint8([0, 3, 4])[labels]
    assert doubt[wrong].mean() > doubt[~wrong].mean()


def test_a_rerun_skips_finished_images_and_redoes_changed_ones(study, model, tmp_path):
    images, out = shutil.copytree(study / "images", tmp_path / "images"), tmp_path / "out"

    def stop(stage, done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hq.predict(model, images, out, progress=stop)
    assert not (out / "run.json").exists()
    (images / "p0_0.png").unlink()
    # Those that were under way at the same time were finished too.
    assert re.search("9 images, of which [3-9] had been", repr(hq.predict(model, images, out)))
    save(images / "p1_0.png", scene(77)[0])
    (out / "masks/p2_0.png").unlink()
    assert "9 images, of which 7 had been" in repr(hq.predict(model, images, out))
    hq.predict(model, images, tmp_path / "clean")
    records = {Path("report.html"): b"", Path("run.json"): b""}
    resumed, clean = (snapshot(f) | records for f in (out, tmp_path / "clean"))
    assert resumed == clean
    assert "had been" not in repr(hq.predict(model, images, out, overlap=0.5))


def test_unreadable_images_are_named_together(study, model, tmp_path):
    broken = shutil.copytree(study, tmp_path / "study")
    for name in ("p0_0", "p1_1"):
        path = broken / "images" / f"{name}.png"
        path.write_bytes(path.read_bytes()[:3000])
    (tmp_path / "split.csv").write_text("image,part\np0_0,train\np1_1,train\np2_0,train\n")
    with pytest.raises(hq.BadFilesError, match=r"(?s)p0_0.*p1_1"):
        hq.predict(model, broken, tmp_path / "out")
    assert hq.predict(model, broken, tmp_path / "out", skip_bad=True).metrics["images"] == 8
    options = TINY | {"split": tmp_path / "split.csv", "epochs": 1}
    with pytest.raises(hq.BadFilesError, match=r"(?s)p0_0.*p1_1"):
        hq.train(broken, tmp_path / "model", **options)
    assert "2 unreadable-file" in repr(
        hq.train(broken, tmp_path / "model", skip_bad=True, **options)
    )


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("model.safetensors", lambda data: data[:-9], "damaged"),
        ("model.json", lambda data: data[:99], "damaged"),
        (
            "model.json",
            lambda d: d.replace(b'"format_version": 1', b'"format_version": 5'),
            "Upgrade",
        ),
        ("model.json", lambda data: data.replace(b"test_resnet", b"resnet10t"), "do not fit"),
    ],
)
def test_a_damaged_or_newer_model_is_explained(study, tmp_path, file, edit, message):
    copy = shutil.copytree(FIXTURE, tmp_path / "model")
    (copy / file).write_bytes(edit((copy / file).read_bytes()))
    with pytest.raises(hq.InputError, match=message):
        hq.predict(copy, study, tmp_path / "out")


def test_a_stored_model_of_format_version_1_still_works(tmp_path):
    image, labels = scene(50, 200)
    hq.predict(FIXTURE, save(tmp_path / "a.png", image), tmp_path / "out", float32=True)
    assert "in float32" in (tmp_path / "out/run.json").read_text()
    assert np.mean(fused_masks(tmp_path / "out")["a"] == np.uint8([0, 3, 4])[labels]) > 0.9


@pytest.mark.usefixtures("without_graphs")
def test_compare_scores_every_row_on_one_split_and_resumes(study, tmp_path, monkeypatch):
    options = TINY | {"classes": "gleason", "epochs": 1, "truth": study / "masks/ben"}
    options["experts"], audits = True, []
    monkeypatch.setitem(compare.EXPERTS.changes, "backbone", "test_resnet")
    monkeypatch.setattr(compare, "audit_study", lambda *a: audits.append(a) or audit_study(*a))
    result = hq.compare(study, tmp_path / "out", **options)
    models = sorted((tmp_path / "out/runs").glob("*/model"))
    assert len(models) == len(result.metrics["rows"]) == 7
    assert [study.unclosed for study, *_ in audits] == ["drop", "repair"]
    assert len({(each / "split.csv").read_text() for each in models}) == 1
    assert {
        (card(m)["architecture"]["network"], card(m)["training"]["labels"]) for m in models
    } == {
        ("pspnet", "dsf"),
        ("pspnet", "ssf"),
        ("pspnet", "staple"),
        ("unet", "soft"),
        ("experts", "dsf"),
        ("deeplabv3plus", "staple"),
    }
    assert list(result.metrics["rows"]["DSF"]) == ["DSF", "STAPLE", "truth"]
    assert result.report.read_text().count("<h2>Table") == 4
    written = [(each / "model.safetensors").stat().st_mtime_ns for each in models]
    assert hq.compare(study, tmp_path / "out", **options).metrics == result.metrics
    assert written == [(each / "model.safetensors").stat().st_mtime_ns for each in models]


def test_a_missing_extra_is_named(study, tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None; from histoquorum.cli.main import main; main()"
    )
    for command in (["train", study], ["predict", FIXTURE, study], ["compare", study]):
        arguments = [sys.executable, "-c", script, *command, "--out", tmp_path / "out"]
        done = subprocess.run(arguments, capture_output=True, text=True, check=False)
        assert done.stderr.startswith('Error: Networks need the "deep" extra')


def test_a_stored_transformer_of_format_version_2_still_works(tmp_path):
    image, labels = scene(50)
    stored = Path(__file__).with_name("segmenter-v2-vit")
    hq.predict(stored, save(tmp_path / "a.png", image), tmp_path / "out")
    assert np.mean(load(tmp_path / "out/masks/a.png") == np.uint8([0, 3, 4])[labels]) > 0.9


@pytest.mark.usefixtures("without_graphs")
def test_compare_runs_with_a_pick_a_preferred_rater_and_a_cut_test_image(tmp_path, monkeypatch):
    study = write_task(tmp_path / "study", images=5)
    first, *_, cut, last = hq.read_study(study).cases
    save(study / f"masks/dev/{first.name}.png", first.masks()["anna"])
    cut.image_file.write_bytes(cut.image_file.read_bytes()[:2000])
    (decisions := tmp_path / "picks.csv").write_text(f"image,rater,decision\n{first.name},ben,pick")
    parts = f"image,part\n{first.name},train\n{cut.name},test\n{last.name},test\n"
    (split := tmp_path / "split.csv").write_text(parts)
    monkeypatch.setattr(compare, "CONTENDERS", compare.CONTENDERS[:2])
    options = TINY | {"epochs": 1, "split": split, "decisions": decisions, "prefer": "dev"}
    hq.compare(study, tmp_path / "out", skip_bad=True, **options)
    scored = read_csv(tmp_path / "out/runs/dsf-seed0/evaluation/cases.csv")
    assert [row["image"] for row in scored] == [last.name]


def test_an_array_gets_the_mask_that_its_file_gets(tmp_path):
    image = scene(50, 200)[0][:150]
    hq.predict(FIXTURE, save(tmp_path / "a.png", image), tmp_path / "out", mpp=1, image_mpp=0.7)
    segmenter = hq.load_segmenter(FIXTURE, mpp=1)
    found = segmenter.predict(image, mpp=0.7)
    assert np.array_equal(found.labels, fused_masks(tmp_path / "out")["a"])
    assert found.probabilities.shape == (4, 150, 200)
    assert (
        np.mean(np.uint8([0, 3, 4, 5])[found.probabilities.argmax(axis=0)] == found.labels) > 0.999
    )
    assert np.allclose(found.uncertainty, 1 - found.probabilities.max(axis=0), atol=0.01)
    for picture, mpp, message in [
        (image, None, "needs the picture's microns per pixel"),
        (np.zeros(5), 1, "shape"),
        ("a.png", 1, "as a NumPy array"),
    ]:
        with pytest.raises(hq.InputError, match=message):
            segmenter.predict(picture, mpp=mpp)


def test_predict_takes_a_study(study, tmp_path):
    some = hq.read_study(study).subset([0, 3])
    assert hq.predict(FIXTURE, some, tmp_path / "out").metrics["images"] == 2
    assert list(fused_masks(tmp_path / "out")) == [case.name for case in some]


def test_predicting_more_pictures_keeps_the_earlier_ones(tmp_path):
    a, b, other_a = (
        save(tmp_path / f"{n}.png", scene(i)[0]) for i, n in enumerate(["a", "b", "x/a"])
    )
    out = hq.predict(FIXTURE, a, tmp_path / "out", geojson=True).out
    save(out / "masks/a.png", corrected := np.zeros((96, 96), np.uint8))
    assert "keeps the results of 1 earlier image" in repr(hq.predict(FIXTURE, b, out))
    assert [row["image"] for row in read_csv(out / "cases.csv")] == ["a", "b"]
    assert (out / "geojson/a.geojson").exists()
    assert np.array_equal(load(out / "masks/a.png"), corrected)
    before = snapshot(out)
    with pytest.raises(hq.InputError, match="another picture of that name"):
        hq.predict(FIXTURE, other_a, out)
    with pytest.raises(
        hq.InputError, match=r"other settings .* 1 picture that this run lacks \(a\)"
    ):
        hq.predict(FIXTURE, b, out, overlap=0.5)
    with pytest.raises(hq.InputError, match=r"wrote it: masks/a\.png"):
        hq.predict(FIXTURE, {"a": a, "b": b}, out, overlap=0.5)
    assert {name: snapshot(out)[name] for name in before} == before
