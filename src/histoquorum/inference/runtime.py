"""Running an ONNX graph on the CPU, with OpenVINO and without torch."""

import sys
import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.errors import InputError, needs_extra

_CONVERTER = "openvino.tools.ovc"
_IMPORTING = threading.Lock()


@cache
def openvino() -> Any:
    """The library, without its model converter, which reports every import to Intel."""
    with _IMPORTING:
        barred = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
        try:
            import openvino
        except ImportError as error:
            raise needs_extra("Networks need", "predict", error) from None
        finally:
            if barred:
                del sys.modules[_CONVERTER]
    return openvino


@cache
def core() -> Any:
    return openvino().Core()


def has_native_bfloat16() -> bool:
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class CpuNetwork:
    """Maps a NumPy batch to the graph's first output. Several threads may call it at once."""

    def __init__(self, compiled: Any) -> None:
        self.compiled, self._own = compiled, threading.local()

    @classmethod
    def of(cls, graph: bytes, *, float32: bool = True) -> "CpuNetwork":
        """Without `float32`, it computes in bfloat16 on a CPU that has it."""
        reduced = not float32 and has_native_bfloat16()
        # Always stated, since on ARM the default is float16, which transformers overflow.
        settings = {"INFERENCE_PRECISION_HINT": "bf16" if reduced else "f32"}
        try:
            return cls(core().compile_model(core().read_model(graph), "CPU", settings))
        except RuntimeError as error:
            reason = " ".join(str(error).split())[-200:]
            raise InputError(f"The model's network cannot be run ({reason}).") from None

    def __call__(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        if not hasattr(self._own, "request"):
            self._own.request = self.compiled.create_infer_request()
        return self._own.request.infer([batch])[0]
