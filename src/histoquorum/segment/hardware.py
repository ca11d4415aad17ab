"""The device that networks run on."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from histoquorum.errors import InputError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    reduced: torch.dtype | None  # a 16-bit type, where the hardware computes in it natively

    @classmethod
    def find(cls, device: str | None = None, *, float32: bool = False) -> "Hardware":
        """The named device, or else this process's GPU, or else the CPU."""
        name = device or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            chosen = torch.device(name)
            if chosen.type == "cuda" and chosen.index is None:
                chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.empty(1, device=chosen)
        except (RuntimeError, AssertionError, ImportError):
            raise InputError(f"The device {name} is not available. Try --device cpu.") from None
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls(chosen, None if float32 else torch.bfloat16 if native else torch.float16)
        native = chosen.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
        return cls(chosen, torch.bfloat16 if native and not float32 else None)

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.reduced, enabled=self.reduced is not None)

    def __str__(self) -> str:
        return f"{self.device} in {str(self.reduced or torch.float32).removeprefix('torch.')}"
