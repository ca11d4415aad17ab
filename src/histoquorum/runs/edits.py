"""Knowing which of a run's files a user has changed since, so that no rerun destroys them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from isal import isal_zlib

from histoquorum.errors import InputError
from histoquorum.wording import listed

CLASSES = "classes.csv"
_VIEWER = ("report-files/", "review-files/")  # large, and nobody's to edit
_BLOCK = 2**16


def stamp(path: Path) -> str:
    """The size and checksum of a file, which a copy or a move keeps."""
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK):
            checksum = isal_zlib.crc32(block, checksum)
        return f"{file.tell()}:{checksum:08x}"


def stamp_all(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: stamp(folder / name) for name in names if not name.startswith(_VIEWER)}


def edited(record: Path, names: Iterable[str], stamps: Mapping[str, str]) -> list[str]:
    """The files beside `record` that have changed. `stamps` gives each one's, or several."""

    def differs(name: str) -> bool:
        path = record.parent / name
        if name.startswith(_VIEWER) or not path.is_file():
            return False
        if name not in stamps:  # format version 1 has none, but its record was written last
            return path.stat().st_mtime_ns > record.stat().st_mtime_ns
        return stamp(path) not in stamps[name].split()

    return sorted(filter(differs, names))


def refuse_edited(record: Path, names: Iterable[str], stamps: Mapping[str, str]) -> None:
    if changed := edited(record, names, stamps):
        use = f" To use it, pass --classes {record.parent / CLASSES}." * (CLASSES in changed)
        raise InputError(
            f"This run would replace or delete what was changed in {record.parent} after "
            f"histoquorum wrote it: {listed(changed)}.{use} To keep the changes, move them "
            "away or give another --out. To discard them, delete these files."
        )
