"""A table of ratings, read in full: who said what about which item."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoquorum.errors import InputError
from histoquorum.io.tables.cells import cell_key, is_missing
from histoquorum.io.tables.columns import Column, Columns, columns_below
from histoquorum.metrics.reliability.ratings import Ratings
from histoquorum.study.listing.groups import Grouping, group_key
from histoquorum.study.options import RatingOptions
from histoquorum.study.ratings import doubts
from histoquorum.study.ratings.headers import (
    ITEM,
    RATER,
    Header,
    find_ratings_header,
    first_of,
    word_of,
)
from histoquorum.study.ratings.layout import GROUP, UNUSED, Entries, Layout, joined, names_in
from histoquorum.study.ratings.names import in_order, respelt, spelling_key
from histoquorum.study.ratings.scales import Scale, blank_cells, read_scale
from histoquorum.study.roles import Roles, read_roles
from histoquorum.wording import counted, listed

MAX_REPEATS = 100
MAX_PROBABILITIES = 20_000_000  # items × labels
MAX_ERROR_RATES = 5_000_000  # raters × labels²


@dataclass(frozen=True, repr=False)
class RatingTable:
    """`ratings` numbers the `items`, `raters` and `labels` as these lists do."""

    source: str
    ratings: Ratings
    items: list[str]
    raters: list[str]
    labels: list[str | int]  # empty for measurements
    scale: Scale
    roles: Roles
    groups: Column | None  # per item: its patient or slide
    columns: list[tuple[str, str]]  # each header, and what it was used for
    notes: list[str]  # what was assumed or left out

    def __repr__(self) -> str:
        return (
            f"{counted(len(self.ratings), 'rating')} of {counted(len(self.items), 'item')} by "
            f"{counted(len(self.raters), 'rater')} ({listed(self.raters)}), on "
            f"{self.scale_in_words}."
        )

    @property
    def unit(self) -> str:
        """What the intervals take to be independent."""
        return self.groups.header if self.groups else "item"

    @property
    def name(self) -> str:
        return Path(self.source).name

    @property
    def scale_in_words(self) -> str:
        if self.scale is Scale.CONTINUOUS:
            values = self.ratings.values
            return f"a continuous scale, from {values.min():g} to {values.max():g}"
        names = listed([str(label) for label in self.labels], 12)
        return (
            f"an ordinal scale ({names})"
            if self.scale is Scale.ORDINAL
            else f"a nominal scale ({names})"
        )

    @property
    def voters(self) -> list[int]:
        return [index for index, rater in enumerate(self.raters) if self.roles.votes(rater)]


def read_rating_table(
    source: Any,
    options: RatingOptions,
    grouping: Grouping,
    *,
    ignore: Iterable[int] | int = (),
    roles: str | Path | Mapping[str, str] | None = None,
    reference: str | None = None,
) -> RatingTable:
    """Read a file or its `Header`, a DataFrame, or an array of (items, raters)."""
    notes: list[str] = []
    table, orders = _columns_of(source, notes)
    layout = Layout(table, options, grouping)
    entries = layout.entries()
    if not options.order and options.scale in (None, Scale.ORDINAL):
        stated = [order for column, order in orders.items() if layout.holds_ratings(column)]
        options = _with_order(options, stated)
    ignored = list(ignore) if isinstance(ignore, Iterable) else [ignore]
    _drop_blanks(table, entries, blank_cells(entries.label, options, ignored), notes)
    item, rater = (_names(table, entries, kind, notes) for kind in ("item", "rater"))

    def where(text: str) -> str:
        at = np.argmax(entries.label.codes == entries.label.texts.index(text))
        return table.place(entries.rows[at]) + f", column {rater[at]!r}" * entries.wide

    role_column = entries.role
    if (
        entries.group
        and not role_column
        and _describes_raters(entries.group, item, rater, grouping)
    ):
        role_column, entries.group = entries.group, None
        layout.uses |= {c: "role" for c, use in layout.uses.items() if use == "group"}
    if role_column and roles is not None:
        raise InputError(
            f"{table.source} has the raters' roles in its column {role_column.header!r}. Leave out "
            "--roles, or that column with --skip-columns."
        )
    if role_column:
        roles = dict(zip(rater.texts, _per(table, entries, rater, role_column), strict=True))
    parts = read_roles(roles, rater.texts, reference)
    if entries.wide:
        doubts.check_wide_headers(table.source, rater.texts, parts.named)
        doubts.check_wide_items(table.source, item.texts)
    else:
        doubts.check_rater_names(table.source, rater, parts.named)
    notes += doubts.unlikely_voters(rater.texts, parts.named)
    scaled = read_scale(entries.label, options, where)
    if scaled.labels and not (options.scale or options.order):
        said = Column("", scaled.values, [str(label) for label in scaled.labels])
        doubts.check_vocabularies(table.source, rater, said)
        notes += doubts.likely_slips(scaled.labels, said.counts)
    elif entries.wide and not (scaled.labels or options.scale):
        doubts.check_ranges(table.source, rater, scaled.values)
    if (numbers := scaled.numbers) is not None and not (options.scale or options.order):
        doubts.check_far_values(entries.label, item, numbers, where)
        if scaled.labels:
            doubts.check_shift(table.source, rater, item, numbers)

    order = np.argsort(opinions := item.codes * len(rater.texts) + rater.codes)
    if not np.diff(opinions[order]).all():  # only repeats need the slower sort
        order = np.argsort(opinions, kind="stable")
    groups = _groups(table, entries, item, grouping)
    ratings = Ratings(
        item.codes[order],
        rater.codes[order],
        scaled.values[order],
        groups.codes if groups else np.arange(len(item.texts)),
        len(rater.texts),
        len(scaled.labels),
        scaled.positions,
        in_order(entries.round)[0].codes[order] if entries.round else None,
    )
    notes += doubts.unshared_raters(ratings, rater.texts)
    if not entries.round:
        spare = [column.take(order) for column in entries.spare]
        notes.append(doubts.repeats_told_apart(table.source, item.header, ratings.opinions, spare))
    _refuse_past_limits(table.source, ratings)
    uses = [(column.header, layout.uses[column]) for column in table.columns]
    if unused := [header or "(no header)" for header, use in uses if use == UNUSED]:
        notes.append(f"These columns are not used: {listed(unused)}.")
    notes = [note for note in (scaled.reason, *notes) if note]
    return RatingTable(
        table.source,
        ratings,
        item.texts,
        rater.texts,
        scaled.labels,
        scaled.scale,
        parts,
        groups,
        uses,
        notes,
    )


def _with_order(options: RatingOptions, stated: list[list[str]]) -> RatingOptions:
    """The order of the ordered Categoricals, of which some may lack a few labels."""
    if not stated:
        return options
    fullest = max(stated, key=len)
    if other := next((s for s in stated if s != [x for x in fullest if x in s]), None):
        raise InputError(
            f"The table has the ordered categories {listed(fullest, 12)}, and also "
            f"{listed(other, 12)}. Give all raters the same ones, or list all labels in --order."
        )
    marks = {cell_key(str(mark)) for mark in names_in(options.missing)}
    order = [label for label in fullest if cell_key(label) not in marks]
    return replace(options, order=order) if len(order) > 1 else options


def _columns_of(source: Any, notes: list[str]) -> tuple[Columns, dict[Column, list[str]]]:
    """The table, and the labels of each of its columns that is an ordered Categorical."""
    if isinstance(source, str | os.PathLike | Header):
        header = source if isinstance(source, Header) else find_ratings_header(Path(source))
        table = columns_below(header.grid, header.row)
        notes += [f"These sheets are not used: {listed(header.other_sheets)}."] * bool(
            header.other_sheets
        )
        notes += [f"The header is on row {header.row + 1}; the rows above it are not used."] * bool(
            header.row
        )
        doubts.check_has_header(table)
        return table, {}
    try:
        frame = pd.DataFrame(source)
    except (ValueError, TypeError):
        raise InputError(
            "Ratings must be a path, a DataFrame or an (items, raters) array."
        ) from None
    headers = [" ".join(map(str, h)) if isinstance(h, tuple) else str(h) for h in frame.columns]
    columns = [Column.of(h, cells) for h, (_, cells) in zip(headers, frame.items(), strict=True)]
    orders = {
        column: Column.of("", kind.categories).texts
        for column, kind in zip(columns, frame.dtypes, strict=True)
        if isinstance(kind, pd.CategoricalDtype) and kind.ordered
    }
    index = frame.index
    named = [Column.of(str(n), index.get_level_values(n)) for n in index.names if n is not None]
    if not named and not first_of(ITEM, headers) and not first_of(RATER, headers):
        named = [Column.of("item", index.to_flat_index())]
    elif named and not first_of(ITEM + RATER, [column.header for column in named + columns]):
        named = [Column("item", (both := joined(named)).codes, both.texts)]
    return Columns("the table", named + columns, np.arange(1, len(frame) + 1)), orders


def _drop_blanks(table: Columns, entries: Entries, blank: Any, notes: list[str]) -> None:
    if blank.all():
        raise InputError(f"{table.source} holds no ratings.")
    if not blank.any():
        return
    marks = [text for text in entries.label.take(blank).texts if text]
    notes.append(
        f"{counted(int(blank.sum()), 'cell')} with no rating"
        + f" (empty, or {listed(marks)})" * bool(marks)
        + (" is left out." if blank.sum() == 1 else " are left out.")
    )
    before = {"item": entries.item.texts, "rater": entries.rater.texts}
    entries.keep(~blank)
    for kind, texts in before.items():
        kept = getattr(entries, kind).texts
        if len(kept) < len(texts):
            keys = {"", *map(spelling_key, kept)}
            if lost := [text[:60] for text in texts if spelling_key(text) not in keys]:
                notes.append(f"No rating at all for {counted(len(lost), kind)}: {listed(lost)}.")


def _names(table: Columns, entries: Entries, kind: str, notes: list[str]) -> Column:
    typed: Column = getattr(entries, kind)
    if "" in typed.texts:
        at = np.argmax(typed.codes == typed.texts.index(""))
        raise InputError(
            f"{table.place(entries.rows[at])} has the rating {entries.label[at][:60]!r} but no "
            f"{kind}. Fill it in on every row, or delete the row."
        )
    spelt = respelt(typed, spelling_key)
    if len(spelt.texts) < len(typed.texts):
        kept = set(spelt.texts)
        at = np.argmax(typed.where(lambda text: text not in kept))
        notes.append(f"Spellings such as {typed[at]!r} and {spelt[at]!r} are read as one {kind}.")
    ordered, alike = in_order(spelt)
    if alike:
        raise InputError(
            f"{table.source} has the {kind}s {alike[0]!r} and {alike[1]!r}. Write them alike if "
            "they are the same, or else rename one."
        )
    return ordered


def _describes_raters(group: Column, item: Column, rater: Column, grouping: Grouping) -> bool:
    """Whether a column named group holds experts and residents, and not patients."""

    def follows(owner: Column) -> bool:
        return len(pd.unique(owner.codes * len(group.texts) + group.codes)) == len(owner.texts)

    plain = cell_key(group.header) == "group" and not grouping.named_column
    return plain and follows(rater) and not follows(item)


def _per(table: Columns, entries: Entries, owner: Column, values: Column) -> list[str]:
    """The one value of each item or rater. Some of its rows may leave it empty."""
    values = respelt(values.mapped(lambda text: "" if is_missing(text) else text), group_key)
    filled = np.flatnonzero(values.where(bool))[::-1]
    first = np.full(len(owner.texts), -1)
    first[owner.codes[filled]] = filled
    if len(differ := filled[values.codes[filled] != values.codes[first[owner.codes[filled]]]]):
        at = differ[-1]
        raise InputError(
            f"{table.place(entries.rows[at])} gives {owner[at]!r} the {values.header} "
            f"{values[at]!r}, but an earlier row gives {values[first[owner.codes[at]]]!r}. Correct "
            f"it, or give --item-column '{values.header},{owner.header}' if these are two items."
        )
    return np.array([*values.texts, ""], object)[
        np.where(first < 0, -1, values.codes[first])
    ].tolist()


def _groups(table: Columns, entries: Entries, item: Column, grouping: Grouping) -> Column | None:
    if grouping.pattern:
        groups, unit = list(grouping.from_names(item.texts).values()), "group"
    elif entries.group and any(entries.group.texts):
        groups, unit = _per(table, entries, item, entries.group), word_of(entries.group.header)
        if "" in groups:
            raise InputError(
                f"{table.source} gives {item.texts[groups.index('')]!r} no {entries.group.header}, "
                "while other items have one. Fill it in, or pass --group none."
            )
    else:
        return None
    return in_order(Column.of(unit if unit in GROUP else "group", groups))[0]


def _refuse_past_limits(source: str, ratings: Ratings) -> None:
    side, readings = ratings.n_classes, np.bincount(ratings.opinions)
    for count, limit, what in (
        (readings.max(), MAX_REPEATS, "readings of one item by one rater"),
        ((readings * (readings - 1)).sum(), MAX_PROBABILITIES, "pairs of repeated readings"),
        (ratings.n_items * side, MAX_PROBABILITIES, "items times labels"),
        (ratings.n_raters * side**2, MAX_ERROR_RATES, "raters times labels times labels"),
    ):
        if count > limit:
            raise InputError(
                f"{source} has {count:,} {what}, and the limit is {limit:,}. Check that the right "
                "columns are read, or split the table."
            )
