"""Features of many pictures from an encoder in torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from histoquorum.classification.tuning.network import Describing, on_bytes
from histoquorum.experts.arrays import Floats
from histoquorum.features.devices import SMALLER_ENCODER, BatchLimit, needing_memory
from histoquorum.geometry.tissue import Pixels
from histoquorum.networks.hardware import Hardware


class TorchDescriber:
    """Maps (pictures, side, side, 3) bytes to (pictures, features)."""

    def __init__(self, encoder: Any, turns: int, hardware: Hardware) -> None:
        self.network, self.hardware = Describing(encoder, turns), hardware
        self._limit = BatchLimit(SMALLER_ENCODER)
        with needing_memory(SMALLER_ENCODER):
            self.model = on_bytes(self.network, encoder).to(hardware.device)

    def __call__(self, pictures: Sequence[Pixels] | Pixels) -> Floats:
        batch = torch.from_numpy(np.stack(list(pictures))).to(self.hardware.device)
        with torch.no_grad(), self.hardware.autocast():
            return torch.cat(self._limit.map(self.model.eval(), batch)).float().cpu().numpy()

    def widths(self, side: int) -> list[int]:
        """How many of the features come from each layer."""
        with torch.no_grad():
            blank = torch.zeros(1, 3, side, side, device=self.hardware.device)
            return [layer.shape[1] for layer in self.network.eval().layers(blank)]
