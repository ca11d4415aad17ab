"""Vote tables kept on disk between passes, so that memory does not grow with the study."""

import io
import math
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.run_masks import RunMask
from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import VoteTable

_CACHE_BYTES = 256 * 2**20
_CARRIED_BYTES = 2048  # a table up to this size is no larger than the rest of its image's record
_BUFFER_BYTES = 2**16
_writer = threading.local()

Extent = tuple[str, int, int]  # a file's name, and where in it some bytes start and how many
_NOTHING = "", 0, 0


class Stem(NamedTuple):
    """Where one image's table and runs are stored.

    Each thread adds to a file of its own, since making and deleting files takes longer than
    fusing a small image. Nothing is overwritten, so any step may run twice.
    """

    folder: Path  # not text, since only paths are made absolute for a cluster's workers
    name: str  # of the image, unique in the folder
    table: Extent | bytes = _NOTHING
    runs: Extent = _NOTHING

    @classmethod
    def within(cls, folder: Path, name: object) -> "Stem":
        return cls(folder, str(name))

    def with_name(self, name: str) -> "Stem":
        return Stem(self.folder, name)


def save(stem: Stem, table: VoteTable, runs: Runs | None = None) -> Stem:
    """A stem with this table, and with these runs or else the ones that it had."""
    # With no .npy headers, which take longer to parse than a small image takes to fuse.
    header = np.array([table.n_classes, *table.votes.shape], np.int64)
    arrays: list[NDArray[Any]] = [np.concatenate([header, table.raters, table.counts]), table.votes]
    small = sum(array.nbytes for array in arrays) <= _CARRIED_BYTES
    stored = b"".join(array.tobytes() for array in arrays) if small else _append(stem, arrays)
    if runs is None:
        return stem._replace(table=stored)
    header = np.array([*runs.shape, len(runs.rows)], np.int64)
    arrays = [header, runs.edges.astype(_edge_type(runs.shape)), runs.rows]
    return stem._replace(table=stored, runs=_append(stem, arrays))


def load_table(stem: Stem) -> VoteTable:
    if isinstance(stem.table, bytes):
        data = np.frombuffer(bytearray(stem.table), np.uint8)
    else:
        data = _read(stem.folder, *stem.table)
    n_classes, n_raters, n_rows = data[:24].view(np.int64).tolist()
    numbers = data[24 : 24 + 8 * (n_raters + n_rows)].view(np.int64)
    votes = data[24 + numbers.nbytes :].reshape(n_raters, n_rows)
    # Copied, or whoever keeps the raters would keep the whole table in memory.
    return VoteTable(votes, numbers[n_raters:], n_classes, numbers[:n_raters].copy())


def load_runs(stem: Stem) -> Runs:
    data = _read(stem.folder, *stem.runs)
    height, width, count = data[:24].view(np.int64).tolist()
    edges = data[24 : -4 * count].view(_edge_type((height, width))).astype(np.int64)
    return Runs((height, width), edges, data[-4 * count :].view(np.int32))


def load_map(stem: Stem, position: int) -> RunMask:
    """One map of a table, with its codes numbered from 0 in ascending order."""
    ranks = np.unique(load_table(stem).votes[position], return_inverse=True)[1]
    return RunMask.of_rows(load_runs(stem), ranks)


def count_runs(stem: Stem) -> int:
    return int(_read(stem.folder, *stem.runs[:2], 24).view(np.int64)[2])


def _edge_type(shape: tuple[int, ...]) -> type[np.integer]:
    return np.uint32 if math.prod(shape) < 2**32 else np.int64


def _append(stem: Stem, arrays: list[NDArray[Any]]) -> Extent:
    if not hasattr(_writer, "name"):
        _writer.name = uuid4().hex
    name = f"{_writer.name}-{os.getpid()}.votes"
    with io.BufferedWriter(io.FileIO(f"{stem.folder}/{name}", "ab"), _BUFFER_BYTES) as file:
        start = file.tell()
        return name, start, sum(file.write(np.ascontiguousarray(array).data) for array in arrays)


def _read(folder: Path, name: str, start: int, size: int) -> NDArray[np.uint8]:
    data, done = np.empty(size, np.uint8), 0
    with io.FileIO(f"{folder}/{name}") as file:
        file.seek(start)
        while done < size:  # one call reads at most 2 GB
            if not (count := file.readinto(data.data[done:])):
                raise OSError(f"{file.name} was cut short")
            done += count
    return data


def load_kept(stem: Stem, raters: Sequence[int]) -> VoteTable:
    return load_table(stem).among(raters)


class StoredTables(Sequence[VoteTable]):
    """Tables that are read many times: in memory while they fit, and from disk beyond that."""

    def __init__(self, entries: Sequence[tuple[Stem, Sequence[int]]]) -> None:
        self._entries = entries
        self._cache: dict[int, VoteTable] = {}
        self._room = _CACHE_BYTES

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> VoteTable: ...
    @overload
    def __getitem__(self, index: slice) -> list[VoteTable]: ...
    def __getitem__(self, index: int | slice) -> VoteTable | list[VoteTable]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if index in self._cache:
            return self._cache[index]
        table = load_kept(*self._entries[index])
        if (size := table.votes.nbytes + table.counts.nbytes) <= self._room:
            self._cache[index] = table
            self._room -= size
        return table
