"""Which columns of a table hold the pictures and their labels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from histoquorum.errors import InputError
from histoquorum.io.tables.cells import flag, is_missing, usual_spellings
from histoquorum.io.tables.table import MissingColumnsError, Table, column_key, read_table
from histoquorum.study.ratings.headers import LABEL, word_of
from histoquorum.study.split_table import IMAGE_COLUMNS
from histoquorum.wording import listed

LABEL_COLUMNS = ("label", "labels", "class")


def open_table(path: Path, image_column: str | None) -> tuple[Table, str]:
    """The table and its column of pictures."""
    names = [column_key(image_column)] if image_column else IMAGE_COLUMNS
    try:
        table = read_table(path, [], one_of=names)
    except MissingColumnsError as error:
        raise InputError(f"{error} Name the column of pictures with --image-column.") from None
    return table, next(name for name in names if name in map(column_key, table.headers))


def label_columns(
    table: Table, asked: Sequence[str] | None, taken: Sequence[str]
) -> tuple[list[str], bool]:
    """The headers of the labels, and whether they are 0/1 columns and not one of class names."""
    if asked:
        headers = list(dict.fromkeys(table.header(name) for name in asked))
        return headers, len(headers) > 1 or _holds_flags(table, headers[0])
    free = [header for header in table.headers if column_key(header) not in taken]
    for name in LABEL_COLUMNS:
        if found := [header for header in free if column_key(header) == name]:
            return found, False
    # Mostly, not wholly: a column with one mistyped cell must be reported, not passed over.
    if found := [header for header in free if _holds_flags(table, header, share=0.75)]:
        if rivals := [h for h in free if h not in found and word_of(h) in LABEL]:
            raise InputError(
                f"In {table.path}, the labels may be in the column {rivals[0]!r}, or in the 0/1 "
                f"columns {listed(found)}. Name them with --labels."
            )
        return found, True
    raise InputError(
        f"{table.path} needs a column named label, or a 0/1 column for each label; it has: "
        f"{', '.join(table.headers)}. Name yours with --labels, or pass --ratings if each column "
        "is a rater's."
    )


def listed_labels(cells: Iterable[str]) -> dict[str, list[str]]:
    """The labels of each cell that lists several, such as "necrosis;fibrosis".

    A mark separates labels if the parts of some cell each stand alone, or in another order, in
    other cells. Without that sign a cell is one name, as "adenocarcinoma, NOS" is.
    """
    distinct = list(dict.fromkeys(cells))
    for mark in ";|,":
        split = {cell: [p.strip() for p in cell.split(mark) if p.strip()] for cell in distinct}
        usual = usual_spellings(part for parts in split.values() for part in parts)
        lists = {cell: [usual[part] for part in parts] for cell, parts in split.items() if parts}
        alone = {parts[0] for parts in lists.values() if len(parts) == 1}
        several = {tuple(parts) for parts in lists.values() if len(parts) > 1}
        reordered = len(set(map(frozenset, several))) < len(several)
        if reordered or any(alone.issuperset(parts) for parts in several):
            return {cell: parts for cell, parts in lists.items() if parts != [cell]}
    return {}


def _holds_flags(table: Table, header: str, share: float = 1) -> bool:
    key = column_key(header)
    cells = Counter(row[key] for row in table.rows)
    filled = sum(count for cell, count in cells.items() if not is_missing(cell))
    flags = sum(count for cell, count in cells.items() if flag(cell) is not None)
    return flags > 0 and flags >= share * filled
