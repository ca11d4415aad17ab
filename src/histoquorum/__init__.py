"""Tools for pathology researchers whose experts disagree. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from histoquorum._version import __version__ as __version__

if TYPE_CHECKING:
    from histoquorum.errors import InputError as InputError

# Names load on first use, so that importing the package and `--help` cost nothing.
_EXPORTS = {
    "InputError": "errors",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'histoquorum' has no attribute {name!r}")
    return getattr(import_module(f"histoquorum.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
