"""What `audit` and `fuse` say first, against values worked out by hand."""

import re

import numpy as np
import pytest
import tifffile
from studies import load, photo, save, write_study

import histoquorum as hq
from histoquorum.consensus.methods import Method
from histoquorum.segmentation.requests import TrainRequest
from histoquorum.study.fusion_plan import plan_fusion


def strip(*lengths, values=None, height=40):
    """A mask of upright bands, with the classes 0, 1, 2... unless `values` are given."""
    row = np.repeat(values or range(len(lengths)), lengths)
    return np.tile(row, (height, 1)).astype(np.uint8)


def framed(mask):
    return np.pad(mask, 10)


def fuse(root, masks, **options):
    return hq.fuse(write_study(root / "study", masks, images=False), root / "out", **options)


def section(result, name):
    text = result.report.read_text().split(f'<section id="{name}">')[1].split("</section>")[0]
    return " ".join(re.sub("<[^>]+>", "", text).split())


@pytest.mark.parametrize("method", ["staple", "vote", "dsf"])
def test_two_raters_have_no_consensus_and_are_scored_against_each_other(tmp_path, method):
    result = fuse(tmp_path, {"a": {"x": strip(60, 40), "y": strip(80, 20)}}, method=method)
    kappa = (0.8 - (0.6 * 0.8 + 0.4 * 0.2)) / (1 - (0.6 * 0.8 + 0.4 * 0.2))
    assert result.raters.kappa_with_reference.tolist() == pytest.approx([kappa, kappa])
    assert result.metrics["accuracy"] == pytest.approx(0.8)
    assert "there is no consensus (1 of 1 image)" in repr(result)
    assert not result.cases.has_consensus[0]


def test_a_tied_reference_counts_half_for_each_side_and_a_lone_map_not_at_all(tmp_path):
    wide, narrow = strip(60, 40), strip(80, 20)
    masks = {"a": {"w": wide, "x": wide, "y": narrow, "z": narrow}, "b": {"w": wide}}
    result = fuse(tmp_path, masks)
    assert result.raters.agreement_with_reference.tolist() == pytest.approx([0.9] * 4)
    assert "Not in the agreement between raters: 1 image with one usable map." in result.summary


def test_dice_leaves_the_background_out(tmp_path):
    result = fuse(tmp_path, {"a": {"x": strip(90, 10), "y": strip(70, 30)}})
    assert result.pairs.dice[0] == result.raters.dice_with_others[0] == 2 * 10 / 40
    assert "shrink the class 1." in repr(result)


def test_dice_on_cfos_is_that_of_the_nuclei(shared_data, tmp_path):
    study = hq.read_study(shared_data / "cfos")
    study = study.subset(study.cases[:3])
    first, second = (
        np.array([load(case.mask_files[rater]) > 0 for case in study]) for rater in study.raters[:2]
    )
    expected = 2 * (first & second).sum() / (first.sum() + second.sum())
    assert hq.audit(study, tmp_path, tissue_size=0).pairs.dice[0] == pytest.approx(expected)


def little_background():
    """Each majority leaves less background than the median map, so by Eq. 9 it is scarce."""
    masks = {}
    for i in range(12):
        drawn = [framed(strip(n, 100 - n, values=[0, 3 + i % 2])) for n in (2, 2, 2, 50, 60)]
        masks[f"c{i}"] = dict(zip("vwxyz", drawn, strict=True))
    blank = framed(strip(90, 10, values=[0, 3]))
    return masks | {"blank": dict.fromkeys("abcdefghijklmnopv", blank)}


@pytest.mark.parametrize("method", ["dsf", "optimal"])
@pytest.mark.parametrize("classes", [None, "gleason"])
def test_no_map_is_taken_for_its_background(tmp_path, method, classes):
    result = fuse(tmp_path, little_background(), method=method, classes=classes)
    assert set(result.cases.reason) == {"closest to the vote"}


def test_the_papers_preset_balances_benign_as_the_paper_does(tmp_path):
    study = write_study(tmp_path, little_background(), images=False)
    audited = (study := hq.read_study(study, classes="gleason")).audited
    paper = TrainRequest(study, "unused", preset="paper")
    plans, _ = plan_fusion(audited, audited.cases, [Method.DSF], paper)
    assert any(0 in plan.choices[Method.DSF].promoted for plan in plans)


def test_the_classes_lost_are_those_that_the_written_masks_lose(tmp_path):
    """The third rater is closest to the vote, and misses a small class that the others drew."""
    masks = {
        "a": {
            "x": strip(30, 65, 5),
            "y": strip(70, 25, 5),
            "z": strip(50, 50),
        }
    }
    result = fuse(tmp_path, masks, method="ssf")
    assert "The masks lose class 2 in 1 of the 1 image " in section(result, "lost")
    assert "The masks lose class 2 in 1 of the 1 image " in repr(result)
    result = fuse(tmp_path, masks, method="staple")
    assert "Nothing: the masks keep" in section(result, "lost")


def test_a_consensus_says_nothing_of_choices(tmp_path):
    masks = {
        f"c{i}": dict.fromkeys("wxyz", strip(50, 50, values=[0, 3 + i % 2])) for i in range(10)
    }
    masks["c0"] = masks["c0"] | {"z": strip(50, 50, values=[0, 5])}
    for method, chooses in (("dsf", True), ("staple", False)):
        page = fuse(tmp_path, masks, classes="gleason", method=method).report.read_text()
        assert ("for a scarce class" in page) == ("DSF chose" in page) == chooses


def test_a_low_kappa_is_disputed_however_small_the_object(tmp_path):
    small = {"x": strip(96, 4), "y": strip(92, 4, 4, values=[0, 1, 0])}
    result = fuse(tmp_path, {"large": {"x": strip(30, 70), "y": strip(45, 55)}, "small": small})
    assert result.cases.agreement.tolist() == pytest.approx([0.85, 0.92])
    assert "1image with kappa under 0.4" in section(result, "look")


def test_areas_are_in_square_millimetres_where_the_scale_is_known(tmp_path):
    masks = {name: dict.fromkeys("xyz", strip(75, 25)) for name in ("plain", "stated")}
    study = write_study(tmp_path / "study", masks, images=False)
    save(study / "images" / "plain.png", photo((40, 100)))
    per_cm = {"resolution": (5000, 5000), "resolutionunit": "CENTIMETER"}  # 2 microns
    tifffile.imwrite(study / "images" / "stated.tif", photo((40, 100)), **per_cm)
    cases = hq.fuse(study, tmp_path / "out").cases
    assert cases.mm2_1.tolist() == pytest.approx([np.nan, 0.05 * 0.08], nan_ok=True)
    assert "mm2_0" not in cases
    maps = hq.audit(study, tmp_path / "audit", image_mpp=10).maps
    assert maps.mm2_1.tolist() == pytest.approx([0.25 * 0.4] * 3 + [0.05 * 0.08] * 3)
    with pytest.raises(hq.InputError, match="microns per pixel"):
        hq.audit(study, tmp_path / "audit", image_mpp=0)
