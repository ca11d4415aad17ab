"""Tables as spreadsheets save them. Every cell is text, so 007 and NA stay names."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histoquorum.errors import InputError

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx"})
MAX_TABLE_BYTES = 512 * 2**20
_HEADER_SEARCH_ROWS = 50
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


def column_key(header: str) -> str:
    return header.strip().casefold()


def read_table(path: Path, required: Collection[str]) -> Table:
    """Read CSV, TSV or xlsx. The header is the first row that has every `required` column."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than {MAX_TABLE_BYTES // 2**20} MB, the limit.")
    wanted = {column_key(name) for name in required}
    grids = _sheets(path) if path.suffix.lower() == ".xlsx" else _splittings(path)
    first_row: list[str] = []
    for grid in grids:
        for index, row in enumerate(grid[:_HEADER_SEARCH_ROWS]):
            if wanted <= {column_key(cell) for cell in row}:
                return _table_below(path, grid, index)
        first_row = max(first_row, next((row for row in grid if any(row)), []), key=len)
    raise MissingColumnsError(
        f"{path} needs a header row with the columns {', '.join(required)}; "
        f"its first row is: {', '.join(first_row[:12])[:200] or '(empty)'}."
    )


def _splittings(path: Path) -> Iterable[list[list[str]]]:
    """The file split at each usual delimiter: the right one is the one that yields the header."""
    from charset_normalizer import from_path

    text = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None:
        raise InputError(f"{path} is not a text table. Save it as CSV UTF-8 or xlsx.")
    failure = None
    for delimiter in ",;\t":
        source = io.StringIO(str(text), newline=None)
        try:
            yield list(csv.reader(source, delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            failure = error
    if failure:
        raise InputError(f"{path} is not a readable table ({failure}). Save it again as CSV.")


def _sheets(path: Path) -> list[list[list[str]]]:
    from openpyxl import load_workbook

    try:
        book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        return [
            [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
            for sheet in book.worksheets
        ]
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML readers raise
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None


def _table_below(path: Path, grid: list[list[str]], header_row: int) -> Table:
    keys = [column_key(cell) for cell in grid[header_row]]
    if repeated := sorted({key for key in keys if key and keys.count(key) > 1}):
        raise InputError(f"{path} has the column {repeated[0]!r} twice. Rename or remove one.")
    rows, lines = [], []
    for line, raw in enumerate(grid[header_row + 1 :], start=header_row + 2):
        cells = [_unguard(cell.strip()) for cell in raw]
        if any(cells[len(keys) :]):
            raise InputError(
                f"{path}, row {line} has more cells than the header. "
                "Put quotes around a cell that contains the delimiter."
            )
        if any(cells):
            cells += [""] * (len(keys) - len(cells))
            rows.append({key: cell for key, cell in zip(keys, cells, strict=False) if key})
            lines.append(line)
    return Table(path, [cell.strip() for cell in grid[header_row] if cell.strip()], rows, lines)


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return value


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write UTF-8 CSV. Missing and undefined values are empty; text never runs as a formula."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
