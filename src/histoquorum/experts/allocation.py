"""Algorithm 1: which training rows belong to which expert."""

import numpy as np
from scipy.sparse import csr_array

from histoquorum.experts.arrays import Floats, Indices, nearest, places_by_value, squared_distances

# Centroids settle on a sample of a large data set: rounds over all of it would cost rows².
_SAMPLE_ROWS = 20_000
_SAMPLE_ROWS_PER_EXPERT = 40
_MAX_ROUNDS = 15


def allocate(
    points: Floats, n_experts: int, *, overlap: float, tolerance: float, rng: np.random.Generator
) -> tuple[Floats, list[Indices]]:
    """The experts' centroids, and each one's rows in random order. Empty experts are dropped.

    A row belongs to its nearest centroid (Eq. 1). The share `overlap` of the rows that lie
    closest to a border also join the expert across it.
    """
    size = min(len(points), max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_EXPERT * n_experts))
    sample = points[rng.choice(len(points), size, replace=False)]
    centroids = _settle(sample, _spread_seeds(sample, n_experts, rng), tolerance)

    which, squared = nearest(points, centroids, 2)
    rows, owners = np.arange(len(points)), which[:, 0]
    if len(centroids) > 1:
        gaps = np.sqrt(squared_distances(centroids, centroids))[which[:, 0], which[:, 1]]
        to_border = (squared[:, 1] - squared[:, 0]) / np.maximum(gaps, 1e-12)
        shared = np.argsort(to_border, kind="stable")[: int(overlap * len(points))]
        rows, owners = np.r_[rows, shared], np.r_[owners, which[shared, 1]]
    members = [rng.permutation(rows[at]) for at in places_by_value(owners, len(centroids))]
    return centroids[[len(own) > 0 for own in members]], [own for own in members if len(own)]


def _spread_seeds(sample: Floats, count: int, rng: np.random.Generator) -> Floats:
    """k-means++: each seed is drawn by its squared distance from the earlier ones."""
    lengths = np.einsum("ij,ij->i", sample, sample).astype(np.float64)
    seeds, squared = [0], np.full(len(sample), np.inf)  # the sample is in random order
    while len(seeds) < count:
        last = seeds[-1]
        squared = np.minimum(squared, lengths + lengths[last] - 2 * (sample @ sample[last]))
        squared[squared < 1e-5 * lengths + 1e-12] = 0  # rounding must not part equal rows
        if not squared.any():
            break
        seeds.append(int(rng.choice(len(sample), p=squared / squared.sum())))
    return sample[seeds]


def _settle(points: Floats, centroids: Floats, tolerance: float) -> Floats:
    """Reallocate rows and move centroids until at most the share `tolerance` changes expert."""
    before = np.full(len(points), -1)
    ones, starts = np.ones(len(points), points.dtype), np.arange(len(points) + 1)
    for _ in range(_MAX_ROUNDS):
        owners = nearest(points, centroids, 1)[0][:, 0]
        if np.mean(owners != before) <= tolerance:
            break
        counts = np.bincount(owners, minlength=len(centroids))
        sums = csr_array((ones, owners, starts), shape=(len(points), len(centroids))).T @ points
        centroids = (sums[counts > 0] / counts[counts > 0, None]).astype(points.dtype)
        before = owners
    return centroids
