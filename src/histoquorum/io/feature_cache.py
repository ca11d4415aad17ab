"""Features kept on disk by the content of their picture, so that none is computed twice."""

import io
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from histoquorum.errors import InputError

# Raise this when the layout, any feature or the stain augmentation changes.
CACHE_VERSION = 1

Arrays = Sequence[NDArray[Any]]


class FeatureCache:
    """Lists of arrays by key. Safe to share between threads and between runs."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def get(self, key: str) -> Arrays | None:
        with self._lock:
            query = self._connection.execute("SELECT arrays FROM features WHERE key = ?", (key,))
            row = query.fetchone()
        if row is None:
            return None
        source, arrays = io.BytesIO(row[0]), []
        while source.tell() < len(row[0]):
            arrays.append(np.lib.format.read_array(source, allow_pickle=False))
        return arrays

    def put(self, entries: Mapping[str, Arrays]) -> None:
        rows = []
        for key, arrays in entries.items():
            buffer = io.BytesIO()
            for array in arrays:
                np.lib.format.write_array(buffer, array, allow_pickle=False)
            rows.append((key, buffer.getvalue()))
        with self._lock, self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)


@contextmanager
def open_cache(*, enabled: bool = True) -> Iterator[FeatureCache | None]:
    """The cache in $HISTOQUORUM_CACHE, or else in the user's cache folder."""
    if not enabled:
        yield None
        return
    folder = Path(os.environ.get("HISTOQUORUM_CACHE") or user_cache_path("histoquorum"))
    path = folder / f"features-{CACHE_VERSION}.sqlite"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=120, check_same_thread=False)) as connection:
            connection.execute("PRAGMA synchronous = OFF")  # it can all be computed again
            connection.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, arrays)")
            yield FeatureCache(connection)
    except sqlite3.Error as error:
        raise InputError(
            f"The feature cache {path} cannot be used ({error}). Delete it, set "
            "HISTOQUORUM_CACHE to another folder, or pass --no-cache."
        ) from None
