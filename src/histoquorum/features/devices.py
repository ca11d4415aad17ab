"""Choosing the device that a network runs on, and its arithmetic."""

import os

import torch

from histoquorum.errors import InputError


def find_device(name: str | None) -> torch.device:
    """The named device, or else this process's CUDA GPU, or else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"The device {name} is not available. Try --device cpu.") from None
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in it natively, which more than doubles the speed."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
