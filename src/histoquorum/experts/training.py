"""Training an ensemble: allocate, fit the kernel, validate, then train on every row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.experts.allocation import allocate
from histoquorum.experts.arrays import Floats, Indices
from histoquorum.experts.calibration import Calibration, fit_sigmoids, fit_softmax
from histoquorum.experts.ensemble import Ensemble, consult
from histoquorum.experts.expert import Expert, leave_one_out, train_expert
from histoquorum.experts.folds import assign_folds
from histoquorum.experts.holdout import HeldOut, Holdout, plan_holdout
from histoquorum.experts.kernel import Kernel, fit_kernel
from histoquorum.experts.labels import Targets
from histoquorum.experts.threads import Mapper
from histoquorum.experts.weighting import Opinions, Weighting, fit_weighting

_EVIDENCE_ROWS = 900  # that the kernel is fitted to, in blocks from up to six experts
_EVIDENCE_BLOCKS = 6
_EVIDENCE_BLOCK_ROWS = 220
# Tiles of one slide repeat each other, so the likeliest kernel is too narrow and too free of noise
# for a new slide. With groups these smoother ones compete with it: (θ multiplier, least noise).
_SMOOTHER = ((1.4, 0.4), (2.5, 0.15))
_SCORING_PARTS = 5
_KEPT_FACTOR_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Settings:
    max_inducing: int
    overlap: float
    tolerance: float
    theta: float | None
    noise: float | None
    paper: bool


@dataclass(frozen=True)
class _Tuning:
    """What is chosen on held-out rows."""

    loss: float
    kernel: Kernel
    weighting: Weighting
    calibration: Calibration


@dataclass(frozen=True)
class _Candidate:
    centroids: Floats
    members: list[Indices]
    opinions: dict[Kernel, Opinions]  # about the held-out rows
    tuning: _Tuning
    trained: dict[int, Expert]  # those that validation has already trained on all their rows


class ExpertTrainer:
    """Holds the data and the held-out rows on which every candidate is judged."""

    def __init__(
        self,
        points: Floats,
        targets: Targets,
        groups: NDArray[Any] | None,
        fresh: Indices,
        settings: Settings,
        rng: np.random.Generator,
        mapper: Mapper,
    ) -> None:
        self._points, self._settings, self._rng, self._map = points, settings, rng, mapper
        self._coding, self._codes, self._weights = targets.coding, targets.codes, targets.weights
        self._strata, self._groups = targets.strata, groups
        self._labels: Floats = self._codes - self._coding.prior.astype(points.dtype)
        self._holdout: Holdout = plan_holdout(targets, groups, fresh, rng)

    def train(self, sizes: Sequence[int]) -> tuple[Ensemble, list[float]]:
        """The ensemble of whichever size does best, and each size's held-out log loss."""
        best = self._best_of_size(sizes[0])
        losses = [best.tuning.loss]
        for size in sizes[1:]:
            candidate = self._best_of_size(size)
            losses.append(candidate.tuning.loss)
            best = candidate if losses[-1] < best.tuning.loss else best
        self._best, tuning = best, best.tuning

        def finished(expert: int) -> Expert:
            found = best.trained.get(expert) or self._expert(tuning.kernel, best.members[expert])
            return self._lightened(found, best.members)

        experts = list(self._map(finished, range(len(best.members))))
        ensemble = self._ensemble(best.centroids, experts, tuning.weighting)
        return ensemble, [loss / max(len(self._holdout.rows), 1) for loss in losses]

    def resized(self, size: int) -> Ensemble:
        """After `train`. Another number of experts, with the kernel, powers and calibration that
        were chosen then: holding rows out again would take ten times as long."""
        tuning, (centroids, members) = self._best.tuning, self._allocate(size)

        def trained(own: Indices) -> Expert:
            return self._lightened(self._expert(tuning.kernel, own), members)

        weighting = replace(tuning.weighting, accuracies=np.ones(len(members)))
        return self._ensemble(centroids, list(self._map(trained, members)), weighting)

    def _ensemble(self, centroids: Floats, experts: list[Expert], weighting: Weighting) -> Ensemble:
        kernel, calibration = self._best.tuning.kernel, self._best.tuning.calibration
        return Ensemble(
            self._points, centroids, experts, kernel, self._coding, weighting, calibration
        )

    def held_out(self) -> HeldOut:
        """After `train`. Each part of the held-out rows is predicted as tuned on the others."""
        rows, best = self._holdout.rows, self._best
        found = np.empty((len(rows), self._codes.shape[1]))
        if not len(rows):
            return HeldOut(rows, found)
        groups = self._groups[rows] if self._groups is not None and self.holds_out_groups else None
        parts = assign_folds(self._strata[rows], groups, _SCORING_PARTS, self._rng)
        for part in np.unique(parts):
            own, others = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
            tuned = self._tune(best.opinions, len(best.members), others)
            opinions = best.opinions[tuned.kernel].about(own)
            scores = tuned.weighting.mix(opinions, tuned.kernel.noise)
            found[own] = tuned.calibration.probabilities(scores)
        return HeldOut(rows, found)

    @property
    def holds_out_groups(self) -> bool:
        return self._holdout.by_group

    def _expert(self, kernel: Kernel, members: Indices, gram: Floats | None = None) -> Expert:
        limit = self._settings.max_inducing
        return train_expert(kernel, self._points, self._labels, self._weights, members, limit, gram)

    def _lightened(self, expert: Expert, members: Sequence[Indices]) -> Expert:
        """The expert without its factor, if the factors of all would take too much memory."""
        values = sum(min(len(own), self._settings.max_inducing) ** 2 for own in members)
        keep = values * self._points.itemsize <= _KEPT_FACTOR_BYTES
        return expert if keep else replace(expert, factor=None)

    def _allocate(self, size: int) -> tuple[Floats, list[Indices]]:
        overlap, tolerance = self._settings.overlap, self._settings.tolerance
        return allocate(self._points, size, overlap=overlap, tolerance=tolerance, rng=self._rng)

    def _best_of_size(self, size: int) -> _Candidate:
        settings, (centroids, members) = self._settings, self._allocate(size)
        kernels = [self._likeliest_kernel(members)]
        if self._holdout.by_group:
            theta, noise = kernels[0].theta, kernels[0].noise
            kernels += [
                Kernel(settings.theta or theta * wider, settings.noise or max(noise, least))
                for wider, least in _SMOOTHER
            ]
            kernels = list(dict.fromkeys(kernels))
        trained: dict[int, Expert] = {}

        def ask(expert: int, chosen: Indices) -> tuple[Floats, Floats]:
            own, rows = members[expert], self._holdout.rows[chosen]
            if self._holdout.by_group or len(own) > settings.max_inducing:
                return self._answers_by_fold(kernels, own, rows)
            full = self._expert(kernels[0], own)
            mean, variance = leave_one_out(full, kernels[0], self._points, self._labels, rows)
            trained[expert] = self._lightened(full, members)
            return (mean + self._coding.prior)[:, None], variance[:, None]

        experts, distances, scores, variances = consult(
            ask,
            self._points[self._holdout.rows],
            centroids,
            (len(kernels), self._codes.shape[1]),
            everyone=settings.paper,
            mapper=self._map,
        )
        opinions = {
            kernel: Opinions(experts, distances, scores[:, :, index], variances[:, :, index])
            for index, kernel in enumerate(kernels)
        }
        tuning = self._tune(opinions, len(members), np.arange(len(experts)))
        return _Candidate(centroids, members, opinions, tuning, trained)

    def _likeliest_kernel(self, members: Sequence[Indices]) -> Kernel:
        """One kernel for all experts, so that their variances can be compared."""
        sizes = np.array([len(own) for own in members])
        count = min(len(members), _EVIDENCE_BLOCKS)
        chosen = self._rng.choice(len(members), count, replace=False, p=sizes / sizes.sum())
        quotas = np.ceil(_EVIDENCE_ROWS * sizes / sizes[chosen].sum()).astype(int)
        taken = [members[expert][: min(quotas[expert], _EVIDENCE_BLOCK_ROWS)] for expert in chosen]
        samples = [(self._points[rows], self._labels[rows]) for rows in map(self._by_weight, taken)]
        return fit_kernel(samples, self._settings.theta, self._settings.noise)

    def _by_weight(self, rows: Indices) -> Indices:
        """Thin out light rows. Their labels are never as noisy as their weights would say."""
        weights = self._weights[rows]
        if not np.ptp(weights):
            return rows
        return rows[self._rng.random(len(rows)) < weights / weights.mean(dtype=np.float64)]

    def _answers_by_fold(
        self, kernels: Sequence[Kernel], members: Indices, rows: Indices
    ) -> tuple[Floats, Floats]:
        """One expert's answers about held-out rows, retrained each time without the row's fold."""
        points, folds, limit = self._points, self._holdout.folds, self._settings.max_inducing
        scores = np.tile(self._coding.prior, (len(rows), len(kernels), 1))
        variances = np.ones((len(rows), len(kernels)))
        for index, kernel in enumerate(kernels):
            exact = len(members) <= limit
            gram = kernel.gram(points[members], self._weights[members]) if exact else None
            for fold in np.unique(folds[rows]):
                asked, kept = folds[rows] == fold, np.flatnonzero(folds[members] != fold)
                if not len(kept):
                    continue
                part = None if gram is None else gram.take(kept, axis=0).take(kept, axis=1)
                expert = self._expert(kernel, members[kept], part)
                mean, variances[asked, index] = expert.predict(kernel, points, points, rows[asked])
                scores[asked, index] += mean
        return scores, variances

    def _tune(self, opinions: dict[Kernel, Opinions], n_experts: int, chosen: Indices) -> _Tuning:
        """The kernel, weighting and calibration that do best on the `chosen` held-out rows."""
        rows, coding, paper = self._holdout.rows[chosen], self._coding, self._settings.paper
        codes, weights = self._codes[rows], self._weights[rows]

        def tuned(kernel: Kernel) -> _Tuning:
            own, noise = opinions[kernel].about(chosen), kernel.noise
            weighting = fit_weighting(
                own, codes, weights, coding, n_experts=n_experts, noise=noise, paper=paper
            )
            scores, seen = weighting.mix(own, noise), self._holdout.shares_seen[chosen]
            calibration, loss = (
                fit_softmax(scores, codes, weights, seen, coding.shares)
                if coding.exclusive
                else fit_sigmoids(scores, codes, weights)
            )
            return _Tuning(loss, kernel, weighting, calibration)

        return min(map(tuned, opinions), key=lambda tuning: tuning.loss)
