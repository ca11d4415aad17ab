"""The table of mask formats. A new format needs its own file, and a line in `READERS`."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from histoquorum.errors import InputError
from histoquorum.io.annotations.aperio import looks_like_aperio, parse_aperio
from histoquorum.io.annotations.archives import holder_of as holder_of
from histoquorum.io.annotations.asap import looks_like_asap, parse_asap
from histoquorum.io.annotations.cvat import cvat_images, looks_like_cvat, parse_cvat
from histoquorum.io.annotations.drawing import Annotations, read_annotations
from histoquorum.io.annotations.geojson import looks_like_geojson, parse_geojson
from histoquorum.io.annotations.imagej import looks_like_imagej, parse_imagej
from histoquorum.io.annotations.labelme import looks_like_labelme, parse_labelme
from histoquorum.io.images.pictures import PICTURE_SUFFIXES
from histoquorum.io.masks.mask_file import MaskFile
from histoquorum.io.masks.npy import read_npy
from histoquorum.io.masks.other_formats import other_format
from histoquorum.io.masks.pictures import read_mask_picture


@dataclass(frozen=True)
class MaskReader:
    suffixes: Collection[str]
    read: Callable[[Path], MaskFile | Annotations]
    # For suffixes that other programs use too: whether a file begins as this format does.
    recognises: Callable[[Path], bool] | None = None
    # For a file that holds the masks of many images: their names.
    images: Callable[[Path], list[str]] | None = None


_JSON = {".json", ".json.gz", ".geojson", ".geojson.gz", ".zip"}
_XML = {".xml", ".xml.gz", ".zip"}
READERS = (
    MaskReader(PICTURE_SUFFIXES | {".btf", ".tf8"}, read_mask_picture),
    MaskReader({".npy"}, read_npy),
    MaskReader({".roi", ".zip"}, partial(read_annotations, parse_imagej), looks_like_imagej),
    MaskReader(_JSON, partial(read_annotations, parse_geojson), looks_like_geojson),
    MaskReader(_JSON, partial(read_annotations, parse_labelme), looks_like_labelme),
    MaskReader(_XML, partial(read_annotations, parse_asap), looks_like_asap),
    MaskReader(_XML, partial(read_annotations, parse_aperio), looks_like_aperio),
    MaskReader(_XML, partial(read_annotations, parse_cvat), looks_like_cvat, cvat_images),
)
_ENDING = re.compile(
    r"(?i)(?<=.)([ _.-]?roiset\.zip|\.ome\.tiff?|\.seg\.nrrd|\.(geojson|json|xml|nii)\.(gz|zip)"
    r"|\.[^.]+)$"
)


def masks_in(path: Path) -> list[Path]:
    """The masks that a file holds: none, itself, or `path/<image name>` for each of many images."""
    reader = _reader_of(path)
    if reader and reader.images:
        try:
            return [path / name for name in reader.images(path)]
        except InputError:  # no image's name is known to list it under, so `way_round` says why
            return []
    return [path] if reader else []


def mask_stem(path: Path) -> str:
    """The name without its format's ending, such as .png, .geojson.gz or _RoiSet.zip."""
    return _ENDING.sub("", path.name)


def way_round(path: Path) -> str | None:
    """For a likely mask in a format that is not read: what it is, and what to do."""
    if not (reader := _reader_of(path)):
        return other_format(path)
    try:
        if reader.images:
            reader.images(path)
    except InputError as error:
        return f"It {str(error).partition(f'{path.name} ')[2]}"
    return None


def read_mask(path: Path) -> MaskFile | Annotations:
    """Read one of the paths that `masks_in` gives, or any file that a table names as a mask."""
    file = holder_of(path)
    if reader := _reader_of(file):
        return reader.read(path)
    if not file.exists():
        raise InputError(f"{file} does not exist.")
    if advice := other_format(file):
        raise InputError(f"{file}: {advice}")
    if any(_suffix(file) in each.suffixes for each in READERS):
        raise InputError(
            f"{file} is not from QuPath, labelme, CVAT, ASAP or Aperio ImageScope. "
            "Convert it to GeoJSON, or export the mask as a PNG picture."
        )
    return read_mask_picture(path)


def _suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    return "".join(path.suffixes[-2:]).lower() if suffix == ".gz" else suffix


def _reader_of(path: Path) -> MaskReader | None:
    suffix = _suffix(path)
    fitting = (each for each in READERS if suffix in each.suffixes)
    return next((each for each in fitting if not each.recognises or each.recognises(path)), None)
