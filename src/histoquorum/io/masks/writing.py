"""Writing label maps and probability planes.

Both deflate with ISA-L, which on label maps is about ten times as fast as the PNG and TIFF
encoders; with those, writing would take longer than reading and fusing a study.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from histoquorum.consensus.run_masks import RunMask
from histoquorum.io.classes import Colour

_BAND_ROWS = 64


def write_png(
    path: Path, pixels: NDArray[Any] | RunMask, palette: Mapping[int, Colour] | None = None
) -> None:
    """Write 8-bit values as palette indices or grey, and 16-bit values as grey."""
    height, width = pixels.shape
    size = pixels.dtype.itemsize
    depth = 8 * size
    indexed = palette is not None and depth == 8
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 3 * indexed, 0, 0, 0))]
    if palette is not None and indexed:
        colours = bytearray(768)
        for value in (value for value in palette if 0 <= value < 256):
            colours[3 * value : 3 * value + 3] = palette[value]
        chunks.append((b"PLTE", bytes(colours)))

    deflate, parts = isal_zlib.compressobj(1), []
    band = np.zeros((_BAND_ROWS, 1 + width * size), np.uint8)  # byte 0: no filter
    for top in range(0, height, _BAND_ROWS):
        bottom = min(top + _BAND_ROWS, height)
        # Runs are painted a band at a time, which stays in the processor's cache.
        own = pixels.band(top, bottom) if isinstance(pixels, RunMask) else pixels[top:bottom]
        rows = np.ascontiguousarray(own, f">u{size}")
        band[: len(rows), 1:] = rows.view(np.uint8)
        parts.append(deflate.compress(band[: len(rows)].data))
    chunks += [(b"IDAT", b"".join([*parts, deflate.flush()])), (b"IEND", b"")]

    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for kind, data in chunks:
            check = isal_zlib.crc32(kind + data)
            file.write(struct.pack(">I", len(data)) + kind + data + struct.pack(">I", check))


def write_planes(
    path: Path, planes: Iterable[RunMask], shape: Sequence[int], values: Sequence[int]
) -> None:
    """Write a float32 TIFF with one page for each class value, holding one strip at a time."""
    import tifffile

    strips = (
        isal_zlib.compress(band.data, 1) for plane in planes for band in plane.bands(_BAND_ROWS)
    )
    tifffile.imwrite(
        path,
        strips,
        shape=(len(values), *shape),
        dtype=np.float32,
        bigtiff=4 * len(values) * shape[0] * shape[1] > 2**31,
        photometric="minisblack",
        compression="zlib",
        rowsperstrip=_BAND_ROWS,
        metadata={"axes": "CYX", "class_values": list(values)},
    )
