"""Running an ONNX graph on the CPU, with OpenVINO and without torch."""

import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from joblib import cpu_count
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
        # It fills its tables of NumPy's types on first use. Two threads that get there together
        # wait for each other for ever, as one holds the table's lock and the other Python's.
        _ = openvino.Tensor(np.zeros(1, np.uint8)).data
    return openvino


@cache
def core() -> Any:
    made = openvino().Core()
    made.set_property({"ENABLE_MMAP": False})  # a model's files may change or go while it runs
    return made


def has_native_bfloat16() -> bool:
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def has_fast_int8() -> bool:
    """On ARM, OpenVINO imitates most integer layers in floating point, which gains nothing."""
    return platform.machine().lower() in ("x86_64", "amd64")


def has_vnni() -> bool:
    """Whether the CPU has instructions for sums of 8-bit products, and OpenVINO may use them."""
    from llvmlite.binding import get_host_cpu_features

    features, barred = get_host_cpu_features(), os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2"
    return not barred and any(features.get(name) for name in ("avx512vnni", "avxvnni"))


def cpu_settings(*, bfloat16: bool, streams: int = 1) -> dict[str, Any]:
    """`streams` is how many batches run at once, each on its share of the cores."""
    return {
        # Always stated, since on ARM the default is float16, which transformers overflow.
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 and has_native_bfloat16() else "f32",
        "NUM_STREAMS": str(streams),
        "INFERENCE_NUM_THREADS": cpu_count(),  # which knows a container's limit
        "ENABLE_CPU_PINNING": False,  # or two runs on one machine would take the same cores
    }


class UnusableGraphError(InputError):
    pass


@contextmanager
def reading_graph() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = " ".join(str(error).split())[-200:]
        raise UnusableGraphError(f"The model's network cannot be run ({reason}).") from None


class CpuNetwork:
    """Maps a NumPy batch to the graph's first output. Several threads may call it at once."""

    def __init__(self, compiled: Any) -> None:
        self.compiled, self._own = compiled, threading.local()

    @classmethod
    def of(cls, graph: bytes, *, float32: bool = True) -> "CpuNetwork":
        """Without `float32`, it computes in bfloat16 on a CPU that has it."""
        with reading_graph():
            return cls.compile(core().read_model(graph), cpu_settings(bfloat16=not float32))

    @classmethod
    def compile(cls, model: Any, settings: dict[str, Any]) -> "CpuNetwork":
        return cls(core().compile_model(model, "CPU", settings))

    def __call__(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        if not hasattr(self._own, "request"):
            self._own.request = self.compiled.create_infer_request()
        return self._own.request.infer([batch])[0]
