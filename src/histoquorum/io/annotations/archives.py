"""The bytes of an annotation file, which may be compressed with gzip or lie in a ZIP archive."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

MAX_BYTES = 2**29
# What reading a damaged, encrypted or unusually compressed file raises.
UNPACKING_ERRORS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
_DOCUMENTS = (".geojson", ".json", ".xml")
_HEAD_BYTES = 2**16


_HOLDER = re.compile(r"(?i)\.(xml|zip|gz)[/\\]")


def holder_of(path: Path) -> Path:
    """The real file of a path such as `annotations.xml/core1.png`; any other path as it is."""
    if not _HOLDER.search(str(path)):  # which is quicker than going through its parents
        return path
    holders = (each for each in path.parents if each.suffix.lower() in (".xml", ".zip", ".gz"))
    return next((each for each in holders if each.is_file()), path)


def content_of(path: Path) -> bytes:
    _check_size(path.stat().st_size)
    content = io.BytesIO()
    with _opened(path) as file:
        while block := file.read(2**22):
            _check_size(content.tell() + len(block))
            content.write(block)
    return content.getvalue()


def head_of(path: Path) -> bytes:
    """A text's beginning, as ASCII even if it is in UTF-16; nothing if it cannot be read."""
    try:
        with _opened(path) as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"")
    except UNPACKING_ERRORS:
        return b""


def names_in(path: Path) -> list[str]:
    """The files of a ZIP archive; none if it cannot be read."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [each.filename for each in _members(archive)]
    except UNPACKING_ERRORS:
        return []


def contents_in(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file of a ZIP archive."""
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(each.file_size for each in _members(archive)))
        for each in _members(archive):
            with _member(archive, each) as file:
                yield each.filename, file.read(each.file_size)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_BYTES >> 20} MiB, the limit")


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Without folders, and the hidden files that macOS adds."""
    files = (each for each in archive.infolist() if not each.is_dir())
    return [each for each in files if not PurePosixPath(each.filename).name.startswith(".")]


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # With other methods, zipfile unpacks a whole block at once, however large it turns out.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed with a method other than deflate")
    return archive.open(member)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    suffix = path.suffix.lower()
    if suffix != ".zip":
        with gzip.open(path) if suffix == ".gz" else path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        found = [each for each in _members(archive) if each.filename.lower().endswith(_DOCUMENTS)]
        if len(found) != 1:
            raise ValueError(f"it holds {len(found)} annotation files, not one")
        with _member(archive, found[0]) as file:
            yield file
