"""Per-item work on all cores or on a cluster, with progress."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed

from histoquorum.errors import InputError
from histoquorum.lookahead import on_threads
from histoquorum.runs.cluster import current_cluster
from histoquorum.runs.options import Progress

T = TypeVar("T")
R = TypeVar("R")


# Each worker holds one image's data, so a large machine does not use every core unasked.
_DEFAULT_WORKERS = 8
_ITEMS_AHEAD = 16  # for each thread, so that one slow item leaves none idle
# Sending a batch costs as much as a small image. joblib's own sizes start at 1, and stay there on
# a busy machine. Each process gets many batches, so that all end at about the same time.
_BATCHES, _MOST_IN_A_BATCH = 24, 64


def worker_count(workers: int | None) -> int:
    return workers or min(cpu_count(), _DEFAULT_WORKERS)


@dataclass(frozen=True)
class Pool:
    """How a command spreads its work, and whom it tells of the progress."""

    workers: int | None = None
    progress: Progress | None = None
    # Processes take about a second to start, so they pay only for long jobs that hold the GIL.
    processes: bool = False

    def report(self, stage: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(stage, done, total)

    def map(self, function: Callable[[T], R], items: Sequence[T], stage: str) -> Iterator[R]:
        """Yield `function(item)` in the order of `items`.

        Inside a `cluster` block the items go to its workers, so `function` must be safe to repeat,
        and may act only through its result and through files.
        """
        self.report(stage, 0, len(items))
        count = worker_count(self.workers)
        if cluster := current_cluster():
            results = cluster.map(function, items)
        elif self.processes or count == 1:
            pool = Parallel(
                n_jobs=count,
                prefer="processes",
                return_as="generator",
                max_nbytes=None,
                batch_size=max(1, min(len(items) // (_BATCHES * count), _MOST_IN_A_BATCH)),
            )
            results = pool(delayed(function)(item) for item in items)
        else:
            results = on_threads(function, items, threads=count, ahead=_ITEMS_AHEAD * count)
        try:
            for done, result in enumerate(results, start=1):
                self.report(stage, done, len(items))
                yield result
        except BrokenExecutor:
            raise InputError(
                "A worker process was killed, most likely for lack of memory. Try fewer --workers."
            ) from None
