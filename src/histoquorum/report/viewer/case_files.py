"""The files that the viewer loads for one image: a script with its maps, and its tissue.

Each is named by its content, so a page can never load what a later run wrote for another image.
"""

import hashlib
import io
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from histoquorum.errors import InputError
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.common import CommonImage
from histoquorum.io.images.pictures import open_stored, read_thumbnail
from histoquorum.report.pages import fitted
from histoquorum.report.viewer.index import FOLDER, SERVED, MapSource, ViewedCase, glimpse

_COPIED_SIDE, _ENCODED_SIDE = 8192, 4096


class CaseSheet(NamedTuple):
    layers: list[dict[str, Any]]  # the kind and name of each
    content: dict[str, Any]
    source: MapSource | None = None  # if the content is reduced


@dataclass(frozen=True)
class CaseWriter:
    folder: Path  # of the run
    tissue_size: int | None  # None leaves it to `_write_tissue`, and 0 leaves the tissue out
    brightness: Brightness | None

    def prepare(self) -> None:
        for name in (FOLDER, SERVED):
            (self.folder / name).mkdir(exist_ok=True)

    def write(
        self,
        case: ViewedCase,
        image: Path | None,
        sheets: Sequence[CaseSheet],
        notes: Mapping[str, Any],
    ) -> ViewedCase:
        """The same case, with the names of its files."""
        tissue, whole = None, False
        if image and self.tissue_size != 0:
            tissue, whole = self._write_tissue(case, image)
        return replace(
            case,
            maps=store(self.folder / FOLDER, case.name, case_script(case, sheets, notes), ".js"),
            tissue=tissue,
            original=MapSource.outside("tissue", image) if image and not whole else None,
            sources=tuple(sheet.source for sheet in sheets),
        )

    def _write_tissue(self, case: ViewedCase, image: Path) -> tuple[str | None, bool]:
        """The name of a JPEG of the image, and whether it has the full size."""
        folder, side = self.folder / FOLDER, self.tissue_size
        # Decoding a large JPEG, even at an eighth of its size, takes longer than fusing its masks.
        if max(case.shape) <= (side or _COPIED_SIDE) and _is_plain_jpeg(image):
            name = _name_of(case.name, glimpse(image).encode(), ".jpg")
            shutil.copyfile(image, folder / name)
            return name, True
        size = fitted(case.shape, side or _ENCODED_SIDE)
        try:
            pixels = read_thumbnail(image, size[::-1], self.brightness)
        except InputError:  # a damaged photograph costs only its picture
            return None, False
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
        return store(folder, case.name, buffer.getvalue(), ".jpg"), size == case.shape


def case_script(case: ViewedCase, sheets: Sequence[CaseSheet], notes: Mapping[str, Any]) -> bytes:
    """It is a script because a page opened from disk may run the files beside it, not read them."""
    listed = [sheet.content | {"layers": sheet.layers} for sheet in sheets]
    return as_script({**notes, "shape": case.shape, "mpp": case.mpp, "sheets": listed})


def as_script(content: Any) -> bytes:
    return f"document.currentScript.content = {json.dumps(content)};\n".encode()


def store(folder: Path, case: str, content: bytes, suffix: str) -> str:
    name = _name_of(case, content, suffix)
    (folder / name).write_bytes(content)
    return name


def _name_of(case: str, content: bytes, suffix: str) -> str:
    digest = hashlib.sha256(json.dumps(case).encode())
    digest.update(content)
    return digest.hexdigest()[:20] + suffix


def _is_plain_jpeg(path: Path) -> bool:
    """Whether a browser shows the file with its pixels as we read them."""
    try:
        with open_stored(path) as image:
            jpeg = isinstance(image, CommonImage) and image.lossy
            return jpeg and image.samples <= 3 and image.orientation == 1  # CMYK has four
    except InputError:  # such as a slide, which `read_thumbnail` may still reduce
        return False
