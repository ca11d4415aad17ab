"""Rewriting a graph to multiply 8-bit integers, from the ranges of values that its layers meet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.inference.runtime import core, openvino

Floats = NDArray[np.float32]
# By layer, the least, greatest and mean value of each channel of its input: (3, channels).
Ranges = Mapping[str, Floats]

# Weights take 7 bits. Without VNNI, x86 adds two products in 16 bits, where 2 × 255 × 127 would
# saturate and 2 × 255 × 63 cannot. So what is checked on one CPU holds on the others.
_LARGEST_WEIGHT = 63
_FEWEST_WEIGHTS = 2048  # a smaller layer costs little
_FEWEST_INPUTS = 4  # which leaves out the layer that reads the pixels
_POINTWISE = ("Add", "Divide", "Erf", "Multiply")  # of which ONNX builds a GELU


@dataclass(frozen=True)
class _Layer:
    node: Any
    name: str  # of its weights
    weights: Floats  # (outputs, inputs, ...)
    linear: bool  # or else a convolution


def measure_ranges(model: Any, batches: Sequence[NDArray[Any]]) -> Ranges:
    ops, layers, ends = openvino().opset13, list(_layers(model)), []
    for layer in layers:
        values = layer.node.input_value(0)
        others = np.delete(np.arange(len(values.get_partial_shape())), -1 if layer.linear else 1)
        ends += [
            ops.reduce_min(values, others),
            ops.reduce_max(values, others),
            ops.reduce_mean(values, others),
        ]
    probe = openvino().Model(ends, model.get_parameters())
    compiled = core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    found = list(zip(*(compiled(batch).to_tuple() for batch in batches), strict=True))
    return {
        layer.name: np.stack([np.min(lows, axis=0), np.max(highs, axis=0), np.mean(means, axis=0)])
        for layer, lows, highs, means in zip(layers, *(found[i::3] for i in range(3)), strict=True)
    }


def quantise(model: Any, ranges: Ranges, *, convolutions: bool = False) -> None:
    """Change, in place, each layer that has a range.

    With `convolutions`, a transformer's linear layers become 1×1 convolutions of the same
    arithmetic. Without VNNI, OpenVINO runs those twice as fast as it multiplies integer matrices.
    """
    ops, rounded = openvino().opset13, {}
    planes: dict[Any, Any] = {}
    for layer in [each for each in _layers(model) if each.name in ranges]:
        node, ends, values = layer.node, ranges[layer.name], layer.node.input_value(0)
        if layer.linear:
            # SmoothQuant (Xiao et al. 2023): a few channels of a transformer are far larger than
            # the rest, so the weights take over half of that difference.
            scales = np.sqrt(_largest(ends) / _largest(layer.weights))
            if convolutions and len(values.get_partial_shape()) == 3:
                _convolve(layer, ends, scales, planes)
                continue
            values = _rounded(ops.multiply(values, 1 / scales), ends / scales)
            product = ops.matmul(values, _whole(layer.weights * scales), False, True)
            node.output(0).replace(
                ops.add(product, _lost(layer.weights * scales, ends / scales)).output(0)
            )
        else:
            if values not in rounded:
                rounded[values] = _rounded(values, ends)
            node.set_arguments([rounded[values], _whole(layer.weights)])
            readers = node.output(0).get_target_inputs()
            mended = ops.add(node, _lost(layer.weights, ends).reshape(1, -1, 1, 1))
            for reader in readers:
                reader.replace_source_output(mended.output(0))
    # A residual sum reads the same bytes as the convolution beside it, and fuses with its own.
    for values, stand_in in rounded.items():
        for reader in values.get_target_inputs():
            if reader.get_node().get_type_name() == "Add":
                reader.replace_source_output(stand_in)


def _convolve(layer: _Layer, ends: Floats, scales: Floats, planes: dict[Any, Any]) -> None:
    """`planes` has, for each earlier layer's tokens, the same values as (batch, channels, 1, n)."""
    ops, last, (outputs, inputs) = openvino().opset13, layer.node, layer.weights.shape
    origin, activation = _activation_before(last)
    if origin in planes:  # the widest values of a block then need no transposing
        origin.replace(planes[origin])
        for node in activation:
            node.validate_and_infer_types()
        smooth = ops.multiply(last.input_value(0), 1 / scales[:, None, None])
        whole = _rounded(smooth, ends / scales)
    else:
        whole = _rounded(ops.multiply(last.input_value(0), 1 / scales), ends / scales)
        whole = ops.transpose(ops.reshape(whole, [0, 1, -1, inputs], True), [0, 3, 1, 2])
    weights = _whole((layer.weights * scales)[:, :, None, None])
    result = ops.convolution(whole, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    shift, (adding, *others) = _lost(layer.weights * scales, ends / scales), _readers(last)
    if adding.get_type_name() == "Add" and not others:
        for bias in filter(_is_constant, _sources(adding)):
            if bias.data.shape == (outputs,):
                shift, last = shift + bias.data, adding
    result = ops.add(result, shift.reshape(1, -1, 1, 1))
    tokens = ops.reshape(ops.transpose(result, [0, 2, 3, 1]), [0, -1, outputs], True).output(0)
    last.output(0).replace(tokens)
    planes[tokens] = result.output(0)


def _activation_before(layer: Any) -> tuple[Any, list[Any]]:
    """The values that reach the layer, and it alone, through an activation; and its nodes."""
    nodes: dict[str, Any] = {}
    origins = set()

    def visit(node: Any) -> None:
        if node.get_name() in nodes:
            return
        if node.get_type_name() in _POINTWISE:
            for source in _sources(node):
                visit(source)
            nodes[node.get_name()] = node
        elif not (_is_constant(node) and node.data.size == 1):
            origins.add(node.output(0))

    visit(_sources(layer)[0])
    inside = [*nodes.values(), *(origin.get_node() for origin in origins)]
    readers = {reader.get_name() for node in inside for reader in _readers(node)}
    closed = len(origins) == 1 and readers <= {*nodes, layer.get_name()}
    return origins.pop() if closed else None, list(nodes.values())


def _sources(node: Any) -> list[Any]:
    return [value.get_node() for value in node.input_values()]


def _readers(node: Any) -> list[Any]:
    return [reader.get_node() for reader in node.output(0).get_target_inputs()]


def _is_constant(node: Any) -> bool:
    return bool(node.get_type_name() == "Constant")


def _layers(model: Any) -> Iterator[_Layer]:
    for node in model.get_ordered_ops():
        if (kind := node.get_type_name()) not in ("MatMul", "Convolution"):
            continue
        source, linear = node.input_value(1).get_node(), kind == "MatMul"
        if linear:
            if source.get_type_name() != "Transpose":  # as torch writes a linear layer
                continue
            source = source.input_value(0).get_node()
        if source.get_type_name() != "Constant" or (linear and source.data.ndim != 2):
            continue
        if source.data.size >= _FEWEST_WEIGHTS and source.data.shape[1] >= _FEWEST_INPUTS:
            yield _Layer(node, source.get_friendly_name(), source.data, linear)


def _largest(rows: Floats) -> Floats:
    """The greatest size in each column, with a floor for the columns that are never used."""
    sizes = np.abs(rows).max(axis=0)
    return np.maximum(sizes, 1e-3 * sizes.max() + 1e-12)


def _rounded(values: Any, ends: Floats) -> Any:
    """To 256 levels, one of which is zero."""
    low, high = min(ends.min(), 0), max(ends.max(), 1e-6)
    step = (high - low) / 255
    limits = [np.float32(step * (round(low / step) + level)) for level in (0, 255)]
    return openvino().opset13.fake_quantize(values, *limits, *limits, 256).output(0)


def _whole(weights: Floats) -> Any:
    ops, (integers, steps) = openvino().opset13, _integers(weights)
    return ops.multiply(ops.convert(ops.constant(integers), np.float32), steps).output(0)


def _integers(weights: Floats) -> tuple[NDArray[np.int8], Floats]:
    """With a step for each output, by which they are multiplied."""
    sizes = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True)
    steps = np.maximum(sizes, 1e-12) / _LARGEST_WEIGHT
    return np.rint(weights / steps).astype(np.int8), steps


def _lost(weights: Floats, ends: Floats) -> Floats:
    """What rounding the weights takes from each output, on average (Nagel et al. 2019).

    It is added back, or it would shift every pixel's logits the same way.
    """
    errors = weights - np.multiply(*_integers(weights))
    return errors.reshape(*weights.shape[:2], -1).sum(axis=2) @ ends[2]
