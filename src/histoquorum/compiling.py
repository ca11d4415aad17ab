"""Numba's compiler, for every package that has kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys


class _QuickCache(FunctionCache):
    """Numba's own cache first sets up the whole compiler, which costs each process half a second.

    Code that is already compiled needs only the runtime, unless it hashes text. No kernel does.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def compiler(**options: Any) -> Callable[[Any], Any]:
    """A decorator like `numba.njit`, which releases the GIL and caches wherever it can."""
    options |= {"nogil": True, "error_model": "numpy"}

    def decorate(function: Any) -> Any:
        compiled = numba.njit(**options)(function)
        with suppress(RuntimeError):  # the installation is read-only, and the user has no cache
            compiled._cache = _QuickCache(function)
        return compiled

    return decorate
