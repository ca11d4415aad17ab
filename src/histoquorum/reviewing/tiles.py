"""One run's cases in full detail, read from the original files a tile at a time."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from PIL import Image

from histoquorum.errors import InputError
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.colours import Pixels
from histoquorum.io.images.pictures import find_brightness, read_picture, resize_picture
from histoquorum.io.images.slides import is_slide, open_slide
from histoquorum.report.viewer.case_files import case_script
from histoquorum.report.viewer.drawn_maps import BandedMaps
from histoquorum.report.viewer.index import MapSource, RunIndex, ViewedCase, glimpse
from histoquorum.report.viewer.sheets import TileBox
from histoquorum.report.viewer.stored_maps import StoredMap

_IMAGES_OPEN = 2  # each holds its decoded tiles, or all of its pixels
_MAPS_OPEN = 4  # a case has up to two
Reader = Callable[[TileBox], Pixels]


class ServedRun:
    def __init__(self, folder: Path, index: RunIndex, images: Path | None) -> None:
        self.folder, self.index = folder, index
        self._places = [*filter(None, [images]), *folder.resolve().parents]
        self._readers: dict[MapSource, tuple[Reader, ExitStack]] = {}  # the last used comes last
        self._reading, self._mapping = Lock(), Lock()
        self._maps = lru_cache(_MAPS_OPEN)(self._open_maps)

    def script(self, case: ViewedCase) -> bytes:
        """What the run would have written for a case, had it had the time."""
        with self._mapping:
            opened = [self._maps(source) for source in case.sources if source]
            sheets = [each.sheet() for each in opened if isinstance(each, StoredMap)]
        return case_script(case, sheets, {})

    def maps(self, source: MapSource, box: TileBox) -> dict[str, Any]:
        with self._mapping:
            return self._maps(source).tile(box)

    def tissue(self, source: MapSource, box: TileBox) -> bytes:
        with self._reading:
            opened = self._readers.pop(source, None)
            self._readers[source] = opened or self._open_image(source)
            if len(self._readers) > _IMAGES_OPEN:
                self._readers.pop(next(iter(self._readers)))[1].close()
            pixels = self._readers[source][0](box)
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=92, subsampling=0)
        return buffer.getvalue()

    def close(self) -> None:
        with self._reading:
            while self._readers:
                self._readers.popitem()[1][1].close()

    def _find(self, source: MapSource) -> Path:
        """The file where it was, or the very same file where a move may have taken it."""
        path = self.folder / source.path
        if source.kind == "runs":
            return path
        tails = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
        for each in (path, *(place / tail for place in self._places for tail in tails)):
            if source.glimpse and glimpse(each) == source.glimpse:
                return each
        if path.exists():
            raise InputError(f"{path} has changed since this run. Run the command again.")
        raise InputError(f"{path} is gone. Give `histoquorum review` its folder with --images.")

    def _open_maps(self, source: MapSource) -> BandedMaps | StoredMap:
        path = self._find(source)
        if source.kind == "runs":
            return BandedMaps(path)
        return StoredMap(path, source, self.index.values)

    @cached_property
    def _brightness(self) -> Brightness:
        if self.index.brightness:
            return Brightness.from_json(self.index.brightness)
        return find_brightness(Path(c.original.path) for c in self.index.cases if c.original)

    def _open_image(self, source: MapSource) -> tuple[Reader, ExitStack]:
        path, stack = self._find(source), ExitStack()
        # With no white known, a deep picture is scaled to suit itself.
        known = self._brightness.white is not None or self._brightness.as_in_0_2
        brightness = self._brightness if known else None
        if is_slide(path):
            slide = stack.enter_context(open_slide(path, brightness))
            return lambda box: slide.read(box.top, box.left, *_extent(box), box.grid), stack
        pixels = read_picture(path, brightness)

        def cut(box: TileBox) -> Pixels:
            height, width = _extent(box)
            part = pixels[box.top : box.top + height, box.left : box.left + width]
            return resize_picture(part, box.grid[::-1])

        return cut, stack


def _extent(box: TileBox) -> tuple[int, int]:
    return box.grid[0] * box.step, box.grid[1] * box.step
