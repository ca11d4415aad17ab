"""Fitted experts as tensors, so that they run on a GPU and belong to the ONNX graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from histoquorum.errors import InputError
from histoquorum.experts.cholesky import divide
from histoquorum.experts.classifier import GPExpertsClassifier
from histoquorum.experts.ensemble import CONSULTED, Ensemble
from histoquorum.experts.expert import Expert


class _Derived(nn.Module):
    """Holds arrays that are computed from the stored ones, and so are not stored."""

    def __init__(self, **arrays: Any) -> None:
        super().__init__()
        for name, array in arrays.items():
            tensor = torch.tensor(np.ascontiguousarray(array, np.float32))
            self.register_buffer(name, tensor, persistent=False)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)


class _TensorExpert(_Derived):
    """`Expert.predict`, for rows in units of the kernel's width."""

    def __init__(self, expert: Expert, ensemble: Ensemble) -> None:
        assert expert.factor is not None
        points = ensemble.points[expert.inducing] / ensemble.kernel.theta
        whitening = divide(np.eye(len(points), dtype=expert.factor.dtype), expert.factor)
        super().__init__(
            points=2 * points,
            offsets=-np.square(points).sum(axis=1),
            alpha=expert.alpha,
            # Processors crawl through denormal numbers.
            whitening=np.where(np.abs(whitening) < 1e-12, 0, whitening),
        )

    def likeness(self, rows: Tensor) -> Tensor:
        """The kernel between each row and each inducing point."""
        lengths = (rows * rows).sum(dim=-1, keepdim=True)
        return (functional.linear(rows, self.points, self.offsets) - lengths).clamp(-20, 0).exp()

    def variance(self, likeness: Tensor) -> Tensor:
        # Not as a linear layer, which int8 would round: the result is a small difference of sums.
        white = likeness @ self.whitening
        return (1 - (white * white).sum(dim=-1, keepdim=True)).clamp(0, 1)


class ExpertsHead(_Derived):
    """`predict_proba` along the last axis, with zeros for the classes that the experts lack."""

    def __init__(self, classifier: GPExpertsClassifier, n_classes: int) -> None:
        ensemble = classifier.ensemble_
        weighting, calibration = ensemble.weighting, ensemble.calibration
        if weighting.paper:
            raise InputError("Experts with the paper's weights cannot be written as a graph.")
        # A segmenter has no more experts than are consulted, and so no use for their centroids.
        self.chooses = len(ensemble.experts) > CONSULTED
        centroids = {"centroids": ensemble.centroids / ensemble.kernel.theta}
        super().__init__(
            mean=classifier.mean_,
            scale=classifier.scale_ * ensemble.kernel.theta,
            prior=ensemble.coding.prior,
            quality=weighting.accuracy_power * np.log(weighting.accuracies),
            slopes=calibration.slopes,
            heights=calibration.heights,
            places=np.eye(n_classes)[classifier.classes_],
            **(centroids if self.chooses else {}),
        )
        self.experts: Any = nn.ModuleList(
            _TensorExpert(each, ensemble) for each in ensemble.experts
        )
        self.power, self.noise = weighting.variance_power, ensemble.kernel.noise
        self.known, self.multilabel = len(classifier.classes_), classifier.multilabel_

    def forward(self, features: Tensor, weights: Tensor | None = None) -> Tensor:
        """`weights` stand in for those of `weigh`, which take most of the time."""
        rows = (features - self.mean) / self.scale
        kernels = [expert.likeness(rows) for expert in self.experts]
        weights = self._weights(rows, kernels) if weights is None else weights
        means = [own @ each.alpha for each, own in zip(self.experts, kernels, strict=True)]
        scores = (weights.unsqueeze(-1) * torch.stack(means, dim=-2)).sum(dim=-2) + self.prior
        return self._calibrated(scores) @ self.places

    def weigh(self, features: Tensor) -> Tensor:
        """Each expert's share of the say."""
        rows = (features - self.mean) / self.scale
        return self._weights(rows, [expert.likeness(rows) for expert in self.experts])

    def _weights(self, rows: Tensor, kernels: list[Tensor]) -> Tensor:
        variances = [each.variance(own) for each, own in zip(self.experts, kernels, strict=True)]
        trust = self.quality - self.power * (torch.cat(variances, dim=-1) + self.noise).log()
        if self.chooses:
            nearness = 2 * rows @ self.centroids.T - self.centroids.square().sum(dim=-1)
            last = nearness.topk(CONSULTED).values[..., -1:]
            trust = trust.masked_fill(nearness < last, -1e30)
        return trust.softmax(dim=-1)

    def _calibrated(self, scores: Tensor) -> Tensor:
        if self.multilabel:
            return (self.heights + self.slopes * scores).clamp(-30, 30).sigmoid()
        if self.known > 2:
            return (self.heights * (self.slopes * scores).tanh()).softmax(dim=-1)
        if self.known == 2:
            odds = (self.heights + self.slopes * scores).clamp(-30, 30)
            return torch.cat([-odds, odds], dim=-1).sigmoid()
        return torch.ones_like(scores)
