"""What `review` needs to know of a run: its cases, and where their full detail is."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from isal import isal_zlib

from histoquorum.errors import InputError

FOLDER = "report-files"  # what a page loads
SERVED = "review-files"  # what stays with the run
INDEX = f"{SERVED}/index.json"
FORMAT_VERSION = 1
_GLIMPSED_BYTES = 2**15


def glimpse(path: Path) -> str:
    """A file's size, and a checksum of its middle. It tells pictures apart without reading them."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _GLIMPSED_BYTES) // 2)
            return f"{size}:{isal_zlib.crc32(file.read(_GLIMPSED_BYTES)):08x}"
    except OSError:
        return ""


@dataclass(frozen=True)
class MapSource:
    """A file with more detail than the page has."""

    kind: Literal["tissue", "runs", "mask", "uncertainty"]
    path: str  # absolute, or within the run's folder
    glimpse: str = ""  # of a file that others may change

    @classmethod
    def outside(cls, kind: Literal["tissue", "uncertainty"], path: Path) -> Self:
        return cls(kind, str(path.resolve()), glimpse(path))


@dataclass(frozen=True)
class ViewedCase:
    name: str
    mark: str  # tells it from a case of the same name in another study
    shape: tuple[int, ...]
    mpp: float | None
    maps: str | None = None  # its script in FOLDER; with none, `review` makes one of `sources`
    tissue: str | None = None  # its picture in FOLDER
    original: MapSource | None = None  # the image, if that picture is not all of it
    sources: tuple[MapSource | None, ...] = ()  # for each of its sheets
    checksums: dict[str, str] = field(default_factory=dict)  # of each rater's map


@dataclass(frozen=True)
class RunIndex:
    run: str  # a digest of all that the viewer shows
    cases: list[ViewedCase]
    values: list[int]  # of each class in a mask
    brightness: dict[str, Any] | None
    # For a study whose maps can be picked and excluded:
    raters: dict[str, list[str]] | None = None  # by image
    applied: list[dict[str, str]] = field(default_factory=list)  # the table that the run was given
    table: str | None = None  # and its place

    def __post_init__(self) -> None:
        # `review` writes these into the user's table.
        cells = [
            cell for row in self.applied for cell in (row["image"], row["rater"], *row.values())
        ]
        if not all(isinstance(cell, str) for cell in cells):
            raise TypeError("a decision is not text")

    def write(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **vars(self)}
        (folder / INDEX).write_text(json.dumps(content, default=vars), encoding="ascii")

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / INDEX
        again = "Run that command again, with the same --out."
        if not path.is_file():
            raise InputError(
                f"{folder} has no {INDEX}. Give the --out folder of `fuse`, `audit`, `evaluate` or "
                f"`predict`, on masks. Did an earlier histoquorum write it? {again}"
            )
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("format_version")) == FORMAT_VERSION:
                return cls(**content | {"cases": [_case_of(**each) for each in content["cases"]]})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged. {again}") from None
        raise InputError(f"{path} has format version {version}, from a newer histoquorum. Upgrade.")


def _case_of(shape: list[int], original: Any, sources: list[Any], **rest: Any) -> ViewedCase:
    first, *others = (each and MapSource(**each) for each in (original, *sources))
    return ViewedCase(shape=tuple(shape), original=first, sources=tuple(others), **rest)
