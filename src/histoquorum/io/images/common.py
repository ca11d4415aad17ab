"""PNG, JPEG, BMP, GIF and WebP, whether mask or picture: their headers and stored values."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from histoquorum.errors import InputError
from histoquorum.io.images.colours import Colours, PixelFormat, Pixels, Stored, Values
from histoquorum.io.images.limits import MAX_PIXELS, too_many_pixels
from histoquorum.io.images.plain_headers import plain_header

# `Image.open` warns of a large picture, or refuses it, even if only its size is wanted.
_BY_SIGNATURE = {b"\x89PN": PngImageFile, b"\xff\xd8\xff": JpegImageFile}
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_KORNIA_MODES = {"L": "mono", "P": "mono", "RGB": "rgb"}


class CommonImage:
    """An open file that Pillow knows. No pixels are decoded until they are asked for.

    `start` has the first bytes of the file.
    """

    is_slide = False

    def __init__(self, path: Path, file: io.FileIO, start: bytes) -> None:
        self.path, self._file, self._start = path, file, start
        self._opened: ImageFile | None = None
        self._plain = plain_header(start)
        if self._plain:
            self.format, self._mode, self.shape, _ = self._plain
            self.orientation, packing = 1, self._mode
        else:
            image = self._header
            self.format, self._mode = str(image.format), image.mode
            self.shape, self.orientation = (image.height, image.width), orientation(image)
            packing = str(image.tile[0].args) if self.format == "PNG" else ""
        self.samples = Image.getmodebands(self._mode)
        self.lossy = self.format == "JPEG"
        # How a PNG's bytes are laid out, such as "L" or "RGB;16B".
        self._packing = packing if self.format == "PNG" else ""

    @property
    def _header(self) -> ImageFile:
        if self._opened is None:
            self._file.seek(0)
            opener = _BY_SIGNATURE.get(self._start[:3], Image.open)
            self._buffered = io.BufferedReader(self._file)  # kept, or it would close the file
            self._opened = opener(self._buffered)
        return self._opened

    def png_bytes(self) -> bytes:
        return self._start if self._start.endswith(_PNG_END) else self.path.read_bytes()

    @property
    def pages(self) -> int:
        return 1 if self._plain else getattr(self._header, "n_frames", 1)

    @property
    def deep(self) -> bool:
        return self._packing.endswith(";16B") or self._mode.startswith(("I", "F"))

    @property
    def is_plain_png(self) -> bool:
        """Whether it is a PNG with one byte a pixel, in rows from the top."""
        interlaced = not self._plain and self._header.info.get("interlace")
        return self._packing in ("L", "P") and not interlaced and self.orientation == 1

    @property
    def palette(self) -> Pixels | None:
        if (self._opened.mode if self._opened else self._mode) != "P":
            return None
        if self._plain:
            listed = self._plain.palette
        else:
            image = self._header
            assert image.palette is not None
            # `getpalette` would decode the pixels, which `_values` does faster.
            listed = bytes(image.palette.palette if self._packing else image.getpalette() or [])
        return np.frombuffer(bytearray(listed.ljust(768, b"\0")), np.uint8, 768).reshape(256, 3)

    def check_size(self) -> None:
        if self.shape[0] * self.shape[1] > MAX_PIXELS:
            raise too_many_pixels(self.path)

    def stored(self) -> Stored:
        self.check_size()
        values = self._values()
        values = values.reshape(*values.shape[:2], -1)
        if (palette := self.palette) is not None:
            return Stored(values, PixelFormat(Colours.PALETTE, 1, values.dtype, 8, palette=palette))
        return Stored(values, PixelFormat.of(values))

    def picture(self, least: tuple[int, int] | None = None) -> Stored:
        """Its values, perhaps reduced to no less than `least` (height, width)."""
        self.check_size()
        if self.pages > 1:
            raise InputError(f"{self.path} has {self.pages} frames. Export one picture per file.")
        if least:  # a JPEG decodes far faster at an eighth of its size
            self._header.draft("RGB", least[::-1])
        if self._header.has_transparency_data and not self.deep:  # perhaps as one clear colour
            values = np.array(self._header.convert("RGBA"))
            return Stored(values, PixelFormat.of(values))
        return self.stored()

    def _values(self) -> Values:
        if self._packing in _KORNIA_MODES:
            # kornia-rs is the fastest general PNG decoder we measured, but reads only whole bytes.
            from kornia_rs import io as kornia_io

            mode = _KORNIA_MODES[self._packing]
            return kornia_io.decode_image_png_u8(self.png_bytes(), self.shape, mode)
        image = self._header
        if image.mode.startswith(("I", "F")) or (image.mode in _KORNIA_MODES and not self.deep):
            return np.array(image)
        if self.deep:  # Pillow would cut its colours to 8 bits
            from imagecodecs import png_decode

            return png_decode(self.png_bytes())
        if image.mode == "1":
            return np.asarray(image).view(np.uint8) > 0  # Pillow's True is the byte 255
        return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 (upright) to 8."""
    # A PNG's own `getexif` would decode all its pixels in search of the tag.
    tags = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
    value = tags.get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
