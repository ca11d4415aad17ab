"""Long loops in fixed pieces on several threads. The pieces never depend on the thread count."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

from histoquorum.compiling import compiler

R = TypeVar("R")

kernel = compiler()

# A chunk's tallies stay in the processor's cache; with a power of two they would collide there.
ROWS_PER_CHUNK = 127 * 64
_CHUNKS_PER_TASK = 4


def over_chunks(
    work: Callable[[int, int], R], size: int, step: int = ROWS_PER_CHUNK
) -> Iterator[R]:
    """`work(start, stop)` of consecutive pieces of `range(size)`, in order."""
    return iter([work(0, size)]) if 0 < size <= step else _over_many(work, size, step)


def _over_many(work: Callable[[int, int], R], size: int, step: int) -> Iterator[R]:
    def task(first: int) -> list[R]:
        last = min(first + step * _CHUNKS_PER_TASK, size)
        return [work(start, min(start + step, size)) for start in range(first, last, step)]

    firsts = range(0, size, step * _CHUNKS_PER_TASK)
    # joblib lowers this count in its worker processes, so the two levels do not compete.
    threads = min(getattr(numba.config, "NUMBA_NUM_THREADS"), len(firsts))  # noqa: B009
    if threads <= 1:
        for first in firsts:
            yield from task(first)
        return
    with ThreadPoolExecutor(threads) as pool:
        for results in pool.map(task, firsts):
            yield from results


def for_chunks(work: Callable[[int, int], object], size: int, step: int = ROWS_PER_CHUNK) -> None:
    """`over_chunks` for work that writes its result in place."""
    for _ in over_chunks(work, size, step):
        pass
