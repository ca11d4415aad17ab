"""Choosing what runs a stored model. Torch takes seconds to import, so it is a last resort."""

from pathlib import Path

from histoquorum.inference.placement import require_torch, wants_torch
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
    if not card.graph:
        require_torch("for a model with no ONNX graph, which `histoquorum upgrade` can add")
    return not card.graph or wants_torch(device)
