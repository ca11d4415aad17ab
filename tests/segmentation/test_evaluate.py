import numpy as np
import pytest
from sklearn import metrics as oracle
from studies import disc, fused_masks, noisy_masks, read_csv, save, write_study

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
    result = hq.evaluate(root / "tool", root / "study", root / "out", classes="gleason")
    hq.fuse(root / "study", root / "staple", classes="gleason", method="staple")
    reference = np.ravel(list(fused_masks(root / "staple").values()))
    return result, reference, np.array(drawn).transpose(1, 0, 2, 3).reshape(4, -1)


def assert_like_scikit_learn(scores, truth, guess, weights=None):
    options = {"sample_weight": weights}
    expected = oracle.precision_recall_fscore_support(truth, guess, average="macro", **options)
    assert [scores[n] for n in ("precision", "recall", "f1")] == pytest.approx(expected[:3])
    assert scores["accuracy"] == pytest.approx(oracle.accuracy_score(truth, guess, **options))
    assert scores["kappa"] == pytest.approx(oracle.cohen_kappa_score(truth, guess, **options))


def test_scores_equal_scikit_learns(scored):
    result, reference, (*raters, guess) = scored
    pairs = [(result.metrics, reference), (result.metrics["raters"]["ben"], raters[1])]
    for scores, truth in pairs:
        assert_like_scikit_learn(scores, truth, guess)
        assert scores["confusion"] == oracle.confusion_matrix(truth, guess).tolist()
        ious = [each["iou"] for each in scores["classes"].values()]
        assert ious == pytest.approx(oracle.jaccard_score(truth, guess, average=None))
        quadratic = oracle.cohen_kappa_score(truth, guess, weights="quadratic")
        assert scores["weighted_kappa"] == pytest.approx(quadratic)
        low, high = scores["intervals"]["accuracy"]
        assert 0 < low < scores["accuracy"] < high < 1


def test_the_four_tables_equal_scikit_learns(scored):
    result, truth, (*_, guess) = scored
    both = (truth > 0) & (guess > 0)
    tables = iter(result.metrics["tables"].values())
    for a, b in (((truth > 0) * 1, (guess > 0) * 1), (truth[both], guess[both])):
        assert_like_scikit_learn(next(tables), a, b)
        assert_like_scikit_learn(next(tables), a, b, 1 / np.bincount(a)[a])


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
