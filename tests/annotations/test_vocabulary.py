"""Raters who save one class in different ways are reconciled by a classes file, never guessed."""

import numpy as np
import pytest
from PIL import Image
from studies import disc, findings_of, fused_masks, photo, save, write_study

import histoquorum as hq
from histoquorum.segmentation.model_folder import read_model
from histoquorum.study.legend.classes_table import load_classes

LABELS = disc(2, 30, (190, 190), on=disc(1, 50, (70, 70)))
BLACK, RED, GREEN, BLUE = (0, 0, 0), (255, 0, 0), (0, 200, 0), (0, 0, 255)


def coloured(*colours):
    return np.array(colours, np.uint8)[LABELS]


def indexed(order):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[LABELS], "P")
    image.putpalette(np.array([BLACK, RED, GREEN])[order].ravel().tolist())
    return image


def study_of(tmp_path, anna, ben):
    return write_study(tmp_path / "study", {"a": {"anna": anna, "ben": ben}})


def test_another_colour_for_a_class_stops_fuse_until_the_audits_file_merges_it(tmp_path):
    study = study_of(tmp_path, coloured(BLACK, RED, GREEN), coloured(BLACK, BLUE, GREEN))
    with pytest.raises(
        hq.InputError, match=r"anna has RGB #ff0000 \(read as 3\), ben has RGB #0000ff"
    ):
        hq.fuse(study, tmp_path / "out")
    audited = hq.audit(study, tmp_path / "audit")
    assert findings_of(audited, "unmatched-classes") == [("", "ben")]
    assert "give both rows one name" in str(audited)

    starter = (tmp_path / "audit/classes.csv").read_text(encoding="utf-8-sig")
    assert "1,1,#0000ff" in starter and "3,3,#ff0000" in starter
    (tmp_path / "mine.csv").write_text(starter.replace("3,3,", "3,1,"))
    result = hq.fuse(study, tmp_path / "out", classes=tmp_path / "mine.csv")
    assert result.metrics["agreement"] == 1
    assert np.array_equal(fused_masks(tmp_path / "out")["a"], LABELS)


SWAPPED = """value,name,colour,rater
0,glass,#000000,
1,tumour,#ff0000,
2,stroma,#00c800,
,tumour,#00c800,Ben
,stroma,#ff0000,Ben
"""


def test_swapped_colours_need_a_raters_own_rows(tmp_path):
    study = study_of(tmp_path, coloured(BLACK, RED, GREEN), coloured(BLACK, GREEN, RED))
    with pytest.raises(hq.InputError, match=r"drew 1 \(RGB #00c800\), 2 \(RGB #ff0000\)"):
        hq.fuse(study, tmp_path / "out")
    (tmp_path / "mine.csv").write_text(SWAPPED)
    for classes, out in [("mine.csv", "out"), ("out/classes.csv", "again")]:
        result = hq.fuse(study, tmp_path / out, classes=tmp_path / classes)
        assert result.metrics["agreement"] == 1
        assert np.array_equal(fused_masks(tmp_path / out)["a"], LABELS)


def test_a_model_keeps_the_raters_own_rows(tmp_path):
    pytest.importorskip("torch")
    study = study_of(tmp_path, coloured(BLACK, RED, GREEN), coloured(BLACK, GREEN, RED))
    (tmp_path / "mine.csv").write_text(SWAPPED)
    options = {"backbone": "test_resnet", "weights": "random", "epochs": 1}
    hq.train(study, tmp_path / "model", classes=tmp_path / "mine.csv", **options)
    aliases = read_model(tmp_path / "model")[0].classes.aliases
    assert {(a.saved, a.value, a.rater) for a in aliases} == {(GREEN, 1, "ben"), (RED, 2, "ben")}


def test_palettes_in_another_order_are_settled_by_the_audits_file(tmp_path):
    study = study_of(tmp_path, indexed([0, 1, 2]), indexed([0, 2, 1]))
    with pytest.raises(hq.InputError, match="colours or indices"):
        hq.fuse(study, tmp_path / "out")
    assert findings_of(hq.audit(study, tmp_path / "audit"), "unmatched-classes") == [("", "")]
    result = hq.fuse(study, tmp_path / "out", classes=tmp_path / "audit/classes.csv")
    assert result.metrics["agreement"] == 1 and len(result.classes.classes) == 3


def test_two_grades_of_one_lesion_are_a_disagreement(tmp_path):
    result = hq.fuse(study_of(tmp_path, disc(3), disc(4)), tmp_path / "out")
    assert not findings_of(result, "unmatched-classes") and result.metrics["agreement"] < 1


def test_training_refuses_masks_that_may_lie_across_a_rotated_image(tmp_path):
    pytest.importorskip("torch")
    study, tags = study_of(tmp_path, LABELS, LABELS), Image.Exif()
    tags[274] = 3
    save(study / "images/a.jpg", photo(LABELS.shape), exif=tags)
    assert len(findings_of(hq.fuse(study, tmp_path / "out"), "rotated-image")) == 2
    with pytest.raises(hq.InputError, match="EXIF rotation"):
        hq.train(study, tmp_path / "model", backbone="test_resnet", weights="random", epochs=1)


@pytest.mark.parametrize("typed", ["Benign.", "\uff42enign", "BENIGN "])
def test_a_class_name_typed_in_two_ways_is_one_class(tmp_path, typed):
    (tmp_path / "c.csv").write_text(f"value,name\n0,{typed}\n1,benign\n", encoding="utf-8")
    classes = load_classes(tmp_path / "c.csv")
    assert (classes.index_of, classes.value_named("benign")) == ({0: 0, 1: 0}, 0)
