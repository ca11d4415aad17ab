"""Per-item work on all cores, with progress."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed

from histoquorum.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

# Called as progress(stage, done, total) at the start of a stage and after each item.
Progress = Callable[[str, int, int], None]

# Each worker holds one image's data, so a large machine does not use every core unasked.
_DEFAULT_WORKERS = 8


def worker_count(workers: int | None) -> int:
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    return workers or min(cpu_count(), _DEFAULT_WORKERS)


def map_items(
    function: Callable[[T], R],
    items: Sequence[T],
    *,
    stage: str,
    progress: Progress | None = None,
    workers: int | None = None,
    processes: bool = False,
) -> Iterator[R]:
    """Yield `function(item)` in the order of `items`.

    Processes take about a second to start, so they pay only for long jobs that hold the GIL.
    """
    if progress:
        progress(stage, 0, len(items))
    pool = Parallel(
        n_jobs=worker_count(workers),
        prefer="processes" if processes else "threads",
        return_as="generator",
        max_nbytes=None,
    )
    for done, result in enumerate(pool(delayed(function)(item) for item in items), start=1):
        if progress:
            progress(stage, done, len(items))
        yield result


@dataclass(frozen=True)
class Pool:
    """The settings of `map_items`, for a command with several stages."""

    workers: int | None = None
    progress: Progress | None = None
    processes: bool = False

    def map(self, function: Callable[[T], R], items: Sequence[T], stage: str) -> Iterator[R]:
        return map_items(
            function,
            items,
            stage=stage,
            progress=self.progress,
            workers=self.workers,
            processes=self.processes,
        )
