"""A simulated pyramidal slide, partly glass, with three raters' QuPath polygons.

python benchmarks/slides/simulated_slide.py FOLDER [SIDE]

The slide is a mosaic of a few textured cells, each compressed once, so it takes seconds to make.
"""

import json
import math
import sys
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image

import histoquorum as hq

MPP, CELL, VARIANTS = 0.25, 256, 4
MODEL_MPP = 1.0
RATERS = ("anna", "ben", "cleo")
VALUES = np.uint8([0, 0, 3, 4, 5])  # Gleason values of glass, benign tissue and three patterns
# For each of those: its colour, and the number and radius of the nuclei in a cell.
LOOKS = [
    ((244, 243, 245), 0, 0),
    ((228, 170, 200), 8, 10),
    ((205, 140, 195), 25, 13),
    ((190, 125, 185), 60, 11),
    ((165, 110, 180), 70, 16),
]


def textures(rng):
    cells = np.empty((len(LOOKS) * VARIANTS, CELL, CELL, 3), np.uint8)
    for index, cell in enumerate(cells):
        colour, nuclei, radius = LOOKS[index // VARIANTS]
        cell[:] = (colour + rng.normal(0, 4 if nuclei else 1, (CELL, CELL, 1))).clip(0, 255)
        for centre in rng.integers(CELL, size=(nuclei, 2)).tolist():
            cv2.circle(cell, centre, radius, (85, 50, 135), cv2.FILLED, cv2.LINE_AA)
    return cells


def outline(rng, centre, radius, roughness=0.08):
    """A wavy closed curve of 400 points; `radius` is a number or one for each point."""
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    waves = sum(rng.normal() * np.sin(k * angles + rng.uniform(0, 7)) / k for k in range(2, 12))
    reach = radius * (1 + 2 * roughness * waves).clip(0.6, 1.25)
    return centre + reach[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def layout(rng):
    """Four pieces of tissue with nine tumours each, as (look, outline) in the unit square."""
    pieces = np.array([(0.25, 0.25), (0.75, 0.26), (0.26, 0.75), (0.74, 0.74)])
    shapes = [(1, outline(rng, centre, 0.19, 0.04)) for centre in pieces]
    spots = [piece + 0.085 * (np.array(at) - 1) for piece in pieces for at in np.ndindex(3, 3)]
    return shapes + [(int(rng.integers(2, 5)), outline(rng, spot, 0.027)) for spot in spots]


def mosaic(cells, choice):
    rows, columns = choice.shape
    side = cells.shape[1]
    return cells[choice].transpose(0, 2, 1, 3, 4).reshape(rows * side, columns * side, 3)


def reduced(cells, factor):
    size = (CELL // factor,) * 2
    return np.stack([cv2.resize(cell, size, interpolation=cv2.INTER_AREA) for cell in cells])


def write_slide(path, side, shapes, rng):
    count = math.ceil(side / CELL)
    looks = np.zeros((count, count), np.uint8)
    for look, points in shapes:
        cv2.fillPoly(looks, [np.int32(points * side / CELL)], look)
    choice = looks * VARIANTS + rng.integers(VARIANTS, size=looks.shape)
    cells = textures(np.random.default_rng(0))

    def tiles(factor):
        small, made = reduced(cells, factor), {}
        padded = np.pad(choice, (0, factor))
        for y, x in np.ndindex(*[math.ceil(side // factor / CELL)] * 2):
            part = padded[y * factor : (y + 1) * factor, x * factor : (x + 1) * factor]
            if (key := part.tobytes()) not in made:
                made[key] = bytes(imagecodecs.jpeg8_encode(mosaic(small, part), 80))
            yield made[key]

    write_levels(path, (side, side), MPP, tiles, (1, 4, 16, 64))


def write_levels(path, shape, mpp, tiles, factors):
    """A pyramid of the JPEG tiles that `tiles(factor)` yields for each level."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in factors:
            tiff.write(
                tiles(factor),
                shape=(shape[0] // factor, shape[1] // factor, 3),
                dtype=np.uint8,
                tile=(CELL, CELL),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                resolution=(10_000 / mpp / factor,) * 2,
                resolutionunit="centimeter",
                subfiletype=int(factor > 1),
                metadata=None,
            )


def write_polygons(path, side, tumours, rng):
    """A rater who redraws each tumour a little differently, and regrades or misses a few."""
    features = []
    for look, points in tumours:
        if rng.random() < 0.05:
            continue
        centre = points.mean(axis=0)
        drawn = outline(rng, centre, np.linalg.norm(points - centre, axis=1), 0.03)
        ring = (drawn * side).round(1).tolist()
        pattern = VALUES[look if rng.random() < 0.8 else rng.integers(2, 5)]
        classification = {"name": f"pattern {pattern}", "color": [200, 0, 0]}
        features.append(
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]},
                "properties": {"objectType": "annotation", "classification": classification},
            }
        )
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def write_study(folder, side=50_000, seed=0):
    """Write images/slide.tif and masks/<rater>/slide.geojson, and return the slide's path."""
    rng = np.random.default_rng(seed)
    shapes, slide = layout(rng), folder / "images" / "slide.tif"
    slide.parent.mkdir(parents=True, exist_ok=True)
    write_slide(slide, side, shapes, rng)
    for rater in RATERS:
        (folder / "masks" / rater).mkdir(parents=True, exist_ok=True)
        write_polygons(folder / "masks" / rater / "slide.geojson", side, shapes[4:], rng)
    return slide


def train_model(folder, backbone, epochs):
    """A U-Net that knows the textures at MODEL_MPP. It needs no download."""
    rng = np.random.default_rng(1)
    cells = reduced(textures(np.random.default_rng(0)), round(MODEL_MPP / MPP))
    for part in ("images", "masks"):
        (folder / "patches" / part).mkdir(parents=True)
    for index in range(10):
        looks = rng.integers(len(LOOKS), size=(4, 4))
        picture = mosaic(cells, looks * VARIANTS + rng.integers(VARIANTS, size=looks.shape))
        mask = VALUES[looks].repeat(cells.shape[1], 0).repeat(cells.shape[1], 1)
        Image.fromarray(picture).save(folder / "patches/images" / f"{index}.png")
        Image.fromarray(mask).save(folder / "patches/masks" / f"{index}.png")
    options = {"model": "unet", "backbone": backbone, "weights": "random", "classes": "gleason"}
    options |= {"scale": 1, "crop": 96, "epochs": epochs, "augmentation": "geometry"}
    return hq.train(folder / "patches", folder / "model", learning_rate=0.005, **options).out


if __name__ == "__main__":
    print(write_study(Path(sys.argv[1]), *map(int, sys.argv[2:])))
