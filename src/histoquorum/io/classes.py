"""Classes: which mask values mean what."""

import colorsys
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import ImageColor

from histoquorum.errors import InputError
from histoquorum.io.tables import read_table, write_table

Colour = tuple[int, int, int]
MAX_VALUE = 2**16 - 1
IGNORED_COLOUR = (128, 128, 128)
IGNORED_NAME = "Ignore*"  # QuPath's class for what is to be left out
UNDRAWN_NAME = "unannotated"  # what lies outside every polygon of an annotation file
UNCLASSIFIED_NAME = "unclassified"  # polygons that have no class

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_SAFE_COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7"]
_COLUMNS = ["value", "name", "colour", "role", "pattern"]


@dataclass(frozen=True)
class MaskClass:
    value: int  # what fused masks hold
    name: str
    colour: Colour
    merged: tuple[int, ...] = ()  # other mask values that mean this class
    background: bool = False
    pattern: int | None = None  # the Gleason pattern it stands for


@dataclass(frozen=True)
class ClassSet:
    classes: tuple[MaskClass, ...]  # in ascending order of value; positions are class indices
    ignore: tuple[int, ...] = ()
    by_colour: dict[Colour, int] = field(default_factory=dict)  # mask colours the user declared

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.classes]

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

    def spoken(self, index: int) -> str:
        """A class's name as it reads in a sentence."""
        name = self.classes[index].name
        return f"class {name}" if name.isdigit() else name

    def ignoring(self, values: Iterable[int]) -> "ClassSet":
        ignore = tuple(dict.fromkeys([*self.ignore, *values]))
        classes = []
        for each in self.classes:
            if left := [value for value in (each.value, *each.merged) if value not in ignore]:
                classes.append(replace(each, value=left[0], merged=tuple(left[1:])))
        return ClassSet(tuple(sorted(classes, key=lambda c: c.value)), ignore, self.by_colour)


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
        return _parse_colour(_SAFE_COLOURS[index])
    red, green, blue = colorsys.hsv_to_rgb(index * 0.618 % 1, 0.65, 0.55 + 0.2 * (index % 3))
    return round(red * 255), round(green * 255), round(blue * 255)


def load_classes(source: str | Path) -> ClassSet:
    """The built-in `gleason` classes, or those of a table. Rows that share a name are merged."""
    if isinstance(source, str) and source.casefold() == "gleason":
        return GLEASON
    table = read_table(Path(source), required=["value", "name"])
    classes: dict[str, MaskClass] = {}
    ignore: list[int] = []
    by_colour: dict[Colour, int] = {}
    seen: set[int] = set()
    for line, row in zip(table.lines, table.rows, strict=True):
        try:
            value, colour, role, pattern = _parse_row(row)
            if value in seen:
                raise ValueError(f"the value {value} is listed twice")
            if colour and by_colour.setdefault(colour, value) != value:
                owner = classes.get(row["name"].casefold())
                if not owner or by_colour[colour] not in (owner.value, *owner.merged):
                    raise ValueError(f"the colour {hex_colour(colour)} belongs to another class")
        except ValueError as error:
            raise InputError(f"{table.path}, row {line}: {error}.") from None
        seen.add(value)
        if role == "ignore":
            ignore.append(value)
            continue
        key = row["name"].casefold()
        new = MaskClass(value, row["name"], colour or default_colour(len(classes)))
        known = classes.get(key, new)
        classes[key] = replace(
            known,
            merged=known.merged if known is new else (*known.merged, value),
            background=known.background or role == "background",
            pattern=known.pattern or pattern,
        )
    if not classes:
        raise InputError(f"{table.path} lists no class. Add a row for each mask value.")
    if sum(each.background for each in classes.values()) > 1:
        raise InputError(f"{table.path} has two background classes. Give them one name to merge.")
    return ClassSet(tuple(classes.values()), (), by_colour).ignoring(ignore)


def write_classes(path: Path, classes: ClassSet) -> None:
    """Write a table that `load_classes` reads back."""
    # A colour in the table also identifies its class in colour masks, so none may appear twice.
    owners = {each.colour: each.value for each in classes.classes} | classes.by_colour
    colour_of = {value: hex_colour(colour) for colour, value in owners.items()}
    rows = [
        (value, each.name, "background" if each.background else "", each.pattern)
        for each in classes.classes
        for value in (each.value, *each.merged)
    ] + [(value, "ignored", "ignore", None) for value in classes.ignore]
    cells = ((value, name, colour_of.get(value), *rest) for value, name, *rest in rows)
    write_table(path, _COLUMNS, (dict(zip(_COLUMNS, row, strict=True)) for row in cells))


def _parse_row(row: dict[str, str]) -> tuple[int, Colour | None, str, int | None]:
    role = row.get("role", "").casefold()
    if role not in ("", "background", "ignore"):
        raise ValueError(f"the role is {row['role']!r}; use background, ignore or nothing")
    if not row["name"] and role != "ignore":
        raise ValueError("the name is empty")
    value = _whole_number(row["value"], "value", 0, MAX_VALUE)
    pattern = _whole_number(row["pattern"], "pattern", 3, 5) if row.get("pattern") else None
    colour = row.get("colour") or row.get("color")
    return value, _parse_colour(colour) if colour else None, role, pattern


def _whole_number(cell: str, column: str, low: int, high: int) -> int:
    # 3.0 is a spreadsheet's 3, but 3.000 may be three thousand.
    match = re.fullmatch(r"\+?([0-9]{1,9})([.,]00?)?", cell)
    if not match or not low <= int(match[1]) <= high:
        raise ValueError(f"the {column} is {cell!r}; use a whole number from {low} to {high}")
    return int(match[1])


def _parse_colour(cell: str) -> Colour:
    try:
        red, green, blue = ImageColor.getrgb(cell)[:3]
    except ValueError:
        raise ValueError(f"the colour is {cell!r}; write it as #e69f00 or rgb(230,159,0)") from None
    return red, green, blue
