"""Long and wide tables as one list of entries, with an account of every column."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histoquorum.errors import InputError
from histoquorum.io.tables.cells import cell_key
from histoquorum.io.tables.columns import Column, Columns
from histoquorum.io.tables.table import column_key
from histoquorum.metrics.reliability.ratings import Indices
from histoquorum.study.listing.groups import Grouping
from histoquorum.study.options import Names, RatingOptions
from histoquorum.study.ratings.headers import ITEM, LABEL, RATER, REMARK, ROUND, first_of, word_of
from histoquorum.study.ratings.names import spelling_key
from histoquorum.wording import listed

UNUSED = "not used"
GROUP = ("patient", "subject", "group", "case", "slide")  # a patient's slides stay together
_WITH_ROUND = re.compile(rf"(?i)(.+?)[\W_]+(?:{'|'.join(ROUND)})[\W_]*(\d+)\W*")
_LONG_FORM = "A table with a row for each rating needs the columns item, rater and label."


@dataclass
class Entries:
    """A cell that may hold a rating, in each position of these columns."""

    rows: Indices  # of the table
    item: Column
    rater: Column
    label: Column
    round: Column | None
    group: Column | None
    wide: bool
    spare: list[Column] = field(default_factory=list)  # unused columns of a long table
    role: Column | None = None

    def keep(self, which: NDArray[np.bool_]) -> None:
        self.rows, self.spare = self.rows[which], [column.take(which) for column in self.spare]
        for name, column in vars(self).items():
            if isinstance(column, Column):
                setattr(self, name, column.take(which))


class Layout:
    """Hands out each of a table's columns once, and keeps what it was used for."""

    def __init__(self, table: Columns, options: RatingOptions, grouping: Grouping) -> None:
        self.table, self.options, self.grouping = table, options, grouping
        self.uses: dict[Column, str] = {}
        for name in names_in(options.skip_columns):
            self._named(name, "--skip-columns", "left out by --skip-columns")
        if (again := pd.Index([column_key(header) for header in self._free]).duplicated()).any():
            repeated = self._free[np.argmax(again)]
            raise InputError(
                f"{table.source} has the column {repeated!r} twice. Rename one. For two readings "
                f"by one rater, write '{repeated} round 1' and '{repeated} round 2'."
            )

    @property
    def _free(self) -> list[str]:
        return [c.header for c in self.table.columns if c.header and c not in self.uses]

    @property
    def _rest(self) -> list[Column]:
        return [column for column in self.table.columns if column not in self.uses]

    def _named(self, name: str, option: str, use: str) -> Column:
        for column in self._rest:
            if column_key(column.header) == column_key(name):
                self.uses[column] = use
                return column
        raise InputError(
            f"{option} names {name!r}, but the columns left in {self.table.source} are: "
            f"{listed(self._free, 20)}."
        )

    def _known(self, words: Sequence[str], use: str) -> Column | None:
        header = first_of(words, self._free)
        return self._named(header, "", use) if header else None

    def holds_ratings(self, column: Column) -> bool:
        return self.uses[column] in ("rating", "an item's ratings", "a rater's ratings")

    def entries(self) -> Entries:
        options, grouping = self.options, self.grouping
        names = [name for name in names_in(options.item_column) if name.casefold() != "none"]
        items = [self._named(name, "--item-column", "item") for name in names]
        group = label = None
        if name := grouping.named_column:
            among = (each for each in items if column_key(each.header) == column_key(name))
            group = next(among, None) or self._named(name, "--group", "group")
        if options.label_column:
            label = self._named(options.label_column, "--label-column", "rating")
        if not options.item_column and (item := self._known(ITEM, "item")):
            items = [item]
        rater = self._rater(bool(items), label)
        if not (group or grouping.off or grouping.pattern):
            outer = first_of(GROUP, (each.header for each in items)) if len(items) > 1 else None
            group = self._known(GROUP, "group") or next(
                (c for c in items if c.header == outer), None
            )
        round_ = self._known(ROUND, "round")
        for column in self._rest:
            if word_of(column.header) in (*REMARK, *GROUP, *ITEM):
                self.uses[column] = UNUSED
        if rater and (items or label or first_of(LABEL, self._free)):
            return self._long(items, rater, label, round_, group)
        if label:
            raise InputError(f"{self.table.source} has no column of raters. {_LONG_FORM}")
        return self._wide(rater or self._item_of_wide(items), bool(rater), round_, group)

    def _rater(self, has_items: bool, label: Column | None) -> Column | None:
        """In a wide table, "Expert" or "Pathologist" may head one rater's own column."""
        header = first_of(RATER, self._free)
        if header is None:
            return None
        column = next(each for each in self._rest if each.header == header)
        others = {text for each in self._rest if each is not column for text in each.texts}
        like_the_others = (
            column.where(lambda text: text in others or _is_fraction(text)).mean() > 0.5
        )
        plain = word_of(header) == RATER[0] or label or first_of(LABEL, self._free)
        if not plain and (like_the_others or (has_items and self._items_are_unique())):
            return None
        return self._named(header, "", "rater")

    def _items_are_unique(self) -> bool:
        items = [column for column, use in self.uses.items() if use == "item"]
        return len(joined(items).texts) == len(self.table.lines)

    def _long(
        self,
        items: list[Column],
        rater: Column,
        label: Column | None,
        round_: Column | None,
        group: Column | None,
    ) -> Entries:
        role = self._known(["role"], "role")
        label = label or self._label()
        if not items:
            if len(self._free) != 1:
                raise InputError(
                    f"{self.table.source} has no column named item, image or case. Name the "
                    f"items' column with --item-column: {listed(self._free) or '(none left)'}."
                )
            items = [self._named(self._free[0], "", "item")]
        self.uses |= dict.fromkeys(self._rest, UNUSED)
        spare = [column for column, use in self.uses.items() if use == UNUSED]
        rows = np.arange(len(self.table.lines))
        return Entries(rows, joined(items), rater, label, round_, group, False, spare, role)

    def _label(self) -> Column:
        known = [header for header in self._free if word_of(header) in LABEL]
        choices = [h for h in known if word_of(h) == LABEL[0]] or known or self._free
        if len(choices) != 1:
            raise InputError(
                f"{self.table.source} has no column named label. Say which holds the ratings with "
                f"--label-column: {listed(choices) or '(none left)'}. For masks, name it mask."
            )
        return self._named(choices[0], "", "rating")

    def _item_of_wide(self, items: list[Column]) -> Column:
        first = next(iter(self._rest), None)
        if first is self.table.columns[0] and first and not self.options.item_column:
            if items and not first.header:
                self.uses[first] = UNUSED  # the row numbers that R and pandas write
            elif not items and self._names_items(first):
                self.uses[first], items = "item", [first]
        if items:
            return joined(items)
        lines = self.table.lines
        return Column("row", np.arange(len(lines)), [str(line) for line in lines.tolist()])

    def _names_items(self, first: Column) -> bool:
        if not first.header:
            return True
        if len(first.texts) < len(first.codes) or any(map(_is_fraction, first.texts)):
            return False
        others = {cell_key(text) for column in self._rest[1:] for text in column.texts}
        numbers = [int(first[row]) for row in range(len(first.codes)) if first[row].isdecimal()]
        if not numbers and first.where(lambda text: cell_key(text) not in others).mean() > 0.5:
            return True
        if len(numbers) > 9 and numbers == list(range(numbers[0], numbers[0] + len(numbers))):
            return True
        raise InputError(
            f"In {self.table.source}, the column {first.header!r} could name the items or be a "
            f"rater. Give --item-column {first.header!r}, or --item-column none."
        )

    def _wide(
        self, side: Column, raters_in_rows: bool, round_: Column | None, group: Column | None
    ) -> Entries:
        columns, source = self._rest, self.table.source
        for column in columns:
            if not column.header:
                row = np.argmax(column.where(bool))
                raise InputError(
                    f"{self.table.place(row)} has {column[row][:60]!r} in a column with no header. "
                    "Give each column a header of its own, on one row and with no merged cells, "
                    "such as 'Anna round 2'. Or delete the column."
                )
            self.uses[column] = "an item's ratings" if raters_in_rows else "a rater's ratings"
        if not columns or (len(columns) == 1 and not round_):
            raise InputError(
                f"{source} has the columns {listed([c.header for c in self.table.columns])}, and "
                f"a wide table needs one for each of two or more raters. {_LONG_FORM}"
            )
        size = len(self.table.lines)
        rows, places = np.tile(np.arange(size), len(columns)), np.arange(len(columns)).repeat(size)
        split = [_WITH_ROUND.fullmatch(column.header) for column in columns]
        names = [match[1] if match else c.header for match, c in zip(split, columns, strict=True)]
        top = Column.of("", names).take(places)
        self._refuse_repeated_rows(joined([side, *([round_] if round_ else [])]))
        round_ = round_ and round_.take(rows)
        if any(split):
            numbered = Column.of("round", [m[2] if m else "1" for m in split]).take(places)
            round_ = joined([*([round_] if round_ else []), numbered])
        offsets = np.cumsum([0, *(len(column.texts) for column in columns)])
        codes = np.concatenate([c.codes + at for c, at in zip(columns, offsets, strict=False)])
        label = Column("", codes, [text for c in columns for text in c.texts]).merged()
        item, rater = (top, side.take(rows)) if raters_in_rows else (side.take(rows), top)
        return Entries(rows, item, rater, label, round_, group and group.take(rows), wide=True)

    def _refuse_repeated_rows(self, names: Column) -> None:
        keys = names.mapped(spelling_key)
        if (again := pd.Index(keys.codes).duplicated() & keys.where(bool)).any():
            row = np.argmax(again)
            first = self.table.lines[np.argmax(keys.codes == keys.codes[row])]
            raise InputError(
                f"{self.table.place(row)} repeats {names[row]!r} from row {first}. If it was rated "
                "again, add a column named round. If another column tells the two apart, name "
                "both in --item-column. If each row is an item, give --item-column none. "
                f"{_LONG_FORM}"
            )


def names_in(names: Names) -> list[str]:
    """A list as it is, or a text split at its semicolons, or else at its commas."""
    if isinstance(names, str):
        names = names.split(";" if ";" in names else ",")
    return [text for name in (() if names is None else names) if (text := str(name).strip())]


def joined(columns: Iterable[Column]) -> Column:
    """One name from several columns, as "P7 / core 2". It is empty if any part is."""

    def join(left: Column, right: Column) -> Column:
        codes, pairs = pd.factorize(left.codes * len(right.texts) + right.codes)
        parts = (divmod(pair, len(right.texts)) for pair in pairs.tolist())
        texts = [(left.texts[a], right.texts[b]) for a, b in parts]
        header = f"{left.header},{right.header}"
        return Column(header, codes, [" / ".join(both) * all(both) for both in texts])

    return reduce(join, columns)


def _is_fraction(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d*[.,]\d+|-?[\d.,]+ ?%", text))
