"""Tables that could be read, but perhaps not as their author meant. Each check stops and asks."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import compress, permutations

import numpy as np
import pandas as pd

from histoquorum.errors import InputError
from histoquorum.io.names import spelt_alike
from histoquorum.io.tables.cells import cell_key
from histoquorum.io.tables.columns import Column, Columns
from histoquorum.metrics.confusion import Scores
from histoquorum.metrics.reliability.ratings import Indices, Ratings
from histoquorum.study.ratings.headers import ITEM, LABEL, RATER, REMARK, first_of, word_of
from histoquorum.study.ratings.scales import Where
from histoquorum.wording import counted, listed

_NOT_A_RATER = re.compile(
    r"(.* )?(consensus|majority|mean|average|avg|median|mode|sum|total|final|agreement|agree|"
    r"difference|diff|kappa|truth|gold|reference|adjudicat.*)( .*)?|min|count|age|sex|gender|site|"
    r"organ|stain|hospital|cent(er|re)|year|batch|cohort|split|size|psa|block|section|fold"
)
_NOT_AN_ITEM = re.compile(r"(grand )?total|sum|mean|average|median|mode|count|sd|kappa|agreement")
_KINDS_OF_PEOPLE = (
    *RATER,
    "resident",
    "student",
    "trainee",
    "junior",
    "senior",
    "fellow",
    "novice",
)
_FEW = 20
_LEAST_GAP = 3  # grades that nobody gave


def check_has_header(table: Columns) -> None:
    headers = [column.header for column in table.columns]
    cells = {text for column in table.columns[1:] for text in column.texts[:_FEW]}
    like_cells = all(re.fullmatch(r"[-\d.,% ]*", h) or h in cells for h in headers[1:])
    counting = headers[1:] in ([str(n + k) for n in range(len(headers) - 1)] for k in (0, 1))
    if like_cells and not first_of(ITEM + RATER, headers) and (headers[0] or not counting):
        raise InputError(
            f"{table.source} starts with {listed(headers)[:200]}, which looks like ratings. Add a "
            "header row, with 'item' over the items' names and a name over each rater's column."
        )


def check_wide_headers(source: str, raters: Sequence[str], with_roles: Collection[str]) -> None:
    """`with_roles` are the raters whom the user has named, and who are therefore raters."""
    unnamed = [rater for rater in raters if rater not in with_roles]
    others = [r for r in unnamed if _NOT_A_RATER.fullmatch(word_of(r)) or word_of(r) in LABEL]
    if others:
        raise InputError(
            f"{source} is read with a column for each rater, but {listed(others)} may be something "
            f"else. Leave that out with --skip-columns {','.join(others[:8])!r}, or list it in "
            "--roles, as the reference or as a rater."
        )
    numbers = defaultdict(set)
    for rater in raters:
        match = re.fullmatch(r"(.*?[^\W_].*?)[\W_]*(?<!\d)[rR]?(\d)\)?", rater)
        numbers[match[1] if match else rater].add(match[2] if match else "1")
    twice = len(numbers) > 1 and all(len(found) > 1 for found in numbers.values())
    kinds = any(word in stem.casefold() for stem in numbers for word in _KINDS_OF_PEOPLE)
    if unnamed and twice and not kinds:
        stem = next(iter(numbers))
        raise InputError(
            f"In {source}, the columns {listed(raters, 4)} could be different raters or repeated "
            f"readings. For readings, name them like '{stem} round 1'. For different raters, list "
            "them all in --roles."
        )


def unlikely_voters(raters: Sequence[str], with_roles: Collection[str]) -> list[str]:
    odd = [r for r in raters if r not in with_roles and _NOT_A_RATER.fullmatch(r.casefold())]
    return [f"{listed(odd)} votes like any other rater. --roles can change that."] * bool(odd)


def check_wide_items(source: str, items: Sequence[str]) -> None:
    for name in items:
        if not name[-1].isdigit() and _NOT_AN_ITEM.fullmatch(word_of(name)):
            raise InputError(
                f"{source} has a row named {name!r}, which looks like a summary. Delete the row, "
                "or rename it if it is an item."
            )


def check_vocabularies(source: str, raters: Column, labels: Column) -> None:
    """A column of something else, or a rater with codes of their own, would pass for dissent."""
    if not 1 < len(raters.texts) <= 100:
        return
    cells = pd.unique(raters.codes * len(labels.texts) + labels.codes)
    users = np.bincount(cells % len(labels.texts), minlength=len(labels.texts))
    own = users[labels.codes] == 1
    shares = np.bincount(raters.codes, own) / raters.counts
    odd = int(np.argmax(np.where(raters.counts >= 5, shares, 0)))
    if shares[odd] > 0.8 and raters.counts[odd] >= 5:
        theirs, rest = (
            labels.take(rows).texts for rows in (raters.codes == odd, raters.codes != odd)
        )
        raise InputError(
            f"In {source}, {raters.texts[odd]!r} has {listed(theirs, 5)[:200]}, while the other "
            f"raters have {listed(rest, 5)[:200]}. Write the labels alike, or leave out a column "
            "that is no rater with --skip-columns. If the table is right, give --scale."
        )


def check_ranges(source: str, raters: Column, values: Scores) -> None:
    """Among columns of measurements, one in other units, or of something else such as a weight."""
    for index, rater in enumerate(raters.texts if 1 < len(raters.texts) <= 20 else ()):
        own, rest = values[raters.codes == index], values[raters.codes != index]
        outside = not rest.min() <= np.median(own) <= rest.max()
        if len(own) >= 5 and (outside or 0 < 10 * np.abs(own).max() < np.abs(rest).mean()):
            raise InputError(
                f"In {source}, {rater!r} goes from {own.min():g} to {own.max():g}, while the other "
                f"raters go from {rest.min():g} to {rest.max():g}. Use one unit, or leave out a "
                "column that is no rater with --skip-columns. If the table is right, give --scale."
            )


def check_far_values(cells: Column, items: Column, values: Scores, where: Where) -> None:
    """A number far from all others, its own item's too, as from a key that was pressed twice."""
    distinct, counts = np.unique(values, return_counts=True)
    for sign in (1, -1):
        ranked, beyond = (sign * distinct)[::sign], len(values) - counts[::sign].cumsum()
        far = np.diff(ranked) > np.maximum(ranked[:-1] - ranked[0], _LEAST_GAP)
        rare = beyond[:-1] <= max(1, len(values) // _FEW)
        if len(values) < _FEW or not (cuts := np.flatnonzero(far & rare)[:1]).size or not cuts[0]:
            continue
        odd = sign * values > ranked[cuts[0]]
        share = np.bincount(items.codes, odd) / items.counts
        if (alone := odd & (share[items.codes] <= 0.5)).any():
            text, rest = cells[np.argmax(alone)], values[~odd]
            raise InputError(
                f"{where(text)} has {text}, while nearly all ratings go from {rest.min():g} to "
                f"{rest.max():g}. Correct it, or give --missing={text} if it means no rating. If "
                "the table is right, give --scale."
            )


def check_shift(source: str, raters: Column, items: Column, values: Scores) -> None:
    """A rater who counts the grades from 0 where the others count from 1, or the reverse."""
    if not 1 < len(raters.texts) <= _FEW:
        return
    for index, rater in enumerate(raters.texts):
        own = raters.codes == index
        theirs, rest = np.unique(values[own]), np.unique(values[~own])
        step = rest[0] - theirs[0]
        if abs(step) != 1 or 0 not in (rest[0], theirs[0]) or rest[-1] - theirs[-1] != step:
            continue
        given = np.full(len(items.texts), np.nan)
        given[items.codes[own]] = values[own]
        gaps = values[~own] - given[items.codes[~own]]
        if (gaps == step).sum() > max(_FEW // 2, 2 * (gaps == 0).sum()):
            raise InputError(
                f"In {source}, {rater!r} goes from {theirs[0]:g} to {theirs[-1]:g}, while the "
                f"other raters go from {rest[0]:g} to {rest[-1]:g}, and most ratings differ by "
                "just that. Number the grades alike. If the table is right, give --scale."
            )


def check_rater_names(source: str, raters: Column, with_roles: Collection[str]) -> None:
    """One slip in a name would make a rater of its own."""
    named = [*zip(raters.texts, raters.counts.tolist(), strict=True)]
    for (rare, few), (usual, many) in permutations(named if len(named) <= 100 else [], 2):
        if 5 * few <= many and rare not in with_roles and spelt_alike(rare, usual):
            raise InputError(
                f"{source} has {counted(few, 'rating')} by {rare!r}, and {many:,} by {usual!r}. "
                f"Write them alike if they are one rater. If not, list {rare!r} in --roles."
            )


def unshared_raters(ratings: Ratings, raters: Sequence[str]) -> list[str]:
    """A note on those whose ratings can be compared with nobody's."""
    shared = np.bincount(ratings.raters, ratings.raters_per_item[ratings.items] > 1, len(raters))
    alone = [*compress(raters, shared == 0)]
    note = f"No other rater rated any item of {listed(alone)}, so no agreement counts them."
    return [note] * bool(alone and shared.any())


def repeats_told_apart(source: str, item: str, opinions: Indices, spare: Sequence[Column]) -> str:
    """A note on a column that differs between repeats, such as a marker. If most do, an error."""
    repeated = np.bincount(opinions)[opinions] > 1
    for column in spare if repeated.any() else ():
        part = column.take(repeated)
        pairs = opinions[repeated] * len(part.texts) + part.codes
        recurs = 2 * len(part.texts) <= len(pairs) and word_of(column.header) not in REMARK
        if not recurs or pd.Index(pairs).duplicated().mean() > 0.25:
            continue
        if repeated.mean() > 0.2:
            raise InputError(
                f"In {source}, raters have several rows for one item, with a different "
                f"{column.header!r} ({listed(part.texts, 5)[:200]}). If these are repeated "
                "readings, rename that column to round or give it to --skip-columns. If they rate "
                "different things, make a table for each, or pool them with --item-column "
                f"'{item},{column.header}'."
            )
        return (
            f"Most repeated readings differ in the column {column.header!r}, so repeatability "
            "includes that difference."
        )
    return ""


def likely_slips(labels: Sequence[str | int], counts: Indices, of: str = "rating") -> list[str]:
    """Notes on rare labels that are spelt almost like a common one."""
    usual = {cell_key(str(label)): index for index, label in enumerate(labels)}
    return [
        f"The label {labels[index]!r} ({counts[index]:,} of the {of}s) is counted apart from "
        f"{labels[usual[close]]!r}. Correct it if it is a slip."
        for key, index in usual.items()
        for close in get_close_matches(key, usual, cutoff=0.8)
        if not re.search(r"\d", key) and 0 < 5 * counts[index] <= counts[usual[close]]
    ]
