"""Tools for pathology researchers whose experts disagree. For research, not diagnosis."""

import gc
from typing import Any

from lazy_loader import attach_stub

from histoquorum._version import __version__ as __version__
from histoquorum.errors import needs_extra

_load, __dir__, __all__ = attach_stub(__name__, __file__)  # __init__.pyi lists the public names
_DEEP_EXTRA = {"onnx", "safetensors", "timm", "torch", "torchvision"}


def __getattr__(name: str) -> Any:
    # Importing torch makes a million objects and no garbage; looking for some takes a second.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _DEEP_EXTRA:
            raise
        raise needs_extra("Networks need", "deep", error) from None
    finally:
        if collecting:
            gc.enable()
