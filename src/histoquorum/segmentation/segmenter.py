"""A trained segmenter, opened for use."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.arguments import checked, takes
from histoquorum.errors import InputError
from histoquorum.geometry.enlarging import enlarge_bands
from histoquorum.io.classes import ClassSet, describe_classes, mask_values
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.pictures import array_to_rgb, resize_picture
from histoquorum.networks.prediction.layout import USUAL_OVERLAP, Tiling
from histoquorum.networks.prediction.tiling import TiledPredictor
from histoquorum.networks.recipe import Scaling
from histoquorum.runs.output import digest_of
from histoquorum.segmentation.engines import open_engine
from histoquorum.segmentation.model_folder import ModelCard, model_digest, read_card
from histoquorum.segmentation.requests import SegmenterRequest
from histoquorum.segmentation.scales import ImageHeader, working_scale, working_shape

_OPENING = threading.Lock()


@dataclass(frozen=True, repr=False)
class Prediction:
    """A picture's segmentation, at the picture's own size."""

    labels: NDArray[Any]  # class values, as in the mask that `predict` writes
    uncertainty: NDArray[np.float32]  # one minus the probability of each pixel's class
    classes: ClassSet
    _coarse: NDArray[np.float32]  # the probabilities at the network's scale

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """As (classes, height, width), in the order of `classes`."""
        return np.array([cv2.resize(plane, self.labels.shape[::-1]) for plane in self._coarse])

    def __repr__(self) -> str:
        height, width = self.labels.shape
        return f"Prediction of {width}×{height} pixels. {describe_classes(self.classes)}"


@dataclass(frozen=True, repr=False)
class Segmenter:
    """A model and how to run it. Make one with `load_segmenter`."""

    folder: Path
    digest: str
    classes: ClassSet
    scaling: Scaling
    brightness: Brightness
    tiling: Tiling
    device: str | None
    float32: bool

    @classmethod
    def of(cls, request: SegmenterRequest, card: ModelCard, image_mpp: float | None) -> Self:
        folder, usual = Path(request.model), card.tile_fit or USUAL_OVERLAP
        overlap = usual if request.overlap is None else request.overlap
        tiling = Tiling(request.tile or card.tile, overlap, fades=bool(card.tile_fit))
        scaling = working_scale(folder, card.scaling, request.mpp, image_mpp)
        brightness = card.brightness.with_white(request.white)
        running = tiling, request.device, request.float32
        return cls(folder, model_digest(folder), card.classes, scaling, brightness, *running)

    @property
    def setup(self) -> str:
        """A digest of all that its results depend on."""
        tiling = self.tiling.tile, self.tiling.overlap, self.float32
        return digest_of([self.digest, self.scaling, vars(self.brightness), tiling])

    @property
    def network(self) -> TiledPredictor:
        """Built once a process, on first use, which a rerun with nothing to do never comes to."""
        with _OPENING:
            return self._network

    @cached_property
    def _network(self) -> TiledPredictor:
        with ThreadPoolExecutor(1) as meanwhile:  # Numba takes as long to start as the network
            meanwhile.submit(enlarge_bands, [np.ones((1, 2, 2), np.float32)], (2, 2), (2, 2))
            engine = open_engine(self.folder, self.device, float32=self.float32)
        if model_digest(self.folder) != self.digest:
            raise InputError(f"{self.folder} changed during this run. Run `predict` again.")
        return TiledPredictor(engine, len(self.classes.classes), self.tiling)

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens its own network."""
        return {name: value for name, value in vars(self).items() if name != "_network"}

    @checked
    def predict(self, picture: Any, *, mpp: float | None = None) -> Prediction:
        """Segment one picture.

        Parameters
        ----------
        picture
            An array of shape (height, width) or (height, width, channels), or a Pillow image.
            Values with over 8 bits are scaled as in training.
        mpp
            The picture's microns per pixel. A model that knows its own scale needs it.
        """
        rgb, microns = array_to_rgb(picture, self.brightness), self.scaling.microns
        if (microns and not mpp) or (mpp is not None and not 0 < mpp < math.inf):
            raise InputError(
                "predict() needs the picture's microns per pixel, such as mpp=0.5 for a scan at "
                f"20× or 0.25 at 40×, not mpp={mpp}."
            )
        shape = rgb.shape[0], rgb.shape[1]
        working = working_shape(ImageHeader(Path("The picture"), False, shape, mpp), self.scaling)
        bands = list(self.network.probabilities(resize_picture(rgb, working[::-1])))
        labels, doubt = enlarge_bands(bands, working, shape)
        values = mask_values(labels.ravel(), self.classes).reshape(shape)
        return Prediction(
            values, np.divide(doubt, 255, dtype=np.float32), self.classes, np.hstack(bands)
        )

    def __repr__(self) -> str:
        return f"Segmenter of {self.folder}. {describe_classes(self.classes)}"


@takes(SegmenterRequest)
def load_segmenter(request: SegmenterRequest) -> Segmenter:
    """Open the folder that `train` wrote, to segment arrays with `.predict(picture)`.

    Examples
    --------
    >>> found = hq.load_segmenter("model").predict(np.zeros((80, 120, 3), np.uint8))
    >>> found.labels.shape
    (80, 120)
    """
    segmenter = Segmenter.of(request, read_card(Path(request.model)), None)
    _ = segmenter.network  # so that a damaged model fails here, and the folder may then go
    return segmenter
