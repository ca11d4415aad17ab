"""A table of which images are for training, validation and test."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from histoquorum.choices import Part
from histoquorum.errors import InputError
from histoquorum.io.names import name_key, unpadded
from histoquorum.io.tables.table import TABLE_SUFFIXES, column_key, read_table, write_table
from histoquorum.study.listing.finder import stem_of
from histoquorum.study.listing.parts import PART_COLUMNS, part_named
from histoquorum.study.study import Study
from histoquorum.wording import listed

IMAGE_COLUMNS = (
    "image",
    "image_name",
    "filename",
    "file name",
    "image name",
    "file",
    "path",
    "image_id",
    "patch names",
    "item",
)
_NO_SPLIT = "none"

NameFinder = Callable[[str], str | None]  # from a table's cell to the image that it names


@dataclass(frozen=True)
class OwnSplit:
    """The split that the user made."""

    parts: dict[str, Part]  # by name; the other images are unused
    source: str  # in words


def own_split(
    option: str | Path | None, data: Path, marked: Mapping[str, Part | None], find: NameFinder
) -> OwnSplit | None:
    """That of `--split`, or else what the folders or table `data` mark, or a split.csv in it."""
    if option:
        if str(option).casefold() == _NO_SPLIT:
            return None
        return _with_training(_read_parts(Path(option), find), Path(option).name)
    parts = {name: part for name, part in marked.items() if part}
    source = "its own folders" if data.is_dir() else data.name
    try:
        for path in _tables_in(data):
            for name, part in _read_parts(path, find).items():
                if parts.setdefault(name, part) != part:
                    raise InputError(
                        f"{name} is in {parts[name]} by {source}, but {path} says {part}."
                    )
            source = path.name
        return _with_training(parts, source) if parts else None
    except InputError as error:
        raise InputError(
            f"{error} Correct that, give another table with --split FILE, or pass --split "
            f"{_NO_SPLIT} to have the images split afresh."
        ) from None


def split_of(study: Study, option: str | Path | None) -> OwnSplit | None:
    marked = {case.name: case.part for case in study.listing.cases}
    return own_split(option, study.path, marked, case_finder(marked))


def _tables_in(data: Path) -> list[Path]:
    return sorted(
        path
        for path in (data if data.is_dir() else data.parent).glob("[sS][pP][lL][iI][tT]*")
        if path.stem.casefold() in ("split", "splits")
        and path.suffix.lower() in TABLE_SUFFIXES
        and path != data
    )


def _with_training(parts: dict[str, Part], source: str) -> OwnSplit:
    if Part.TRAIN not in parts.values():
        raise InputError(f"The split from {source} puts no image in the train part.")
    return OwnSplit(parts, source)


def case_finder(names: Collection[str]) -> NameFinder:
    numbers = {name: unpadded(name) for name in names if name.isdecimal()}
    counts = Counter(numbers.values())
    known = {number: name for name, number in numbers.items() if counts[number] == 1}
    known |= {name_key(name): name for name in names}

    def find(cell: str) -> str | None:
        folders = stem_of(cell).parts
        forms = [cell, *("_".join(folders[start:]) for start in range(len(folders)))]
        return next((known[key] for key in map(name_key, forms) if key in known), None)

    return find


def read_split(path: Path, names: Collection[str]) -> dict[str, Part]:
    """The part of each listed image. Every row must name one of `names`."""
    return _read_parts(path, case_finder(names))


def _read_parts(path: Path, find: NameFinder) -> dict[str, Part]:
    table = read_table(path, [], one_of=IMAGE_COLUMNS)
    image, column = (
        next((name for name in names if name in map(column_key, table.headers)), "")
        for names in (IMAGE_COLUMNS, PART_COLUMNS)
    )
    if not column:
        raise InputError(f"{path} needs a column named part, with train, validation or test.")
    if not table.rows:
        raise InputError(f"{path} lists no image. Add a row for each one.")
    parts: dict[str, Part] = {}
    unknown = []
    for line, row in zip(table.lines, table.rows, strict=True):
        part = Part.UNUSED if row[column].casefold() == Part.UNUSED else part_named(row[column])
        if part is None:
            raise InputError(
                f"{path}, row {line}: the part is {row[column]!r}; "
                "use train, validation, test or unused."
            )
        if (name := find(row[image])) is None:
            unknown.append(row[image])
        elif parts.setdefault(name, part) != part:
            raise InputError(
                f"{path}, row {line} puts {name} in {part}, but also in {parts[name]}."
            )
    if unknown:
        raise InputError(f"{path} lists images that the study lacks: {listed(unknown, 20)}.")
    return parts


def write_split(path: Path, parts: Mapping[str, str]) -> None:
    write_table(path, ["image", "part"], ({"image": n, "part": p} for n, p in parts.items()))
