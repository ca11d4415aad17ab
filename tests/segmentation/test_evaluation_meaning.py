"""What an evaluation's numbers rest on. Expected values are worked out by hand."""

import re
import shutil

import numpy as np
import pytest
from studies import read_csv, save, write_study

import histoquorum as hq


def stripes(*widths, values=(0, 1, 2, 3)):
    """100 rows of upright stripes, so that a width of 1 is 1% of the image."""
    return np.tile(np.repeat(np.uint8(values[: len(widths)]), widths), (100, 1))


def classes_file(path, **values):
    path.parent.mkdir(exist_ok=True)
    path.write_text("value,name\n" + "".join(f"{v},{n.lstrip('_')}\n" for n, v in values.items()))
    return path


def run(root, drawn, predicted, **options):
    write_study(root / "study", drawn, images=False)
    for name, mask in predicted.items():
        save(root / f"tool/{name}.png", mask)
    return hq.evaluate(root / "tool", root / "study", root / "out", **options)


def test_a_tied_pixel_counts_half_whatever_else_is_scored(tmp_path):
    drawn = {"a": {"anna": stripes(50, 50), "ben": stripes(70, 30)}}
    drawn["b"] = {"anna": stripes(90, 10), "ben": stripes(10, 90), "cy": stripes(10, 90)}
    for reference in ("vote", "staple", "simple"):
        for names in ("a", "ab"):
            root = tmp_path / f"{reference}-{names}"
            result = run(root, drawn, dict.fromkeys(names, stripes(50, 50)), reference=reference)
            assert float(read_csv(result.out / "cases.csv")[0]["accuracy"]) == 0.9
    assert "in 1 image each is half of the reference" in repr(result)


def test_no_consensus_depends_on_which_images_have_a_prediction(tmp_path):
    common = dict.fromkeys(["anna", "ben", "cy"], stripes(50, 50))
    drawn = {f"c{i}": common | {"cy": stripes(50, 40 - i, 10 + i)} for i in range(6)}
    scores = []
    for name in drawn:
        scores.append(run(tmp_path / name, drawn, {name: stripes(50, 50)}).metrics["consensus"])
    together = run(tmp_path / "all", drawn, dict.fromkeys(drawn, stripes(50, 50))).metrics
    for method, each in together["consensus"].items():
        assert np.sum([own[method]["confusion"] for own in scores], 0).tolist() == each["confusion"]
    assert together["consensus"]["dsf"]["accuracy"] < 1  # so DSF did promote a map


def test_two_raters_are_scored_one_by_one(tmp_path):
    drawn = {"a": {"anna": stripes(50, 50), "ben": stripes(70, 30)}}
    first, anna, ben, *_ = run(tmp_path, drawn, {"a": stripes(50, 50)}).summary
    assert "no consensus" in first
    assert anna.startswith("Against anna on 1 image: accuracy 100.0%")
    assert ben.startswith("Against ben on 1 image: accuracy 80.0%")


def test_a_raters_own_score_does_not_move_on_real_masks(shared_data, tmp_path):
    study, scores = shared_data / "bcss-crowd", []
    shutil.copytree(study / "masks/NP3", tmp_path / "tool", copy_function=shutil.copyfile)
    (tmp_path / "tool").chmod(0o755)
    own = [path.stem for path in (tmp_path / "tool").iterdir()]
    for _ in range(2):
        rows = read_csv(
            hq.evaluate(tmp_path / "tool", study, tmp_path / "out", ignore=5).out / "cases.csv"
        )
        scores.append([row for row in rows if row["image"] in own])
        for path in (path for path in study.glob("masks/expert/*") if path.stem not in own):
            shutil.copyfile(path, tmp_path / "tool" / path.name)
    assert scores[0] == scores[1] != []
    assert len(rows) == 10


@pytest.mark.parametrize("names", [("_0", "_1"), ("glass", "tumour")])
def test_a_class_that_the_model_lacks_is_missed(tmp_path, names):
    classes_file(tmp_path / "tool/classes.csv", **dict(zip(names, (0, 1), strict=True)))
    drawn = {"a": dict.fromkeys("xyz", stripes(50, 46, 4))}
    result = run(tmp_path, drawn, {"a": stripes(50, 50)})
    assert result.metrics["mean_iou"] == pytest.approx((1 + 46 / 50 + 0) / 3)
    assert "The model has no class 2, which is 4.0% of the reference" in repr(result)


def test_classes_are_matched_by_name(tmp_path):
    classes_file(tmp_path / "tool/classes.csv", bg=0, tumour=1, stroma=2, fat=3)
    own = classes_file(tmp_path / "own.csv", bg=0, Tumour=2, stroma=1)
    drawn = {"a": {"x": stripes(50, 30, 20, values=(0, 2, 1))}}
    result = run(tmp_path, drawn, {"a": stripes(50, 30, 19, 1)}, classes=own)
    ious = {name: each["iou"] for name, each in result.metrics["classes"].items()}
    assert ious == {"bg": 1, "stroma": 0.95, "Tumour": 1, "fat": 0}
    assert "value 1 is scored as the study's 2, Tumour" in repr(result)
    assert "fat on 1.0% of the pixels, but the reference has none" in repr(result)
    assert "both have, the mean IoU is 98.3%" in repr(result)


def test_two_spellings_of_one_class_stop_the_run(tmp_path):
    classes_file(tmp_path / "tool/classes.csv", bg=0, tumor=1)
    own = classes_file(tmp_path / "own.csv", bg=0, tumour=1)
    with pytest.raises(hq.InputError, match=r"have 1 where the study has 1 \(tumour\)"):
        run(tmp_path, {"a": {"x": stripes(50, 50)}}, {"a": stripes(50, 50)}, classes=own)


def test_the_headline_names_what_is_missing_and_leaves_out_the_background(tmp_path):
    drawn = {name: {"x": stripes(90, 10)} for name in "abc"}
    result = run(tmp_path, drawn, {"a": stripes(95, 5)}, background=0)
    assert result.metrics["dice"] == pytest.approx(2 * 5 / 15)
    assert "on only 1 of 3 images" in result.summary[0]
    assert "usable prediction or mask: b, c." in result.summary[1]


def test_a_damaged_mask_of_an_image_that_is_not_scored_does_no_harm(tmp_path):
    write_study(tmp_path / "study", {"b": {"x": stripes(50, 50)}}, images=False)
    (tmp_path / "study/masks/x/b.png").write_text("damaged")
    assert run(tmp_path, {"a": {"x": stripes(50, 50)}}, {"a": stripes(50, 50)}).metrics["dice"] == 1


def test_intervals_and_verdicts_count_patients(tmp_path):
    """Twelve images of two patients say no more than two images do."""
    drawn = {
        f"p{i // 6}_{i}": {"x": stripes(50, 50), "y": stripes(52, 48), "z": stripes(48, 52)}
        for i in range(12)
    }
    predicted = {name: stripes(w := 60 + 20 * int(name[1]), 100 - w) for name in drawn}
    alone = run(tmp_path / "a", drawn, predicted)
    grouped = run(tmp_path / "b", drawn, predicted, group_pattern="p.")
    (low, high), of_two = (each.metrics["intervals"]["accuracy"] for each in (alone, grouped))
    # Accuracies of 0.9 and 0.7: the mean's standard error is 0.030 over images.
    assert (high - low) / 2 == pytest.approx(2.2 * 0.0302, rel=0.02)
    assert of_two is None
    assert "On 12 images, the model agrees with the raters less" in repr(alone)
    assert "12 images from 2 patients. That is too few" in repr(grouped)
    assert grouped.metrics["model_and_raters"]["verdict"] == "too few"


def test_a_studys_own_test_part_is_what_is_scored(tmp_path):
    for part, name in (("train", "a"), ("test", "b")):
        write_study(tmp_path / "study" / part, {name: {"x": stripes(50, 50)}})
        save(tmp_path / f"tool/{name}.png", stripes(50, 50))
    result = hq.evaluate(tmp_path / "tool", tmp_path / "study", tmp_path / "out")
    assert [row["image"] for row in read_csv(result.out / "cases.csv")] == ["b"]


def test_a_rater_gets_no_verdict_against_a_panel_that_includes_them(tmp_path):
    drawn = {
        f"c{i}": {"x": stripes(50, 50), "y": stripes(60, 40), "z": stripes(40, 60)}
        for i in range(6)
    }
    study = write_study(tmp_path / "study", drawn, images=False)
    result = hq.evaluate(study / "masks/x", study, tmp_path / "out")
    assert (result.metrics["reference"], result.metrics["model_and_raters"]) == ("vote", None)
    assert "masks by x, which are part of the reference" in repr(result)


def test_a_split_table_in_the_study_is_followed_unless_it_is_turned_off(tmp_path):
    masks = dict.fromkeys("ab", stripes(50, 50))
    drawn = {name: {"x": mask} for name, mask in masks.items()}
    (tmp_path / "study").mkdir()
    (tmp_path / "study/split.csv").write_text("image,part\na,train\nb,test\n")
    assert run(tmp_path, drawn, masks).metrics["images"] == 1
    assert run(tmp_path, drawn, masks, split="none").metrics["images"] == 2


def test_another_tools_inverted_masks_stop_until_their_values_are_declared(tmp_path):
    drawn, predicted = {"a": {"x": stripes(90, 10)}}, {"a": stripes(90, 10, values=(1, 0))}
    with pytest.raises(
        hq.InputError, match="have 0 where the study has 1, 1 where the study has 0"
    ):
        run(tmp_path, drawn, predicted)
    (tmp_path / "tool/classes.csv").write_text("value,name,role\n0,0,\n1,1,background\n")
    assert run(tmp_path, drawn, predicted, background=0).metrics["accuracy"] == 1


def following_the_advice(root, drawn, predicted):
    with pytest.raises(hq.InputError) as error:
        run(root, drawn, predicted)
    moved, saved = re.findall(r"--read-as (\S+)\.", str(error.value))
    return [run(root, drawn, predicted, read_as=each).metrics for each in (moved, saved)]


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("values", [(0, 2, 1), (2, 0, 1), (1, 2, 3), (0, 127, 254)])
def test_another_tools_numbering_is_never_scored_as_errors(tmp_path, values, declared):
    drawn, predicted = {"a": {"x": stripes(60, 30, 10)}}, {"a": stripes(60, 28, 12, values=values)}
    if declared:
        rows = [f"{v},{n}" for v, n in zip(values, ["bg,background", "t,", "s,"], strict=True)]
        (tmp_path / "tool").mkdir()
        (tmp_path / "tool/classes.csv").write_text("\n".join(["value,name,role", *rows]))
    if declared or max(values) == 2:
        moved, saved = following_the_advice(tmp_path, drawn, predicted)
        assert moved["accuracy"] == 0.98 > saved["accuracy"]
    else:
        with pytest.raises(hq.InputError, match="--read-as prediction:A=B"):
            run(tmp_path, drawn, predicted)
    pairs = "prediction:" + ",".join(f"{own}={meant}" for meant, own in enumerate(values))
    result = run(tmp_path, drawn, predicted, read_as=pairs)
    assert result.metrics["accuracy"] == 0.98
    assert pairs in (result.out / "run.json").read_text()


@pytest.mark.parametrize("values", [(2, 1), (255, 0)])
def test_a_tools_classes_file_does_not_rename_the_study(tmp_path, values):
    (tmp_path / "tool").mkdir()
    text = "value,name,role\n{},glass,background\n{},tumour,".format(*values)
    (tmp_path / "tool/classes.csv").write_text(text)
    drawn = {"a": {"x": stripes(70, 30, values=(0, 255))}}
    assert run(tmp_path, drawn, {"a": stripes(72, 28, values=values)}).metrics["accuracy"] == 0.98


def test_a_rare_value_that_the_study_lacks_is_placed_with_the_rest(tmp_path):
    drawn = {"a": {"x": stripes(20, 17, 3, 60, values=(0, 1, 3, 4))}}
    moved, _ = following_the_advice(tmp_path, drawn, {"a": stripes(20, 17, 3, 60)})
    assert moved["accuracy"] == 1


def test_a_weak_tools_inverted_masks_are_all_put_right_at_once(tmp_path):
    drawn = {name: {"x": stripes(96, 4)} for name in "ab"}
    predicted = {"a": stripes(96, 4, values=(1, 0)), "b": stripes(10, 90)}
    moved, _ = following_the_advice(tmp_path, drawn, predicted)
    assert moved["accuracy"] == pytest.approx((1 + 0.86) / 2)


def test_every_synonym_is_offered_at_once_and_half_an_answer_is_asked_again(tmp_path):
    classes_file(tmp_path / "tool/classes.csv", bg=0, G3=1, G4=2)
    own = classes_file(tmp_path / "own.csv", bg=0, three=3, four=4)
    drawn, predicted = (
        {"a": {"x": stripes(50, 30, 20, values=(0, 3, 4))}},
        {"a": stripes(50, 30, 20)},
    )
    for read_as in ([], ["prediction:1=3"]):
        with pytest.raises(hq.InputError, match="prediction:1=3,2=4"):
            run(tmp_path, drawn, predicted, classes=own, read_as=read_as)


@pytest.mark.parametrize("declared", [False, True])
def test_a_tools_value_may_be_one_that_the_study_ignores(tmp_path, declared):
    if declared:
        classes_file(tmp_path / "tool/classes.csv", _0=0, _1=1, _2=2, _3=3)
    drawn, predicted = (
        {"a": {"x": stripes(40, 30, 20, 10)}},
        {"a": stripes(40, 30, 18, 12, values=(1, 2, 3, 0))},
    )
    with pytest.raises(hq.InputError, match="1=0,2=1,3=2, with a pair for 0 too"):
        run(tmp_path, drawn, predicted, ignore=3)
    result = run(tmp_path, drawn, predicted, ignore=3, read_as="prediction:0=3,1=0,2=1,3=2")
    assert result.metrics["accuracy"] == pytest.approx(88 / 90)
    if not declared:
        with pytest.raises(hq.InputError, match="no pair for the predictions' 0"):
            run(tmp_path, drawn, predicted, ignore=3, read_as="prediction:1=0,2=1,3=2")


def test_one_inverted_prediction_is_asked_about(tmp_path):
    drawn = {name: {"x": stripes(70, 30, values=(0, 255))} for name in "abcd"}
    predicted = dict.fromkeys("abc", stripes(75, 25)) | {"d": stripes(75, 25, values=(1, 0))}
    moved, saved = following_the_advice(tmp_path, drawn, predicted)
    assert [moved["accuracy"], saved["accuracy"]] == pytest.approx([0.95, (3 * 0.95 + 0.05) / 4])


def test_pairs_must_name_values_that_exist(tmp_path):
    """Beside the study's 255, a prediction's 1 is read as 255."""
    drawn, predicted = {"a": {"x": stripes(70, 30, values=(0, 255))}}, {"a": stripes(30, 70)}
    with pytest.raises(hq.InputError, match="value 1, but the predictions are read as 0, 255"):
        run(tmp_path, drawn, predicted, read_as="prediction:0=255,1=0")
    with pytest.raises(hq.InputError, match="value 7, but the study's values are 0, 255"):
        run(tmp_path, drawn, predicted, read_as="prediction:0=7")


def test_classes_that_both_sides_name_are_scored_however_wrong(tmp_path):
    classes_file(tmp_path / "tool/classes.csv", bg=0, tumour=1)
    own = classes_file(tmp_path / "own.csv", bg=0, tumour=1)
    drawn, predicted = {"a": {"x": stripes(70, 30)}}, {"a": stripes(70, 30, values=(1, 0))}
    assert run(tmp_path, drawn, predicted, classes=own).metrics["accuracy"] == 0


def test_the_headline_names_an_adjudicator_whose_maps_are_the_reference(tmp_path):
    drawn = {"a": {"x": stripes(50, 50), "y": stripes(52, 48), "judge": stripes(70, 30)}}
    result = run(tmp_path, drawn, {"a": stripes(70, 30)}, roles={"judge": "adjudicator"})
    assert "picked maps by judge on 1 image: accuracy 100.0%" in result.summary[0]


def test_a_patient_on_both_sides_of_the_studys_split_is_named(tmp_path):
    masks = dict.fromkeys(["p1_a", "p1_b"], stripes(50, 50))
    (split := tmp_path / "parts.csv").write_text("image,part\np1_a,train\np1_b,test\n")
    drawn = {name: {"x": mask} for name, mask in masks.items()}
    result = run(tmp_path, drawn, masks, split=split, group_pattern="p.")
    assert "1 of the scored images share a group" in repr(result)
