"""Which columns of a table hold the pictures, labels and groups, and what their cells mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from histoquorum.errors import InputError
from histoquorum.io.tables import MissingColumnsError, Table, column_key, read_table

_IMAGE_COLUMNS = ("image", "image_name", "filename", "file", "path", "image_id", "patch names")
_LABEL_COLUMNS = ("label", "labels", "class")
_GROUP_COLUMNS = ("patient", "case", "slide", "group")  # a patient's slides must stay together
_FLAGS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-", "?"})


@lru_cache(maxsize=4096)
def cell_key(cell: str) -> str:
    """Equal for cells that differ only in case, spacing, Unicode form, a full stop or a .0."""
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).rstrip(".")
    return re.sub(r"^(\d+)[.,]0+(e[+-]?0+)?$", r"\1", text)


def is_missing(cell: str) -> bool:
    return cell_key(cell) in _MISSING


def flag(cell: str) -> bool | None:
    return _FLAGS.get(cell_key(cell))


def usual_spellings(cells: Iterable[str]) -> dict[str, str]:
    """For each cell, the commonest spelling among those with its `cell_key`."""
    counts = Counter(cells)
    usual = {cell_key(cell): cell for cell, _ in reversed(counts.most_common())}
    return {cell: usual[cell_key(cell)] for cell in counts}


def open_table(path: Path, image_column: str | None) -> tuple[Table, str]:
    """The table and its column of pictures."""
    if image_column:
        return read_table(path, [image_column]), column_key(image_column)
    failures = []
    for name in _IMAGE_COLUMNS:
        try:
            return read_table(path, [name]), name
        except MissingColumnsError as error:
            failures.append(error)
    raise InputError(f"{failures[0]} Name the column of pictures with --image-column.")


def named_column(table: Table, name: str) -> str:
    for header in table.headers:
        if column_key(header) == column_key(name):
            return header
    raise InputError(f"{table.path} has no column {name!r}; it has: {', '.join(table.headers)}.")


def group_column(table: Table) -> str | None:
    """A column such as patient, Patient ID or slide_name."""
    for word in _GROUP_COLUMNS:
        for header in table.headers:
            if re.fullmatch(rf"{word}[\W_]*(s|id|no|nr|number|name)?\W*", column_key(header)):
                return header
    return None


def label_columns(
    table: Table, asked: Sequence[str] | None, taken: Sequence[str]
) -> tuple[list[str], bool]:
    """The headers of the labels, and whether they are 0/1 columns and not one of class names."""
    if asked:
        headers = list(dict.fromkeys(named_column(table, name) for name in asked))
        return headers, len(headers) > 1 or _holds_flags(table, headers[0])
    free = [header for header in table.headers if column_key(header) not in taken]
    for name in _LABEL_COLUMNS:
        if found := [header for header in free if column_key(header) == name]:
            return found, False
    # Mostly, not wholly: a column with one mistyped cell must be reported, not passed over.
    if found := [header for header in free if _holds_flags(table, header, share=0.75)]:
        return found, True
    raise InputError(
        f"{table.path} needs a column named label, or a 0/1 column for each label; it has: "
        f"{', '.join(table.headers)}. Name yours with --labels."
    )


def _holds_flags(table: Table, header: str, share: float = 1) -> bool:
    key = column_key(header)
    cells = Counter(row[key] for row in table.rows)
    filled = sum(count for cell, count in cells.items() if not is_missing(cell))
    flags = sum(count for cell, count in cells.items() if flag(cell) is not None)
    return flags > 0 and flags >= share * filled
