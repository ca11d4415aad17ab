"""Finding the pictures to classify."""

import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePath, PureWindowsPath

from histoquorum.errors import InputError
from histoquorum.io.images import IMAGE_SUFFIXES, is_litter, list_images

_OTHER_FORMATS = frozenset(
    {
        ".svs",
        ".ndpi",
        ".mrxs",
        ".scn",
        ".vsi",
        ".czi",
        ".dcm",
        ".jp2",
        ".jfif",
        ".heic",
        ".avif",
        ".ppm",
    }
)


def other_formats(folder: Path) -> list[str]:
    """A problem for each picture in or below `folder` that `list_images` passes over."""
    return [
        f"{path} is in a format that cannot be classified. Export it as PNG, JPEG or TIFF tiles."
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _OTHER_FORMATS
        and not any(map(is_litter, path.relative_to(folder).parts))
    ]


def _key(path: PurePath) -> tuple[str, ...]:
    """The parts of a path, without letter case or a picture's extension."""
    last = path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in (*path.parts[:-1], last))


class ImageFinder:
    """Finds a name as written, or else whatever its case, extension and enclosing folders."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[tuple[str, ...], Path]]]:
        index = defaultdict(list)
        # Beside an images folder there may be masks with the same names.
        images = self.root / "images"
        for path in list_images(images if images.is_dir() else self.root):
            key = _key(path.relative_to(self.root))
            index[key[-1]].append((key, path))
        return index

    def find(self, name: str) -> Path:
        written = PureWindowsPath(name)  # takes both kinds of slash
        if (exact := self.root / written.as_posix()).is_file():
            return exact
        wanted = _key(written)
        found = [
            path
            for key, path in self._by_stem.get(wanted[-1], [])
            # A full path from another computer ends with ours; a relative name ends ours.
            if (wanted[-len(key) :] == key if written.anchor else key[-len(wanted) :] == wanted)
        ]
        found = [path for path in found if path.suffix.lower() == written.suffix.lower()] or found
        if not found:
            raise InputError(f"there is no picture {name} in {self.root}.")
        if len(found) > 1:
            raise InputError(f"{name} could be {found[0]} or {found[1]}. Give its folder too.")
        return found[0]
