"""Knowing an image by its pixels: its copies in a study, and whether a model was trained on it."""

import math
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum.choices import Part
from histoquorum.errors import InputError
from histoquorum.features.copies import LIKENESS_BYTES, likeness, number_copies
from histoquorum.io.images.pictures import read_thumbnail
from histoquorum.io.names import name_key
from histoquorum.runs.parallel import Pool
from histoquorum.segmentation.model_folder import SeenImage

_SIZE = 256, 256


def likeness_of(path: Path) -> str:
    """As text; empty if the file cannot be read, which those who use its pixels report."""
    try:
        return b64encode(likeness(read_thumbnail(path, _SIZE)).tobytes()).decode()
    except InputError:
        return ""


def copy_keys(likenesses: Sequence[str]) -> list[str]:
    """For each image, a key that its copies share; empty for an image without a likeness."""
    arrays = {text: np.frombuffer(b64decode(text), np.uint8) for text in likenesses}
    arrays = {text: array for text, array in arrays.items() if len(array) == LIKENESS_BYTES}
    keys = dict(zip(arrays, map(str, number_copies(list(arrays.values()))), strict=True))
    return [keys.get(text, "") for text in likenesses]


def parts_seen(
    known: Sequence[SeenImage], files: Mapping[str, Path], receipts: Mapping[str, Mapping[str, Any]]
) -> dict[str, str | None]:
    """For each image that was predicted, the part in which training saw it or a copy, if any."""
    # Training comes last, and so wins over validation.
    seen = [each for part in (Part.VALIDATION, Part.TRAIN) for each in known if each.part == part]
    by_content = {each.sha256: each.part for each in seen}
    # Models of version 0.2.0 and before know nothing of their images' pixels.
    by_name: dict[Any, str] = {
        (name_key(s.name), s.height, s.width): s.part for s in seen if not s.likeness
    }
    parts = {
        name: by_content.get(receipt["sha256"]) or by_name.get((name_key(name), *receipt["shape"]))
        if name in files
        else receipt.get("seen")  # kept from an earlier run
        for name, receipt in receipts.items()
    }
    # A copy may have been resized or turned, but keeps its proportions.
    slants = np.array([_slant(each.height, each.width) for each in seen if each.likeness])
    unsure = [name for name in files if name in parts and not parts[name]]
    unsure = [
        name for name in unsure if (abs(slants - _slant(*receipts[name]["shape"])) < 0.03).any()
    ]
    if not unsure:
        return parts
    found = Pool().map(likeness_of, [files[name] for name in unsure], "Looking for copies")
    keys = copy_keys([*(each.likeness for each in seen), *found])
    by_pixels = {key: each.part for key, each in zip(keys, seen, strict=False) if key}
    return parts | dict(zip(unsure, map(by_pixels.get, keys[len(seen) :]), strict=True))


def _slant(height: int, width: int) -> float:
    return abs(math.log(max(height, 1) / max(width, 1)))
