import cv2
import numpy as np
import pytest
from studies import arc, disc, findings_of, fused_masks, write_study

import histoquorum as hq
from histoquorum.simulation.study import simulate_cores


def flagged(masks, **options):
    return sorted({found.rater for found in hq.find_unclosed_contours(masks, **options)})


def test_planted_contours_are_found_and_sound_maps_are_not_flagged():
    found = planted = false_alarms = sound = 0
    for core in simulate_cores(244, 400, seed=11):
        masks = [core.mask(rater) for rater in core.opinions]
        merged = [np.where(mask == 1, 0, mask) for mask in masks]
        raters = {list(core.opinions)[r] for r in flagged(merged, background=0)}
        found += len(raters & set(core.unclosed))
        false_alarms += len(raters - set(core.unclosed))
        planted += len(core.unclosed)
        sound += len(masks) - len(core.unclosed)
    assert found >= 0.95 * planted > 100
    assert false_alarms < 0.01 * sound


@pytest.mark.parametrize("gap", [0, 5, 60, 140])
@pytest.mark.parametrize(("size", "width"), [(128, 1), (256, 9), (1300, 1), (2100, 40)])
def test_any_width_and_gap_is_found_beside_a_filled_region_and_repaired(size, width, gap):
    ring = {"radius": size // 4, "centre": (size // 3,) * 2, "size": size}
    beside = disc(3, size // 8, (size * 4 // 5,) * 2, size)
    masks = [arc(3, on=beside, width=width, gap=gap, **ring), disc(3, on=beside, **ring)]
    assert flagged(masks) == [0]
    repaired = hq.repair_contours(masks)
    inside = disc(1, **ring) > 0
    assert np.mean(repaired[0][inside] == 3) > (0.96 if gap <= 60 else 0.68)
    outside = disc(1, **ring | {"radius": size // 4 + width}) == 0
    assert np.array_equal(repaired[0][outside], masks[0][outside])
    assert np.array_equal(repaired[1], masks[1])
    assert flagged(repaired) == []


def test_a_contour_is_found_when_others_filled_it_with_another_class():
    assert flagged([arc(4), disc(3), disc(3)]) == [0]


def test_a_contour_is_found_inside_another_region_and_when_black_on_white():
    region = disc(3, radius=110)
    assert flagged([arc(4, on=region), disc(4, on=region)]) == [0]
    assert flagged([255 - arc(255), 255 - disc(255)]) == [0]


def test_repair_keeps_the_concave_shape_of_a_contour():
    corners = np.array([[30, 30], [220, 30], [220, 90], [90, 90], [90, 220], [30, 220], [30, 50]])
    filled = cv2.fillPoly(np.zeros((256, 256), np.uint8), [corners], 1)
    stroke = cv2.polylines(np.zeros_like(filled), [corners], False, 1, 1)
    assert np.array_equal(hq.repair_contours([stroke, filled])[0], filled)


def test_structures_that_really_are_thin_are_left_alone():
    walls = [arc(radius=60 + shift, width=2 + shift, gap=0) for shift in range(3)]
    assert flagged(walls) == []
    assert flagged([*walls[:2], disc()]) == []  # the one who filled it is the odd one out
    assert flagged([walls[0], np.zeros_like(walls[0])]) == []
    assert flagged([walls[0], arc(on=disc(2), gap=0)]) == []  # a membrane around cytoplasm

    def mesh(width):
        return ((np.indices((256, 256)) + width // 2) % 24 < width).any(axis=0).astype(np.uint8)

    assert flagged([mesh(1), mesh(7), mesh(7)], background=0) == []


def test_rims_and_gaps_between_regions_are_not_strokes():
    rim = disc(4, radius=56, on=disc(3))
    assert flagged([rim, disc(3), disc(3)]) == []
    island = arc(0, on=disc(3, radius=100), gap=0)
    assert flagged([island, disc(0, on=disc(3, radius=100))]) == []


def test_a_stroke_is_found_among_light_speckle_and_heavy_speckle_is_no_stroke():
    noise = np.random.default_rng(0).random((256, 256))
    assert flagged([arc() | (noise < 0.01), disc()], background=0) == [0]
    assert flagged([(noise < 0.4).astype(np.uint8), disc()], background=0) == []


def test_volumes_are_refused():
    with pytest.raises(hq.InputError, match="2-D"):
        hq.find_unclosed_contours([np.zeros((3, 4, 5), int)])


@pytest.mark.parametrize(
    ("options", "status", "hollow"),
    [
        ({}, "flagged", True),
        ({"classes": "gleason"}, "left out", False),
        ({"classes": "gleason", "unclosed": "keep"}, "flagged", True),
        ({"unclosed": "drop"}, "left out", False),
        ({"unclosed": "repair"}, "repaired", False),
    ],
)
def test_what_becomes_of_an_unclosed_map(tmp_path, options, status, hollow):
    study = write_study(tmp_path / "study", {"a": {"anna": arc(4), "ben": disc(4)}})
    result = hq.fuse(study, tmp_path / "out", method="vote", prefer="anna", **options)
    assert findings_of(result, "unclosed-contour") == [("a", "anna")]
    assert result.maps.status.tolist() == [status, "used"]
    assert (fused_masks(tmp_path / "out")["a"][128, 128] == 0) == hollow


def test_no_image_loses_its_last_map_and_lone_outlines_are_kept(tmp_path):
    left, right = {"radius": 45, "centre": (60, 128)}, {"radius": 45, "centre": (190, 128)}
    both = {"anna": arc(3, on=disc(3, **right), **left), "ben": arc(3, on=disc(3, **left), **right)}
    lone = {"anna": arc(5), "ben": np.zeros((256, 256), np.uint8)}
    study = write_study(tmp_path / "study", {"both": both, "lone": lone})
    result = hq.fuse(study, tmp_path / "out", classes="gleason")
    assert result.maps.status.tolist() == ["flagged", "flagged", "used", "used"]
    assert findings_of(result, "lone-outline") == [("lone", "anna")]
