"""Finding raters who mean the same class by different colours, names or values.

Fusing them as they are would count their agreement as disagreement.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.agreement import Agreement
from histoquorum.consensus.pairs import PairCounts
from histoquorum.io.masks.mask_file import Mode
from histoquorum.io.names import spelt_alike
from histoquorum.study.audit.conventions import SAME_PLACES, SEVERAL_IMAGES, Masks
from histoquorum.study.audit.one_case import AuditedCase
from histoquorum.study.audit.whole_moves import ValuesInUse
from histoquorum.study.findings import Finding, Kind
from histoquorum.study.legend.ink_meanings import MapInks, is_grey
from histoquorum.study.legend.legend import Legend
from histoquorum.study.legend.read_as import Way, option
from histoquorum.study.stored_votes import load_table
from histoquorum.wording import counted, listed

_GLEASON = {3, 4, 5}
_USUAL = 2  # times as many maps as a slip is in


def unmatched_classes(
    legend: Legend,
    maps: Sequence[MapInks],
    raters: list[str],
    cases: Sequence[AuditedCase],
    agreement: Agreement,
) -> list[Finding]:
    """A finding for each rater whose classes seem to be another's, with no classes file."""
    uses = np.zeros((len(raters), len(legend.classes.classes)), np.int64)  # in how many images
    for each in (each for case in cases for each in case.maps):
        uses[each.rater] += each.areas > 0
    # Numbers are usually handed out with a study; colours and names are each rater's own choice.
    unnumbered = {found.rater for found in maps if _unnumbered(found)}
    settled = {found.rater for found in maps if Way.SAVED in found.told.ways}
    names, values = legend.classes.names, [each.value for each in legend.classes.classes]
    in_use = ValuesInUse(maps, legend)
    if findings := _misspelt(uses, raters, settled, in_use):
        return findings
    asked: set[frozenset[int]] = set()
    drawn = uses.any(axis=0)
    if not (unshared := (uses.T @ uses == 0) & np.outer(drawn, drawn)).any():
        return []
    for (a, b), apart in _matches(_all_pairs(cases, agreement), unshared).items():
        if settled & {raters[a], raters[b]}:
            continue
        # One such pair may be two grades of the only lesion, if that is all they differ in.
        if len(apart) == 1:
            ((u, v),) = apart
            free = bool(unnumbered & {raters[a], raters[b]})
            seldom = min(uses[a, u], uses[b, v]) < SEVERAL_IMAGES
            near = abs(values[u] - values[v]) <= 2 and seldom
            if _grades(names[u], names[v]) or (
                not free and (near or {values[u], values[v]} <= _GLEASON)
            ):
                continue
        if asked.issuperset(map(frozenset, apart)):
            continue
        asked.update(map(frozenset, apart))
        first, second = (
            listed([_shown(k, legend) for k in side]) for side in zip(*apart, strict=True)
        )
        offer = in_use.offer([Masks(raters[b])], {values[v]: values[u] for u, v in apart})
        message = (
            f"Where {raters[a]} has {first}, {raters[b]} has {second}, and they never agree on "
            "these. If each pair is one class, give both rows one name in the classes.csv that "
            f"`audit` writes, and pass it to --classes; or pass {offer}. If they are not, pass "
            f"{option(Way.SAVED, raters[b])}."
        )
        findings.append(Finding("", raters[b], Kind.UNMATCHED_CLASSES, message))
    return findings


def _misspelt(
    uses: NDArray[np.int64], raters: list[str], settled: set[str], in_use: ValuesInUse
) -> list[Finding]:
    """A name that one rater uses now and then, and that is nearly that of a common class."""
    classes, maps, findings = in_use.legend.classes.classes, uses.sum(axis=0), []
    private = np.count_nonzero(uses, axis=0) == 1
    for k in np.flatnonzero(private).tolist():
        user = uses[:, k].argmax()
        rare, rater = classes[k], raters[user]
        common = compress(classes, maps >= _USUAL * maps[k])
        usual = next((each for each in common if spelt_alike(rare.name, each.name)), None)
        if usual and rater not in settled:
            own = compress(classes, private & (uses[user] > 0))
            merged = {each.value: each.value for each in (*own, usual)} | {rare.value: usual.value}
            message = (
                f"{rater} has the class {rare.name!r} in {counted(maps[k], 'image')}, and it may "
                f"be a slip for {usual.name!r}. If so, correct the name, or pass "
                f"{option(merged, rater)}. If not, pass {option(Way.SAVED, rater)}."
            )
            findings.append(Finding("", rater, Kind.UNMATCHED_CLASSES, message))
    return findings


def _all_pairs(cases: Sequence[AuditedCase], agreement: Agreement) -> PairCounts:
    """With a reference or an adjudicator too, whom the `agreement` leaves out."""
    if all(each.status.usable or each.status.dropped for case in cases for each in case.maps):
        return agreement.pairs
    kept = (np.array([not each.status.dropped for each in case.maps]) for case in cases)
    tables = (load_table(case.stem).keep(own) for case, own in zip(cases, kept, strict=True))
    return PairCounts.total([PairCounts.of(table) for table in tables])


def _shown(index: int, legend: Legend) -> str:
    """With the value that a name or a colour was given, since the options use it."""
    saved, value = " or ".join(legend.sources[index]), legend.classes.classes[index].value
    return saved if str(value) in saved.split() else f"{saved} (read as {value})"


def _unnumbered(found: MapInks) -> bool:
    coloured = any(
        ink.level is None and ink.colour and not is_grey(ink.colour) for ink in found.inks
    )
    return coloured or found.mode is Mode.SHAPES


def _matches(
    pairs: PairCounts, apart: NDArray[np.bool_]
) -> dict[tuple[int, int], list[tuple[int, int]]]:
    """By pair of raters, classes that cover the same places and are `apart`: nobody uses both."""
    found = defaultdict(list)
    pair, u, v = pairs.cells()
    kept = np.flatnonzero(apart[u, v])
    pair, u, v, margins = pair[kept], u[kept], v[kept], pairs.margins
    same = 2 * pairs.pixels[kept] / (margins.rows[pair, u] + margins.columns[pair, v]) > SAME_PLACES
    for a, b, first, second in np.c_[pairs.raters[pair], u, v][same].tolist():
        found[a, b].append((first, second))
    return found


def _grades(first: str, second: str) -> bool:
    """Whether two names, such as Gleason 3 and Gleason 4, differ only in a number."""
    stems = {re.sub(r"\d+", "", name.casefold()) for name in (first, second)}
    return len(stems) == 1 and stems != {""}
