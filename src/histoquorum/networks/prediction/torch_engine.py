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
        # Apple's GPU shares the host's memory, and must not be used by two threads at once.
        self._blending = hardware.device if hardware.is_gpu else torch.device("cpu")
        self._limit, self._turn = BatchLimit(_REMEDY), threading.Lock()

    def logits(self, tiles: NDArray[np.uint8]) -> list[torch.Tensor]:
        def run(part: NDArray[np.uint8]) -> torch.Tensor:
            found = self.model(torch.from_numpy(part).to(self.hardware.device))
            return found.float().to(self._blending)

        with self._turn, torch.no_grad(), self.hardware.autocast():
            return [tile for part in self._limit.map(run, tiles) for tile in part]

    def array(self, values: NDArray[np.float32]) -> torch.Tensor:
        return torch.from_numpy(values).to(self._blending)

    def zeros(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, device=self._blending)

    def softmax(self, logits: Any) -> NDArray[np.float32]:
        return logits.softmax(dim=0).cpu().numpy()

    def guarded(self) -> AbstractContextManager[None]:
        return needing_memory(_REMEDY)

    def __str__(self) -> str:
        return str(self.hardware)
