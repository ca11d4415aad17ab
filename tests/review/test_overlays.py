"""Overlays and heat maps, with their legends and scale bars."""

import subprocess
import sys

import numpy as np
import pytest

from histoquorum.io.classes import ClassSet, MaskClass, default_colour
from histoquorum.report.overlays import heat_map, overlay
from histoquorum.report.picture_key import scale_bar

SKY, INK, PINK = (86, 180, 233), (29, 36, 48), (230, 150, 190)


def binary(background):
    shades = [(0, (0, 0, 0)), (255, (255, 255, 255))]
    return ClassSet(tuple(MaskClass(v, str(v), c, background=v == background) for v, c in shades))


def longest_run(pixels, colour):
    flags = np.pad((pixels == colour).all(axis=2), [(0, 0), (1, 1)]).ravel()
    return np.diff(np.flatnonzero(np.diff(flags)))[::2].max()


@pytest.mark.parametrize(
    ("width", "mpp", "share", "name"),
    [
        (1000, None, 0.2, "200 pixels"),
        (2, None, 0.5, "1 pixel"),
        (1000, 0.5, 0.2, "100 µm"),
        (40_000, 0.25, 0.2, "2 mm"),
        (10, 0.25, 0.2, "0.5 µm"),
    ],
)
def test_scale_bars_by_hand(width, mpp, share, name):
    assert scale_bar(width, mpp) == (pytest.approx(share), name)


@pytest.mark.parametrize("background", [0, 255])
def test_a_binary_overlay_tints_the_object_alone_and_has_a_true_scale_bar(background):
    classes, image = binary(background), np.full((300, 500, 3), PINK, np.uint8)
    labels = np.full((300, 500), classes.background, np.uint8)
    labels[100:200, 100:200] = 1 - classes.background
    shown = overlay(image, labels, classes, 2000, 0.5)
    assert sorted(classes.titles) == [f"background ({background})", f"object ({255 - background})"]
    assert (shown[:300][labels == classes.background] == PINK).all()
    assert shown[150, 150] == pytest.approx(0.65 * np.array(PINK) + 0.35 * np.array(SKY), abs=1)
    assert longest_run(shown[300:], SKY) >= 10
    assert longest_run(shown[300:], INK) == 100  # 200 µm, at 2 µm a pixel


def test_many_classes_keep_their_hue_whatever_the_stain():
    classes = ClassSet(tuple(MaskClass(k, str(k), default_colour(k)) for k in range(8)))
    labels = np.arange(8, dtype=np.uint8).repeat(20)[None].repeat(20, axis=0)
    shown = overlay(np.full((20, 160, 3), PINK, np.uint8), labels, classes, 160, None)
    greys = shown[10, 10:160:20] - 0.65 * np.array([each.colour for each in classes.classes])
    assert np.ptp(greys) <= 1


def test_a_tiny_picture_and_long_names_still_get_a_whole_legend():
    named = [MaskClass(k, f"é\n{k}" * 500, (k, 200, 9)) for k in range(30)]
    image = np.full((3, 2, 3), PINK, np.uint8)
    shown = overlay(image, np.zeros((3, 2), np.uint8), ClassSet(tuple(named)), 2, None)
    assert all(longest_run(shown[3:], each.colour) >= 10 for each in named)


def test_a_heat_maps_ramp_has_the_colours_of_the_map():
    levels = np.repeat(np.array([[0, 255, 255]], np.uint8), 100, axis=1)
    shown = heat_map(
        np.full((1, 300, 3), 190, np.uint8), levels, np.arange(300)[None] < 200, "x", 300, 1
    )
    assert shown[0, 250].tolist() == [190] * 3
    assert all(longest_run(shown[1:], shown[0, x]) for x in (0, 150))


def test_drawing_does_not_import_matplotlib():
    script = """
import sys, numpy as np
from histoquorum.report.picture_key import with_key
with_key(np.zeros((9, 9, 3), np.uint8), (), 9, 0.5)
sys.exit("matplotlib" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
