"""What the cells of a table of ratings mean: blanks, categories, grades or measurements."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.choices import Choice
from histoquorum.errors import InputError
from histoquorum.io.tables.cells import cell_key, is_missing
from histoquorum.io.tables.columns import Column
from histoquorum.metrics.confusion import Scores
from histoquorum.study.options import RatingOptions
from histoquorum.study.ratings.layout import names_in
from histoquorum.study.ratings.names import respelt, sorting_key
from histoquorum.study.ratings.orders import Order, evident_order, gleason_score
from histoquorum.wording import listed

MAX_LABELS = 100
_MAX_STEPS = 20  # whole numbers that span more are measurements
_NUMBER = re.compile(r"([+-]?(?:\d{1,15}[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d\d?)?) ?%?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3} ?%?")
_CODES_FOR_NONE = (-999, -99, -9, -1, 9, 88, 99, 999, 9999)

Where = Callable[[str], str]  # the place of the first cell with a text


class Scale(Choice):
    NOMINAL = "nominal"
    ORDINAL = "ordinal"
    CONTINUOUS = "continuous"


@dataclass(frozen=True)
class Scaled:
    scale: Scale
    values: NDArray[Any]  # per cell: an index into `labels`, or a measurement
    labels: list[str | int]
    positions: Scores | None
    reason: str  # a sentence on how the scale was found

    @property
    def numbers(self) -> Scores | None:
        """Of each cell, if all the ratings are numbers."""
        if any(isinstance(label, str) for label in self.labels):
            return None
        return np.array(self.labels, np.float64)[self.values] if self.labels else self.values


def blank_cells(cells: Column, options: RatingOptions, ignore: Sequence[int]) -> NDArray[np.bool_]:
    """A label that `--order` lists is never a blank, nor is a minus among plus signs."""
    given = {cell_key(str(text)) for text in [*names_in(options.missing), *ignore]}
    meant = {cell_key(text) for text in names_in(options.order)}
    meant |= {"-"} if any(set(text) == {"+"} for text in cells.texts) else set()
    return cells.where(
        lambda text: cell_key(text) in given or (is_missing(text) and cell_key(text) not in meant)
    )


def read_scale(cells: Column, options: RatingOptions, where: Where) -> Scaled:
    asked = None if options.scale is None else Scale(options.scale)
    listing = names_in(options.order)
    if listing and asked not in (None, Scale.ORDINAL):
        raise InputError(f"--order makes the scale ordinal, so leave out --scale {asked}.")
    numbers = {text: _number(text) for text in cells.texts}
    words = [text for text, number in numbers.items() if number is None]
    if not (words or listing):
        return _of_numbers(cells, np.array(list(numbers.values())), asked, where)
    spelt = respelt(cells.mapped(_plain), cell_key)
    if listing:
        return _in_given_order(cells, spelt, listing, where)
    order = None if asked is Scale.NOMINAL else evident_order(spelt.texts[: MAX_LABELS + 1])
    # A few words among numbers are more often remarks than categories.
    if asked is Scale.CONTINUOUS or not (asked or order or len(words) == len(numbers)):
        raise InputError(
            f"{where(words[0])} has {words[0][:60]!r}, while other ratings are numbers. Write "
            "all ratings in one way, or give a mark that means no rating to --missing. If all are "
            "categories, give --scale nominal, or list them in --order."
        )
    if not (asked or order):
        _refuse_strays(spelt, lambda label: where(_typed(cells, spelt, label)))
    labels = sorted(spelt.texts, key=sorting_key)
    if order and (len(labels) > 2 or asked):
        labels.sort(key=order.places.__getitem__)
        _refuse_synonyms(labels, order, lambda label: where(_typed(cells, spelt, label)))
        reason = f"The order comes from {order.basis}."
        return _categories(spelt, labels, [order.places[k] for k in labels], reason, where, cells)
    if asked is Scale.ORDINAL:
        raise InputError(
            f"The order of the labels {listed(labels, 12)} is not evident. List them from lowest "
            "to highest, with commas, in --order."
        )
    reason = "If the labels have an order, list them from lowest to highest in --order."
    if order:
        labels.sort(key=order.places.__getitem__)
    return _categories(spelt, labels, None, reason * (len(labels) > 2 and not asked), where, cells)


def _number(text: str) -> float | None:
    match = _NUMBER.fullmatch(text if text.isascii() else cell_key(text).replace("−", "-"))
    return float(match[1].replace(",", ".")) if match else None


def _plain(text: str) -> str:
    return grade.score if (grade := gleason_score(text)) else text


def _typed(cells: Column, spelt: Column, label: str) -> str:
    return cells[np.argmax(spelt.codes == spelt.texts.index(label))]


def _of_numbers(cells: Column, numbers: Scores, asked: Scale | None, where: Where) -> Scaled:
    _refuse_two_readings(cells.texts, numbers, where)
    distinct, index = np.unique(numbers, return_inverse=True)
    whole = bool((distinct == np.rint(distinct)).all())
    if whole and not asked:
        _refuse_codes_for_none(distinct, lambda x: where(cells.texts[np.argmax(numbers == x)]))
    percent = any(text.endswith("%") for text in cells.texts)
    graded = whole and np.ptp(distinct) <= _MAX_STEPS and not percent
    if asked is Scale.CONTINUOUS or not (asked or graded):
        reason = "If the numbers are grades or codes, give --scale ordinal or --scale nominal."
        return Scaled(Scale.CONTINUOUS, numbers[cells.codes], [], None, reason * (not asked))
    names = [f"{number:z.15g}" for number in distinct]
    ordered = asked is Scale.ORDINAL or (not asked and len(distinct) > 2)
    reason = (
        "The order comes from the numbers. If they are codes with no order, give --scale nominal; "
        "if they are counts or measurements, give --scale continuous."
    ) * (ordered and not asked)
    spelt = Column("", index[cells.codes], names)
    return _categories(spelt, names, distinct.tolist() if ordered else None, reason, where, cells)


def _refuse_two_readings(texts: Sequence[str], numbers: Scores, where: Where) -> None:
    commas = [text for text in texts if "," in text]
    grouped = [text for text in commas if _THOUSANDS.fullmatch(text)]
    dotted = [t for t in texts if _THOUSANDS.fullmatch(t.replace(".", ",")) and "." in t]
    # If any comma is clearly decimal, all are; but then a point may group thousands.
    if doubtful := grouped if len(grouped) == len(commas) else dotted:
        raise InputError(
            f"{where(doubtful[0])} has {doubtful[0]!r}, which could be a decimal or thousands. "
            "Save numbers with a decimal point, and with no mark between thousands."
        )
    bare = [(t, x) for t, x in zip(texts, numbers, strict=True) if not t.endswith("%") and x]
    if bare and any(t.endswith("%") for t in texts) and all(x <= 1 for _, x in bare):
        raise InputError(
            f"{where(bare[0][0])} has {bare[0][0]!r} among percentages, which could mean "
            f"{bare[0][1]:g}% or {bare[0][1]:.0%}. Write all the ratings in one way."
        )


def _refuse_codes_for_none(distinct: Scores, where: Callable[[float], str]) -> None:
    for code in set(_CODES_FOR_NONE) & {distinct[0], distinct[-1]}:
        rest = distinct[distinct != code]
        apart = len(rest) > 1 and np.abs(rest - code).min() > (3 if code > 0 else 1)
        if apart and np.ptp(rest) <= (5 if code == 9 else 10):
            raise InputError(
                f"{where(code)} has {code:g}, while the other ratings go from {rest[0]:g} to "
                f"{rest[-1]:g}. Give --missing={code:g} if it means no rating, or else give "
                "--scale nominal, ordinal or continuous."
            )


def _in_given_order(cells: Column, spelt: Column, listing: list[str], where: Where) -> Scaled:
    given = {cell_key(_plain(label)): _plain(label) for label in listing}
    if len(given) < max(len(listing), 2):
        raise InputError(f"--order needs two or more labels, each once, not: {listed(listing)}.")
    if absent := [text for text in spelt.texts if cell_key(text) not in given]:
        raise InputError(
            f"{where(_typed(cells, spelt, absent[0]))} has {absent[0][:60]!r}, which --order does "
            f"not list. Correct it, or add to --order or --missing: {listed(absent)}."
        )
    named, labels = spelt.mapped(lambda text: given[cell_key(text)]), list(given.values())
    reason = "The order is the one that you gave."
    return _categories(named, labels, range(len(labels)), reason, where, cells)


def _refuse_strays(spelt: Column, where: Where) -> None:
    """One slip among grades would silently take the order, and with it the weights, away."""
    usual = [
        text for text, n in zip(spelt.texts, spelt.counts, strict=True) if 20 * n > len(spelt.codes)
    ]
    strays = (text for text in spelt.texts if not evident_order([*{*usual, text}]))
    if len(usual) > 2 and evident_order(usual) and (stray := next(strays, None)):
        raise InputError(
            f"{where(stray)} has {stray[:60]!r}, which has no evident place among {listed(usual)}. "
            "Correct it, or give it to --missing if it means no rating. Or else list all labels in "
            "--order, or give --scale nominal."
        )


def _refuse_synonyms(labels: Sequence[str], order: Order, where: Where) -> None:
    seen: dict[float, str] = {}
    for label in labels:
        other = seen.setdefault(order.places[label], label)
        if other != label and not gleason_score(label):  # 3+5 and 4+4 do share a grade group
            raise InputError(
                f"{where(label)} has {label!r}, and other cells have {other!r}. If these mean the "
                "same, write them alike. If not, list all labels in --order."
            )


def _categories(
    spelt: Column,
    labels: Sequence[str],
    places: Sequence[float] | None,
    reason: str,
    where: Where,
    cells: Column,
) -> Scaled:
    if len(labels) > MAX_LABELS or (places is None and len(labels) == len(spelt.codes) > 3):
        raise InputError(
            f"{where(cells[0])} has {cells[0][:60]!r}, one of {len(labels):,} different labels. "
            f"Categories must repeat, and there can be {MAX_LABELS}. Choose the right column with "
            "--label-column or --skip-columns. A column of mask files must be named mask."
        )
    index = np.array([labels.index(text) for text in spelt.texts])
    whole = all(re.fullmatch(r"0|-?[1-9]\d*", label) for label in labels)
    return Scaled(
        Scale.NOMINAL if places is None else Scale.ORDINAL,
        index[spelt.codes],
        [int(label) if whole else label for label in labels],
        None if places is None else np.array(places, np.float64),
        reason,
    )
