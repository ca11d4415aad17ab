"""Choosing what runs a stored model. Torch takes seconds to import, so it is a last resort."""

import ctypes
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from histoquorum.errors import needs_extra
from histoquorum.inference.runtime import openvino
from histoquorum.networks.prediction.engine import Engine
from histoquorum.segmentation.model_folder import (
    WEIGHTS,
    GraphCard,
    ModelCard,
    check_model,
    stored_graph,
)


def check_device(card: ModelCard, device: str | None) -> None:
    """Fail before any work if the model cannot run there."""
    if _needs_torch(card, device):
        from histoquorum.networks.hardware import Hardware

        Hardware.find(device)
    else:
        openvino()


def open_engine(folder: Path, device: str | None, *, float32: bool) -> Engine:
    card, digest = check_model(folder)
    if not _needs_torch(card, device) and card.graph:
        openvino()  # says which extra is missing
        from histoquorum.networks.prediction.cpu_engine import CpuEngine

        graph = GraphCard(card.graph.sha256, None, bfloat16=False) if float32 else card.graph
        return CpuEngine(stored_graph(folder, graph, digest))
    from histoquorum.networks.hardware import Hardware
    from histoquorum.networks.prediction.torch_engine import TorchEngine
    from histoquorum.networks.storage import restore_network

    model = restore_network(card.architecture, card.normalisation, (folder / WEIGHTS).read_bytes())
    return TorchEngine(model, Hardware.find(device, float32=float32))


def _needs_torch(card: ModelCard, device: str | None) -> bool:
    """Raises if it does, and torch is not installed."""
    installed = all(map(find_spec, ("torch", "timm")))
    if card.graph and (device == "cpu" or (not device and not (installed and _has_gpu()))):
        return False
    if not installed:
        why = f"for --device {device}"
        if not card.graph:
            why = "for a model with no ONNX graph, which `histoquorum upgrade` can add"
        raise needs_extra("Networks need", "deep", ImportError(why))
    return True


def _has_gpu() -> bool:
    """Torch is asked only where NVIDIA's or AMD's driver is installed."""
    driver = Path("/dev/kfd").exists()
    with suppress(OSError):
        driver = bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    if not driver:
        return False
    import torch

    return torch.cuda.is_available()
