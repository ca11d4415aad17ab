"""Tables as spreadsheets save them. Every cell is text, so 007 and NA stay names."""

import csv
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from histoquorum.errors import InputError
from histoquorum.io.tables.cells import as_seen
from histoquorum.io.tables.limits import MAX_BYTES, refuse_past
from histoquorum.io.tables.text import TextGrid, text_grids
from histoquorum.io.tables.workbooks import WORKBOOK_SUFFIXES, SheetGrid, sheet_grids

Grid = TextGrid | SheetGrid
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".txt"}
_HEADER_SEARCH_ROWS = 50
_FENCE = re.compile(r"(```+|~~~+)\s*\w*")  # around a table copied from a web page or a chat
# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class MissingColumnsError(InputError):
    """A readable table in which no row has the required column names."""


@dataclass(frozen=True)
class Table:
    path: Path
    headers: list[str]  # as typed
    rows: list[dict[str, str]]  # keyed by column_key(header)
    lines: list[int]  # each row's number, as a spreadsheet shows it

    def header(self, name: str) -> str:
        """The column that the user has named, as the table spells it."""
        for header in self.headers:
            if column_key(header) == column_key(name):
                return header
        raise InputError(f"{self.path} has no column {name!r}; it has: {', '.join(self.headers)}.")


def column_key(header: str) -> str:
    return " ".join(clean_cell(header).casefold().split())


def read_table(path: Path, required: Collection[str], one_of: Sequence[str] = ()) -> Table:
    """Read CSV, TSV or a workbook. The header is the first row that has every `required` column.

    It must also have a column from `one_of`, if given, where earlier names are preferred.
    """
    return table_below(*find_header(path, required, one_of))


def grids_of(path: Path) -> Mapping[str, Grid]:
    """A workbook's visible sheets by name, or a text file's splittings by delimiter."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    refuse_past(path, path.stat().st_size, MAX_BYTES, "bytes")
    return sheet_grids(path) if is_workbook(path) else text_grids(path, _HEADER_SEARCH_ROWS)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def find_header(
    path: Path, required: Collection[str], one_of: Sequence[str] = ()
) -> tuple[Grid, int]:
    """The grid in which `read_table` finds its header, and that row's index."""
    grids = grids_of(path)
    tops, failures = {}, []
    for name, grid in grids.items():
        tops[name] = top = list[list[str]]()
        try:
            top += islice(grid, _HEADER_SEARCH_ROWS)
        except InputError as error:  # perhaps only because the delimiter is another
            failures.append(error)
    keys = {name: [set(map(column_key, row)) for row in top] for name, top in tops.items()}
    for wanted in [[*required, name] for name in one_of] or [[*required]]:
        needed = set(map(column_key, wanted))
        found = {
            name: index
            for name, rows in keys.items()
            if (index := next((i for i, row in enumerate(rows) if needed <= row), None)) is not None
        }
        if not found:
            continue
        # The right delimiter is the one that splits the header most.
        best = max(found, key=lambda name: 0 if is_workbook(path) else len(keys[name][found[name]]))
        header = keys[best][found[best]]
        alike = [name for name, index in found.items() if keys[name][index] == header]
        if is_workbook(path) and len(alike) > 1:
            raise InputError(
                f"{path} has such a table on the sheets {alike[0]!r} and {alike[1]!r}. "
                "Put all rows on one sheet, and hide or delete the others."
            )
        return grids[best], found[best]
    if len(failures) == len(grids) > 0 or (failures and is_workbook(path)):
        raise failures[0]
    filled = ([*filter(None, row)] for top in tops.values() for row in top[:5])
    widest = max(filled, key=len, default=[])
    raise MissingColumnsError(
        f"{path} needs a header row with the columns {', '.join([*required, *one_of[:1]])}; "
        f"it starts with: {', '.join(widest[:12])[:200] or '(nothing)'}."
    )


def table_below(grid: Grid, header_row: int) -> Table:
    path = grid.path
    first, *below = islice(grid, header_row, None)  # past a limit, this fails before the work
    headers = [clean_cell(cell) for cell in first]
    keys = [column_key(header) for header in headers]
    if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise InputError(f"{path} has the column {repeated[0]!r} twice. Rename or remove one.")
    rows, lines = [], []
    for line, raw in enumerate(below, start=header_row + 2):
        cells = [clean_cell(cell) for cell in raw]
        if not any(cells) or (is_fence(cells[0]) and not any(cells[1:])):
            continue
        if any(cells[len(keys) :]) and not is_workbook(path):  # there, a note beside the table
            raise InputError(
                f"{path}, row {line} has more cells than the header. "
                "Put quotes around a cell that contains the delimiter."
            )
        cells += [""] * (len(keys) - len(cells))
        row = {key: cell for key, cell in zip(keys, cells, strict=False) if key}
        # Files joined end to end repeat their header.
        if any(row.values()) and not all(column_key(cell) == key for key, cell in row.items()):
            rows.append(row)
            lines.append(line)
    return Table(path, [header for header in headers if header], rows, lines)


def is_fence(cell: str) -> bool:
    return bool(_FENCE.fullmatch(cell))


def clean_cell(cell: str) -> str:
    return _unguard(as_seen(cell))


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def written_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return value


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write UTF-8 CSV. Missing and undefined values are empty; text never runs as a formula."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(written_cell, columns))
        writer.writerows([written_cell(row.get(column)) for column in columns] for row in rows)
