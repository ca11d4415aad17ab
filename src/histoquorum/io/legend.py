"""Deciding, over a whole study, which class each value in each mask file stands for.

Raters save the same drawing in different modes, so no file can be read on its own: white is 1 in
one, 255 or 65535 in others, and any index of a palette.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histoquorum.consensus.specks import speck_limit
from histoquorum.consensus.table import ABSTAIN, MAX_CLASSES
from histoquorum.errors import InputError
from histoquorum.io.classes import (
    MAX_VALUE,
    ClassSet,
    Colour,
    MaskClass,
    default_colour,
    hex_colour,
)
from histoquorum.io.masks import Ink, Mode

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
_MAX_UNDECLARED_SHARE = 0.05  # beyond this, the classes do not describe the file

Reading = int | Colour  # a mask value, or a colour that has none yet


@dataclass(frozen=True)
class MapInks:
    """The values found in one mask file."""

    image: str
    rater: str
    path: Path
    mode: Mode
    inks: list[Ink]

    @property
    def size(self) -> int:
        return sum(ink.pixels for ink in self.inks)

    def is_speck(self, ink: Ink) -> bool:
        return ink.pixels <= speck_limit(self.size)

    def describe(self, ink: Ink) -> str:
        shown = hex_colour(ink.colour) if ink.level is None and ink.colour else ink.level
        return f"{self.mode} {shown}"


@dataclass(frozen=True)
class Legend:
    classes: ClassSet
    indices: list[list[int]]  # per map and ink: a class index, or ABSTAIN
    strays: list[list[Ink]]  # per map: the inks that are no class
    sources: dict[int, list[str]]  # per class index, or ABSTAIN: how the files saved it
    problems: dict[int, str]  # the maps that the declared classes do not describe


def build_legend(
    maps: Sequence[MapInks], declared: ClassSet | None, ignore: Sequence[int]
) -> Legend:
    known = (declared or ClassSet(())).ignoring(ignore)
    readings = _read_all(maps, known)
    _unify_white(maps, readings, known)
    if declared is None:
        known = _discover_classes(maps, readings, known.ignore)
    if not known.classes:
        raise InputError("Every value in the masks is ignored, so there is nothing to fuse.")
    if len(known.classes) > MAX_CLASSES:
        raise InputError(
            f"The study has {len(known.classes)} classes; the limit is {MAX_CLASSES}. "
            "Masks must hold a value for each class, not for each object."
        )

    index_of = known.index_of
    sources = defaultdict(set)
    strays: list[list[Ink]] = []
    indices, problems = [], {}
    for position, (found, reading) in enumerate(zip(maps, readings, strict=True)):
        values = [known.by_colour.get(r, -1) if isinstance(r, tuple) else r for r in reading]
        indices.append([index_of.get(value, ABSTAIN) for value in values])
        strays.append([])
        for ink, value, index in zip(found.inks, values, indices[-1], strict=True):
            if index == ABSTAIN and value not in known.ignore:
                strays[-1].append(ink)
            else:
                sources[index].add(found.describe(ink))
        share = sum(ink.pixels for ink in strays[-1]) / found.size
        if declared is not None and share > _MAX_UNDECLARED_SHARE:
            largest = max(strays[-1], key=lambda ink: ink.pixels)
            problems[position] = (
                f"{found.path} has values outside the classes on {share:.0%} of its pixels, mostly "
                f"{found.describe(largest)}; expected {', '.join(map(str, sorted(index_of)))}. "
                "List the value in a --classes file, or pass it to --ignore."
            )
    return Legend(known, indices, strays, {k: sorted(v) for k, v in sources.items()}, problems)


def _is_grey(colour: Colour) -> bool:
    return len(set(colour)) == 1


def _colours(found: MapInks) -> list[Colour]:
    return [ink.colour for ink in found.inks if ink.colour]


def _levels(found: MapInks) -> list[int]:
    return [ink.level for ink in found.inks if ink.level is not None]


def _read_all(maps: Sequence[MapInks], known: ClassSet) -> list[list[Reading]]:
    """Each ink as a mask value, if the file or the study gives it one."""
    indexed = _indexed_palettes(maps, known)
    by_colour = {
        colour: level
        for position in sorted(indexed)
        for colour, level in zip(_colours(maps[position]), _levels(maps[position]), strict=True)
    } | known.by_colour
    widened = _widened_levels(maps, known)

    readings: list[list[Reading]] = []
    for position, found in enumerate(maps):
        colours = _colours(found)
        if position in indexed or not colours:
            readings.append([v // 257 if v in widened else v for v in _levels(found)])
        elif all(map(_is_grey, colours)) and not all(colour in by_colour for colour in colours):
            readings.append([colour[0] for colour in colours])
        else:
            readings.append([by_colour.get(c, c[0] if _is_grey(c) else c) for c in colours])
    return readings


def _widened_levels(maps: Sequence[MapInks], known: ClassSet) -> set[int]:
    """The 16-bit levels that stand for 8-bit ones: saving with 16 bits multiplies them by 257."""
    deep = [set(_levels(found)) for found in maps if found.mode is Mode.DEEP]
    exact = [levels for levels in deep if any(level % 257 for level in levels)]
    genuine = {*known.index_of, *known.ignore}.union(*exact)
    if len(deep) == len(maps) and not any(0 < level < 256 for level in genuine):
        return set()  # no 8-bit level to match them with
    return set().union(*deep) - genuine


def _indexed_palettes(maps: Sequence[MapInks], known: ClassSet) -> set[int]:
    """The palette files whose indices are the classes. In the others, the colours are."""
    palettes = {
        position: found
        for position, found in enumerate(maps)
        if found.mode is Mode.PALETTE and not set(_colours(found)) <= known.by_colour.keys()
    }
    colours = {colour for found in palettes.values() for colour in _colours(found)}
    clash = _palette_clash(list(palettes.values()))
    if not all(map(_is_grey, colours)):
        if clash and not known.classes:
            raise InputError(
                f"{clash}, so it is unclear whether colours or indices are the classes. Pass "
                "--classes FILE: with a colour column to go by colour, without one to go by index."
            )
        return set(palettes)

    # Grey palettes: take whichever of level and index matches the rest of the study.
    plain = [found for found in maps if found.mode is not Mode.PALETTE]
    elsewhere = {v for found in plain for v in _levels(found) or [c[0] for c in _colours(found)]}
    elsewhere |= known.index_of.keys()
    indices = {level for found in palettes.values() for level in _levels(found)}
    greys = {colour[0] for colour in colours}
    two_tone = colours <= {BLACK, WHITE} and all(
        len(set(_colours(found))) == len(found.inks) for found in palettes.values()
    )
    by_level = clash or (two_tone and plain) or len(greys & elsewhere) > len(indices & elsewhere)
    return set() if by_level else set(palettes)


def _palette_clash(palettes: Sequence[MapInks]) -> str | None:
    """Say where one colour has different indices in two files."""
    # A colour that one file gives to several indices is no label, so it cannot clash.
    shared = {c for found in palettes for c in _colours(found) if _colours(found).count(c) > 1}
    first: dict[Colour, tuple[int, Path]] = {}
    for found in palettes:
        for colour, level in zip(_colours(found), _levels(found), strict=True):
            index, path = first.setdefault(colour, (level, found.path))
            if index != level and colour not in shared:
                return (
                    f"{hex_colour(colour)} is index {index} in {path} but {level} in {found.path}"
                )
    return None


def _unify_white(maps: Sequence[MapInks], readings: list[list[Reading]], known: ClassSet) -> None:
    """Make 1 and 255 one value where they are two ways of saving white."""
    declared = {*known.index_of, *known.ignore}
    solid = [
        {value for value, ink in zip(reading, found.inks, strict=True) if not found.is_speck(ink)}
        or set(reading)
        for found, reading in zip(maps, readings, strict=True)
    ]
    used = set().union(*solid)
    white = 1 if 255 in known.ignore or (1 in declared and 255 not in declared) else 255
    # Only a study of two tones, in which no map has both, can mean the same by 1 and 255.
    two_tone = (
        used - set(known.ignore) <= {0, 1, 255}
        and {1, 255} <= used - set(known.ignore)
        and not {1, 255} <= declared
        and not any({1, 255} <= values for values in solid)
    )
    for found, reading, values in zip(maps, readings, solid, strict=True):
        if found.mode is Mode.BIT and (255 in used or (255 in declared and 1 not in declared)):
            reading[:] = [white if value else 0 for value in reading]
        elif two_tone:
            own = values & {1, 255} or {1, 255}
            reading[:] = [white if value in own else value for value in reading]


def _discover_classes(
    maps: Sequence[MapInks], readings: list[list[Reading]], ignore: tuple[int, ...]
) -> ClassSet:
    """A class for every value in use, except stray ones. Colours are numbered from 1."""
    images: dict[Reading, list[str]] = defaultdict(list)
    solid: set[Reading] = set()
    shown: dict[Reading, Colour] = {}
    for found, reading in zip(maps, readings, strict=True):
        for value in dict.fromkeys(reading):
            images[value].append(found.image)
        for value, ink in zip(reading, found.inks, strict=True):
            if not found.is_speck(ink):
                solid.add(value)
            if ink.colour and not _is_grey(ink.colour):
                shown.setdefault(value, ink.colour)
    # A value that is always tiny is still a class if two raters of an image, or many maps, use it.
    real = {
        value
        for value, where in images.items()
        if value in solid or len(set(where)) < len(where) or len(where) >= max(3, len(maps) / 10)
    }

    values: dict[int, Reading] = {v: v for v in real if isinstance(v, int)}
    free = (value for value in itertools.count(1) if value not in images)
    values |= dict(zip(free, sorted(v for v in real if isinstance(v, tuple)), strict=False))
    kept = sorted(values.keys() - set(ignore))
    if set(kept) in ({0, 255}, {0, MAX_VALUE}):
        colours = [BLACK, WHITE]
    else:
        spare = (c for c in map(default_colour, itertools.count()) if c not in shown.values())
        colours = [shown.get(values[value]) or next(spare) for value in kept]
    classes = (MaskClass(v, str(v), colour) for v, colour in zip(kept, colours, strict=True))
    by_colour = {reading: value for value, reading in values.items() if isinstance(reading, tuple)}
    return ClassSet(tuple(classes), ignore, by_colour)
