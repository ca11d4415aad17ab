"""Pictures with labels, from class folders or from a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histoquorum.arguments import takes
from histoquorum.choices import Part
from histoquorum.classification.labels import columns
from histoquorum.classification.labels.held_out import groups_in_names
from histoquorum.classification.labels.votes import Votes, asks_for_votes, holds_votes, read_votes
from histoquorum.classification.requests import LabelsRequest, split_names
from histoquorum.consensus.crowds.labels import UNRATED
from histoquorum.errors import InputError
from histoquorum.io.images.pictures import IMAGE_SUFFIXES, list_images
from histoquorum.io.tables.cells import flag, is_missing, usual_spellings
from histoquorum.io.tables.table import TABLE_SUFFIXES, Table, column_key
from histoquorum.study.listing.finder import ImageFinder
from histoquorum.study.listing.groups import Grouping, same_groups, usual_column
from histoquorum.study.listing.parts import PART_COLUMNS, part_folders, part_named
from histoquorum.study.listing.table import parts_of
from histoquorum.study.ratings.doubts import likely_slips
from histoquorum.study.ratings.layout import names_in
from histoquorum.study.split_table import own_split
from histoquorum.wording import counted, listed

MAX_LABELS = 200
MAX_IMAGES = 500_000
_OTHER_FORMATS = frozenset([".vsi", ".czi", ".dcm", ".jp2", ".jfif", ".heic", ".avif", ".ppm"])
_MOST_SLIPS = 0.01  # of the pictures; if more have several rows, those are several people's


class LabelledPicture(NamedTuple):
    name: str  # as the table gives it, or its path below the class folders
    path: Path
    labels: frozenset[str]
    group: str | None = None
    part: Part | None = None  # of the user's own split; in a split, every picture has one
    item: int = -1  # its number in a table of ratings


@dataclass(frozen=True)
class LabelledImages:
    source: Path
    root: Path  # the folder in or below which the pictures are
    examples: list[LabelledPicture]
    labels: list[str]
    exclusive: bool  # every picture has exactly one label
    grouped_by: str | None = None
    problems: list[str] = field(default_factory=list)  # rows and files that cannot be used
    notes: list[str] = field(default_factory=list)  # how the input was read
    split_by: str | None = None  # where the user's own split is from
    votes: Votes | None = None  # whose labels are `labels`, if the table is one of ratings

    @property
    def codes(self) -> NDArray[np.bool_]:
        """(pictures, labels): which picture has which label."""
        rows = [[label in example.labels for label in self.labels] for example in self.examples]
        return np.array(rows, bool).reshape(-1, len(self.labels))

    @property
    def groups(self) -> NDArray[Any] | None:
        return np.array([example.group for example in self.examples]) if self.grouped_by else None

    @property
    def inputs(self) -> list[Path]:
        """What an output must not overlap."""
        return [self.source, *{example.path.parent for example in self.examples}]


@takes(LabelsRequest)
def read_labels(request: LabelsRequest) -> LabelledImages:
    """Read a folder of class folders, or a CSV or xlsx table. No picture is opened.

    Examples
    --------
    >>> grades = hq.simulate("graded", form="tiles", cores=6) / "grades.csv"
    >>> data = hq.read_labels(grades)
    >>> len(data.examples), data.grouped_by
    (48, 'patient')
    """
    return labels_of(request)


def labels_of(request: LabelsRequest) -> LabelledImages:
    images, group_pattern = request.images, request.group_pattern
    image_column = request.image_column or ",".join(names_in(request.item_column))
    labels = split_names(request.labels) if request.labels else None
    for_tables = images or image_column or labels or asks_for_votes(request)
    if isinstance(request.data, LabelledImages):
        if for_tables or request.group or group_pattern or request.split:
            raise InputError("These labels are already read. Give their options to read_labels.")
        return request.data
    path, grouping = Path(request.data), Grouping(request.group, group_pattern)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        if for_tables or grouping.named_column:
            raise InputError(
                f"{path} is a folder, and --images, --image-column, --labels and --group are for "
                "tables, as are the options of ratings. To group class folders by file name, use "
                "--group-pattern."
            )
        found = _read_folders(path)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        root = Path(images) if images else path.parent
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Give --images the folder of the pictures.")
        table, image_key = columns.open_table(path, image_column)
        has_labels = bool(labels or {*map(column_key, table.headers)} & {*columns.LABEL_COLUMNS})
        if asks_for_votes(request) or holds_votes(table, image_key, has_labels=has_labels):
            by_column = Grouping(request.group, None)  # a pattern is applied below
            votes = read_votes(table, image_key, _part_column(table), request, by_column)
            found = _voted_on(votes, path, root)
        else:
            found = _read_table(table, image_key, root, labels, grouping)
    else:
        raise InputError(f"{path} is neither a folder of class folders nor a CSV or xlsx table.")
    for count, limit, what in (
        (len(found.labels), MAX_LABELS, "labels"),
        (len(found.examples), MAX_IMAGES, "pictures"),
    ):
        if count > limit:
            raise InputError(f"{path} has {count:,} {what}; the limit is {limit:,}.")
    found = _with_split(found, request.split)
    if not group_pattern:
        return found
    groups = groups_in_names([example.name for example in found.examples], found.labels, grouping)
    examples = [example._replace(group=groups[example.name]) for example in found.examples]
    return replace(found, examples=examples, grouped_by=f"the pattern {group_pattern}")


def _with_split(data: LabelledImages, option: str | Path | None) -> LabelledImages:
    finder, names = ImageFinder(data.root), {each.path: each.name for each in data.examples}

    def find(cell: str) -> str | None:
        file = finder.find(cell)
        return names.get(file, cell) if file else None  # it may list a picture that has no label

    own = own_split(option, data.source, {each.name: each.part for each in data.examples}, find)
    examples = [
        each._replace(part=own.parts.get(each.name, Part.UNUSED) if own else None)
        for each in data.examples
    ]
    return replace(data, examples=examples, split_by=own.source if own else None)


def other_formats(folder: Path) -> list[str]:
    """A problem for each picture in or below `folder` that `list_images` passes over."""
    return [wrong_format(path) for path in list_images(folder, _OTHER_FORMATS - IMAGE_SUFFIXES)]


def wrong_format(path: Path) -> str:
    return f"{path} is in a format that cannot be classified. Export it as PNG, JPEG or TIFF tiles."


def _read_folders(root: Path) -> LabelledImages:
    examples, problems = [], other_formats(root)
    names = [path.relative_to(root) for path in list_images(root)]
    # The folders of a split hold the class folders, or lie directly in them.
    parts = part_folders(name.parts[:-1][:2] for name in names)
    parts_first, strays = any(len(folder) == 1 for folder in parts), Counter[str]()
    for name in names:
        folders = name.parts[:-1]
        part = parts.get(folders[: 1 if parts_first else 2])
        if parts_first and folders and not part:
            strays[folders[0]] += 1
        elif label := frozenset(folders[1:2] if parts_first else folders[:1]):
            examples.append(LabelledPicture(name.as_posix(), root / name, label, part=part))
        else:
            problems.append(f"{root / name} is in no class folder.")
    problems += [
        f"{root / folder}, with {counted(count, 'picture')}, lies beside the folders of a split "
        "but is not named train, validation or test. Move it into one of those, or out of the data."
        for folder, count in strays.items()
    ]
    labels = sorted({label for example in examples for label in example.labels})
    if len(labels) < 2:
        tables = sorted(p for p in root.iterdir() if p.suffix.lower() in {".csv", ".xlsx"})
        raise InputError(
            f"{root} needs a folder of pictures for each of two or more classes; it has: "
            f"{', '.join(labels) or 'none'}. Give the folder that holds the class folders, or a "
            f"table of labels{f' such as {tables[0]}' if tables else ''}."
        )
    return LabelledImages(root, root, examples, labels, exclusive=True, problems=problems)


def _part_column(table: Table) -> list[str]:
    return [c for c in PART_COLUMNS if any(part_named(row.get(c, "")) for row in table.rows)][:1]


def _voted_on(votes: Votes, path: Path, root: Path) -> LabelledImages:
    table, finder, problems = votes.table, ImageFinder(root), []
    labels, examples = [str(label) for label in table.labels], dict[Path, LabelledPicture]()
    for item, (name, label) in enumerate(zip(table.items, votes.consensus.labels, strict=True)):
        try:
            if not (file := finder.find(name)):
                raise InputError(f"there is no picture {name} in {root}.")
            if label == UNRATED:
                raise InputError(f"no rater who votes has rated {name}.")
        except InputError as error:
            problems.append(f"{path}: {error}")
            continue
        if file in examples:
            raise InputError(
                f"In {path}, {examples[file].name} and {name} are both {file}. Write them alike."
            )
        group = table.groups[item] if table.groups else None
        own = frozenset([labels[label]])
        examples[file] = LabelledPicture(name, file, own, group, votes.parts[item], item)
    if not examples:
        raise InputError(f"{problems[0]} If the pictures are elsewhere, pass --images.")
    grouped_by = table.groups.header if table.groups else None
    found = LabelledImages(path, root, list(examples.values()), labels, True, grouped_by, problems)
    return replace(found, notes=votes.notes, votes=votes)


def _read_table(
    table: Table,
    image_key: str,
    root: Path,
    asked: Sequence[str] | None,
    grouping: Grouping,
) -> LabelledImages:
    path, grouped_by = table.path, grouping.column(table, skip=asked or ())
    taken = [column_key(name) for name in (image_key, grouped_by, usual_column(table)) if name]
    parts = parts_of(table, image_key)
    splitting = _part_column(table)
    taken += splitting
    headers, flagged = columns.label_columns(table, asked, taken)
    spellings = {
        header: usual_spellings(row[column_key(header)] for row in table.rows)
        for header in ([] if flagged else headers)
    }
    if grouped_by:
        spellings[grouped_by] = same_groups(row[column_key(grouped_by)] for row in table.rows)
    finder = ImageFinder(root)
    lists = {} if flagged else columns.listed_labels(spellings[headers[0]].values())

    def name_in(row: dict[str, str], header: str) -> str:
        cell = row[column_key(header)]
        if is_missing(cell):
            raise InputError(f"{header} is {repr(cell) if cell else 'empty'}; it needs a name.")
        return spellings[header][cell]

    def has(row: dict[str, str], header: str) -> bool:
        cell = row[column_key(header)]
        if (value := flag(cell)) is None:
            raise InputError(
                f"{header} is {repr(cell) if cell else 'empty'}; it must be 0 or 1. "
                "If that column is not a label, name the ones that are with --labels."
            )
        return value

    def example_in(row: dict[str, str], part: Part | None) -> LabelledPicture:
        if not row[image_key]:
            raise InputError("no picture is named.")
        own = [h for h in headers if has(row, h)] if flagged else [name_in(row, headers[0])]
        own = [label for name in own for label in lists.get(name, [name])]
        member_of = name_in(row, grouped_by) if grouped_by else None
        if not (file := finder.find(row[image_key])):
            raise InputError(f"there is no picture {row[image_key]} in {root}.")
        return LabelledPicture(row[image_key], file, frozenset(own), member_of, part)

    problems, by_file = [], dict[Path, list[tuple[int, LabelledPicture]]]()
    for line, row, part in zip(table.lines, table.rows, parts, strict=True):
        try:
            example = example_in(row, part)
            by_file.setdefault(example.path, []).append((line, example))
        except InputError as error:
            problems.append(f"{path}, row {line}: {error}")
    if not by_file:
        cause = (
            f"\n  {problems[0]}\nIf the pictures are elsewhere, pass --images." if problems else ""
        )
        raise InputError(f"{path} has no usable row.{cause}")

    _refuse_ratings(path, [[each for _, each in rows] for rows in by_file.values()])
    examples, notes = [], []
    for (line, example), *repeats in by_file.values():
        if others := [at for at, other in repeats if other[2:] != example[2:]]:
            problems.append(
                f"{path}, rows {line} and {others[0]} give {example.name} different labels, "
                "groups or parts. For several labels a picture, use a 0/1 column for each."
            )
        else:
            examples.append(example)
            notes += [f"Row {at} repeats row {line} and counts once." for at, _ in repeats]
    for header, spelling in spellings.items():
        if others_read := [f"{a!r} is read as {b!r}" for a, b in spelling.items() if a != b]:
            notes.append(f"In {header}, {listed(others_read, 3)}.")
    if lists:
        notes.append(f"Cells such as {max(lists, key=len)!r} are read as lists of labels.")
    elif odd := [e for example in examples for e in example.labels if ";" in e or "|" in e]:
        notes.append(f"{odd[0]!r} is read as one class. For several labels, use 0/1 columns.")
    used = {image_key, *splitting, *map(column_key, [*headers, *spellings])}
    if unused := [header for header in table.headers if column_key(header) not in used]:
        notes.append(f"Columns not used: {', '.join(unused)}.")

    labels = headers if flagged else sorted({label for e in examples for label in e.labels})
    if flagged and len(headers) == 1:
        labels = [f"not {headers[0]}", headers[0]]
        examples = [e._replace(labels=e.labels or frozenset(labels[:1])) for e in examples]
    exclusive = all(len(example.labels) == 1 for example in examples)
    return LabelledImages(path, root, examples, labels, exclusive, grouped_by, problems, notes)


def _refuse_ratings(path: Path, rows: list[list[LabelledPicture]]) -> None:
    """Given each picture's rows. Skipping those that disagree would keep only the easy pictures."""
    repeated = [own for own in rows if len(own) > 1]
    disputed = sum(len({each.labels for each in own}) > 1 for own in repeated)
    if disputed and len(repeated) > max(1, _MOST_SLIPS * len(rows)):
        raise InputError(
            f"{path} has rows that disagree on the labels of {counted(disputed, 'picture')}. If "
            "they are by several raters, add a column named rater that says whose each is. "
            "For several labels a picture, use one row with a 0/1 column for each."
        )


def list_skipped(problems: Sequence[str]) -> list[str]:
    return [f"Skipped: {problem}" for problem in problems]


def describe_data(data: LabelledImages) -> list[str]:
    """How the input was read, so that a misreading cannot pass unseen."""
    counts = data.codes.sum(axis=0)
    kind = "one class each" if data.exclusive else "any number of labels each"
    sizes_of_labels = ", ".join(
        f"{label} ({count:,})" for label, count in zip(data.labels, counts, strict=True)
    )
    groups = {example.group for example in data.examples}
    parts = Counter(example.part for example in data.examples)
    sizes = ", ".join(f"{parts[part]:,} {part}" for part in Part if parts[part])
    return [
        *list_skipped(data.problems),
        f"{len(data.examples):,} pictures, {kind}: {sizes_of_labels}",
        *likely_slips(data.labels, counts, "picture"),
        f"Groups: {len(groups):,}, by {data.grouped_by}."
        if data.grouped_by
        else "No patient or slide groups: accuracy and confidence may be too high for new slides.",
        *([f"Split from {data.split_by}: {sizes}."] if data.split_by else []),
        *data.notes,
    ]
