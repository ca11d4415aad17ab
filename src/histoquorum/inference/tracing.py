"""From a torch module to an ONNX graph."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

OPSET = 17
INPUT, OUTPUT = "pixels", "output"


def to_onnx(module: nn.Module, example: Tensor, free: Mapping[int, str] | None = None) -> bytes:
    """The graph of a module with one input and one output, which is left in evaluation mode.

    Parameters
    ----------
    module
        In float32, on the device of `example`. Its weights keep their names and values.
    example
        An input.
    free
        A name for each axis of the input that may vary; by default only the first, the batch.
    """
    file = io.BytesIO()
    # Tracing takes a tenth of the time of torch.export. It warns that it is the older way, and
    # of every assertion about a shape.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _PortableResampling():
        torch.onnx.export(
            module.eval(),
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            do_constant_folding=False,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: dict(free or {0: "batch"})},
        )
    return file.getvalue()


class _PortableResampling(TorchFunctionMode):
    """Writes as two matrix products the resamplings that ONNX lacks for sizes that vary."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.interpolate and kwargs.get("antialias"):
            weights = _cubic if kwargs["mode"] == "bicubic" else _linear
            return _resampled(args[0], kwargs["size"], weights)
        if func is functional.adaptive_avg_pool2d and args[1] not in (1, (1, 1)):
            size = (args[1],) * 2 if isinstance(args[1], int) else args[1]
            return _resampled(args[0], size, _bins)
        return func(*args, **kwargs)


def _resampled(maps: Tensor, size: Any, weights: Callable[..., Tensor]) -> Tensor:
    matrices = []
    for old, new in zip(maps.shape[2:], size, strict=True):
        sources, targets = (torch.arange(n, device=maps.device).float() for n in (old, new))
        matrix = weights(sources, targets[:, None], sources[-1] + 1, targets[-1] + 1)
        matrices.append(matrix / matrix.sum(dim=1, keepdim=True))
    return matrices[0] @ maps @ matrices[1].T


def _distances(sources: Tensor, targets: Tensor, old: Tensor, new: Tensor) -> Tensor:
    return (sources + 0.5 - (targets + 0.5) * old / new).abs() / (old / new).clamp(min=1)


def _linear(*axis: Tensor) -> Tensor:
    return (1 - _distances(*axis)).clamp(min=0)


def _cubic(*axis: Tensor) -> Tensor:
    """Keys's kernel with a = −0.5, which torch uses when it antialiases."""
    x = _distances(*axis).clamp(max=2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


def _bins(sources: Tensor, targets: Tensor, old: Tensor, new: Tensor) -> Tensor:
    return (((sources + 1) * new > targets * old) & (sources * new < (targets + 1) * old)).float()
