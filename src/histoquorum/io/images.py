"""Finding and opening picture files."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from histoquorum.errors import InputError

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"})
MAX_PIXELS = 13_000**2  # just under the size at which Pillow refuses a file

# We refuse past MAX_PIXELS ourselves; Pillow's warning at half of that would only alarm.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or something an archiver or file browser left."""
    return name.startswith(".") or name in {"__MACOSX", "$RECYCLE.BIN", "@eaDir"}


def list_images(folder: Path) -> list[Path]:
    """The picture files in and below `folder`, sorted."""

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
        found += [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    return sorted(found)


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open a picture; a failure to read it, here or in the block, names the file."""
    too_large = InputError(f"{path} has more than {MAX_PIXELS:,} pixels, the limit. Cut it up.")
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is empty or is not a picture. Export it again.") from None
    except Exception as error:  # decoders raise many kinds, some of them plain Exception
        raise InputError(f"{path} cannot be read ({error}). Export it again.") from None


def to_rgb(image: Image.Image) -> NDArray[np.uint8]:
    """A picture of any mode as (height, width, 3); deep grey is stretched to 8 bits."""
    if image.mode.startswith(("I", "F")):
        deep = np.asarray(image, dtype=np.float32)
        image = Image.fromarray(((deep - deep.min()) * 255 / (np.ptp(deep) or 1)).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_thumbnail(path: Path, size: tuple[int, int]) -> NDArray[np.uint8]:
    """A picture reduced to (width, height), as RGB."""
    with open_image(path) as image:
        image.draft("RGB", size)  # a JPEG decodes far faster at an eighth of its size
        full = Image.fromarray(to_rgb(image))
        return np.asarray(full.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))


def image_shape(path: Path) -> tuple[int, int]:
    with open_image(path) as image:
        return image.height, image.width
