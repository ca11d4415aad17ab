"""One expert: Gaussian-process regression on coded labels, through its inducing points."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import get_blas_funcs

from histoquorum.experts.arrays import Floats, Indices, blocks
from histoquorum.experts.kernel import Kernel, factorise, solve


@dataclass
class Expert:
    """The predictive mean is k(x, U) × alpha, where U are the rows `inducing` of the points."""

    inducing: Indices
    alpha: Floats
    # The factor of k(U, U) + noise. It is the bulk of an expert, and is rebuilt when absent.
    factor: Floats | None = field(default=None, repr=False)

    def predict(
        self, kernel: Kernel, points: Floats, rows: Floats, chosen: Indices
    ) -> tuple[Floats, Floats]:
        """The mean and the variance, from 0 to 1, at each chosen row."""
        inducing = points[self.inducing]
        factor = self.factor
        if factor is None:
            factor = factorise(kernel.gram(inducing), kernel.noise)
        mean = np.empty((len(chosen), self.alpha.shape[1]), points.dtype)
        variance = np.empty(len(chosen), points.dtype)
        for block in blocks(len(chosen), len(inducing)):
            cross = kernel(rows[chosen[block]], inducing)
            mean[block], variance[block] = posterior(factor, self.alpha, cross)
        return mean, variance


def _whiten(factor: Floats, cross: Floats) -> Floats:
    """cross × L⁻ᵀ, in place."""
    (trsm,) = get_blas_funcs(("trsm",), (factor,))
    return trsm(1.0, factor, cross.T, lower=True, overwrite_b=True).T


def posterior(factor: Floats, alpha: Floats, cross: Floats) -> tuple[Floats, Floats]:
    """Mean and variance from k(x, U), which is overwritten (Rasmussen and Williams, Alg. 2.1)."""
    mean = cross @ alpha
    white = _whiten(factor, cross)
    return mean, np.clip(1 - np.einsum("ij,ij->i", white, white), 0, 1)


def train_expert(
    kernel: Kernel,
    points: Floats,
    labels: Floats,
    members: Indices,
    max_inducing: int,
    gram: Floats | None = None,
) -> Expert:
    """Train on the rows `members`, of which the first `max_inducing` are the inducing points.

    `gram` is their kernel matrix, if the caller has it; it is overwritten.
    """
    if gram is None:
        gram = kernel.gram(points[members[:max_inducing]])
    factor = factorise(gram, kernel.noise)
    if len(members) <= max_inducing:
        return Expert(members, solve(factor, labels[members]), factor)
    # Bayesian linear regression of every member on the features L⁻¹ k(U, x).
    inducing = points[members[:max_inducing]]
    precision = np.zeros((max_inducing, max_inducing))
    evidence = np.zeros((max_inducing, labels.shape[1]))
    for block in blocks(len(members), max_inducing):
        white = _whiten(factor, kernel(points[members[block]], inducing)).astype(np.float64)
        precision += white.T @ white
        evidence += white.T @ labels[members[block]]
    weights = solve(factorise(precision, kernel.noise), evidence).astype(points.dtype)
    (trsm,) = get_blas_funcs(("trsm",), (factor,))
    return Expert(members[:max_inducing], trsm(1.0, factor, weights, lower=True, trans_a=1), factor)
