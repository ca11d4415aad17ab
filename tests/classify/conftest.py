"""Simulated tiles for the classification tests."""

import cv2
import numpy as np
import pytest
from PIL import Image

COLOURS = {"mucus": (170, 190, 240), "stroma": (235, 130, 160), "tumour": (120, 60, 160)}


def _tile(label, seed, size=48):
    """The label's colour with random dark spots."""
    noise = np.random.default_rng(seed).normal(size=(size, size))
    shade = np.clip(1 + 1.5 * cv2.GaussianBlur(noise, (0, 0), 2), 0.2, 1)
    return (shade[..., None] * COLOURS[label]).astype(np.uint8)


@pytest.fixture(scope="session")
def tile():
    return _tile


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOQUORUM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def tiles(tmp_path):
    """Three class folders of twelve tiles, named as in tumour/s2_07.png for slide s2."""
    for index, label in enumerate(COLOURS):
        (tmp_path / "tiles" / label).mkdir(parents=True)
        for number in range(12):
            name = f"tiles/{label}/s{number // 3}_{number:02}.png"
            Image.fromarray(_tile(label, 100 * index + number)).save(tmp_path / name)
    return tmp_path / "tiles"
