"""Running a network's ONNX graph on the CPU, without torch."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from safetensors.numpy import load_file

from histoquorum.inference.compiled_cache import compiled_once
from histoquorum.inference.quantising import quantise
from histoquorum.inference.runtime import (
    CpuNetwork,
    core,
    cpu_settings,
    has_fast_int8,
    has_vnni,
    reading_graph,
)
from histoquorum.networks.prediction.engine import StoredGraph

_MOST_STREAMS = 8


class CpuEngine:
    batch_pixels = 2**16  # a tile on each core is faster than a batch on all of them

    def __init__(self, graph: StoredGraph, *, keep: bool = True) -> None:
        """With `keep`, the compiled network goes through the user's cache."""
        ranges = graph.ranges if has_fast_int8() else None

        def read() -> Any:
            model = core().read_model(graph.path)
            if ranges:
                quantise(model, load_file(ranges), convolutions=not has_vnni())
            return model

        self.streams = min(cpu_count(), _MOST_STREAMS)
        settings = cpu_settings(bfloat16=graph.bfloat16, streams=self.streams)
        with reading_graph():
            if keep:
                self._network = compiled_once(f"{graph.digest} {bool(ranges)}", read, settings)
            else:
                self._network = CpuNetwork.compile(read(), settings)
        floats = "bfloat16" if settings["INFERENCE_PRECISION_HINT"] == "bf16" else "float32"
        self.arithmetic = f"int8 and {floats}" if ranges else floats

    def logits(self, tiles: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._network(tiles)

    def array(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return values

    def zeros(self, *shape: int) -> NDArray[np.float32]:
        return np.zeros(shape, np.float32)

    def softmax(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        logits -= logits.max(axis=0)
        np.exp(logits, out=logits)
        logits /= logits.sum(axis=0)
        return logits

    def guarded(self) -> AbstractContextManager[None]:
        return nullcontext()

    def __str__(self) -> str:
        return f"cpu in {self.arithmetic}, by OpenVINO"
