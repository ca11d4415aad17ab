"""Numba's compiler, for every package that has kernels."""

from collections.abc import Callable
from typing import Any

import numba


def compiler(**options: Any) -> Callable[[Any], Any]:
    """A decorator like `numba.njit`, which releases the GIL and caches wherever it can."""
    options |= {"nogil": True, "error_model": "numpy"}

    def decorate(function: Any) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # the installation is read-only, and the user has no cache folder
            return numba.njit(**options)(function)

    return decorate
