"""Decoding a drawn mask from PNG straight into runs.

Decoding is most of the time that a large study takes. A drawn mask's filtered rows are long
stretches of one byte, which can be skipped whole, and its pixels need never be held.
"""

import struct
import threading

import numpy as np
from imagecodecs import DeflateError, deflate_decode
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel
from histoquorum.consensus.run_masks import RunMask

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_EIGHT_TIMES = np.uint64(0x0101010101010101)
_PIXELS_PER_RUN = 16  # or per byte of the file; with more detail, a general decoder is faster
_SPARE_BYTES = 256
_KEPT_BYTES = 2**26
_spare = threading.local()


def is_drawn(file_bytes: int, height: int, width: int) -> bool:
    """Whether a PNG is so small for its pixels that it is worth decoding as runs."""
    return file_bytes <= height * (width + 1) // _PIXELS_PER_RUN


def png_runs(content: bytes, height: int, width: int) -> RunMask | None:
    """The values of an 8-bit grey or palette file that is not interlaced; None for speckle."""
    size = height * (width + 1)
    if not is_drawn(len(content), height, width):
        return None
    view, parts, at = memoryview(content), [], 8
    while at + 8 <= len(view) and (header := struct.unpack_from(">I4s", view, at))[1] != b"IEND":
        if header[1] == b"IDAT":
            parts.append(view[at + 8 : at + 8 + header[0]])
        at += header[0] + 12
    # The stream's own checksum is verified, so the chunks' are not needed.
    data = _buffer(size // 8 * 8 + _SPARE_BYTES)
    try:
        unpacked = deflate_decode(b"".join(parts), out=data[:size].data)
    except DeflateError:  # surplus data or damage, which a general decoder tells apart
        return None
    if len(unpacked) != size:
        raise ValueError("it has too few pixels")
    most = size // _PIXELS_PER_RUN
    edges, values = _find_runs(data, data.view(np.uint64), height, width, most)
    return RunMask((height, width), edges, values) if len(values) else None


def _buffer(size: int) -> Bytes:
    """Kept for the thread's next mask, since new memory takes longer to touch than to fill."""
    if len(buffer := getattr(_spare, "buffer", ())) < size:
        buffer = np.empty(size, np.uint8)
        _spare.buffer = buffer if size <= _KEPT_BYTES else ()
    return np.asarray(buffer)[:size]


@kernel
def _find_runs(
    data: Bytes, words: Words, height: int, width: int, most: int
) -> tuple[NDArray[np.int64], Bytes]:
    """Empty if there are more than `most`. `words` is a view of `data`, which has spare bytes."""
    edges, values = np.empty(most + width + 2, np.int64), np.empty(most + width + 2, np.uint8)
    # Run 0 is a row of zeros above the picture. `above` is the run that holds the pixel above.
    edges[0], values[0], n, above, last = -width, 0, 1, 0, np.int64(-1)
    for y in range(height):
        first, start = y * (width + 1) + 1, y * width
        kind = np.int64(data[first - 1])
        if kind > _PAETH:
            raise ValueError("a row has an unknown filter")
        x, coded_until, left, corner = 0, 0, np.int64(0), np.int64(0)
        while x < width:
            if x >= coded_until:
                coded_until = _same_until(data, words, first + x, first + width) - first
            while above + 1 < n and edges[above + 1] <= start - width + x:
                above += 1
            coded, up = np.int64(data[first + x]), np.int64(values[above])
            left, corner = (_predict(kind, left, up, corner) + coded) & 255, up
            if left != last:
                edges[n], values[n], last = start + x, left, left
                n += 1
            x += 1
            # If the next pixel repeats this one, all do, until the bytes or the row above change.
            if (_predict(kind, left, up, up) + coded) & 255 == left:
                up_until = edges[above + 1] - start + width if above + 1 < n else width
                x = min(coded_until, up_until, width)
        if n > most:
            return edges[:0].copy(), values[:0].copy()
    edges[n] = height * width
    return edges[1 : n + 1].copy(), values[1:n].copy()


@kernel
def _same_until(data: Bytes, words: Words, start: int, stop: int) -> int:
    """Where the bytes first differ from the one at `start`; `stop` or more if they do not."""
    one, eight = np.uint64(1), np.uint64(8)
    same, word, end = np.uint64(data[start]) * _EIGHT_TIMES, np.uint64(start >> 3), stop >> 3
    skipped = np.uint64(8 * (start & 7))
    differs = (words[word] ^ same) >> skipped << skipped
    if not differs:
        word += one
        while np.int64(word) <= end:  # 64 bytes at a time
            for i in range(8):
                differs |= words[word + np.uint64(i)] ^ same
            if differs:
                break
            word += eight
        if not differs:
            return stop
        while words[word] == same:
            word += one
        differs = words[word] ^ same
    # The number of whole bytes below the lowest bit that differs.
    below = ((differs - one) & ~differs) >> np.uint64(7) & _EIGHT_TIMES
    return int(np.int64(eight * word + (below * _EIGHT_TIMES >> np.uint64(56))))


@kernel
def _predict(kind: int, left: np.int64, up: np.int64, corner: np.int64) -> np.int64:
    if kind in (_NONE, _UP):
        return up if kind == _UP else np.int64(0)
    if kind == _AVERAGE:
        return (left + up) >> 1
    to_left, to_up, to_corner = abs(up - corner), abs(left - corner), abs(left + up - 2 * corner)
    if kind == _SUB or to_left <= min(to_up, to_corner):
        return left
    return up if to_up <= to_corner else corner
