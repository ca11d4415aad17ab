"""From a torch module to an ONNX graph."""

import io
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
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
    return _trace(module, example, free, with_weights=True)


def to_onnx_beside(
    weights: Path, prefix: str, module: nn.Module, example: Tensor, free: Mapping[int, str]
) -> bytes:
    """As `to_onnx`, but the graph has no weights: it points into a safetensors file beside it.

    The file holds the module's state, under names that lack `prefix`.
    """
    model = onnx.load_from_string(_trace(module, example, free, with_weights=False))
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.tell()
    for each in model.graph.input[1:]:
        stored = header[each.name.removeprefix(prefix)]
        start, stop = stored["data_offsets"]
        tensor = model.graph.initializer.add(
            name=each.name,
            dims=stored["shape"],
            data_type=each.type.tensor_type.elem_type,
            data_location=onnx.TensorProto.EXTERNAL,
        )
        place = {"location": weights.name, "offset": data + start, "length": stop - start}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
    del model.graph.input[1:]
    return bytes(model.SerializeToString())


def _trace(
    module: nn.Module, example: Tensor, free: Mapping[int, str] | None, *, with_weights: bool
) -> bytes:
    file = io.BytesIO()
    # Tracing takes a tenth of the time of torch.export. It warns that it is the older way, and
    # of every assertion about a shape.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _Portable():
        torch.onnx.export(
            module.eval(),
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            export_params=with_weights,
            opset_version=OPSET,
            do_constant_folding=False,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: dict(free or {0: "batch"})},
        )
    return file.getvalue()


class _Portable(TorchFunctionMode):
    """Rewrites what ONNX lacks, or would take many nodes for, when sizes vary."""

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
        if func is functional.scaled_dot_product_attention and _is_plain(args, kwargs):
            queries, keys, values = args
            scores = queries @ keys.transpose(-2, -1) * int(queries.shape[-1]) ** -0.5
            return scores.softmax(dim=-1) @ values
        return func(*args, **kwargs)


def _is_plain(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether attention has no mask, dropout or other option."""
    return len(args) == 3 and not any(torch.is_tensor(each) or each for each in kwargs.values())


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
