"""Tables of millions of rows, a column at a time. Each distinct text is handled only once."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histoquorum.errors import InputError
from histoquorum.io.tables.limits import MAX_CELLS, refuse_past
from histoquorum.io.tables.table import Grid, clean_cell, column_key, is_fence, written_cell
from histoquorum.io.tables.text import TextGrid

_LARGE_BYTES = 2**18
_SAMPLE_ROWS = 20_000
_CELLS_PER_WRITE = 2**21
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


@dataclass(frozen=True, eq=False)
class Column:
    header: str
    codes: NDArray[np.int64]  # per row: an index into `texts`
    texts: list[str]

    @classmethod
    def of(cls, header: str, cells: Any) -> Self:
        """From a sequence of texts, or a pandas column of anything."""
        codes, distinct = pd.factorize(pd.Series(cells, dtype=getattr(cells, "dtype", object)))
        typed = distinct.tolist() + [None] * bool((codes < 0).any())  # pandas' missing values
        return cls(clean_cell(header), codes % max(len(typed), 1), typed).mapped(_text)

    def mapped(self, change: Callable[[str], str]) -> Self:
        """With each text changed, and those that become equal merged."""
        if (changed := list(map(change, self.texts))) == self.texts:
            return self
        return replace(self, texts=changed).merged()

    def merged(self) -> Self:
        codes, texts = pd.factorize(np.array(self.texts, object))
        return type(self)(self.header, codes[self.codes], texts.tolist())

    def take(self, rows: NDArray[Any]) -> Self:
        """Some rows, and only the texts that they use."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.texts)) > 0
        if used.all():
            return type(self)(self.header, codes, self.texts)
        texts = [self.texts[index] for index in np.flatnonzero(used).tolist()]
        return type(self)(self.header, (np.cumsum(used) - 1)[codes], texts)

    def where(self, test: Callable[[str], Any]) -> NDArray[np.bool_]:
        return np.fromiter(map(bool, map(test, self.texts)), bool, len(self.texts))[self.codes]

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.codes, minlength=len(self.texts))

    def __getitem__(self, row: Any) -> str:
        return self.texts[self.codes[row]]


@dataclass(frozen=True)
class Columns:
    source: str  # as errors name it
    columns: list[Column]
    lines: NDArray[np.int64]  # each row's number, as a spreadsheet shows it

    def place(self, row: Any) -> str:
        return f"{self.source}, row {self.lines[row]}"


def columns_below(grid: Grid, header_row: int) -> Columns:
    """The table under a header row, without empty rows and columns or repeats of the header."""
    headers = next(islice(grid, header_row, None))
    cells = _parsed_in_bulk(grid, header_row, len(headers))
    if cells is None:
        cells = list(zip_longest(headers, *islice(grid, header_row + 1, None), fillvalue=""))
        cells = [column[1:] for column in cells]
    columns = [Column.of(name, part) for name, part in zip_longest(headers, cells, fillvalue="")]
    filled = [column.where(bool) for column in columns]
    if isinstance(grid, TextGrid) and (beyond := np.any(filled[len(headers) :], axis=0)).any():
        raise InputError(
            f"{grid.path}, row {header_row + 2 + np.argmax(beyond)} has more cells than the "
            "header. Put quotes around a cell that contains the delimiter."
        )
    kept = np.any(filled[1:], axis=0) | np.zeros_like(filled[0])
    kept[~kept] = columns[0].take(~kept).where(lambda text: text and not is_fence(text))
    again = np.flatnonzero(kept)  # files joined end to end repeat their header
    for column in sorted(columns, key=lambda column: len(column.texts)):
        part, key = column.take(again), column_key(column.header)
        again = again[part.where(lambda text, key=key: column_key(text) == key)]  # type: ignore[misc]
    kept[again] = False
    return Columns(
        str(grid.path),
        [c.take(kept) for c, cells in zip(columns, filled, strict=True) if c.header or cells.any()],
        header_row + 2 + np.flatnonzero(kept),
    )


def _parsed_in_bulk(grid: Grid, header_row: int, width: int) -> list[Any] | None:
    """None unless the file is large and regular: the grid's own reading names what is wrong."""
    if not isinstance(grid, TextGrid) or len(grid.data) < _LARGE_BYTES:
        return None
    refuse_past(grid.path, grid.data.count(b"\n") * width, MAX_CELLS, "cells")

    def parse(**options: Any) -> Any:
        as_typed = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        place = {"sep": grid.delimiter, "header": None, "skiprows": header_row}
        return pd.read_csv(io.BytesIO(grid.data), **place, **as_typed, **options)

    with suppress(pd.errors.ParserError):
        # Categories are quicker for a column of few texts, and far slower for one of many.
        few = parse(dtype=object, nrows=_SAMPLE_ROWS).nunique() < _SAMPLE_ROWS // 10
        frame = parse(dtype={name: "category" if yes else object for name, yes in few.items()})
        cells = [frame[name].iloc[1:] for name in frame]
        broken = b'"' in grid.data and any("\n" in "".join(part.unique()) for part in cells)
        return None if broken else cells
    return None


def write_frame(path: Path, frame: pd.DataFrame, digits: int = 6) -> None:
    """As `write_table` would write it, with so many significant digits."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(written_cell, frame.columns))
        step = 1 + _CELLS_PER_WRITE // len(frame.columns)
        for start in range(0, len(frame), step):
            part = [_written(cells, digits) for _, cells in frame[start : start + step].items()]
            rows = zip(*(np.array(c.texts, object)[c.codes].tolist() for c in part), strict=True)
            if len(part) == 1 or any(_NEEDS_QUOTES.search("".join(c.texts)) for c in part):
                writer.writerows(rows)
            else:  # the same text, in a quarter of the time
                file.write("\n".join(map(",".join, rows)) + "\n")


def _written(cells: Any, digits: int) -> Column:
    codes, distinct = pd.factorize(cells)
    if cells.dtype.kind == "f":  # one call formats them all
        texts = (f"%.{digits}g," * len(distinct) % tuple(distinct.tolist())).split(",")
    else:
        texts = [*map(str, map(written_cell, distinct.tolist())), ""]
    return Column("", codes, texts)  # a blank has the code -1, and the last text is empty


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return clean_cell(cell)
    return "" if cell is None else f"{cell:.15g}" if isinstance(cell, float) else str(cell)
