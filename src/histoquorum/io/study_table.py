"""Studies listed in a table with the columns image, rater and mask."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from histoquorum.errors import InputError
from histoquorum.io.images import IMAGE_SUFFIXES, list_images
from histoquorum.io.pairing import name_key, unique_names
from histoquorum.io.study import Case, Study
from histoquorum.io.tables import column_key, read_table

_GROUP_COLUMNS = ("group", "patient", "slide")


class _Finder:
    """Finds files as Windows does: whatever the letter case, and with either kind of slash."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def find(self, base: Path, cell: str) -> Path | None:
        path = base
        for part in _path_of(cell).parts:
            if (path / part).exists():
                path /= part
            elif match := self._listing(path).get(name_key(part)):
                path = match
            else:
                return None
        return path if path.is_file() else None

    def _listing(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listings:
            paths = sorted(folder.iterdir()) if folder.is_dir() else []
            self._listings[folder] = {name_key(path.name): path for path in paths}
        return self._listings[folder]


def read_table_study(path: Path, images: Path | None, group: str | None) -> Study:
    """Paths are relative to the table. An image may also be a name, looked up in `images`."""
    table = read_table(path, required=["image", "rater", "mask", *([group] if group else [])])
    columns = {column_key(header) for header in table.headers}
    column = column_key(group) if group else next((c for c in _GROUP_COLUMNS if c in columns), "")
    finder = _Finder()
    by_stem = defaultdict(list)
    for picture in list_images(images) if images else []:
        by_stem[name_key(picture.stem)].append(picture)

    def find_image(cell: str) -> Path | None:
        found = (finder.find(images, cell) if images else None) or finder.find(path.parent, cell)
        named = by_stem[name_key(stem_of(cell).name)]
        return found or (named[0] if len(named) == 1 else None)

    stems: dict[str, PurePosixPath] = {}
    files: dict[str, Path | None] = {}
    masks: dict[str, dict[str, Path]] = defaultdict(dict)
    groups: dict[str, str] = {}
    raters: dict[str, str] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        where = f"{path}, row {line}"
        if not row["image"] or (row["mask"] and not row["rater"]):
            raise InputError(f"{where} has no {'rater' if row['image'] else 'image'}. Fill it in.")
        file = find_image(row["image"])
        key = str(file.resolve()) if file else name_key(str(stem_of(row["image"])))
        stems.setdefault(key, stem_of(row["image"]))
        files[key] = file
        if (value := row.get(column)) and groups.setdefault(key, value) != value:
            raise InputError(f"{where} puts {row['image']} in {value}, not {groups[key]} as above.")
        if row["mask"]:
            rater = raters.setdefault(name_key(row["rater"]), row["rater"])
            # A missing mask is reported later, together with every other unusable file.
            mask = finder.find(path.parent, row["mask"]) or path.parent / _path_of(row["mask"])
            if masks[key].setdefault(rater, mask) != mask:
                raise InputError(
                    f"{where} gives {rater} a second mask for {row['image']}. "
                    "Remove one, or give it its own rater name."
                )
    if not masks:
        raise InputError(f"{path} lists no masks.")

    names = unique_names(path, stems)
    cases = [Case(names[key], files[key], masks[key], groups.get(key)) for key in stems]
    listed = [file for case in cases for file in (case.image, *case.masks.values()) if file]
    inputs = [path, *([images] if images else []), *listed]
    return Study(path, sorted(cases, key=lambda case: name_key(case.name)), inputs)


def _path_of(cell: str) -> PurePosixPath:
    return PurePosixPath(cell.replace("\\", "/").replace("\x00", ""))


def stem_of(cell: str) -> PurePosixPath:
    path = _path_of(cell)
    return path.with_suffix("") if path.suffix.lower() in IMAGE_SUFFIXES else path
