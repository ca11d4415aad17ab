"""Putting a run's files in place of an earlier run's: all of them, or none."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path


def swap_files(
    out: Path,
    *,
    old: Iterable[str],
    new: Collection[str],
    staged: Path,
    record: tuple[str, Path, Path],
    aside: Path,
) -> None:
    """Move the files `old` out of `out` to `aside`, and `new` in from `staged`.

    A failure undoes every move.
    `record` names the folder's record, and gives its content during the moves and after them.
    Old files all leave before new ones come, and the report is first out and last in, so even a
    kill leaves neither a mix of two runs nor a report of files that are missing.
    """
    name, unfinished, finished = record
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir()
    had_record = (out / name).exists()
    if had_record:
        shutil.copyfile(out / name, aside / name)
    leaving = [each for each in reversed(_in_order(old)) if (out / each).is_file()]
    moves = [(out / each, aside / each) for each in leaving]
    # A folder that is not there yet moves whole, which spares a move for each image.
    tops = {each: each.partition("/")[0] for each in _in_order(new)}
    absent = {top for top in set(tops.values()) if not os.path.lexists(out / top)}
    coming = (top if top in absent else each for each, top in tops.items())
    moves += [(staged / each, out / each) for each in dict.fromkeys(coming)]
    begun = []
    try:
        unfinished.replace(out / name)
        for source, target in moves:
            begun.append((source, target))
            _move(source, target)
        finished.replace(out / name)
    except BaseException:  # Ctrl-C, or a file that a spreadsheet holds open
        for source, target in reversed(begun):
            if not source.exists():
                _move(target, source)
        if had_record:
            (aside / name).replace(out / name)
        else:
            (out / name).unlink(missing_ok=True)
        raise
    finally:
        holders = map(Path, {each.rpartition("/")[0] for each in (*leaving, *new)} - {""})
        folders = {folder for each in holders for folder in (each, *each.parents[:-1])}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                (out / folder).rmdir()  # succeeds only if it is now empty


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: ("/" not in name, name == "report.html", name))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
