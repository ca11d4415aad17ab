"""Features kept on disk by the content of their picture, so that none is computed twice."""

import io
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.caches import CACHE_VARIABLE, cache_folder
from histoquorum.errors import InputError

# Raise this when the layout, the reading of pictures, a feature or the restaining changes.
CACHE_VERSION = 3
_COLUMNS = "key PRIMARY KEY, arrays, checksum"

Arrays = Sequence[NDArray[Any]]


class FeatureCache:
    """Lists of arrays by key. Safe to share between runs on one machine."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, key: str) -> Arrays | None:
        """None also for a damaged entry, which is then computed again."""
        query = "SELECT arrays, checksum FROM features WHERE key = ?"
        row = self._connection.execute(query, (key,)).fetchone()
        if row is None or not isinstance(row[0], bytes) or row[1] != _checksum(key, row[0]):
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
            rows.append((key, buffer.getvalue(), _checksum(key, buffer.getvalue())))
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)


def _checksum(key: str, arrays: bytes) -> int:
    return zlib.crc32(arrays, zlib.crc32(key.encode()))


@contextmanager
def open_cache(*, enabled: bool = True) -> Iterator[FeatureCache | None]:
    """The cache in $HISTOQUORUM_CACHE, or else in the user's cache folder if they have one."""
    chosen, folder = os.environ.get(CACHE_VARIABLE), cache_folder()
    if enabled:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    if not enabled or not (chosen or os.access(folder, os.W_OK)):
        yield None
        return
    path = folder / f"features-{CACHE_VERSION}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=120)) as connection:
            connection.execute("PRAGMA synchronous = OFF")  # it can all be computed again
            connection.execute(
                "CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, arrays, checksum)"
            )
            yield FeatureCache(connection)
    except sqlite3.Error as error:
        raise InputError(
            f"The feature cache {path} cannot be used ({error}). Delete it, set "
            "HISTOQUORUM_CACHE to another folder, or pass --no-cache."
        ) from None
