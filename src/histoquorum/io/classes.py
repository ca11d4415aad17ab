"""Classes: which mask values mean what."""

import colorsys
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.table import Labels, label_values
from histoquorum.io.names import name_key
from histoquorum.io.tables.cells import cell_key

Colour = tuple[int, int, int]
MAX_VALUE = 2**16 - 1
IGNORED_COLOUR = (128, 128, 128)
IGNORED_NAME = "Ignore*"  # QuPath's class for what is to be left out
UNDRAWN_NAME = "unannotated"  # what lies outside every polygon of an annotation file
SKIPPED_GLASS = "skipped glass"
UNCLASSIFIED_NAME = "unclassified"  # polygons that have no class

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_SAFE_COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7"]
_PATTERN = re.compile(r"(?:(?:gleason|pattern|grade|gp|g)[ _-]*){1,2}([345])")


@dataclass(frozen=True)
class MaskClass:
    value: int  # what fused masks hold
    name: str
    colour: Colour
    merged: tuple[int, ...] = ()  # other mask values that mean this class
    background: bool = False
    pattern: int | None = None  # the Gleason pattern it stands for


@dataclass(frozen=True)
class Alias:
    """Another way in which files say a mask value. Names are folded by `name_key`."""

    saved: int | Colour | str  # a name in annotation files; for one rater, a value or colour too
    value: int
    rater: str = ""  # the only one whose files it applies to


@dataclass(frozen=True)
class ClassSet:
    classes: tuple[MaskClass, ...]  # in ascending order of value; positions are class indices
    ignore: tuple[int, ...] = ()
    by_colour: dict[Colour, int] = field(default_factory=dict)  # mask colours the user declared
    aliases: tuple[Alias, ...] = ()

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.classes]

    @property
    def titles(self) -> list[str]:
        """Names for a legend: a class that has only its number also says what it is."""
        binary = len(self.classes) == 2 and self.background is not None

        def title(index: int, each: MaskClass) -> str:
            if each.name.isdigit() and (each.background or binary):
                return f"{'background' if each.background else 'object'} ({each.name})"
            return self.spoken(index)

        return [title(index, each) for index, each in enumerate(self.classes)]

    @property
    def index_of(self) -> dict[int, int]:
        """The class index of each mask value."""
        return {v: i for i, each in enumerate(self.classes) for v in (each.value, *each.merged)}

    @property
    def background(self) -> int | None:
        return next((i for i, each in enumerate(self.classes) if each.background), None)

    @property
    def graded(self) -> bool:
        """Whether this is a Gleason study."""
        return any(each.pattern for each in self.classes)

    @property
    def abstain_value(self) -> int:
        """What a fused mask holds where every rater abstains."""
        taken = self.index_of
        free = (value for value in (*range(255, -1, -1), MAX_VALUE) if value not in taken)
        return self.ignore[0] if self.ignore else next(free)

    @property
    def palette(self) -> dict[int, Colour]:
        return {self.abstain_value: IGNORED_COLOUR} | {c.value: c.colour for c in self.classes}

    def value_named(self, name: str) -> int | None:
        """The mask value of a class name in an annotation file."""
        key = name_key(name)
        written = _PATTERN.fullmatch(key)
        values = [each.value for each in self.aliases if each.saved == key and not each.rater]
        values += [each.value for each in self.classes if cell_key(each.name) == cell_key(name)]
        values += [c.value for c in self.classes if written and c.pattern == int(written[1])]
        values += [each.value for each in self.classes if each.background and key == UNDRAWN_NAME]
        return next(iter(values), None)

    def spoken(self, index: int) -> str:
        """A class's name as it reads in a sentence."""
        name = self.classes[index].name
        return f"class {name}" if name.isdigit() else name

    def ignoring(self, values: Iterable[int]) -> "ClassSet":
        ignore = tuple(dict.fromkeys([*self.ignore, *values]))
        classes, aliases = [], list(self.aliases)
        for each in self.classes:
            if left := [value for value in (each.value, *each.merged) if value not in ignore]:
                classes.append(replace(each, value=left[0], merged=tuple(left[1:])))
            elif all(alias.value != each.value for alias in aliases):  # its name is ignored too
                names = [name_key(each.name)] * (not each.name.isdigit()) + [
                    UNDRAWN_NAME
                ] * each.background
                aliases += [Alias(name, each.value) for name in names]
        classes.sort(key=lambda each: each.value)
        return ClassSet(tuple(classes), ignore, self.by_colour, tuple(aliases))


GLEASON = ClassSet(
    (
        MaskClass(0, "benign", (235, 235, 235), merged=(1, 6), background=True),
        MaskClass(3, "pattern 3", (86, 180, 233), pattern=3),
        MaskClass(4, "pattern 4", (230, 159, 0), pattern=4),
        MaskClass(5, "pattern 5", (130, 24, 96), pattern=5),
    )
)


def hex_colour(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def default_colour(index: int) -> Colour:
    if index < len(_SAFE_COLOURS):
        red, green, blue = bytes.fromhex(_SAFE_COLOURS[index][1:])
        return red, green, blue
    r, g, b = colorsys.hsv_to_rgb(index * 0.618 % 1, 0.65, 0.55 + 0.2 * (index % 3))
    return round(r * 255), round(g * 255), round(b * 255)


def mask_values(labels: Labels, classes: ClassSet) -> NDArray[Any]:
    """Class indices as the values that a fused mask holds, in 8 bits if they all fit."""
    values = [each.value for each in classes.classes]
    narrowest = np.min_scalar_type(max(*values, classes.abstain_value))
    return label_values(labels, np.array(values, narrowest), classes.abstain_value)


def describe_classes(classes: ClassSet) -> str:
    mapping = [
        (str(each.value) if each.name == str(each.value) else f"{each.value} = {each.name}")
        + (f" (with {', '.join(map(str, each.merged))})" if each.merged else "")
        for each in classes.classes
    ]
    ignored = f"; ignored: {', '.join(map(str, classes.ignore))}" if classes.ignore else ""
    return f"Classes: {', '.join(mapping)}{ignored}."


def declare_glass(classes: ClassSet) -> ClassSet:
    """With the value that stands for a slide's skipped glass, if no class does."""
    if classes.background is not None or classes.ignore:
        return classes
    glass = Alias(SKIPPED_GLASS, classes.abstain_value)
    return replace(classes, ignore=(glass.value,), aliases=(*classes.aliases, glass))
