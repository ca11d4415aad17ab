"""Segmenting one image file and writing what belongs to it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histoquorum.consensus.runs import find_runs
from histoquorum.io.images import image_shape, read_thumbnail
from histoquorum.io.masks import resize_mask
from histoquorum.io.model_folder import ModelCard
from histoquorum.io.rasters import write_png
from histoquorum.report.overlays import overlay
from histoquorum.segment.hardware import Hardware
from histoquorum.segment.recipe import Scaling
from histoquorum.segment.storage import restore_network
from histoquorum.segment.tiling import TiledPredictor, check_tiling
from histoquorum.workflows.fusion import mask_values

_OVERLAY_SIDE = 1024


def files_of(name: str) -> list[str]:
    return [f"masks/{name}.png", f"uncertainty/{name}.png", f"overlays/{name}.jpg"]


class ImagePredictor:
    def __init__(
        self, card: ModelCard, weights: bytes, hardware: Hardware, tile: int, overlap: float
    ) -> None:
        check_tiling(tile, overlap)
        self.card, self.weights, self.hardware = card, weights, hardware
        self.tile, self.overlap = tile, overlap

    @cached_property
    def _tiled(self) -> TiledPredictor:
        """Built on first use, which a rerun with nothing to do never comes to."""
        model = restore_network(self.card.architecture, self.card.normalisation, self.weights)
        return TiledPredictor(model, self.hardware, self.tile, self.overlap)

    def read(self, path: Path) -> NDArray[np.uint8]:
        height, width = self.card.scaling.shape(image_shape(path))
        return read_thumbnail(path, (width, height))

    def write(self, path: Path, pixels: NDArray[np.uint8], targets: list[Path]) -> dict[str, Any]:
        """Segment the `pixels` read from `path`, write `files_of` it, and return its measures."""
        classes, shape = self.card.classes, image_shape(path)
        found = self._tiled.segment(pixels, shape)
        for target in targets:
            target.parent.mkdir(exist_ok=True)
        mask_file, uncertainty_file, overlay_file = targets
        write_png(
            mask_file, mask_values(found.labels.ravel(), classes).reshape(shape), classes.palette
        )
        write_png(uncertainty_file, found.uncertainty)

        height, width = Scaling(side=min(_OVERLAY_SIDE, max(shape))).shape(shape)
        if pixels.shape[:2] != (height, width):
            pixels = read_thumbnail(path, (width, height))
        shown = overlay(pixels, resize_mask(found.labels, (height, width)), classes)
        Image.fromarray(shown).save(overlay_file, quality=90)

        edges, (pieces,) = find_runs([found.labels])
        areas = np.bincount(np.concatenate(pieces), np.diff(edges), len(classes.classes))
        return {
            "shape": list(shape),
            "areas": areas.astype(np.int64).tolist(),
            "uncertainty": float(found.uncertainty.mean()) / 255,
        }
