"""The decisions file that `review` keeps. It alone is the truth: every change reads it anew."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from filelock import FileLock

from histoquorum.errors import InputError
from histoquorum.report.viewer.index import RunIndex
from histoquorum.study.decisions import DEFAULT_NAME, Verdict, read_decisions, write_decisions

Rows = list[dict[str, str]]
_LOCK_SECONDS = 10


class ConflictError(InputError):
    """A change that rests on something that no longer holds."""


@dataclass(frozen=True)
class Change:
    """From the verdicts on one image that a page showed, to the rows that it should have."""

    image: str
    mark: str
    before: dict[str, str]  # by rater
    after: dict[str, dict[str, str]]

    @classmethod
    def from_json(cls, content: Any) -> "Change":
        try:
            before, after = ({row["rater"]: row for row in content[k]} for k in ("before", "after"))
            cells = [content["image"], content["mark"], *before]
            cells += [cell for row in after.values() for cell in row.values()]
            verdicts = [row["decision"] for row in after.values()]
            sound = all(isinstance(cell, str) for cell in cells) and set(verdicts) <= set(Verdict)
            if sound and verdicts.count(Verdict.PICK) < 2:
                shown = {rater: row["decision"] for rater, row in before.items()}
                return cls(content["image"], content["mark"], shown, after)
        except (KeyError, TypeError, AttributeError):
            pass
        raise InputError("This is no decision.")


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path, self._turn = path, Lock()
        self._read: tuple[object, Rows] = None, []

    @classmethod
    def open(cls, folder: Path, index: RunIndex, given: Path | None) -> "Ledger":
        """Refuses a file that cannot be used, before anyone has decided anything."""
        path = (given or folder / DEFAULT_NAME).resolve()
        if path.suffix.lower() != ".csv" or not path.parent.is_dir():
            raise InputError(f"Give --decisions a .csv file in a folder that exists, not {path}.")
        ledger = cls(path)
        rows = ledger.rows(index)
        if not path.exists():
            if rows:  # or a rerun with another table would take them off an open page
                with suppress(PermissionError):  # a folder that is read-only can still be viewed
                    write_decisions(path, rows)
            return ledger
        if given:
            return ledger
        known = {checksum for case in index.cases for checksum in case.checksums.values()}
        fits = [row["checksum"] in known for row in rows if row.get("checksum")]
        if fits and not any(fits) and rows != index.applied:
            raise InputError(
                f"The decisions in {path} were made on other masks, perhaps of another study. Move "
                f"the file away or, to use them all the same, pass --decisions {path}."
            )
        older = path.stat().st_mtime_ns < (folder / "report.html").stat().st_mtime_ns
        if index.table not in (None, str(path)) and older and rows != index.applied:
            raise InputError(
                f"This run was made with {index.table}, but {path} holds other decisions. Say "
                "with --decisions which file to go on with."
            )
        return ledger

    def rows(self, index: RunIndex) -> Rows:
        """Until the file exists, the decisions are those that the run was made with."""
        if not self.path.exists():
            return index.applied
        state, (known, rows) = self.path.stat(), self._read
        if (version := (index.run, state.st_ino, state.st_mtime_ns, state.st_size)) != known:
            rows = [each.row for each in read_decisions(self.path, index.raters or {})]
            self._read = version, rows
        return rows

    def apply(self, index: RunIndex, change: Change) -> Rows:
        """Write the change, or else raise. Another tab's work on other raters' maps stays."""
        # An image with all its maps excluded is no case, and goes by its name alone.
        image = change.image
        mark = next((case.mark for case in index.cases if case.name == image), image)
        if mark != change.mark or change.after.keys() - (index.raters or {}).get(image, []):
            raise ConflictError(f"The masks of {image} have changed. Reload the page.")
        # The file's lock keeps out a second server. The system frees it when a process is killed.
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), _LOCK_SECONDS)
        with self._turn, lock:
            self._read = None, []
            rows = self.rows(index)
            own = _merged({row["rater"]: row for row in rows if row["image"] == image}, change)
            others = [row for row in rows if row["image"] != image]
            write_decisions(self.path, others + own)
            return self.rows(index)


def _merged(held: dict[str, dict[str, str]], change: Change) -> Rows:
    now, wanted = _verdicts(held), _verdicts(change.after)
    clash = False
    for rater in change.before.keys() | wanted.keys():
        if wanted.get(rater) in (change.before.get(rater), now.get(rater)):
            continue
        clash |= now.get(rater) != change.before.get(rater)
        held.pop(rater, None)
        if row := change.after.get(rater):
            held[rater] = row | {"image": change.image}
    if clash or list(_verdicts(held).values()).count(Verdict.PICK) > 1:
        raise ConflictError(
            f"{change.image} was decided otherwise meanwhile, in another tab or in the file. That "
            "decision stands, and is shown now. Decide again to replace it."
        )
    return list(held.values())


def _verdicts(rows: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    return {rater: row["decision"] for rater, row in rows.items()}
