"""A segmenter's test images stay out of its training."""

import json
import shutil

import cv2
import numpy as np
import pytest
from studies import load, read_csv, save
from tasks import TINY, scene

import histoquorum as hq
from histoquorum.segmentation.model_folder import SeenImage
from histoquorum.segmentation.seen import likeness_of, parts_seen

pytest.importorskip("torch")

from histoquorum.runs.parallel import Pool
from histoquorum.segmentation import compare
from histoquorum.segmentation.requests import TrainRequest
from histoquorum.segmentation.training.partition import partition_study

PARTS = dict(zip("abcdef", ["test", "train", "test", "validation", "train", "test"], strict=True))


def write(root, in_folders=False):
    for seed, (name, part) in enumerate(PARTS.items()):
        for kind, pixels in zip(("images", "masks"), scene(seed), strict=True):
            save(root / kind / (part if in_folders else "") / f"{name}.png", pixels)
    return root


def table(path, header, cells):
    rows = (
        f"images/{n}.png,anna,masks/{n}.png,{cell}" for n, cell in zip(PARTS, cells, strict=True)
    )
    path.write_text("\n".join([f"image,rater,mask,{header}", *rows]))
    return path


def split_file(path, parts=PARTS):
    path.write_text("image,part\n" + "".join(f"{n}.png,{part}\n" for n, part in parts.items()))
    return path


def partition(study, **options):
    found = partition_study(
        hq.read_study(study).audited, TrainRequest(study, "", **options), Pool()
    )
    return {seen.name[-1]: seen.part for seen in found.images}, " ".join(found.notes)


def test_the_users_split_is_followed_in_each_form(tmp_path):
    assert partition(write(tmp_path / "folders", in_folders=True))[0] == PARTS
    study = write(tmp_path / "study")
    assert partition(table(study / "study.csv", "Set", PARTS.values()))[0] == PARTS
    (study / "study.csv").unlink()
    split_file(study / "split.csv")
    parts, notes = partition(study)
    assert parts == PARTS
    assert "Split from split.csv: 2 train, 1 validation, 3 test." in notes
    assert list(partition(study, split="none")[0].values()).count("train") == 4
    other = {"a": "train", "b": "test"}
    given = partition(study, split=split_file(tmp_path / "other.csv", other))[0]
    assert given == dict.fromkeys(PARTS, "unused") | other


def test_two_splits_that_disagree_stop_the_run(tmp_path):
    listed = table(write(tmp_path) / "study.csv", "split", PARTS.values())
    split_file(tmp_path / "split.csv", PARTS | {"a": "train"})
    with pytest.raises(hq.InputError, match=r"a is in test by study.csv, but .* says train"):
        partition(listed)


def test_a_copy_of_a_test_image_is_not_trained_on(tmp_path):
    study = write(tmp_path)
    (study / "images/b.png").unlink()
    save(study / "images/b.jpg", np.rot90(scene(0)[0]), quality=85)
    assert all(
        partition(study, seed=s)[0]["a"] == partition(study, seed=s)[0]["b"] for s in range(4)
    )
    split_file(study / "split.csv")
    parts, notes = partition(study)
    assert parts == PARTS | {"b": "unused"}
    assert "copies of held-out images: 1 case (b)" in notes


def test_a_patient_is_one_however_typed(tmp_path):
    listed = table(write(tmp_path) / "study.csv", "patient", ["007", "8", "09", "7", "008", "9.0"])
    for seed in range(3):
        parts = list(partition(listed, seed=seed)[0].values())
        assert parts[:3] == parts[3:] and len(set(parts)) == 3


@pytest.mark.usefixtures("without_graphs")
def test_compare_and_a_rerun_follow_the_split_in_the_study(tmp_path, monkeypatch):
    study = write(tmp_path / "study")
    split_file(study / "split.csv")
    monkeypatch.setattr(compare, "CONTENDERS", compare.CONTENDERS[:2])
    hq.compare(study, tmp_path / "out", epochs=1, **TINY)
    used = tmp_path / "out/runs/dsf-seed0/model/split.csv"
    assert {row["image"]: row["part"] for row in read_csv(used)} == PARTS
    for parts in (PARTS, PARTS | {"b": "test"}):
        split_file(study / "split.csv", parts)
        hq.train(study, tmp_path / "model", epochs=1, **TINY)
        assert {r["image"]: r["part"] for r in read_csv(tmp_path / "model/split.csv")} == parts


def test_predict_knows_a_training_image_by_its_pixels_and_not_by_its_name(tmp_path):
    study, new, model = write(tmp_path / "study"), tmp_path / "new", tmp_path / "model"
    hq.train(study, model, split=split_file(tmp_path / "parts.csv"), epochs=1, **TINY)
    save(new / "b_he.tif", load(study / "images/b.png"))
    save(new / "flipped.jpg", load(study / "images/d.png")[::-1])
    save(new / "e.png", scene(99)[0])
    shutil.copy(study / "images/a.png", new)

    def seen(out):
        return {
            r["image"]: r["seen"] for r in read_csv(hq.predict(model, new, out).out / "cases.csv")
        }

    assert seen(tmp_path / "out") == {"a": "", "b_he": "train", "e": "", "flipped": "validation"}
    card = json.loads((model / "model.json").read_text())
    for image in card["images"]:  # as in a model of 0.2.0, which has only names to go by
        del image["likeness"]
    (model / "model.json").write_text(json.dumps(card))
    assert seen(tmp_path / "old") == {"a": "", "b_he": "", "e": "train", "flipped": ""}


def test_an_image_that_the_model_saw_is_not_missed_if_it_has_no_prediction(tmp_path):
    study, model = write(tmp_path / "study"), tmp_path / "model"
    hq.train(study, model, split=split_file(tmp_path / "parts.csv"), epochs=1, **TINY)
    parts = {row["image"]: row["part"] for row in read_csv(model / "split.csv")}
    unseen = sorted(name for name, part in parts.items() if part not in ("train", "validation"))
    masks = hq.predict(model, {"a": study / "images/a.png"}, tmp_path / "masks").out
    assert hq.evaluate(masks, study, tmp_path / "scores").metrics["missing"] == unseen[1:]
    save(study / "images/b.png", scene(99)[0])  # the same name, but a picture that it never saw
    assert "b" in hq.evaluate(masks, study, tmp_path / "other").metrics["missing"]


def test_a_resized_training_image_is_known_as_seen(tmp_path):
    rng = np.random.default_rng(0)
    tissue, other = (
        cv2.resize(rng.integers(0, 256, (24, 32, 3), np.uint8), (128, 96)) for _ in "ab"
    )
    known = [
        SeenImage("a", "train", None, 96, 128, "", likeness_of(save(tmp_path / "a.png", tissue)))
    ]
    pictures = {"copy": cv2.resize(tissue, (256, 192)), "other": other}
    files = {name: save(tmp_path / f"{name}.png", pixels) for name, pixels in pictures.items()}
    receipts = {name: {"sha256": name, "shape": own.shape[:2]} for name, own in pictures.items()}
    assert parts_seen(known, files, receipts) == {"copy": "train", "other": None}
