"""inputs.csv: every file that the user brought, and what became of it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from histoquorum.io.tables.table import write_table
from histoquorum.study.grades import Row
from histoquorum.study.listing.files import CaseFiles, LeftOut

INPUTS_FILE = "inputs.csv"
_COLUMNS = ["file", "read_as", "image", "rater", "class", "part", "reason"]
_NOT_READ = "not read"


def write_inputs(
    folder: Path,
    source: Path,
    cases: Iterable[CaseFiles],
    left_out: Iterable[LeftOut],
    failed: Mapping[Path, str] | None = None,
) -> None:
    """`source` is what the user named. `failed` says why a case's file was not used."""
    rows = [row for case in cases for row in _rows(case, failed or {})]
    rows += [{"file": e.path, "read_as": _NOT_READ, "reason": e.reason} for e in left_out]
    base = source if source.is_dir() else source.parent
    if source.is_file() and all(row["file"] != source for row in rows):
        rows.append({"file": source, "read_as": "table"})
    for row in rows:
        row["file"] = path_from(base, row["file"])
    write_table(folder / INPUTS_FILE, _COLUMNS, sorted(rows, key=lambda row: str(row["file"])))


def _rows(case: CaseFiles, failed: Mapping[Path, str]) -> Iterator[Row]:
    def row(path: Path, kind: str, first: Path, **more: str) -> Row:
        reason = failed.get(first) if failed else None
        read_as = _NOT_READ if reason else kind
        shared = {"image": case.name, "part": case.part, "reason": reason}
        return {"file": path, "read_as": read_as, **shared, **more}

    if case.image_file:
        yield row(case.image_file, "image", case.image_file)
    for rater, first in case.mask_files.items():
        labels = {each.path: each.label for each in case.class_files.get(rater, [])}
        for path in case.files_of(rater):
            yield row(path, "mask", first, rater=rater, **{"class": labels.get(path, "")})


def path_from(base: Path, path: Path) -> str:
    """A path as tables show it: from the folder that the user named, or else in full."""
    if str(path).startswith(start := f"{base}{os.sep}"):  # far quicker than `relative_to`
        return str(path).removeprefix(start).replace(os.sep, "/")
    inside = path.is_relative_to(base)
    return (
        path.relative_to(base) if inside else Path(os.path.normpath(path.absolute()))
    ).as_posix()
