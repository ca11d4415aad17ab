"""Deciding, over a whole study, which class each value in each mask file stands for."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from histoquorum.consensus.table import ABSTAIN, MAX_CLASSES
from histoquorum.errors import InputError
from histoquorum.io.classes import (
    IGNORED_NAME,
    MAX_VALUE,
    UNDRAWN_NAME,
    Alias,
    ClassSet,
    Colour,
    MaskClass,
    default_colour,
)
from histoquorum.io.masks.mask_file import Ink, Mode
from histoquorum.io.names import name_key
from histoquorum.study.legend.colour_maps import refuse_colour_maps
from histoquorum.study.legend.ink_meanings import (
    BLACK,
    WHITE,
    MapInks,
    Meaning,
    follow_own_rows,
    is_grey,
    read_inks,
    unify_white,
)
from histoquorum.study.legend.objects import merge_objects
from histoquorum.study.legend.read_as import Way, option

_MAX_UNDECLARED_SHARE = 0.05  # beyond this, the classes do not describe the file
_PAPER = (235, 235, 235)
_IGNORED = name_key(IGNORED_NAME)


class Problem(NamedTuple):
    """Why the declared classes do not describe a map."""

    cause: str
    remedy: str  # for a rater's file


@dataclass(frozen=True)
class Legend:
    classes: ClassSet
    indices: list[list[int]]  # per map and ink: a class index, or ABSTAIN
    strays: list[list[Ink]]  # per map: the inks that are no class
    sources: dict[int, list[str]]  # per class index, or ABSTAIN: how the files saved it
    problems: dict[int, Problem]  # the maps that the declared classes do not describe
    values: list[list[int]]  # per map and ink: the mask value, or -1 if it has none
    saved: list[list[int]]  # the same, before any was moved
    objects: set[int]  # the maps that number their objects


def build_legend(
    maps: Sequence[MapInks], declared: ClassSet | None, ignore: Sequence[int]
) -> Legend:
    known = (declared or ClassSet(())).ignoring(ignore)
    refuse_colour_maps(maps, known)
    meanings = read_inks(maps, known)
    objects = merge_objects(maps, meanings, known)
    unify_white(maps, meanings, known)
    follow_own_rows(maps, meanings, known)
    saved = None
    if any(found.told.moves for found in maps):
        unmoved = known if declared else _discover_classes(maps, meanings, known.ignore)
        saved = [[_value_of(each, unmoved) for each in meaning] for meaning in meanings]
        _move(maps, meanings, unmoved)
    if declared is None:
        known = _discover_classes(maps, meanings, known.ignore)
    if not known.classes:
        raise InputError("Every value in the masks is ignored, so there is nothing to fuse.")
    if len(known.classes) > MAX_CLASSES:
        raise InputError(
            f"The study has {len(known.classes)} classes; the limit is {MAX_CLASSES}. "
            f"If the masks number their objects, pass {option(Way.OBJECTS)}."
        )

    index_of = known.index_of
    sources = defaultdict(set)
    strays: list[list[Ink]] = []
    indices, problems = [], {}
    read_values = [[_value_of(each, known) for each in meaning] for meaning in meanings]
    for position, (found, meaning) in enumerate(zip(maps, meanings, strict=True)):
        values = read_values[position]
        indices.append([index_of.get(value, ABSTAIN) for value in values])
        strays.append([])
        for ink, read, value, index in zip(found.inks, meaning, values, indices[-1], strict=True):
            if index == ABSTAIN and value not in known.ignore and read != _IGNORED:
                strays[-1].append(ink)
            elif position in objects and read and index != ABSTAIN:
                sources[index].add("numbered objects")
            else:
                sources[index].add(found.describe(ink))
        if declared is not None and (problem := _undeclared(found, strays[-1], known)):
            problems[position] = problem
    saved_as = {index: sorted(each) for index, each in sources.items()}
    saved = saved or read_values
    return Legend(known, indices, strays, saved_as, problems, read_values, saved, objects)


def _move(maps: Sequence[MapInks], meanings: list[list[Meaning]], known: ClassSet) -> None:
    """Make each map's moves, in place. They name colours and names by the values in `known`."""
    meaning_of = {_value_of(each, known): each for meaning in meanings for each in meaning}
    for found, meaning in zip(maps, meanings, strict=True):
        for position, each in enumerate(meaning):
            if (moved := found.told.moved(value := _value_of(each, known))) != value:
                meaning[position] = meaning_of.get(moved, moved)


def _value_of(meaning: Meaning, known: ClassSet) -> int:
    """The mask value, or -1 if it has none."""
    if isinstance(meaning, int):
        return meaning
    value = known.value_named(meaning) if isinstance(meaning, str) else known.by_colour.get(meaning)
    return -1 if value is None else value


def _undeclared(found: MapInks, strays: list[Ink], known: ClassSet) -> Problem | None:
    """Why the classes do not describe a file. A name, unlike a pixel's value, is never a slip."""
    if names := [repr(ink.name) for ink in strays if ink.name not in (None, UNDRAWN_NAME)]:
        return Problem(
            f"{found.path} has shapes named {', '.join(names[:5])}, but the classes are "
            f"{', '.join(known.names)}.",
            "Add each to the annotation column of a --classes file, on a row of its class or with "
            "the role ignore.",
        )
    share = sum(ink.pixels for ink in strays) / found.size
    # However small they are, the only things drawn are no slip.
    only = len(found.inks) == len(strays) + 1 and any(
        ink.name is None and not found.is_speck(ink) for ink in strays
    )
    if share <= _MAX_UNDECLARED_SHARE and not only:
        return None
    if found.mode is Mode.SHAPES:
        return Problem(
            f"{found.path} leaves {share:.0%} of the image undrawn, and the classes do not say "
            "what that is.",
            f"Give one class the role background, or add a row named {UNDRAWN_NAME} with the role "
            "ignore.",
        )
    largest = found.describe(max(strays, key=lambda ink: ink.pixels))
    extent = f"{share:.0%}" if share > 0.01 else "under 1%"
    return Problem(
        f"{found.path} has values outside the classes on {extent} of its pixels, mostly "
        f"{largest}; expected {', '.join(map(str, sorted(known.index_of)))}.",
        "List the value in a --classes file, or pass it to --ignore.",
    )


def _discover_classes(
    maps: Sequence[MapInks], meanings: list[list[Meaning]], ignore: tuple[int, ...]
) -> ClassSet:
    """A class for every value in use, except stray ones. Colours and names are numbered from 1."""
    images: dict[Meaning, list[str]] = defaultdict(list)
    solid: set[Meaning] = set()
    shown: dict[Meaning, Colour] = {}
    spelt: dict[Meaning, str] = {}
    for found, meaning in zip(maps, meanings, strict=True):
        for value in dict.fromkeys(meaning):
            images[value].append(found.image)
        for value, ink in zip(meaning, found.inks, strict=True):
            if not found.is_speck(ink):
                solid.add(value)
            if ink.colour and not is_grey(ink.colour):
                shown.setdefault(value, value if isinstance(value, tuple) else ink.colour)
            if ink.name:
                spelt.setdefault(value, ink.name)
    # A value that is always tiny is still a class if two raters of an image, or many maps, use it.
    real = {
        value
        for value, where in images.items()
        if value in solid or len(set(where)) < len(where) or len(where) >= max(3, len(maps) / 10)
    }
    if len(real - set(ignore)) < 2 and len(images.keys() - set(ignore)) == 2:
        real = set(images)  # and so is the only thing that anyone drew

    value_of = _number(real - {_IGNORED}, {v for v in images if isinstance(v, int)}, ignore)
    names = {value: str(value) for value in sorted(set(value_of.values()) - set(ignore))}
    names |= {v: spelt[r] for r, v in value_of.items() if isinstance(r, str) and v in names}
    colours = {value: shown[meaning] for meaning, value in value_of.items() if meaning in shown}
    if UNDRAWN_NAME in real:
        colours.setdefault(0, _PAPER)
    if set(names) in ({0, 255}, {0, MAX_VALUE}) and not colours:
        colours = dict(zip(names, [BLACK, WHITE], strict=True))
    spare = (c for c in map(default_colour, itertools.count()) if c not in colours.values())
    blank = value_of.get(UNDRAWN_NAME)
    classes = tuple(
        MaskClass(value, name, colours.get(value) or next(spare), background=value == blank)
        for value, name in names.items()
    )
    by_colour = {r: value for r, value in value_of.items() if isinstance(r, tuple)}
    aliases = tuple(Alias(r, value) for r, value in value_of.items() if isinstance(r, str))
    return ClassSet(classes, ignore, by_colour, aliases)


def _number(real: set[Meaning], taken: set[int], ignore: tuple[int, ...]) -> dict[Meaning, int]:
    value_of: dict[Meaning, int] = {each: each for each in real if isinstance(each, int)}
    colours = sorted(each for each in real if isinstance(each, tuple))
    names = sorted(each for each in real if isinstance(each, str) and each != UNDRAWN_NAME)
    drawn = set(value_of.values()) - {0, *ignore}
    free = (value for value in itertools.count(1) if value not in taken)
    value_of |= {colour: next(free) for colour in colours}
    drawn |= {value_of[colour] for colour in colours}
    # One name beside masks of one object on 0 can only be that object.
    same = drawn.pop() if len(names) == len(drawn) == 1 and 0 in real else None
    value_of |= {name: same or next(free) for name in names}
    return value_of | ({UNDRAWN_NAME: 0} if UNDRAWN_NAME in real else {})
