"""Running a network with torch: on a GPU, or for a model that has no graph."""

import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from histoquorum.features.devices import BatchLimit, needing_memory
from histoquorum.networks.building import NormalisedNetwork
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.prediction.freezing import freeze

_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}
_REMEDY = "give a smaller --tile"


class TorchEngine:
    """Takes over `model`, which it rewrites for speed and which cannot be trained afterwards."""

    streams = 1

    def __init__(self, model: NormalisedNetwork, hardware: Hardware) -> None:
        with needing_memory("use a smaller network"):
            self.model, self.hardware = freeze(model, hardware), hardware
        self.batch_pixels = _BATCH_PIXELS.get(hardware.device.type, 2**20)
        self._limit, self._turn = BatchLimit(_REMEDY), threading.Lock()

    def logits(self, tiles: NDArray[np.uint8]) -> torch.Tensor:
        def run(part: NDArray[np.uint8]) -> torch.Tensor:
            return self.model(torch.from_numpy(part).to(self.hardware.device)).float()

        with self._turn, torch.no_grad(), self.hardware.autocast():
            return self._limit.run(
                lambda parts: torch.cat([run(tiles[part]) for part in parts]), len(tiles)
            )

    def array(self, values: NDArray[np.float32]) -> torch.Tensor:
        return torch.from_numpy(values).to(self.hardware.device)

    def zeros(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, device=self.hardware.device)

    def softmax(self, logits: Any) -> NDArray[np.float32]:
        return logits.softmax(dim=0).cpu().numpy()

    def guarded(self) -> AbstractContextManager[None]:
        return needing_memory(_REMEDY)

    def __str__(self) -> str:
        return str(self.hardware)
