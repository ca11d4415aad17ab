"""The weakest class, the one majority baseline, and which pictures to refer."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import precision_score, recall_score
from studies import read_csv

import histoquorum as hq
from histoquorum.classification.pages import sentences
from histoquorum.metrics.classification import Outcome
from histoquorum.metrics.referral import Referral


def calibrated(seed, count=20_000):
    """Each class is drawn with the probability that the classifier gives it."""
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.3, 0.2, 0.1], count)
    return Outcome(rng.multinomial(1, probabilities).astype(bool), probabilities, exclusive=True)


def test_referral_by_hand():
    sure = np.array([0.95, 0.95, 0.95, 0.99, 0.8, 0.6])
    outcome = Outcome(np.eye(2, dtype=bool)[[0, 0, 1, 0, 1, 1]], np.c_[sure, 1 - sure], True)
    uncertainty = [0, 0, 0, 1.2, 0, 0]
    assert Referral(0.1).refers(sure, uncertainty).tolist() == [0, 0, 0, 1, 1, 1]
    tested = Referral(0.1).tested(outcome, uncertainty, np.zeros(6, int))
    assert (tested["referred"], tested["kept"]) == (3, 3)
    assert (tested["error_of_kept"], tested["mistakes_referred"]) == (1 / 3, 2 / 3)
    nothing = Referral(0.001).tested(outcome, uncertainty, np.zeros(6, int))
    assert "every picture would be referred" in sentences.tested_referral_line(nothing)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_a_calibrated_classifier_keeps_the_rate_and_another_is_called_too_sure(rate):
    outcome, zeros = calibrated(0), np.zeros(20_000, int)
    tested = Referral(rate).tested(outcome, zeros, np.arange(20_000) % 5)
    assert tested["error_of_kept"] <= tested["worst_fold"] <= rate
    assert "too sure" not in sentences.tested_referral_line(tested)
    unrelated = Outcome(calibrated(1).truth, outcome.probabilities, exclusive=True)
    assert "too sure" in sentences.tested_referral_line(
        Referral(rate).tested(unrelated, zeros, zeros)
    )


def test_scores_of_each_class_match_scikit_learn():
    outcome = calibrated(2, 500)
    for each in outcome, Outcome(outcome.truth, outcome.probabilities, exclusive=False):
        recalls = recall_score(each.truth, each.predicted, average=None)
        assert each.recalls() == pytest.approx(recalls)
        assert each.precisions() == pytest.approx(
            precision_score(each.truth, each.predicted, average=None)
        )
        assert each.weakest() == recalls.argmin()
    assert sum(len(outcome.mistakes(label)) for label in range(3)) == (~outcome.right).sum()


def test_validation_names_a_class_that_is_never_found(tiles, tile, tmp_path):
    (tiles / "rare").mkdir()
    for slide in range(3):
        Image.fromarray(tile("stroma", 500 + slide)).save(tiles / "rare" / f"s{slide}_50.png")
    # The commonest class overall is not the commonest in the other slides.
    for number in range(20, 30):
        Image.fromarray(tile("mucus", number)).save(tiles / "mucus" / f"s0_{number}.png")
    options = {"group_pattern": r"s\d", "baselines": "none", "max_experts": 0, "error_rate": 0.3}
    result = hq.validate_classifier(tiles, tmp_path / "out", **options)
    metrics, page = result.metrics, result.report.read_text()
    line = "The weakest class is rare: found in 0.0% of its 3 pictures, and most often taken for"
    assert f"{line} stroma (3)." in result.summary
    assert line in page
    assert page.index("<h3>rare</h3>") == page.index("<h3>") < page.index("rare/s1_50.png")
    assert metrics["majority_share"] == metrics["baselines"]["majority"]["accuracy"] == 22 / 49
    (chosen,) = (each for each in metrics["error_rates"] if each["error_rate"] == 0.3)
    rows = read_csv(tmp_path / "out" / "predictions.csv")
    assert sum(row["refer"] == "1" for row in rows) == chosen["referred"]


def test_predict_refers_by_the_rate_and_labels_the_similar_pictures(tiles, tile, tmp_path):
    model, new, out = tmp_path / "m.hqc", tmp_path / "new", tmp_path / "out"
    hq.fit_classifier(tiles, model)
    new.mkdir()
    shutil.copy(tiles / "tumour" / "s0_00.png", new / "clear.png")
    Image.new("RGB", (48, 48), "green").save(new / "green.png")

    def referred():
        return {row["image"]: row["refer"] for row in read_csv(out / "predictions.csv")}

    result = hq.classify_images(model, new, out, error_rate=0.3)
    assert referred() == {"clear.png": "0", "green.png": "1"}
    assert "at most 30%, refer 1 of 2 pictures" in result.report.read_text()
    assert result.report.read_text().count("<b>tumour</b>") >= 3
    found = hq.load_classifier(model).predict(sorted(new.iterdir()))
    assert found.refer(0.3).tolist() == [False, True]

    hq.classify_images(model, new / "green.png", out, error_rate=1e-9)
    assert referred() == {"clear.png": "1", "green.png": "1"}  # the earlier row too
    with pytest.raises(hq.InputError, match=r"0\.05 for 5%"):
        hq.classify_images(model, new, out, error_rate=5)

    with zipfile.ZipFile(model) as whole, zipfile.ZipFile(tmp_path / "old.hqc", "w") as older:
        header = json.loads(whole.read("model.json"))
        del header["training_labels"]
        for name in whole.namelist():
            older.writestr(name, json.dumps(header) if name == "model.json" else whole.read(name))
    result = hq.classify_images(tmp_path / "old.hqc", new, tmp_path / "old", error_rate=0.3)
    assert result.metrics["referred"] == 1
    assert "does not hold their labels" in result.report.read_text()


def test_a_picture_of_another_size_or_scale_is_referred(tiles, tile, tmp_path):
    model = hq.fit_classifier(tiles, tmp_path / "model.hqc", image_mpp=0.5).out
    (new := tmp_path / "new").mkdir()
    usual = tile("tumour", 200)
    Image.fromarray(usual).save(new / "a.png")
    Image.fromarray(large := np.tile(usual, (3, 3, 1))).save(new / "b.png")
    for mpp, referred in ((0.45, ["0", "1"]), (0.25, ["1", "1"])):
        result = hq.classify_images(model, new, tmp_path / f"{mpp}", image_mpp=mpp, error_rate=0.5)
        assert [row["refer"] for row in read_csv(result.out / "predictions.csv")] == referred
    assert "another size or scale: 2 pictures (a.png, b.png)" in repr(result)
    assert hq.load_classifier(model).predict([usual, large]).refer(0.5).tolist() == [False, True]
