"""The one way from a picture's file to its size and its pixels."""

import io
import os
import reprlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from histoquorum.errors import InputError
from histoquorum.io.images.brightness import Brightness, ends_for, sample_of
from histoquorum.io.images.colours import Pixels, Stored, as_rgb
from histoquorum.io.images.common import CommonImage
from histoquorum.io.images.limits import check_held, check_size, naming_failures
from histoquorum.io.images.microns import tiff_mpp
from histoquorum.io.images.slide_parts import companions, dicom_header
from histoquorum.io.images.slides import SLIDE_SUFFIXES, TIFFFILE_SUFFIXES, is_slide, open_slide
from histoquorum.io.images.tiff import SIGNATURES, TiffImage, open_tiff
from histoquorum.io.images.version_0_2 import convert_as_in_0_2, read_as_in_0_2

PICTURE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"})
IMAGE_SUFFIXES = PICTURE_SUFFIXES | SLIDE_SUFFIXES

_NEVER_DEEP = IMAGE_SUFFIXES - TIFFFILE_SUFFIXES - {".png"}
_START_BYTES = 8192  # a header, and often the whole of a small mask
_STRAY_PIXELS = 32  # by which a hand may pass the edge
_SAMPLED_PICTURES, _SAMPLED_PIXELS = 512, 2**21  # of a data set, for its brightness


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or something an archiver or file browser left."""
    return name.startswith(".") or name in {"__MACOSX", "$RECYCLE.BIN", "@eaDir"}


def list_images(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The files with these suffixes in and below `folder`, sorted."""

    def fail(error: OSError) -> None:
        raise error

    found, seen = [], set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # a link that leads back up
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_litter(name))
        paths = (Path(parent, name) for name in files if not is_litter(name))
        found += [path for path in paths if path.suffix.lower() in suffixes]
    return sorted(found)


@contextmanager
def open_stored(path: Path) -> Iterator[TiffImage | CommonImage]:
    """Open a picture or mask by its content. A failure, here or in the block, names the file."""
    with naming_failures(path), io.FileIO(path) as file:
        start = file.read(_START_BYTES)
        if start[:4] in SIGNATURES:
            with open_tiff(path) as image:
                yield image
        else:
            yield CommonImage(path, file, start)


def turn(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Stored pixels as they are meant to be shown."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down, across = [(1, 1), (1, -1), (-1, -1), (-1, 1)][(orientation - 1) % 4]
    return np.ascontiguousarray(pixels[::down, ::across])


@dataclass(frozen=True)
class Frame:
    """What a file's header says."""

    shape: tuple[int, int]  # upright
    orientation: int = 1
    origin: tuple[int, int] = (0, 0)  # as of a `Slide`
    mpp: float | None = None
    slide: bool = False
    scanned_end: tuple[int, int] | None = None  # in a TIFF, the corner opposite to `origin`

    def origin_of(self, boxes: NDArray[Any]) -> tuple[int, int]:
        """Where QuPath counted from, in drawing shapes with these (shapes, 2 corners, y and x).

        It crops a sparse TIFF only since OpenSlide 4.0.1. Earlier shapes show by their fit.
        """
        if self.scanned_end is None or not len(boxes):
            return self.origin
        least, most = boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)
        cropped, uncropped = (
            np.max([(0, 0), self.origin - (least + shift), most + shift - self.scanned_end])
            for shift in (self.origin, (0, 0))
        )
        return (0, 0) if cropped > uncropped + _STRAY_PIXELS else self.origin

    @property
    def tells_orientation(self) -> bool:
        """Whether its proportions tell the picture as stored from the upright one."""
        return self.orientation >= 5 and self.shape[0] != self.shape[1]


def image_frame(path: Path) -> Frame:
    """It needs only the header, so it serves for images whose pixels cannot be used."""
    if path.suffix.lower() not in SLIDE_SUFFIXES - TIFFFILE_SUFFIXES:
        with open_stored(path) as image:
            check_size(path, image.shape)
            shape = image.shape[::-1] if image.orientation >= 5 else image.shape
            if isinstance(image, CommonImage):
                return Frame(shape, image.orientation)
            if not (image.is_slide and image.needs_openslide):
                (origin, end), mpp = image.scanned, tiff_mpp(image.tiff)
                return Frame(shape, image.orientation, origin, mpp, image.is_slide, end)
    try:
        with open_slide(path) as slide:
            return Frame(slide.shape, origin=slide.origin, mpp=slide.mpp, slide=True)
    except InputError:
        if not (levels := [*filter(None, map(dicom_header, [path, *companions(path)]))]):
            raise
        return Frame(max(level.shape for level in levels), slide=bool(levels[0].series))


def image_shape(path: Path) -> tuple[int, int]:
    return image_frame(path).shape


def read_picture(path: Path, brightness: Brightness | None = None) -> Pixels:
    """Read a picture, or a slide that is small enough, at its full size.

    Parameters
    ----------
    path
        A file of any supported format, depth and arrangement of channels.
    brightness
        How deep values become bytes. With none, they are scaled to suit this picture alone.

    Returns
    -------
    numpy.ndarray
        Upright RGB bytes, of shape (height, width, 3).
    """
    if path.suffix.lower() in PICTURE_SUFFIXES or not is_slide(path):
        with open_stored(path) as image:
            return _decode(image, brightness)
    height, width = image_shape(path)
    check_held(path, (height, width))
    return read_thumbnail(path, (width, height), brightness)


def read_thumbnail(
    path: Path, size: tuple[int, int], brightness: Brightness | None = None
) -> Pixels:
    """A picture or a slide as `read_picture` gives it, but resized to (width, height)."""
    if is_slide(path):
        with open_slide(path, brightness) as slide:
            return slide.read(0, 0, *slide.shape, size[::-1])
    with open_stored(path) as image:
        pixels = _decode(image, brightness, size if image.orientation >= 5 else size[::-1])
    return resize_picture(pixels, size)


def resize_picture(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """To (width, height)."""
    full = Image.fromarray(pixels)
    return np.asarray(full.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))


def array_to_rgb(picture: Any, brightness: Brightness, name: str = "The picture") -> Pixels:
    """An array or a Pillow image as the RGB bytes that the same values give from a file."""
    if isinstance(picture, Image.Image):
        upright, deep = ImageOps.exif_transpose(picture), picture.mode.startswith(("I", "F"))
        mode = "RGBA" if picture.has_transparency_data else "RGB"
        picture = np.asarray(upright if deep else upright.convert(mode))
    if not isinstance(picture, np.ndarray):
        raise InputError(f"Give a picture as a NumPy array, not as {reprlib.repr(picture)}.")
    return np.ascontiguousarray(_converted(Stored.of_array(picture, name), brightness, name))


def _decode(
    image: TiffImage | CommonImage,
    brightness: Brightness | None,
    least: tuple[int, int] | None = None,
) -> Pixels:
    if brightness and brightness.as_in_0_2:
        pixels = read_as_in_0_2(image.path, image.shape, least)
        if pixels is not None:
            return turn(pixels, 1 if isinstance(image, TiffImage) else image.orientation)
    return turn(_converted(image.picture(least), brightness, image.path), image.orientation)


def _converted(stored: Stored, brightness: Brightness | None, name: object) -> Pixels:
    earlier = convert_as_in_0_2(stored) if brightness and brightness.as_in_0_2 else None
    return as_rgb(stored, *ends_for(stored, brightness, name)) if earlier is None else earlier


def find_brightness(paths: Iterable[Path], threads: int = 1) -> Brightness:
    """The one scaling for a data set. Files that cannot be read are left to those who use them."""
    deep = list(filter(_is_deep, sorted(set(paths))))
    spread = np.linspace(0, len(deep) - 1, min(len(deep), _SAMPLED_PICTURES), dtype=int)
    sample = partial(_sample, pixels=_SAMPLED_PIXELS // max(len(spread), 1))
    with ThreadPoolExecutor(threads) as pool:
        return Brightness.of(pool.map(sample, [deep[index] for index in spread]))


def _is_deep(path: Path) -> bool:
    if path.suffix.lower() not in _NEVER_DEEP:
        with suppress(InputError), open_stored(path) as image:
            return image.deep
    return False


def _sample(path: Path, pixels: int) -> NDArray[Any]:
    with suppress(InputError), open_stored(path) as image:
        if isinstance(image, TiffImage) and image.is_slide:
            return sample_of(image.probe(), pixels)
        return sample_of(image.picture(), pixels)
    return np.empty(0)
