"""What the tiler asks of whatever runs the network."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class StoredGraph:
    path: Path
    ranges: Path | None  # for int8
    bfloat16: bool  # for the other layers, on a CPU that has it
    digest: str  # of those files and the weights


class Engine(Protocol):
    """Its arrays are NumPy's or torch's, and stay on its device. Threads may share it."""

    batch_pixels: int  # how much to give it at once
    streams: int  # how many batches it works on at once

    def logits(self, tiles: NDArray[np.uint8]) -> Any:
        """From (tiles, height, width, 3) to each tile's (classes, height, width)."""

    def array(self, values: NDArray[np.float32]) -> Any: ...

    def zeros(self, *shape: int) -> Any: ...

    def softmax(self, logits: Any) -> NDArray[np.float32]:
        """Along the first axis. It may overwrite its argument."""

    def guarded(self) -> AbstractContextManager[None]:
        """Around work on its arrays, so that a full device gives a clear error."""
