"""With any roles, picks and missing maps, a run says what each of its numbers rests on."""

import base64
import html
import re

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from studies import findings_of, write_study

import histoquorum as hq


def box(width, value=1, top=10):
    mask = np.zeros((60, 80), np.uint8)
    mask[top : top + 20, 10 : 10 + width] = value
    return mask


def study_of(tmp_path, masks):
    return write_study(tmp_path / "study", masks, images=False)


def texts(result):
    """The console, the page's own words and methods.txt."""
    page = result.report.read_text(encoding="utf-8")
    page = re.sub("<(script|style).*?</(script|style)>|<[^>]+>", " ", page, flags=re.S)
    methods = (result.out / "methods.txt").read_text(encoding="utf-8")
    return " ".join(result.summary), " ".join(html.unescape(page).split()), methods


def panel(i, raters="xyz"):
    return {rater: box(20 + 3 * i + (4 + i) * j) for j, rater in enumerate(raters)}


def test_scores_against_an_adjudicator_are_not_called_the_votes(tmp_path):
    masks = {f"c{i}": panel(i) | {"judge": box(45)} for i in range(2)}
    result = hq.fuse(study_of(tmp_path, masks), tmp_path / "out", roles={"judge": "adjudicator"})
    sides = (np.ravel([own[rater] for own in masks.values()]) for rater in ("x", "judge"))
    assert result.metrics["raters"]["x"]["kappa_with_reference"] == pytest.approx(
        cohen_kappa_score(*sides)
    )
    case = re.search(r'\.js": "data:[^,]*,([^"]*)', result.report.read_text(encoding="utf-8"))[1]
    assert b'"name": "mask"' in base64.b64decode(case)  # the viewer's panel
    console, page, methods = texts(result)
    assert "The mask is the adjudicator's map in 2 images." in console
    assert "Each rater against the adjudicator" in page
    assert "scored against the adjudicator's map in 2 images." in methods
    assert not re.search("by vote|plurality|Ties went|raises these", console + page + methods)


def test_a_mixed_study_counts_each_source_of_its_masks(tmp_path):
    judge = {"judge": box(45)}
    masks = {"three": panel(0), "two": panel(1, "xy"), "one": panel(2, "x"), "alone": judge}
    masks |= {"settled": panel(3) | judge, "overruled": panel(4) | judge}
    (picks := tmp_path / "picks.csv").write_text("image,rater,decision\noverruled,y,pick\n")
    options = {"roles": {"judge": "adjudicator"}, "decisions": picks}
    result = hq.fuse(study_of(tmp_path, masks), tmp_path / "out", **options)
    each = dict.fromkeys(["consensus", "two_raters", "one_map", "adjudicator", "reviewer"], 1)
    assert result.metrics["masks_from"] == each | {"adjudicator": 2}
    assert result.metrics["scored_against"] == each | {"one_map": 0}
    reasons = result.cases.set_index("image").reason
    assert reasons.alone == reasons.settled == "settled by the adjudicator"
    console, page, methods = texts(result)
    assert "fused by vote in 2 images, the only rater's map in 1 image, the adjudicator" in console
    assert "The reference is the consensus (vote) in 1 image, the other rater in 1 image" in page
    assert methods.startswith("3 raters annotated 5 images (raters per image: 1 to 3)")
    assert "settled 2 images" in methods
    assert "Agreement between raters rests on 4 images" in methods


def test_a_class_is_scored_between_voters_and_against_the_reference_apart(tmp_path):
    masks = {
        "p1_a": {"x": box(30), "y": box(20), "ref": box(40)},
        "p2_a": {"x": box(10) + box(30, 2, 35), "ref": box(10) + box(20, 2, 35)},
    }
    options = {"reference": "ref", "group_pattern": "(p.)_", "background": 0}
    result = hq.audit(study_of(tmp_path, masks), tmp_path / "out", **options)
    first, second = (result.metrics["class_agreement"][name] for name in "12")
    assert (first["images"], first["images_with_reference"]) == (1, 2)
    assert (first["dice"], first["area_bias"]) == pytest.approx((2 * 20 / 50, 200))
    assert first["dice_with_reference"] == pytest.approx(2 * 60 / (60 + 90))
    assert first["area_bias_with_reference"] == pytest.approx((-200 - 400 + 0) / 3)
    assert "dice" not in second
    assert second["dice_with_reference"] == pytest.approx(2 * 20 / 50)
    methods = texts(result)[2]
    assert "rests on 1 image from 1 patient" in methods
    assert "In 2 images from 2 patients, Cohen's" in methods


def test_one_rater_and_a_reference_agree_as_two_raters_do(tmp_path):
    study = study_of(tmp_path, {f"c{i}": panel(i, "xy") for i in range(5)})
    plain = hq.audit(study, tmp_path / "a").class_agreement.iloc[0]
    result = hq.audit(study, tmp_path / "b", reference="y")
    named = result.class_agreement.iloc[0]
    for name in ("images", "dice", "hausdorff95", "area_icc", "area_bias", "area_upper_limit"):
        assert named[f"{name}_with_reference"] == pytest.approx(plain[name])
    assert named.area_icc_with_reference_low == pytest.approx(plain.area_icc_low)
    assert "How well do the raters agree? With the reference, y, agreement is" in texts(result)[1]


def test_means_say_how_many_images_have_a_score(tmp_path):
    masks = {f"c{i}": panel(i, "xy") for i in range(3)}
    masks |= {"blank": dict.fromkeys("xy", box(0)), "missed": {"x": box(9), "y": box(0)}}
    result = hq.fuse(study_of(tmp_path, masks), tmp_path / "out", prefer="Y", distances=True)
    counts = result.metrics["images_averaged"]
    assert [counts[name] for name in ("dice_per_image", "surface_dice", "hausdorff95")] == [4, 4, 3]
    assert (result.pairs.images[0], result.pairs.kappa_per_image_n[0]) == (5, 4)
    console, page, methods = texts(result)
    assert re.search(r"pixels of 5 images.*Dice is [^A-Z]* in 4 images", console)
    assert "n = 4" in page
    assert "(4 for kappa and 4 for Dice)" in methods
    assert "y wins a tie" in console
    assert "--prefer" not in console + page


def test_nothing_is_shown_that_is_zero_or_empty_by_construction(tmp_path):
    study = study_of(tmp_path, {f"c{i}": panel(i) for i in range(3)})
    result = hq.audit(study, tmp_path / "out", roles={"x": "senior", "y": "senior", "z": "junior"})
    assert result.metrics["class_agreement"]["1"]["area_bias"] is None
    figure = (result.out / "figures" / "areas_1.svg").read_text(encoding="utf-8")
    assert "Limits of agreement" in figure
    assert not re.search("Mean difference|less th", figure + texts(result)[1])


@pytest.mark.parametrize("widths", [(20, 25, 30, 35, 40), (20,) * 5])
def test_intervals_are_described_only_if_there_are_any(tmp_path, widths):
    """The share of equal pixels is the same in each image, so it never has one."""
    masks = {f"c{i}": {"x": box(width), "y": box(width + 4)} for i, width in enumerate(widths)}
    console, page, methods = texts(hq.fuse(study_of(tmp_path, masks), tmp_path / "out"))
    differ = len(set(widths)) > 1
    assert bool(re.search(r"\d to -?\d", console)) == ("jackknife" in methods) == differ
    assert ("Brackets hold" in console) == ("Brackets hold" in page) == differ


def test_an_image_whose_second_map_is_all_ignored_is_accounted_for(tmp_path):
    masks = {"a": panel(0, "xy"), "b": {"x": box(30), "y": box(0) + 9}}
    result = hq.audit(study_of(tmp_path, masks), tmp_path / "out", ignore=9)
    assert "1 image where no pixel has two votes" in texts(result)[0]
    assert result.metrics["images_compared"] == result.class_agreement.area_images[0] == 1


def test_a_pick_of_an_excluded_rater_names_the_cause(tmp_path):
    (picks := tmp_path / "picks.csv").write_text("image,rater,decision\na,z,pick\n")
    study = study_of(tmp_path, {"a": panel(0)})
    with pytest.raises(hq.InputError, match="the roles exclude that rater"):
        hq.fuse(study, tmp_path / "out", roles={"z": "excluded"}, decisions=picks)


def painted(mask, *colours):
    return np.array([(0, 0, 0), *colours], np.uint8)[mask]


RED, GREEN, BLUE, YELLOW = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)
OTHER_WAYS = {
    "values": (lambda mask: mask, lambda mask: mask * 10),
    "colours": (lambda mask: painted(mask, RED, GREEN), lambda mask: painted(mask, BLUE, YELLOW)),
    "exchanged": (lambda mask: mask, lambda mask: np.array([0, 2, 1], np.uint8)[mask]),
}


@pytest.mark.parametrize("way", OTHER_WAYS)
@pytest.mark.parametrize(("role", "voters"), [("reference", "x"), ("adjudicator", "xy")])
def test_other_values_are_caught_in_a_rater_who_does_not_vote(tmp_path, way, role, voters):
    usual, other = OTHER_WAYS[way]
    masks = {
        f"c{i}": {r: usual(box(30 + i + j) + box(40, 2, 35)) for j, r in enumerate(voters)}
        | {"z": other(box(33 + i) + box(42, 2, 35))}
        for i in range(3)
    }
    study = study_of(tmp_path, masks)
    assert findings_of(hq.audit(study, tmp_path / "a", roles={"z": role}), "unmatched-classes")
    with pytest.raises(hq.InputError, match="read in two ways"):
        hq.fuse(study, tmp_path / "b", roles={"z": role})
