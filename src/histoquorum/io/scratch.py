"""Vote tables kept on disk between passes, so that memory does not grow with the study."""

from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np

from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import VoteTable

_CACHE_BYTES = 256 * 2**20


def save_table(stem: Path, table: VoteTable) -> None:
    with stem.with_suffix(".table").open("wb") as file:
        for array in (table.votes, table.counts, np.array(table.n_classes), table.raters):
            np.save(file, array)


def save_runs(stem: Path, runs: Runs) -> None:
    with stem.with_suffix(".runs").open("wb") as file:
        edges = runs.edges.astype(np.min_scalar_type(runs.edges[-1]))
        for array in (np.array(runs.shape), edges, runs.rows):
            np.save(file, array)


def load_table(stem: Path) -> VoteTable:
    with stem.with_suffix(".table").open("rb") as file:
        votes, counts, n_classes, raters = (np.load(file) for _ in range(4))
    return VoteTable(votes, counts, int(n_classes), raters)


def load_runs(stem: Path) -> Runs:
    with stem.with_suffix(".runs").open("rb") as file:
        shape, edges, rows = (np.load(file) for _ in range(3))
    return Runs(tuple(shape.tolist()), edges.astype(np.int64), rows)


def load_kept(stem: Path, raters: Sequence[int]) -> VoteTable:
    table = load_table(stem)
    return table.keep(np.isin(table.raters, raters))


class StoredTables(Sequence[VoteTable]):
    """Tables that are read many times: in memory while they fit, and from disk beyond that."""

    def __init__(self, entries: Sequence[tuple[Path, Sequence[int]]]) -> None:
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
