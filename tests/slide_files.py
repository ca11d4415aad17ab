"""Small simulated slides for the tests."""

import cv2
import numpy as np
import tifffile

GLASS = (243, 242, 244)


def write_slide(path, picture, mpp=0.5, levels=3, **options):
    """A lossless pyramid, each level half the size of the last."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"tile": (128, 128), "compression": "zlib", "metadata": None} | options
    with tifffile.TiffWriter(path) as tiff:
        for level in range(levels):
            size = [side >> level for side in picture.shape[1::-1]]
            if mpp:
                per_cm = 10_000 / mpp / 2**level
                options |= {"resolution": (per_cm, per_cm), "resolutionunit": "centimeter"}
            pixels = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
            tiff.write(pixels, subfiletype=min(level, 1), **options)
    return path


def on_glass(shape, pieces, seed=0):
    """Noisy glass with the pictures in {(top, left): picture} laid on it."""
    noise = np.random.default_rng(seed).integers(-2, 3, (*shape, 1))
    picture = (GLASS + noise).astype(np.uint8)
    for (top, left), piece in pieces.items():
        picture[top : top + piece.shape[0], left : left + piece.shape[1]] = piece
    return picture
