"""`upgrade`: a copy of a stored segmenter in today's format."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoquorum.arguments import takes
from histoquorum.errors import BadFilesError, InputError
from histoquorum.io.images.pictures import read_thumbnail
from histoquorum.io.images.slides import open_slide
from histoquorum.networks.kinds import kind_named
from histoquorum.networks.prediction.tiling import Canvas
from histoquorum.networks.storage import restore_network
from histoquorum.runs.output import output_folder
from histoquorum.runs.results import Result
from histoquorum.segmentation.graphs.precision import CROP, TrialCrops
from histoquorum.segmentation.graphs.writing import write_model
from histoquorum.segmentation.model_folder import ModelCard, read_model
from histoquorum.segmentation.prediction.predict import images_to_segment
from histoquorum.segmentation.prediction.slide import slide_canvas
from histoquorum.segmentation.requests import UpgradeRequest
from histoquorum.segmentation.scales import ImageHeader, working_scale, working_shape
from histoquorum.study.slides import survey

_CROPS, _CALIBRATING_EVERY = 64, 4
_TRIES = 100  # for each crop, at finding a slide's tissue


@takes(UpgradeRequest)
def upgrade(request: UpgradeRequest) -> Result:
    """Write a copy of a segmenter with the same weights, fitted tiles and an ONNX graph.

    Lower precision is checked on crops of `images`, which need no masks. `model` stays as it is.

    Examples
    --------
    >>> copy = hq.upgrade("model", "study", "upgraded").out
    >>> hq.load_segmenter(copy).classes == hq.load_segmenter("model").classes
    True
    """
    folder, out = Path(request.model), Path(request.out)
    (card, weights), pictures = read_model(folder), images_to_segment(request.images, out)
    if pictures.unreachable:
        raise BadFilesError(pictures.unreachable)
    with output_folder(out, command="upgrade", inputs=[folder, *pictures.files.values()]) as stage:
        scaling = working_scale(folder, card.scaling, request.mpp, request.image_mpp)
        files, rng = list(pictures.files.values()), np.random.default_rng(0)
        files = files[:: math.ceil(len(files) / _CROPS)]
        crops: list[NDArray[np.uint8]] = []
        for done, path in enumerate(files, start=1):
            source = ImageHeader.of(path, request.image_mpp)
            count = _CROPS * done // len(files) - len(crops)
            crops += _crops(source, working_shape(source, scaling), card, count, rng)
        if len(crops) < 2:
            raise InputError("Found no tissue in the images. Give some like those you predict.")
        checking = [crop for i, crop in enumerate(crops) if i % _CALIBRATING_EVERY]
        known = np.ones(len(card.classes.classes), np.bool_)
        trial = TrialCrops(crops[::_CALIBRATING_EVERY], checking, known)

        model = restore_network(card.architecture, card.normalisation, weights)
        tile = max(card.tile, kind_named(card.architecture.network).tile)
        notes = write_model(stage.path, replace(card, tile=tile), model, lambda: trial)
        if (folder / "split.csv").is_file():
            shutil.copyfile(folder / "split.csv", stage.path / "split.csv")
        summary = [*card.warnings, f"Copied {folder} to {out}, in today's format.", *notes]
        stage.record = {"settings": request.settings | {"images": None}, "summary": summary}
    return Result(out, {}, summary)


def _crops(
    source: ImageHeader,
    shape: tuple[int, int],
    card: ModelCard,
    count: int,
    rng: np.random.Generator,
) -> Iterator[NDArray[np.uint8]]:
    def drawn(canvas: Canvas) -> Iterator[NDArray[np.uint8]]:
        corners = rng.integers(
            np.maximum(np.subtract(shape, CROP), 0) + 1, size=(count * _TRIES, 2)
        )
        wanted = (at for at in corners.tolist() if canvas.wanted(at[0], at[1], CROP, CROP))
        return (canvas.read(top, left, CROP, CROP) for top, left in islice(wanted, count))

    if not source.slide:
        yield from drawn(Canvas.of(read_thumbnail(source.path, shape[::-1], card.brightness)))
        return
    assert source.mpp  # or it would have no working shape
    with open_slide(source.path, card.brightness) as slide:
        yield from drawn(slide_canvas(slide, shape, survey(slide, source.mpp).tissue))
