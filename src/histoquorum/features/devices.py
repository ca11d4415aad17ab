"""Choosing the device that a network runs on, its arithmetic, and how much it takes at once."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from histoquorum.errors import InputError

R = TypeVar("R")

SMALLER_ENCODER, SMALLER_NETWORK = "choose a smaller encoder", "choose a smaller network or crop"


def find_device(name: str | None) -> torch.device:
    """The named device, or else this process's CUDA GPU, or else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        # A GPU that is too old for this torch still gives memory, and fails only when it computes.
        torch.ones(2, device=device).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(
            f"The device {name} is not available ({reason}). Try --device cpu, or install a "
            "build of torch that suits the GPU."
        ) from None
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in it natively, which more than doubles the speed."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class DeviceFullError(InputError):
    pass


@contextmanager
def needing_memory(remedy: str) -> Iterator[None]:
    """Say what to do if the GPU's memory runs out. `remedy` completes "Use --device cpu, or"."""
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error):  # Apple's GPUs have no class of error for it
            raise
        raise DeviceFullError(
            f"The GPU is out of memory. Close other programs that use it, use --device cpu, or "
            f"{remedy}."
        ) from None


class BatchLimit:
    """The most items that a device takes at once. It halves whenever the memory runs out."""

    def __init__(self, remedy: str) -> None:
        self.most, self._remedy = sys.maxsize, remedy

    def run(self, work: Callable[[list[slice]], R], count: int) -> R:
        """Call `work` with parts of `count` items, and again with smaller parts if it must."""
        while True:
            size = min(self.most, count)
            try:
                with needing_memory(self._remedy):
                    return work([slice(start, start + size) for start in range(0, count, size)])
            except DeviceFullError:
                if size == 1:
                    raise
            self.most = (size + 1) // 2

    def map(self, function: Callable[[Any], R], batch: Any) -> list[R]:
        """The results for consecutive parts of an array or a tensor."""
        return self.run(lambda parts: [function(batch[part]) for part in parts], len(batch))
