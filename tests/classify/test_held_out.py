"""A classifier's test pictures stay out of its training."""

import shutil

import numpy as np
import pytest
from studies import load, read_csv, save

import histoquorum as hq
from histoquorum.experts.classifier import GPExpertsClassifier

QUICK = {"baselines": "none", "max_experts": 0}
PARTS = {"s0": "train", "s1": "train", "s2": "val", "s3": "test"}


def pictures(tiles):
    return [(path.parent.name, path.name) for path in sorted(tiles.glob("*/*.png"))]


def write_table(path, header, rows):
    path.write_text("\n".join([header, *rows]))
    return path


def split_data(tiles, form):
    own = [(label, name, PARTS[name[:2]]) for label, name in pictures(tiles)]
    if form == "column":
        rows = [f"{label}/{name},{label},{part}" for label, name, part in own]
        return write_table(tiles / "labels.csv", "image,label,Split", rows)
    if form == "file":
        write_table(tiles / "split.csv", "image,part", [f"{c}/{n},{part}" for c, n, part in own])
        return tiles
    for label, name, part in own:
        folders = (part, label) if form == "parts first" else (label, part)
        save(tiles.parent.joinpath("split", *folders, name), load(tiles / label / name))
    return tiles.parent / "split"


@pytest.mark.parametrize("form", ["parts first", "classes first", "column", "file"])
def test_the_users_split_is_followed(tiles, tmp_path, form, monkeypatch):
    data, sizes, fit = split_data(tiles, form), [], GPExpertsClassifier.fit_sizes
    model = hq.load_classifier(hq.fit_classifier(data, tmp_path / "m.hqc").out)
    assert model.labels == ["mucus", "stroma", "tumour"]
    assert sorted(name[-9:-7] for name in model.training_images) == ["s0"] * 9 + ["s1"] * 9
    monkeypatch.setattr(
        GPExpertsClassifier,
        "fit_sizes",
        lambda self, x, *rest, **more: sizes.append(len(x)) or fit(self, x, *rest, **more),
    )
    result = hq.validate_classifier(data, tmp_path / "out", **QUICK)
    assert sizes == [18]
    assert [row["image"][-9:-7] for row in read_csv(result.out / "predictions.csv")] == ["s3"] * 9
    assert "18 train, 9 validation, 9 test" in repr(result)
    assert "Accuracy 100.0% on the test part" in repr(result)
    assert "the test part of your own split" in result.report.read_text(encoding="utf-8")
    assert {each.part for each in hq.read_labels(data, split="none").examples} == {None}


def test_a_folder_beside_the_parts_is_no_class(tiles, tmp_path):
    data = split_data(tiles, "parts first")
    (data / "val").rename(data / "unlabelled")
    with pytest.raises(hq.InputError, match="unlabelled, with 9 pictures, lies beside"):
        hq.validate_classifier(data, tmp_path / "out", **QUICK)


def test_a_copy_of_a_test_picture_is_not_trained_on_nor_a_class_that_only_tests_have(
    tiles, tmp_path
):
    data = split_data(tiles, "parts first")
    save(data / "train/tumour/copy.jpg", load(data / "test/tumour/s3_09.png")[::-1], quality=90)
    shutil.rmtree(data / "train/mucus")
    result = hq.fit_classifier(data, tmp_path / "m.hqc", group_pattern=r"s\d|copy")
    model = hq.load_classifier(result.out)
    assert len(model.training_images) == 12
    assert "copies of held-out pictures: 1 picture (train/tumour/copy.jpg)" in repr(result)
    assert model.predict(data / "test/tumour/s3_10.png").labels == ["tumour"]
    scored = hq.validate_classifier(data, tmp_path / "out", group_pattern=r"_\d|copy", **QUICK)
    assert scored.metrics["accuracy"] == pytest.approx(2 / 3)
    assert "The train part has no picture of mucus." in scored.summary
    assert "1 group (_0) both in training and in another part" in repr(scored)


def test_random_labels_stay_at_chance_though_every_picture_has_copies(tile, tmp_path):
    for number in range(60):
        image = np.roll(tile("stroma", number), number, axis=2)
        folder = tmp_path / "data" / "AB"[number // 3 % 2]
        save(folder / f"{number}.png", image)
        save(folder / f"{number}.tif", image)
        save(folder / f"{number}.jpg", np.rot90(image), quality=90)
    result = hq.validate_classifier(tmp_path / "data", tmp_path / "out", folds=5, **QUICK)
    assert "120 of the pictures are copies" in repr(result)
    assert (
        len({(r["image"][:-4], r["fold"]) for r in read_csv(result.out / "predictions.csv")}) == 60
    )
    assert result.metrics["accuracy"] < 0.5 + 2.5 * (0.25 / 60) ** 0.5


@pytest.mark.parametrize("pattern", ["^([^_]+)_", r"^s\d", r"/(s\d)"])
def test_a_group_pattern_does_not_see_the_class_folder(tiles, pattern):
    assert set(hq.read_labels(tiles, group_pattern=pattern).groups) == set(PARTS)


def test_a_pattern_finds_a_patients_folder_and_stops_if_the_file_fits_too(tile, tmp_path):
    for name in ("tumour/P1/tile7.png", "stroma/P01/tile8.png", "stroma/P2/tile9.png"):
        save(tmp_path / "data" / name, tile("stroma", 0))
    assert len(set(hq.read_labels(tmp_path / "data", group_pattern=r"^P\d+").groups)) == 2
    with pytest.raises(hq.InputError, match="finds both"):
        hq.read_labels(tmp_path / "data", group_pattern=r"\d+")


def test_a_patient_is_one_however_typed(tiles):
    typed = ["007", "7", "7.0", "P-01", "p1", "8"] * 6
    rows = [f"{c}/{n},{c},{cell}" for (c, n), cell in zip(pictures(tiles), typed, strict=True)]
    groups = hq.read_labels(write_table(tiles / "labels.csv", "image,label,patient", rows)).groups
    assert np.unique(groups[:6], return_inverse=True)[1].tolist() == [0, 0, 0, 2, 2, 1]


def test_disputed_pictures_are_not_skipped_and_fused_labels_keep_groups(tiles, tmp_path):
    rows = [
        f"{label}/{name},{rater},{'mucus' if rater == 'cy' and '1.' in name else label},{name[:2]}"
        for label, name in pictures(tiles)
        for rater in ("anna", "ben", "cy")
    ]
    ratings = write_table(tiles / "ratings.csv", "image,rater,label,slide", rows)
    unsigned = write_table(tiles / "rows.csv", "image,who,label,slide", rows)
    for skip_bad in (False, True):
        with pytest.raises(hq.InputError, match=r"4 pictures.*column named rater") as error:
            hq.fit_classifier(unsigned, tmp_path / "m.hqc", skip_bad=skip_bad)
        assert "--skip-bad" not in str(error.value)
    labels = hq.fuse(ratings, tmp_path / "fused").out / "labels.csv"
    result = hq.fit_classifier(labels, tmp_path / "m.hqc", images=tiles)
    assert "mucus (12), stroma (12), tumour (12)" in repr(result)
    assert "Groups: 4, by slide." in result.summary
