"""A reviewer's decisions: the table that the viewer writes and `--decisions` reads."""

import csv
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path

from histoquorum.errors import InputError
from histoquorum.io.names import name_key, unpadded
from histoquorum.io.tables.table import column_key, read_table, written_cell

FORMAT_VERSION = 2  # added all columns after the third
DEFAULT_NAME = "decisions.csv"  # in the folder that is reviewed
COLUMNS = ["image", "rater", "decision", "reviewer", "time", "checksum", "format_version"]
# A name that a spreadsheet would run as a formula, or turn into a number or a date.
_NOT_PLAIN = (
    r"^([^a-z\u00c0-\uff00]|(true|false)$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[^a-z]*\d)"
)
# For a page on disk, which writes the table itself.
FORM = {"columns": COLUMNS, "version": FORMAT_VERSION, "notPlain": _NOT_PLAIN}
# Such a name gets an apostrophe before it. `read_table` has removed the one before a formula.
_GUARDED = re.compile(r"'+[^'=+\-@]")


class Verdict(StrEnum):
    PICK = "pick"  # the map is the image's mask, whatever the method
    EXCLUDE = "exclude"  # the map casts no vote


@dataclass(frozen=True, order=True)
class Decision:
    image: str
    rater: str
    decision: Verdict
    # The row's other cells, such as who decided, which change no result.
    notes: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def row(self) -> dict[str, str]:
        return {"image": self.image, "rater": self.rater, "decision": self.decision, **self.notes}


def read_decisions(path: Path, masks: Mapping[str, Collection[str]]) -> tuple[Decision, ...]:
    """The table's decisions, sorted and in the study's own spelling of each name.

    `masks` has the raters of each image.
    """
    table = read_table(path, required=["image", "rater", "decision"])
    keys = {column_key(header): header for header in table.headers}
    others = {k: k if k in COLUMNS else h for k, h in keys.items() if k not in COLUMNS[:3]}
    others.pop("format_version", None)
    notes: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    images, raters = _Names("image", masks), _Names("rater", set().union(*masks.values()))
    verdicts: dict[tuple[str, str], tuple[Verdict, int]] = {}
    picks: dict[str, tuple[str, int]] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        try:
            if (version := row.get("format_version") or "1") not in ("1", "2"):
                raise ValueError(
                    f"its format_version is {version!r}, and this histoquorum reads 1 and "
                    f"{FORMAT_VERSION}. Upgrade it"
                )
            image, rater = images.find(row["image"]), raters.find(row["rater"])
            if rater not in masks[image]:
                raise ValueError(f"{rater} has no map of {image}. Correct or remove the row")
            if (word := row["decision"].casefold()) not in list(Verdict):
                raise ValueError(f"the decision is {row['decision']!r}; use pick or exclude")
            verdict, other = verdicts.setdefault((image, rater), (Verdict(word), line))
            if verdict != word:
                raise ValueError(
                    f"{rater}'s map of {image} is both picked and excluded, here and in row "
                    f"{other}. Keep one"
                )
            if verdict is Verdict.PICK:
                picked, other = picks.setdefault(image, (rater, line))
                if picked != rater:
                    raise ValueError(
                        f"{rater} is picked for {image}, but row {other} picks {picked}. Keep one"
                    )
        except ValueError as error:
            raise InputError(f"{path}, row {line}: {error}.") from None
        notes[image, rater] |= {header: row[key] for key, header in others.items() if row[key]}
    return tuple(sorted(Decision(*on, verdict, notes[on]) for on, (verdict, _) in verdicts.items()))


def write_decisions(path: Path, rows: Sequence[Mapping[str, str]]) -> None:
    """Replace the table in one step. It is on the disk when this returns."""

    def cell(column: str, text: str) -> str:
        guarded = column in ("image", "rater") and re.match(_NOT_PLAIN, text, re.IGNORECASE)
        return f"'{text}" if guarded else written_cell(text)

    columns = list(dict.fromkeys([*COLUMNS, *(key for row in rows for key in row)]))
    draft = path.with_name(f".{path.name}.partial")
    # The mark at its start tells Excel that the file is UTF-8.
    with draft.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(written_cell, columns))
        for row in sorted(rows, key=lambda row: (row["image"], row["rater"])):
            cells = {**row, "format_version": str(FORMAT_VERSION)}
            writer.writerow(cell(column, cells.get(column, "")) for column in columns)
        file.flush()
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def by_image(decisions: Iterable[Decision]) -> dict[str, dict[str, Verdict]]:
    """The verdict on each rater's map, for the images that have any."""
    verdicts: dict[str, dict[str, Verdict]] = {}
    for each in decisions:
        verdicts.setdefault(each.image, {})[each.rater] = each.decision
    return verdicts


class _Names:
    """Finds the name that a cell stands for, also after a spreadsheet has turned 007 into 7."""

    def __init__(self, noun: str, names: Iterable[str]) -> None:
        self._noun, self._names = noun, set(names)
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in sorted(self._names):
            self._alike[self._key(name)].append(name)

    def find(self, cell: str) -> str:
        forms = [cell[1:], cell] if _GUARDED.match(cell) else [cell]
        for form in forms:
            if form in self._names:
                return form
            if alike := self._alike.get(self._key(form)):
                if len(alike) > 1:
                    raise ValueError(
                        f"the {self._noun} {form!r} may be {' or '.join(alike)}. Write it in "
                        "full, after an apostrophe if the spreadsheet would change it"
                    )
                return alike[0]
        close = get_close_matches(forms[0], self._names, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise ValueError(
            f"the study has no {self._noun} named {forms[0]!r}. {hint}Correct or remove the row"
        )

    @staticmethod
    def _key(name: str) -> str:
        key = name_key(name)
        return unpadded(key) if key.isdigit() else key
