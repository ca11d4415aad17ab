"""The experts segmenter: Gaussian-process experts on a frozen encoder's patch features."""

import json
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from histoquorum.experts.classifier import GPExpertsClassifier
from histoquorum.experts.state import from_state, to_state
from histoquorum.networks.experts_head import ExpertsHead
from histoquorum.networks.patches import PatchEncoder

_SPACING = 8  # of the pixels that the experts are asked about; the rest are interpolated
_IMPOSSIBLE = 1e-12
_ARRAYS, _VALUES, _BY_PATCH = "experts.", "experts_json", "by_patch"


class PatchExperts(nn.Module):
    """Maps normalised tiles to the logarithms of calibrated probabilities."""

    centre: Tensor
    axes: Tensor

    def __init__(
        self,
        encoder: PatchEncoder,
        centre: Tensor,
        axes: Tensor,
        experts: GPExpertsClassifier,
        n_classes: int,
        by_patch: bool = True,
    ) -> None:
        """The experts see (features − `centre`) × `axes`, and may know only some classes.

        Their weights change slowly, so they are found `by_patch` and interpolated. Models of
        version 0.2.0 find them at every spot, and keep their answers.
        """
        super().__init__()
        self.encoder, self.experts, self.n_classes = encoder, experts, n_classes
        self.by_patch = by_patch
        self.register_buffer("centre", centre)
        self.register_buffer("axes", axes)
        experts.ensemble_ = experts.ensemble_.for_prediction()
        self.head = ExpertsHead(experts, n_classes)

    def forward(self, pixels: Tensor) -> Tensor:
        blocks, size = self.encoder(pixels), pixels.shape[2:]
        with torch.autocast(pixels.device.type, enabled=False):
            patches = (torch.cat(blocks, dim=1).permute(0, 2, 3, 1) - self.centre) @ self.axes
            grid = [side // _SPACING for side in size]
            weights = _resized(self.head.weigh(patches), grid) if self.by_patch else None
            found = self.head(_resized(patches, grid), weights)
            logits = found.clamp(min=_IMPOSSIBLE).log().permute(0, 3, 1, 2)
            return functional.interpolate(logits, size, mode="bilinear")

    def tensors(self) -> dict[str, Tensor]:
        """All that `from_tensors` needs."""
        values, arrays = to_state(self.experts)
        text = np.frombuffer(json.dumps(values | {_BY_PATCH: self.by_patch}).encode(), np.uint8)
        named = {_ARRAYS + name: array for name, array in arrays.items()} | {_VALUES: text}
        return self.state_dict() | {name: torch.tensor(array) for name, array in named.items()}

    @classmethod
    def from_tensors(
        cls, encoder: PatchEncoder, tensors: Mapping[str, Tensor], n_classes: int
    ) -> "PatchExperts":
        """Raises KeyError, RuntimeError, TypeError or ValueError if the parts disagree."""
        state = dict(tensors)
        values = json.loads(state.pop(_VALUES).numpy().tobytes())
        arrays = {
            name.removeprefix(_ARRAYS): state.pop(name).numpy()
            for name in tensors
            if name.startswith(_ARRAYS)
        }
        by_patch = bool(values.pop(_BY_PATCH, False))
        experts = from_state(values, arrays)
        if not np.isin(experts.classes_, np.arange(n_classes)).all():
            raise ValueError("the experts know other classes")
        network = cls(encoder, state["centre"], state["axes"], experts, n_classes, by_patch)
        network.load_state_dict(state)
        return network


def _resized(maps: Tensor, grid: list[int]) -> Tensor:
    """With the channels last."""
    resized = functional.interpolate(maps.permute(0, 3, 1, 2), grid, mode="bilinear")
    return resized.permute(0, 2, 3, 1)
