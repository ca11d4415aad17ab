"""Whether a graph will do, or torch is needed for a GPU. Torch takes seconds to import."""

import ctypes
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from histoquorum.errors import needs_extra


def wants_torch(device: str | None) -> bool:
    """For the named device, or else for a GPU if there is one and torch is installed."""
    if device and device != "cpu":
        require_torch(f"for --device {device}")
        return True
    return not device and _has_torch() and _has_gpu()


def require_torch(why: str) -> None:
    if not _has_torch():
        raise needs_extra("Networks need", "deep", ImportError(why))


def _has_torch() -> bool:
    return all(map(find_spec, ("torch", "timm")))


def _has_gpu() -> bool:
    """Torch is asked only where NVIDIA's or AMD's driver is installed."""
    driver = Path("/dev/kfd").exists()
    with suppress(OSError):
        driver = bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    if not driver:
        return False
    import torch

    return torch.cuda.is_available()
