import re

import numpy as np
import pytest
from sklearn import metrics as oracle
from studies import disc, noisy_masks, read_csv, save, write_study

import histoquorum as hq
from histoquorum.metrics.segmentation import four_tables, overall_scores

VALUES = np.uint8([0, 3, 4, 5])
RATERS = ["anna", "ben", "cleo"]


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Another tool's masks for a Gleason study, with the pixels behind the scores."""
    root = tmp_path_factory.mktemp("scored")
    drawn = [[VALUES[mask] for mask in noisy_masks(seed, raters=4)] for seed in range(6)]
    for seed, masks in enumerate(drawn):
        write_study(root / "study", {f"c{seed}": dict(zip(RATERS, masks, strict=False))}, False)
        save(root / "tool" / f"C{seed}_pred.tif", masks[3])
    result = hq.evaluate(
        root / "tool", root / "study", root / "out", classes="gleason", reference="vote"
    )
    pixels = np.array(drawn).transpose(1, 0, 2, 3).reshape(4, -1)
    # Each pixel is a sample for every class that leads its vote, and they share its weight.
    votes = (pixels[:3] == VALUES[:, None, None]).sum(axis=1)
    leads = votes == votes.max(axis=0)
    label, pixel = np.nonzero(leads)
    assert len(pixel) > pixels.shape[1]
    return result, (VALUES[label], pixels[3, pixel], 1 / leads.sum(axis=0)[pixel]), pixels


def assert_like_scikit_learn(scores, truth, guess, weights=None):
    options = {"sample_weight": weights}
    expected = oracle.precision_recall_fscore_support(truth, guess, average="macro", **options)
    assert [scores[n] for n in ("precision", "recall", "f1")] == pytest.approx(expected[:3])
    assert scores["accuracy"] == pytest.approx(oracle.accuracy_score(truth, guess, **options))
    assert scores["kappa"] == pytest.approx(oracle.cohen_kappa_score(truth, guess, **options))


def test_scores_equal_scikit_learns(scored):
    result, voted, (*raters, predicted) = scored
    pairs = [
        (result.metrics, voted),
        (result.metrics["raters"]["ben"], (raters[1], predicted, None)),
    ]
    for scores, (truth, guess, weights) in pairs:
        assert_like_scikit_learn(scores, truth, guess, weights)
        options = {"sample_weight": weights}
        matrix = oracle.confusion_matrix(truth, guess, **options)
        assert np.array(scores["confusion"]) == pytest.approx(matrix, abs=1e-3)
        ious = [each["iou"] for each in scores["classes"].values()]
        assert ious == pytest.approx(oracle.jaccard_score(truth, guess, average=None, **options))
        quadratic = oracle.cohen_kappa_score(truth, guess, weights="quadratic", **options)
        assert scores["weighted_kappa"] == pytest.approx(quadratic)
        low, high = scores["intervals"]["accuracy"]
        assert 0 < low < scores["accuracy"] < high < 1


def test_the_four_tables_equal_scikit_learns(scored):
    result, (truth, guess, weights), _ = scored
    both = (truth > 0) & (guess > 0)
    tables = iter(result.metrics["tables"].values())
    for a, b, w in (
        ((truth > 0) * 1, (guess > 0) * 1, weights),
        (truth[both], guess[both], weights[both]),
    ):
        assert_like_scikit_learn(next(tables), a, b, w)
        assert_like_scikit_learn(next(tables), a, b, w / np.bincount(a, w)[a])


def test_a_balanced_table_has_the_kappa_that_its_accuracy_implies():
    matrix = np.pad(np.random.default_rng(0).integers(1, 99, (4, 4)), (0, 1))
    scores = overall_scores(four_tables(matrix, [1, 2, 3])[3])
    assert scores["kappa"] == pytest.approx((scores["accuracy"] - 1 / 3) / (1 - 1 / 3))


def test_the_model_is_compared_with_the_raters_on_equal_terms(scored):
    result, _, (*raters, guess) = scored
    peers = result.metrics["model_and_raters"]
    everyone = np.concatenate(raters)
    assert peers["model_kappa"] == pytest.approx(
        oracle.cohen_kappa_score(everyone, np.tile(guess, 3))
    )
    others = np.concatenate([np.concatenate(np.roll(raters, shift, 0)) for shift in (1, 2)])
    assert peers["rater_kappa"] == pytest.approx(
        oracle.cohen_kappa_score(np.tile(everyone, 2), others)
    )


def evaluate_one(tmp_path, truth, guess, **options):
    write_study(tmp_path / "study", {"a": {"anna": truth}}, images=False)
    save(tmp_path / "tool/a.png", guess)
    return hq.evaluate(tmp_path / "tool", tmp_path / "study", tmp_path / "out", **options).metrics


def test_an_absent_class_is_undefined_and_grades_are_compared(tmp_path):
    scores = evaluate_one(tmp_path, disc(3), disc(4), classes="gleason")
    assert [each["dice"] for each in scores["classes"].values()] == [1, 0, 0, None]
    assert scores["mean_iou"] == pytest.approx(1 / 3)
    assert scores["grade_group"]["agreement"] == 0
    (row,) = read_csv(tmp_path / "out/cases.csv")
    assert (row["gleason_score"], row["reference_gleason_score"]) == ("4+4", "3+3")


def test_ignored_reference_pixels_do_not_count_but_ignored_predictions_are_errors(tmp_path):
    truth, guess = np.uint8([[0, 0, 1, 1, 9]]), np.uint8([[0, 0, 1, 9, 0]])
    scores = evaluate_one(tmp_path, truth, guess, ignore=9)
    assert (scores["accuracy"], scores["unlabelled"]) == (0.75, [0, 1])


@pytest.mark.parametrize(("ours", "theirs"), [(255, 1), (1, 255)])
def test_another_tools_white_is_the_studys_white(tmp_path, ours, theirs):
    assert evaluate_one(tmp_path, disc(ours), disc(theirs))["accuracy"] == 1


def test_predictions_of_another_size_or_with_other_classes_are_refused(tmp_path):
    with pytest.raises(hq.BadFilesError, match="128×128 but"):
        evaluate_one(tmp_path, disc(), disc()[::2, ::2])
    with pytest.raises(hq.BadFilesError, match="mostly grey 7"):
        evaluate_one(tmp_path, disc(), disc(7))


def test_a_split_limits_the_scores_and_missing_predictions_are_listed(tmp_path):
    write_study(tmp_path / "study", {"b": {"anna": disc(2)}, "c": {"anna": disc()}}, images=False)
    save(tmp_path / "tool/b.png", disc(2))
    (tmp_path / "split.csv").write_text("image,part\na,test\nb,train\nc,test\n")
    scores = evaluate_one(tmp_path, disc(), disc(2), split=tmp_path / "split.csv")
    assert (scores["images"], scores["classes"]["2"]["dice"]) == (1, 0)
    (finding,) = read_csv(tmp_path / "out/findings.csv")
    assert (finding["image"], finding["kind"]) == ("c", "no-prediction")


@pytest.mark.parametrize(
    ("drawn_by", "rows"),
    [
        ([["anna"], ["anna"]], ["anna"]),
        ([["anna"], ["ben"], ["anna", "ben"]], ["All the masks", "anna", "ben"]),
        ([["anna", "ben"], ["ben"]], ["fused"] * 5 + ["anna", "ben"]),
    ],
)
def test_the_report_lists_consensuses_only_where_they_can_differ(tmp_path, drawn_by, rows):
    for seed, raters in enumerate(drawn_by):
        predicted, *masks = noisy_masks(seed, raters=3)
        write_study(tmp_path / "study", {f"c{seed}": dict(zip(raters, masks, strict=False))}, False)
        if seed < 2:
            save(tmp_path / "tool" / f"c{seed}.png", predicted)
    page = hq.evaluate(tmp_path / "tool", tmp_path / "study", tmp_path / "out").report.read_text()
    table = page.split("each rater</h2>")[1].split("<tbody>")[1].split("</tbody>")[0]
    assert re.findall(r"<tr><th>(?:[^<(]* \()?([^<)]*)", table) == rows
