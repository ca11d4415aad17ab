"""Output folders and files: never over the inputs, and never half written without saying so."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from histoquorum._version import __version__
from histoquorum.errors import InputError
from histoquorum.io.links import refuse_loop
from histoquorum.io.tables.table import TABLE_SUFFIXES
from histoquorum.runs.edits import CLASSES, edited, refuse_edited, stamp_all
from histoquorum.runs.swapping import swap_files

FORMAT_VERSION = 2  # added `stamps`
_RECORD = "run.json"
_WORK = ".histoquorum-partial"
_LOCK = ".histoquorum-lock"
_MAX_RECORD_BYTES = 2**30
# A user's own version of these is as true a record of the run as the one that it would write.
_EDITABLE = {CLASSES, "split.csv"}


@dataclass
class Stage:
    """Where a command writes. The files in `path` move to `out` only if the command succeeds."""

    out: Path
    path: Path
    scratch: Path  # for temporary files; never published
    record: dict[str, Any] = field(default_factory=dict)  # goes into run.json
    earlier: dict[str, Any] = field(default_factory=dict)  # the last run's run.json
    kept: set[str] = field(default_factory=set)  # that run's outputs that this one leaves in place

    @property
    def finished(self) -> dict[str, Any]:
        """The last run's record, unless it was killed while its files were being moved in."""
        return self.earlier if self.earlier.get("complete") is True else {}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        json.dump(content, file, indent=2, ensure_ascii=False, allow_nan=False, default=str)
        file.write("\n")


def without_nan(value: Any) -> Any:
    """JSON has no NaN: an undefined score is null."""
    if isinstance(value, dict):
        return {key: without_nan(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_nan(each) for each in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def digest_of(content: Any) -> str:
    """A fingerprint of settings and other plain values."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_overlap(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is, holds or lies inside any of the input files and folders."""
    refuse_loop(out)
    target = out.resolve()
    for path in inputs:
        source = Path(os.path.realpath(path))  # which leaves a loop for its reader to name
        if target.is_relative_to(source) or source.is_relative_to(target):
            raise InputError(
                f"The output {out} overlaps the input {path}. "
                "Give --out a place outside the inputs."
            )


@contextmanager
def output_folder(
    out: Path,
    *,
    command: str,
    inputs: Iterable[Path],
    supersedes: Iterable[str] = (),
    resumable: bool = False,
    adds: bool = False,
) -> Iterator[Stage]:
    """Stage a command's files, then move them into `out` and write run.json last.

    The files of an earlier run of `command`, or of one it `supersedes`, are replaced. The run is
    refused if it would replace one that was changed since, or any other file. A table among the
    inputs may lie in the folder, and stays as it is.
    A `resumable` command finds its stage as a failed or killed run left it. One that `adds` to
    earlier results keeps most of them, so changed files are looked for only at its end.
    """
    refuse_loop(out)
    inputs, place = list(inputs), out.resolve()
    tables = {
        p for p in inputs if p.suffix.lower() in TABLE_SUFFIXES and p.resolve().parent == place
    }
    refuse_overlap(out, (path for path in inputs if path not in tables))
    used = {path.resolve().name for path in tables}
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    with _locked(out / _LOCK, out):
        home = out / _WORK / command
        try:
            earlier = _earlier_record(out, {command, *supersedes})
            outputs, stamps = earlier.get("outputs", set()), earlier.get("stamps", {})
            if clash := used & outputs - _EDITABLE:
                refuse_overlap(out, [out / min(clash)])
            if not adds:
                refuse_edited(out / _RECORD, outputs - used, stamps)
            if not resumable:
                shutil.rmtree(home, ignore_errors=True)  # left by a killed run
            home.mkdir(parents=True, exist_ok=True)
            # A new name, because a killed run's workers may still be writing to the old one.
            work = home if resumable else home / uuid4().hex[:8]
            stage = Stage(out, work / "files", work / "scratch")
            stage.earlier = earlier
            stage.path.mkdir(parents=True, exist_ok=True)
            stage.scratch.mkdir(exist_ok=True)
            yield stage
            for name in used & _EDITABLE:
                (stage.path / name).unlink(missing_ok=True)
            stage.kept |= used & outputs
            _publish(stage, command, outputs, stamps)
            resumable = False
        finally:
            if not resumable or not any(path.is_file() for path in home.rglob("*")):
                shutil.rmtree(home, ignore_errors=True)
            with suppress(OSError):
                home.parent.rmdir()


@contextmanager
def output_file(out: Path) -> Iterator[Path]:
    """A draft to write, which replaces `out` only if the block succeeds."""
    draft = out.with_name(f".{out.name}{_WORK}")
    with _locked(out.with_name(f".{out.name}{_LOCK}"), out):
        try:
            yield draft
            draft.replace(out)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _locked(path: Path, out: Path) -> Iterator[None]:
    """Hold the lock at `path`. The system frees it when a process is killed."""
    created = not path.parent.exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another run is writing to {out}. Wait for it, or give another --out."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()
        if created:
            with suppress(OSError):
                path.parent.rmdir()  # succeeds only if nothing was published


def _earlier_record(out: Path, commands: set[str]) -> dict[str, Any]:
    path = out / _RECORD
    if not path.exists():
        return {}
    try:
        if path.stat().st_size > _MAX_RECORD_BYTES:
            raise ValueError
        record = json.loads(path.read_bytes())
        version, command = int(record["format_version"]), str(record["command"])
        inside = (name for name in record["outputs"] if _stays_inside(out, name))
        names = {name for name in inside if (out / name).is_file()} - {_RECORD}
        stamps = {name: str(each) for name, each in dict(record.get("stamps", {})).items()}
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError, OSError):
        raise InputError(
            f"{path} is damaged or is not histoquorum's. Move it away, or give another --out."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{out} was written by a newer histoquorum. Give another --out.")
    if command not in commands:
        raise InputError(f"{out} holds the results of `{command[:40]}`. Give another --out.")
    return record | {"outputs": names, "stamps": stamps}


def _stays_inside(out: Path, name: str) -> bool:
    plain = not Path(name).is_absolute() and ".." not in Path(name).parts
    return plain and (out / name).resolve().is_relative_to(out.resolve())


def _files_in(folder: Path | str, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_in(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                yield prefix + entry.name


def _publish(stage: Stage, command: str, earlier: set[str], stamps: dict[str, str]) -> None:
    out, names = stage.out, set(_files_in(stage.path))
    # Nothing can stand in the way within a folder that is not there yet.
    present = {top for top in {n.partition("/")[0] for n in names} if os.path.lexists(out / top)}
    exposed = [name for name in names if name.partition("/")[0] in present]
    taken = {name for name in exposed if name not in earlier and (out / name).exists()}
    taken |= {name for name in exposed if (out / name).is_dir() or not _stays_inside(out, name)}
    if taken:
        raise InputError(
            f"{out / min(taken)} exists and was not written by histoquorum. "
            "Move it away, or give another --out."
        )

    old, fresh = earlier - (stage.kept - names), stamp_all(stage.path, names)
    refuse_edited(out / _RECORD, old, stamps)  # the user may have been at work during the run
    # Files of format version 1 get a stamp now. A changed one gets none that fits.
    unstamped = earlier - stamps.keys()
    before = (
        stamps | stamp_all(out, unstamped) | dict.fromkeys(edited(out / _RECORD, unstamped, {}), "")
    )

    def record(outputs: set[str], known: dict[str, str], *, complete: bool) -> Path:
        header = {"format_version": FORMAT_VERSION, "package_version": __version__}
        state = {"command": command, "complete": complete}
        files = {
            "outputs": sorted(outputs),
            "stamps": {n: known[n] for n in sorted(outputs & known.keys())},
        }
        draft = stage.scratch / f"{complete}-{_RECORD}"
        write_json(draft, header | state | stage.record | files)
        return draft

    # Everything is written before anything moves, so that a full disk changes nothing.
    either = before | {name: f"{own} {before.get(name, '')}" for name, own in fresh.items()}
    unfinished = record(names | earlier, either, complete=False)
    finished = record(names | stage.kept, before | fresh, complete=True)
    swap_files(
        out,
        old=old,
        new=names,
        staged=stage.path,
        record=(_RECORD, unfinished, finished),
        aside=stage.scratch / "replaced",
    )
