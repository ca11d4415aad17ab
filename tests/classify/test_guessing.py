"""What `fit` and `validate` say about held-out pictures, and balanced decisions."""

import csv

import numpy as np
import pytest
from PIL import Image

import histoquorum as hq
from histoquorum.metrics.classification import Outcome, decide, decision_confidence

QUICK = {"folds": 3, "baselines": "none", "max_experts": 0, "workers": 1}


def write_table(folder, tile, rows):
    """From rows of (colour, label, slide)."""
    lines = ["image,label,slide"]
    for number, (colour, label, slide) in enumerate(rows):
        Image.fromarray(tile(colour, number, 32)).save(folder / f"{number}.png")
        lines.append(f"{number}.png,{label},s{slide}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def test_fit_reports_held_out_scores_and_no_warning_when_it_learns(tiles, tmp_path):
    result = hq.fit_classifier(tiles, tmp_path / "m.hqc", group_pattern=r"s\d", workers=1)
    assert result.metrics["balanced_accuracy"] == result.metrics["auc"] == 1
    assert result.metrics["better_than_guessing"]
    assert "100.0% and AUC 1.000 on 36 pictures held out by the pattern" in str(result)
    assert "guess" not in str(result)


def test_guessing_is_said_first(data, tile, tmp_path):
    table = write_table(data, tile, [("tumour", "ab"[i % 4 == 0], i % 7) for i in range(56)])
    fitted = hq.fit_classifier(table, tmp_path / "m.hqc", workers=1)
    validated = hq.validate_classifier(table, tmp_path / "v", **QUICK)
    for result in (fitted, validated):
        assert "no better than guessing" in result.summary[0]
        assert "Try --minutes 10" in str(result)
        assert not result.metrics["better_than_guessing"]
    used = hq.classify_images(tmp_path / "m.hqc", data, tmp_path / "labelled")
    assert "not clearly better than guessing" in used.summary[0]
    assert "no better than guessing" in validated.report.read_text(encoding="utf-8")


def test_what_could_not_be_held_out_is_named(data, tile, tmp_path):
    rows = [(c, c, i) for c in ("tumour", "stroma") for i in range(6)] + [("mucus", "mucus", 0)] * 2
    result = hq.fit_classifier(write_table(data, tile, rows), tmp_path / "m.hqc", workers=1)
    assert "None of mucus could be held out" in str(result)
    result = hq.fit_classifier(write_table(data, tile, rows[5:7]), tmp_path / "m.hqc", workers=1)
    assert "too few pictures" in result.summary[0]


def test_balanced_decisions_by_hand():
    p, shares = np.array([[0.7, 0.3], [0.9, 0.1]]), np.array([0.8, 0.2])
    assert decide(p, True, shares).argmax(axis=1).tolist() == [1, 0]
    assert decision_confidence(p, True, shares).ravel().tolist() == [0.3, 0.9]
    assert decide(p, False, shares).tolist() == [[False, True], [True, False]]
    assert not decide(p, False, np.array([0.95, 0])).any()


@pytest.mark.parametrize(
    ("size", "right", "beats"), [(10, 7, False), (10, 8, True), (5000, 2650, False)]
)
def test_beating_a_guess_needs_a_sure_and_a_useful_gain(size, right, beats):
    truth = np.eye(2, dtype=bool).repeat(size, axis=0)
    said = truth ^ np.tile(np.arange(size) >= right, 2)[:, None]
    assert Outcome(truth, said * 1.0, exclusive=True).beats_guessing() == beats


def test_the_model_keeps_its_balance_and_its_probabilities(data, tile, tmp_path):
    # A third of the pink tiles are rare, and none of the others: likelier than usual, not likely.
    rows = [("stroma", "usual" if i % 3 else "rare", i % 5) for i in range(30)]
    table = write_table(data, tile, rows + [("tumour", "usual", i % 5) for i in range(30)])
    found, recalls = [], []
    for name, recipe in {"plain": hq.Recipe(), "even": hq.Recipe(balanced=True)}.items():
        model = hq.fit_classifier(table, tmp_path / f"{name}.hqc", recipe, workers=1).out
        found.append(hq.load_classifier(model).predict([tile("stroma", 99, 32)]))
        scores = hq.validate_classifier(table, tmp_path / name, recipe, **QUICK).metrics
        recalls.append(scores["confusion"][0][0] / 10)
    assert [each.labels for each in found] == [["usual"], ["rare"]]
    assert found[0].probabilities == pytest.approx(found[1].probabilities)
    assert recalls[0] < 0.5 < recalls[1]
    Image.fromarray(tile("stroma", 99, 32)).save(data / "new.png")
    hq.classify_images(model, data / "new.png", tmp_path / "p", workers=1)
    (row,) = csv.DictReader((tmp_path / "p/predictions.csv").read_text("utf-8-sig").splitlines())
    assert (row["label"], row["confidence"]) == ("rare", row["p_rare"])
