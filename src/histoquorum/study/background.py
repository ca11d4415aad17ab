"""Which class of a study is the background: what lies around the things that raters drew."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.runs import cell_centres
from histoquorum.consensus.table import ABSTAIN
from histoquorum.errors import InputError
from histoquorum.io.classes import MAX_VALUE, UNDRAWN_NAME, Alias, ClassSet
from histoquorum.io.tables.cells import cell_key
from histoquorum.study.decoding import DecodedCase
from histoquorum.study.legend.ink_meanings import is_grey
from histoquorum.study.legend.legend import Legend
from histoquorum.study.stored_votes import load_runs, load_table
from histoquorum.wording import listed

_NONE = "none"
_NAMES = {"background", "bg", "glass", UNDRAWN_NAME}
# The share of the masks' edges that a class must hold to be taken for the background.
_ZERO_BESIDE_ONE = 0.25  # glands that run off a tile leave it about half
_ZERO_BESIDE_MANY = 0.8  # 0 is a tissue in many such studies, and then holds well under half
_ANY_OTHER = 0.95
_CASES_SAMPLED, _POINTS_PER_SIDE = 64, 64


def declared_background(declared: ClassSet, option: int | str | None) -> ClassSet:
    """Before the masks are read, since what no polygon covers is then the background."""
    if declared.background is not None:
        return declared
    if option is not None:
        return _with_background(declared, _named(declared, option))
    named = [k for k, name in enumerate(declared.names) if cell_key(name) in _NAMES]
    return _with_background(declared, named[0]) if len(named) == 1 else declared


def settle_background(
    legend: Legend, cases: Sequence[DecodedCase], option: int | str | None, *, declared: bool
) -> tuple[Legend, str]:
    """The legend with its background, and a sentence on it. `cases` hold the legend's maps."""
    classes = legend.classes
    index, why = classes.background, ""
    if option is not None:
        index = _named(classes, option)
    elif index is None and not declared:
        index, share = _guess(legend, cases)
        why = f", which holds {share:.0%} of the masks' edges (--background changes it)"
    if index is None:
        note = "No class is the background" + "; --background VALUE names one" * (option is None)
    else:
        note = f"Background: {classes.spoken(index)}{why}"
    return replace(legend, classes=_with_background(classes, index)), f"{note}."


def _named(classes: ClassSet, option: int | str) -> int | None:
    text = str(option).strip()
    if cell_key(text) == _NONE:
        return None
    value = int(text) if text.isdecimal() else classes.value_named(text)
    if value in classes.ignore:
        raise InputError(f"The value {value} is ignored, so it cannot be the background too.")
    if value not in classes.index_of:
        known = [f"{c.value}" + f" = {c.name}" * (c.name != str(c.value)) for c in classes.classes]
        raise InputError(
            f"--background {option} is not one of the classes: {listed(known, 20)}. "
            f"Give a value, a name, or {_NONE}."
        )
    return classes.index_of[value]


def _with_background(classes: ClassSet, index: int | None) -> ClassSet:
    if index == (earlier := classes.background):
        return classes
    aliases = classes.aliases
    if earlier is not None and all(alias.saved != UNDRAWN_NAME for alias in aliases):
        aliases += (Alias(UNDRAWN_NAME, classes.classes[earlier].value),)  # as it was read
    marked = tuple(replace(each, background=k == index) for k, each in enumerate(classes.classes))
    return replace(classes, classes=marked, aliases=aliases)


def _guess(legend: Legend, cases: Sequence[DecodedCase]) -> tuple[int | None, float]:
    """The class that surrounds the others, if one clearly does, and its share of the edges."""
    shares, classes = _edge_shares(legend, cases), legend.classes.classes
    inks = (ink for case in cases for found in case.maps for ink in found.inks)
    # A palette that gives 0 a colour of its own shows it as a tissue.
    plain = all(is_grey(ink.colour) for ink in inks if ink.level == 0 and ink.colour)
    for index, (each, share) in enumerate(zip(classes, shares.tolist(), strict=True)):
        if each.value == 0:
            needed = _ZERO_BESIDE_ONE if len(classes) == 2 and plain else _ZERO_BESIDE_MANY
        elif len(classes) == 2 or (len(classes) > 2 and each.value in (255, MAX_VALUE)):
            needed = _ANY_OTHER
        else:
            continue
        if share >= needed:
            return index, share
    return None, 0


def _edge_shares(legend: Legend, cases: Sequence[DecodedCase]) -> NDArray[np.float64]:
    """Each class's share of the outermost pixels, in cases spread over the study."""
    firsts = np.cumsum([0, *(len(case.maps) for case in cases)])
    readable = [i for i, case in enumerate(cases) if case.maps]
    totals = np.zeros(ABSTAIN + 1)
    for i in readable[:: -(-len(readable) // _CASES_SAMPLED)]:
        runs, table = load_runs(cases[i].stem), load_table(cases[i].stem)
        ys, xs = (cell_centres(side, _POINTS_PER_SIDE) for side in runs.shape)
        top_bottom, left_right = (np.array([0, side - 1]) for side in runs.shape)
        rows = np.r_[runs.rows_at(top_bottom, xs).ravel(), runs.rows_at(ys, left_right).ravel()]
        for position, codes in enumerate(cases[i].codes):
            lookup = np.full(256, ABSTAIN)
            lookup[codes] = legend.indices[firsts[i] + position]
            totals += np.bincount(lookup[table.votes[position, rows]], minlength=len(totals))
    voted = totals[: len(legend.classes.classes)]
    return voted / max(voted.sum(), 1)
