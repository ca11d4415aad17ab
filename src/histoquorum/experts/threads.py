"""Experts are independent, so each gets a thread and the linear algebra inside stays serial."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

Mapper = Callable[..., Iterator[Any]]

_MAX_THREADS = 16  # each holds a few matrices of max_inducing²


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def thread_map(n_jobs: int | None) -> Iterator[Mapper]:
    """A parallel `map`. Results are the same for any number of threads."""
    pool = ThreadPoolExecutor(min(effective_n_jobs(n_jobs), _MAX_THREADS))
    with _libraries().limit(limits=1, user_api="blas"):
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)
