"""Small simulated masks and studies for the tests."""

import csv
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image


def noisy_masks(seed, raters=5, classes=4, shape=(40, 48), noise=0.25, block=4):
    """Raters who copy one blocky truth, each with their own mistakes."""
    rng = np.random.default_rng(seed)
    coarse = tuple(-(-side // block) for side in shape)
    truth = rng.integers(classes, size=coarse)
    masks = []
    for _ in range(raters):
        wrong = rng.random(coarse) < noise * rng.uniform(0.3, 1.7)
        drawn = np.where(wrong, rng.integers(classes, size=coarse), truth)
        full = np.kron(drawn, np.ones((block,) * len(shape), int))
        masks.append(full[tuple(slice(side) for side in shape)].astype(np.uint8))
    return masks


def disc(value=1, radius=60, centre=(128, 128), size=256, on=None):
    mask = np.zeros((size, size), np.uint8) if on is None else on.copy()
    return cv2.circle(mask, centre, radius, value, cv2.FILLED)


def arc(value=1, radius=60, centre=(128, 128), size=256, on=None, width=3, gap=30):
    mask = np.zeros((size, size), np.uint8) if on is None else on.copy()
    return cv2.ellipse(mask, centre, (radius, radius), 20, gap, 360, value, width)


def save(path, picture, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(path, **options)
    return path


def photo(shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=(*shape, 3), dtype=np.uint8)


def write_study(root, masks, images=True):
    """Write {image: {rater: mask}} as images/ and masks/<rater>/."""
    for name, by_rater in masks.items():
        for rater, mask in by_rater.items():
            save(root / "masks" / rater / f"{name}.png", mask)
        if images:
            save(root / "images" / f"{name}.jpg", photo(np.asarray(mask).shape[:2]))
    return root


def load(path):
    with Image.open(path) as image:
        return np.array(image)


def fused_masks(out):
    return {path.stem: load(path) for path in sorted((out / "masks").glob("*.png"))}


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def snapshot(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def findings_of(result, kind):
    return [(row["image"], row["rater"]) for row in result.rows["findings"] if row["kind"] == kind]


def run(*arguments, cwd=None):
    command = [sys.executable, "-m", "histoquorum", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
