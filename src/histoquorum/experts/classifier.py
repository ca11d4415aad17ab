"""The scikit-learn estimator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from histoquorum.experts.arrays import Floats, Indices, blocks, nearest
from histoquorum.experts.ensemble import Ensemble
from histoquorum.experts.holdout import HeldOut
from histoquorum.experts.labels import encode, weigh_rows
from histoquorum.experts.threads import thread_map
from histoquorum.experts.training import ExpertTrainer, Settings
from histoquorum.experts.weighting import Opinions

PAPER_EXPERTS = 5
_ROWS_PER_EXPERT = 500
_FEWEST_ROWS_PER_EXPERT = 100


def default_experts(n_rows: int) -> int:
    """The paper's five; fewer for a small data set, and more to keep experts small in a large."""
    few = min(PAPER_EXPERTS, n_rows // _FEWEST_ROWS_PER_EXPERT)
    return max(1, few, round(n_rows / _ROWS_PER_EXPERT))


@dataclass(frozen=True)
class Explanation:
    """Predictions with their reasons. Every array has a row per sample."""

    labels: NDArray[Any]  # as `predict`
    probabilities: Floats  # as `predict_proba`
    uncertainty: Floats  # as `predict_uncertainty`
    variance: Floats  # the least of the experts' variances: 0 on training rows, 1 far from all
    experts: Indices  # those consulted, the one that decided first
    weights: Floats  # theirs, summing to 1
    similar: Indices  # the nearest training rows, nearest first
    similarity: Floats  # the kernel between the sample and each of them, from 0 to 1


class GPExpertsClassifier(ClassifierMixin, BaseEstimator):
    """Gaussian-process experts (Zhang, Lin, Lai and Lin 2017), with calibrated probabilities.

    The rows are clustered, a Gaussian process is trained on each cluster, and the nearest
    experts answer, weighted by their predictive variance and held-out accuracy. Targets may be
    classes, soft labels or a 0/1 matrix of labels. Arithmetic is float32 if X is, else float64.

    Parameters
    ----------
    n_experts : "auto", int or sequence of int
        K. "auto" is `default_experts(n_rows)`. Of a sequence, the K with the least held-out log
        loss is kept.
    weighting : "variance" or "paper"
        "paper" applies Eqs. 2 and 4 as printed, which weigh all experts almost equally.
    max_inducing : int
        An expert with more rows than this is summarised by that many inducing points.
    overlap : float from 0 to 1
        The share of rows, those nearest a border, that two experts both train on.
    theta, noise : float or None
        The kernel's width, for rows scaled to a total variance of 1, and the labels' noise as a
        share of the signal's variance. None fits them by marginal likelihood.
    standardize : bool
        Give every feature the same variance. Turn it off if their relative sizes mean something.
    tol : float
        Reallocation stops once no more than this share of the rows changes expert.
    n_jobs : int or None
        Threads; -1 is every core. Results do not depend on it.
    random_state : int, RandomState or None
        Seeds the clustering, the inducing points and the held-out rows.

    Attributes
    ----------
    classes_ : the classes, or for a matrix of labels the column numbers
    n_experts_, theta_, noise_ : what was chosen or fitted
    expert_accuracies_ : each expert's accuracy on held-out rows
    validation_losses_ : held-out log loss for each K tried
    calibrated_by_group_ : whether the groups allowed whole ones to be held out

    Examples
    --------
    >>> model = hq.GPExpertsClassifier().fit([[0], [1], [8], [9]], ["low", "low", "high", "high"])
    >>> model.predict([[0.5], [8.5]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        n_experts: Literal["auto"] | int | Sequence[int] = "auto",
        *,
        weighting: Literal["variance", "paper"] = "variance",
        max_inducing: int = 2000,
        overlap: float = 0.4,
        theta: float | None = None,
        noise: float | None = None,
        standardize: bool = True,
        tol: float = 0.01,
        n_jobs: int | None = -1,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_experts = n_experts
        self.weighting = weighting
        self.max_inducing = max_inducing
        self.overlap = overlap
        self.theta = theta
        self.noise = noise
        self.standardize = standardize
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train.

        Parameters
        ----------
        X : (rows, features)
        y : (rows,) or (rows, columns)
            Classes; a 0/1 matrix of labels; or soft labels, which are each class's share of the
            votes, sum to 1 in each row and are not all 0 or 1.
        groups : (rows,), optional
            Patients or slides. The probabilities are then calibrated for groups not yet seen.
        sample_weight : (rows,), optional
            A row of twice the weight has half the noise. Only relative sizes matter.

        Examples
        --------
        >>> shares = [[1, 0], [0.8, 0.2], [0.3, 0.7], [0, 1]]
        >>> hq.GPExpertsClassifier().fit([[0], [1], [2], [3]], shares).predict([[0], [3]])
        array([0, 1])
        """
        with self._fitting(X, y, groups, sample_weight, None):
            return self

    def fit_held_out(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        fresh: ArrayLike | None = None,
    ) -> HeldOut:
        """As `fit`, and return the `probabilities` of the `rows` that were held out on the way.

        If the features were learned from some of these labels, `fresh` is True for each of the
        other rows. Only those are held out, since the rest look easier than a new row would.
        """
        with self._fitting(X, y, groups, sample_weight, fresh) as (trainer, kept):
            found = trainer.held_out()
        return HeldOut(kept[found.rows], self._by_class(found.probabilities))

    def fit_sizes(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        sizes: Sequence[int],
        *,
        fresh: ArrayLike | None = None,
    ) -> Iterator[Self]:
        """Yield this classifier, fitted, and then a copy for each other K that shares its kernel
        and calibration."""
        with self._fitting(X, y, groups, None, fresh) as (trainer, kept):
            yield self
            for size in sizes:
                other = copy(self)
                other.ensemble_ = trainer.resized(size).among(self.ensemble_.points, kept)
                yield other

    @contextmanager
    def _fitting(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
        fresh: ArrayLike | None,
    ) -> Iterator[tuple[ExpertTrainer, Indices]]:
        """Fit, and lend out the trainer while its threads last, with the rows that it has."""
        settings = self._settings()
        rows, given = validate_data(self, X, y, dtype=[np.float64, np.float32], multi_output=True)
        weights = _read_weights(sample_weight, len(rows))
        given = given.toarray() if hasattr(given, "toarray") else given
        soft = _is_soft(given)
        labels = self._read_targets(given, weights > 0, soft=soft)
        kept, weights = weigh_rows(rows, labels, weights, merge=groups is None)
        # A slice copies nothing.
        used = slice(None) if np.array_equal(kept, np.arange(len(rows))) else kept
        sizes, group_of = self._sizes(len(kept)), None
        if groups is not None:
            if np.shape(groups) != (len(rows),):
                raise ValueError(f"groups has shape {np.shape(groups)} but X has {len(rows)} rows.")
            group_of = np.unique(np.asarray(groups)[used], return_inverse=True)[1]
        self._fit_scaling(rows[used])
        targets = encode(labels[used], len(self.classes_), weights, soft=soft)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        with thread_map(self.n_jobs) as mapper:
            points = self._scaled(rows, rows.dtype)
            free = np.flatnonzero(np.broadcast_to(fresh is None or fresh, len(rows))[used])
            trainer = ExpertTrainer(points[used], targets, group_of, free, settings, rng, mapper)
            ensemble, losses = trainer.train(sizes)
            self.ensemble_: Ensemble = ensemble.among(points, kept)
            self.calibrated_by_group_ = trainer.holds_out_groups
            self.validation_losses_ = dict(zip(sizes, losses, strict=True))
            yield trainer, kept

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likeliest class of each row, or a 0/1 matrix of the labels likelier than not."""
        return self._labels(self.predict_proba(X))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """(rows, classes or labels) calibrated probabilities."""
        return self._probabilities(self._opinions(self._rows(X)))

    def predict_uncertainty(self, X: ArrayLike) -> Floats:
        """Near 0 for a typical member of one class; 1 or more for a row unlike any in training."""
        opinions = self._opinions(self._rows(X))
        return self.ensemble_.uncertainty(opinions)

    def explain(self, X: ArrayLike, *, n_similar: int = 3) -> Explanation:
        """All of the above in one pass, with the experts' weights and the nearest training rows."""
        rows = self._rows(X)
        ensemble, opinions = self.ensemble_, self._opinions(rows)
        probabilities = self._probabilities(opinions)
        weights = ensemble.weighting.weights(opinions, ensemble.kernel.noise)
        order = np.argsort(-weights, axis=1, kind="stable")
        similar, squared = nearest(rows, ensemble.points if n_similar else rows[:0], n_similar)
        return Explanation(
            labels=self._labels(probabilities),
            probabilities=probabilities,
            uncertainty=ensemble.uncertainty(opinions),
            variance=opinions.variances.min(axis=1),
            experts=np.take_along_axis(opinions.experts, order, axis=1),
            weights=np.take_along_axis(weights, order, axis=1),
            similar=similar,
            similarity=ensemble.kernel.of_distances(squared),
        )

    @property
    def n_experts_(self) -> int:
        return len(self.ensemble_.experts)

    @property
    def theta_(self) -> float:
        return self.ensemble_.kernel.theta

    @property
    def noise_(self) -> float:
        return self.ensemble_.kernel.noise

    @property
    def expert_accuracies_(self) -> Floats:
        return self.ensemble_.weighting.accuracies

    def _settings(self) -> Settings:
        def require(name: str, holds: bool, expected: str) -> None:
            if not holds:
                raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}.")

        require("weighting", self.weighting in ("variance", "paper"), "'variance' or 'paper'")
        require("max_inducing", _is_count(self.max_inducing), "a positive integer")
        for name in ("overlap", "tol"):
            value = getattr(self, name)
            require(name, isinstance(value, Real) and 0 <= float(value) <= 1, "from 0 to 1")
        for name in ("theta", "noise"):
            value = getattr(self, name)
            positive = isinstance(value, Real) and 0 < float(value) < np.inf
            require(name, value is None or positive, "positive or None")
        paper = self.weighting == "paper"
        return Settings(self.max_inducing, self.overlap, self.tol, self.theta, self.noise, paper)

    def _sizes(self, n_rows: int) -> list[int]:
        if isinstance(self.n_experts, str) and self.n_experts == "auto":
            return [default_experts(n_rows)]
        sizes = np.atleast_1d(np.asarray(self.n_experts)).tolist()
        if not sizes or not all(map(_is_count, sizes)):
            raise ValueError(
                "n_experts must be 'auto', a positive integer or a sequence of them, "
                f"not {self.n_experts!r}."
            )
        return list(dict.fromkeys(sizes))

    def _read_targets(self, y: Any, used: NDArray[np.bool_], *, soft: bool) -> NDArray[Any]:
        """Class indices, a 0/1 matrix or soft labels; sets `classes_`, from the rows `used`."""
        if soft:
            self.multilabel_, self.classes_ = False, np.arange(y.shape[1])
            return y / y.sum(axis=1, keepdims=True)
        check_classification_targets(y)
        self.multilabel_ = y.ndim == 2 and y.shape[1] > 1
        if not self.multilabel_:
            y = column_or_1d(y, warn=True)
            self.classes_ = np.unique(y[used])
            return np.searchsorted(self.classes_, y)
        if not np.isin(y, (0, 1)).all():
            raise ValueError(f"A matrix of labels must hold 0 and 1; y is {type_of_target(y)}.")
        self.classes_, self.label_dtype_ = np.arange(y.shape[1]), y.dtype
        return y

    def _fit_scaling(self, rows: Floats) -> None:
        mean = rows.mean(axis=0, dtype=np.float64)
        parts = (np.square(rows[block] - mean).sum(axis=0) for block in blocks(*rows.shape))
        variance = sum(parts, np.zeros(rows.shape[1])) / len(rows)
        varies = rows.min(axis=0) < rows.max(axis=0)
        if self.standardize:
            spread = variance * varies.sum()
        else:
            spread = np.full_like(variance, variance[varies].sum())
        # A constant feature keeps its own units, so a new value of it still looks unfamiliar.
        usable = (varies | (not self.standardize and varies.any())) & (spread > 0)
        self.mean_, self.scale_ = mean, np.sqrt(np.where(usable, spread, 1))

    def _scaled(self, rows: Floats, dtype: Any) -> Floats:
        scaled = np.empty(rows.shape, dtype)
        for block in blocks(*rows.shape):
            # The bound keeps the square of a wild value finite; the kernel is 0 long before it.
            scaled[block] = np.clip((rows[block] - self.mean_) / self.scale_, -1e6, 1e6)
        return scaled

    def _rows(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "ensemble_")
        rows = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return self._scaled(rows, self.ensemble_.points.dtype)

    def _opinions(self, rows: Floats) -> Opinions:
        with thread_map(self.n_jobs) as mapper:
            return self.ensemble_.opinions(rows, mapper)

    def _probabilities(self, opinions: Opinions) -> Floats:
        scores = self.ensemble_.scores(opinions)
        return self._by_class(self.ensemble_.calibration.probabilities(scores))

    def _by_class(self, found: Floats) -> Floats:
        if self.multilabel_ or len(self.classes_) > 2:
            return found
        return np.hstack([1 - found, found]) if len(self.classes_) == 2 else np.ones_like(found)

    def _labels(self, probabilities: Floats) -> NDArray[Any]:
        if self.multilabel_:
            return (probabilities > 0.5).astype(self.label_dtype_)
        return self.classes_[probabilities.argmax(axis=1)]


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def _is_soft(y: NDArray[Any]) -> bool:
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind != "f" or np.isin(y, (0, 1)).all():
        return False
    if y.min() < 0 or not np.allclose(y.sum(axis=1), 1, atol=1e-3):
        raise ValueError(
            "A matrix of labels must hold 0 and 1, or soft labels that are not negative and sum "
            "to 1 in each row; y is continuous."
        )
    return True


def _read_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape} but X has {n_rows} rows.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("sample_weight must be finite, not negative and not all zero.")
    return weights
