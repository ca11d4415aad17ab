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
        whitening = divide(np.eye(len(points), dtype=expert.factor.dtype), expert.factor).T
        super().__init__(
            points=2 * points,
            offsets=-np.square(points).sum(axis=1),
            alpha=expert.alpha,
            # Processors crawl through denormal numbers.
            whitening=np.where(np.abs(whitening) < 1e-12, 0, whitening),
        )

    def forward(self, rows: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        cross = (functional.linear(rows, self.points, self.offsets) - lengths).clamp(-20, 0).exp()
        white = functional.linear(cross, self.whitening)
        return cross @ self.alpha, (1 - (white * white).sum(dim=-1, keepdim=True)).clamp(0, 1)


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
        self.experts = nn.ModuleList(_TensorExpert(each, ensemble) for each in ensemble.experts)
        self.power, self.noise = weighting.variance_power, ensemble.kernel.noise
        self.known, self.multilabel = len(classifier.classes_), classifier.multilabel_

    def forward(self, features: Tensor) -> Tensor:
        rows = (features - self.mean) / self.scale
        lengths = (rows * rows).sum(dim=-1, keepdim=True)
        means, variances = zip(*(expert(rows, lengths) for expert in self.experts), strict=True)
        trust = self.quality - self.power * (torch.cat(variances, dim=-1) + self.noise).log()
        if self.chooses:
            nearness = 2 * rows @ self.centroids.T - self.centroids.square().sum(dim=-1)
            last = nearness.topk(CONSULTED).values[..., -1:]
            trust = trust.masked_fill(nearness < last, -1e30)
        weights = trust.softmax(dim=-1).unsqueeze(-1)
        scores = (weights * torch.stack(means, dim=-2)).sum(dim=-2) + self.prior
        if self.multilabel:
            found = (self.heights + self.slopes * scores).clamp(-30, 30).sigmoid()
        elif self.known > 2:
            found = (self.heights * (self.slopes * scores).tanh()).softmax(dim=-1)
        elif self.known == 2:
            odds = (self.heights + self.slopes * scores).clamp(-30, 30)
            found = torch.cat([-odds, odds], dim=-1).sigmoid()
        else:
            found = torch.ones_like(scores)
        return found @ self.places
