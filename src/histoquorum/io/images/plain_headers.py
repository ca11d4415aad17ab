"""The headers of the plainest PNG and JPEG files, read without Pillow.

Pillow takes longer to open a small mask than its pixels take to decode. Whatever is unusual,
damaged or may hold an orientation is left to it.
"""

import struct
import zlib
from typing import NamedTuple

_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_PNG_MODES = {0: "L", 2: "RGB", 3: "P", 6: "RGBA"}
# Chunks that change no stored value, and their lengths.
_PNG_CHUNKS = {b"pHYs": 9, b"gAMA": 4, b"sRGB": 1, b"cHRM": 32, b"tIME": 7}
_JPEG_MODES = {1: "L", 3: "RGB"}
_JFIF, _QUANTISATION, _HUFFMAN, _RESTARTS, _SCAN = 0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFDA
_FRAMES = (0xFFC0, 0xFFC2)  # baseline and progressive


class PlainHeader(NamedTuple):
    """Of an upright picture with one page and 8 bits a sample. The names are Pillow's."""

    format: str
    mode: str
    shape: tuple[int, int]
    palette: bytes = b""


def plain_header(start: bytes) -> PlainHeader | None:
    """From a file's first bytes."""
    try:
        if start.startswith(_PNG):
            return _png(start)
        return _jpeg(start) if start.startswith(b"\xff\xd8") else None
    except struct.error:  # the header is longer than `start`
        return None


def _png(start: bytes) -> PlainHeader | None:
    width, height, depth, colours, methods = struct.unpack_from(">IIBB3s", start, 16)
    if not (width and height) or depth != 8 or colours not in _PNG_MODES or any(methods):
        return None
    mode, palette, at = _PNG_MODES[colours], b"", 8
    while (chunk := struct.unpack_from(">I4s", start, at))[1] != b"IDAT":
        (length, name), end = chunk, at + 8 + chunk[0]
        if struct.unpack_from(">I", start, end)[0] != zlib.crc32(start[at + 4 : end]):
            return None
        if name == b"PLTE" and mode == "P" and length <= 768:
            palette = start[at + 8 : end]
        elif at > 8 and _PNG_CHUNKS.get(name) != length:
            return None
        at = end + 4
    return PlainHeader("PNG", mode, (height, width), palette) if palette or mode != "P" else None


def _jpeg(start: bytes) -> PlainHeader | None:
    found, at = None, 2
    while True:
        marker, length = struct.unpack_from(">HH", start, at)
        body, at = start[at + 4 : at + 2 + length], at + 2 + length
        if length < 2 or at > len(start):
            return None
        if marker == _SCAN:
            return found
        if marker in _FRAMES:
            bits, height, width, samples = struct.unpack_from(">BHHB", body)
            whole = width and height and length == 8 + 3 * samples
            if not whole or bits != 8 or samples not in _JPEG_MODES:
                return None
            found = PlainHeader("JPEG", _JPEG_MODES[samples], (height, width))
        elif marker == _QUANTISATION:
            if len(body) % 65 or any(precision >> 4 for precision in body[::65]):
                return None
        elif marker not in (_HUFFMAN, _RESTARTS) and (marker, length) != (_JFIF, 16):
            return None
