"""fit, predict and validate from files to files, on simulated tiles."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import histoquorum as hq
from histoquorum.classification.dataset import load_dataset
from histoquorum.classification.extraction import REGIONS, make_extractor
from histoquorum.classification.folds import cross_validate, plan_folds, split
from histoquorum.classification.labels.labelled_images import read_labels
from histoquorum.classification.model_file import load_classifier
from histoquorum.classification.requests import FeatureOptions, Recipe
from histoquorum.cli.main import classify as app
from histoquorum.errors import BadFilesError, InputError

VERSION_1 = Path(__file__).with_name("simulated-v1.hqc")
QUICK = ("--folds", 3, "--baselines", "none", "--max-experts", 0)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def rows(folder):
    with (folder / "predictions.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def table(tiles, header, cells):
    names = sorted(path.relative_to(tiles.parent) for path in tiles.rglob("*.png"))
    lines = [f"{name},{cells(name.parent.name, name.name[:2])}" for name in names]
    path = tiles.parent / "labels.csv"
    path.write_text("\n".join([f"image,{header}", *lines]), encoding="utf-8")
    return path


@pytest.fixture
def unseen(tmp_path, tile):
    (tmp_path / "new").mkdir()
    for label in ("mucus", "stroma", "tumour"):
        Image.fromarray(tile(label, 999)).save(tmp_path / "new" / f"{label}.tif")
    return tmp_path / "new"


@pytest.mark.parametrize(
    "options", [(), ("--features", "paper+bow", "--experts", "best"), ("--augment", 2)]
)
def test_fit_then_predict(tiles, unseen, tmp_path, options):
    said = run("fit", tiles, "--out", tmp_path / "m.hqc", *options)
    assert "36 pictures, one class each: mucus (12), stroma (12), tumour (12)" in said
    Image.new("RGB", (48, 48), "green").save(unseen / "z.png")
    run("predict", tmp_path / "m.hqc", unseen, "--out", tmp_path / "out")
    *known, strange = rows(tmp_path / "out")
    for row in known:
        assert row["image"] == f"{row['label']}.tif"
        assert row["confidence"] == row[f"p_{row['label']}"]
        assert row["similar_1"].startswith(row["label"])
        assert len({row[f"similar_{rank}"] for rank in (1, 2, 3)}) == 3
        assert float(row["uncertainty"]) < float(strange["uncertainty"])
    assert (tmp_path / "out" / "report.html").read_text().count("data:image/jpeg") == 16


def test_several_labels_with_awkward_names(tiles, unseen, tmp_path):
    cells = {"mucus": "0,0,0", "stroma": "1,0,0", "tumour": "1,1,0"}
    labels = table(tiles, "<b>$x^$,confidence,=never", lambda label, _: cells[label])
    run("fit", labels, "--out", tmp_path / "m.hqc")
    run("predict", tmp_path / "m.hqc", unseen, "--out", tmp_path / "out")
    flags = [(row["label_<b>$x^$"], row["label_confidence"]) for row in rows(tmp_path / "out")]
    assert flags == [("0", "0"), ("1", "0"), ("1", "1")]
    said = run("validate", labels, "--out", tmp_path / "val", *QUICK, "--max-experts", 2)
    metrics = json.loads((tmp_path / "val" / "metrics.json").read_text())
    assert metrics["accuracy"] == 1
    assert metrics["majority_share"] == pytest.approx(7 / 9)
    assert metrics["one_vs_rest"]["=never"]["auc"] is None
    page = (tmp_path / "val" / "report.html").read_text()
    assert "<b>$x" not in page
    assert "No patient or slide" in page
    assert "No patient or slide" in said


def test_validate_respects_slides_and_shows_the_wrong_label(tiles, tmp_path):
    shutil.move(tiles / "tumour" / "s0_00.png", tiles / "mucus" / "s0_wrong.png")
    labels = table(tiles, "label,slide", lambda label, slide: f"{label},{slide}")
    out = tmp_path / "out"
    run("validate", labels, "--out", out, "--baselines", "m2,paper_weights", "--max-experts", 3)
    metrics = json.loads((out / "metrics.json").read_text())
    assert (metrics["accuracy"], metrics["groups"]) == (35 / 36, 4)
    assert metrics["confusion"] == [[12, 0, 1], [0, 12, 0], [0, 0, 11]]
    always_no = metrics["baselines"]["majority"]["one_vs_rest"]["mucus"]["accuracy"]
    assert always_no == pytest.approx(23 / 36)
    assert metrics["baselines"]["m2"]["accuracy"] > 0.9
    assert [point["experts"] for point in metrics["k_curve"]] == [1, 2, 3]
    assert len({(Path(row["image"]).name[:2], row["fold"]) for row in rows(out)}) == 4
    assert "s0_wrong.png" in (out / "report.html").read_text()


def test_a_class_on_one_slide_is_pointed_out(tiles, tmp_path):
    labels = table(tiles, "label,slide", lambda c, slide: f"{c},{'s0' if c == 'mucus' else slide}")
    assert "Every picture of mucus is in one fold" in run(
        "validate", labels, "--out", tmp_path / "o", *QUICK
    )
    assert {row["p_mucus"] for row in rows(tmp_path / "o") if row["truth"] == "mucus"} == {"0"}


def test_nothing_about_a_test_fold_reaches_training(tiles):
    recipe = Recipe("bow", augment=1)

    def predictions():
        data = read_labels(tiles, group_pattern=r"s\d")
        dataset = load_dataset(
            data, recipe, {n: make_extractor(n) for n in ("bow", REGIONS)}, FeatureOptions()
        )
        folds = np.array([int(group[1]) // 2 for group in dataset.groups])
        result = cross_validate(dataset, recipe, folds, rivals=["m2"], options=FeatureOptions())
        witness = [example.name for example in data.examples].index("stroma/s0_01.png")
        return [outcome.probabilities[witness] for outcome in result.methods.values()]

    before = predictions()
    # Change the label of one picture in the witness's own fold, and the pixels of another.
    shutil.move(tiles / "tumour" / "s0_00.png", tiles / "mucus" / "s0_99.png")
    Image.new("RGB", (48, 48), "green").save(tiles / "mucus" / "s1_03.png")
    assert np.array(predictions()) == pytest.approx(np.array(before), abs=1e-5)


def test_a_copy_of_a_test_file_is_not_trained_on(tiles):
    shutil.copy(tiles / "mucus" / "s0_00.png", tiles / "mucus" / "s0_00b.png")
    dataset = load_dataset(
        read_labels(tiles), Recipe(), {"paper": make_extractor("paper")}, FeatureOptions()
    )
    folds = plan_folds(dataset, 37, 0)
    train, test = split(dataset, folds, folds[0])
    assert (test.tolist(), train.tolist()) == ([0, 1], list(range(2, 37)))
    assert len(dataset.training_set(np.arange(37), Recipe(), FeatureOptions()).X) == 36


def test_results_display_in_a_notebook(tiles, tmp_path):
    (tiles / "mucus").rename(tiles / "<b>")
    fitted = hq.fit_classifier(tiles, tmp_path / "m.hqc")
    assert "&lt;b&gt; (12)" in fitted._repr_html_()
    validated = hq.validate_classifier(tiles, tmp_path / "v", folds=2, baselines=[], max_experts=0)
    assert "Accuracy 100.0% over 2 folds" in validated._repr_html_()
    classified = hq.classify_images(tmp_path / "m.hqc", tiles, tmp_path / "p")
    assert "Pictures classified: 36" in classified._repr_html_()
    assert repr(classified).endswith(f"Report: {tmp_path / 'p' / 'report.html'}")


def test_unusable_files_stop_the_run_or_are_listed(tiles, tmp_path):
    (tiles / "mucus" / "empty.png").touch()
    Image.new("RGB", (2, 2)).save(tiles / "tumour" / "dot.png")
    for command in (("fit", tiles), ("validate", tiles, *QUICK), ("predict", VERSION_1, tiles)):
        out = tmp_path / command[0]
        with pytest.raises(BadFilesError, match=r"(?s)empty\.png.*dot\.png is 2×2"):
            run(*command, "--out", out)
        assert not out.exists()
        assert run(*command, "--out", out, "--skip-bad").count("Skipped: ") == 2


def test_missing_and_unreadable_pictures_are_named_together(tiles, tmp_path):
    labels = table(tiles, "label", lambda label, _: label)
    (tiles / "mucus" / "s0_00.png").unlink()
    (tiles / "mucus" / "s0_01.png").write_text("no picture")
    with pytest.raises(BadFilesError, match=r"(?s)row 2: there is no picture.*s0_01\.png"):
        run("fit", labels, "--out", tmp_path / "m.hqc")


def test_fit_overwrites_only_its_own_models(tiles, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for out, message in ((tmp_path / "notes.txt", "Move it away"), (tiles / "m", "overlaps")):
        with pytest.raises(InputError, match=message):
            run("fit", tiles, "--out", out)
    run("fit", tiles, "--out", shutil.copy(VERSION_1, tmp_path / "m.hqc"), "--experts", 4)
    assert load_classifier(tmp_path / "m.hqc").classifier.n_experts_ == 4


def test_version_1_model_still_predicts(unseen, tmp_path):
    run("predict", VERSION_1, unseen / "stroma.tif", "--out", tmp_path / "out")
    (row,) = rows(tmp_path / "out")
    assert (row["label"], float(row["confidence"])) == ("stroma", pytest.approx(0.992, abs=0.01))
    with pytest.raises(InputError, match="other features"):
        run("predict", VERSION_1, unseen, "--out", tmp_path / "out", "--features", "bow")


@pytest.mark.parametrize(
    ("member", "content", "message"),
    [
        ("model.json", '{"format": "histoquorum-classifier", "format_version": 99}', "Upgrade"),
        ("model.json", "[]", "is damaged"),
        ("alpha.npy", np.zeros((2, 2)), "alpha must be"),
        ("alpha.npy", np.array([print], object), "allow_pickle"),
    ],
)
def test_bad_model_files(tmp_path, member, content, message):
    with zipfile.ZipFile(VERSION_1) as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        for name in set(good.namelist()) - {member}:
            bad.writestr(name, good.read(name))
        with bad.open(member, "w") as file:
            file.write(content.encode()) if isinstance(content, str) else np.save(file, content)
    with pytest.raises(InputError, match=message):
        load_classifier(tmp_path / "bad")


def test_pictures_in_other_formats_are_not_passed_over(tiles, tmp_path):
    (tiles / "mucus" / "slide.SVS").touch()
    (tiles / "mucus" / "notes.txt").touch()
    for command in (("fit", tiles), ("predict", VERSION_1, tiles)):
        with pytest.raises(BadFilesError, match=r"(?s)^1 file.*slide\.SVS"):
            run(*command, "--out", tmp_path / "out")


def test_a_model_finds_its_weights_from_any_folder(tiles, unseen, tmp_path, monkeypatch):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    torch.save(timm.create_model("test_resnet").state_dict(), "own.pth")
    run("fit", tiles, "--out", "m.hqc", "--features", "paper+test_resnet=own.pth")
    monkeypatch.chdir(unseen)
    run("predict", "../m.hqc", ".", "--out", "../out")
    assert [row["label"] for row in rows(tmp_path / "out")] == ["mucus", "stroma", "tumour"]
    torch.save(timm.create_model("test_resnet").state_dict(), "../own.pth")
    with pytest.raises(InputError, match="other features or weights"):
        run("predict", "../m.hqc", ".", "--out", "../out")


def test_a_loaded_model_predicts_files_and_arrays_as_the_command_does(unseen, tmp_path):
    written = hq.classify_images(VERSION_1, unseen, tmp_path / "out")
    model, files = hq.load_classifier(VERSION_1), [unseen / name for name in written.images]
    arrays = [np.array(Image.open(path)) for path in files]
    for pictures in (files, arrays, np.stack(arrays), map(Image.open, files)):
        found = model.predict(pictures)
        assert np.array_equal(found.probabilities, written.explanation.probabilities)
    assert found.labels == [model.labels[k] for k in found.probabilities.argmax(axis=1)]
    assert (
        model.predict(arrays[0]).labels == model.predict(str(files[0])).labels == found.labels[:1]
    )
    for pictures, message in [([], "at least one"), (3, "NumPy array"), ("none.png", "none.png")]:
        with pytest.raises(InputError, match=message):
            model.predict(pictures)


def test_classifying_more_pictures_keeps_the_earlier_rows(unseen, tmp_path):
    first, second, *_ = sorted(unseen.iterdir())
    table = hq.classify_images(VERSION_1, first, tmp_path / "out").out / "predictions.csv"
    alone = table.read_text()
    for _ in range(2):
        hq.classify_images(VERSION_1, second, tmp_path / "out")
        assert table.read_text().startswith(alone)
        assert table.read_text().count("\n") == 3
    table.unlink()
    assert f"1 earlier picture ({first.name})" in repr(
        hq.classify_images(VERSION_1, second, table.parent)
    )
