"""A bag of visual words (Caicedo, Cruz-Roa and González 2009)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from histoquorum.experts.arrays import Floats, nearest

N_WORDS = 128
_SAMPLE = 30_000


def fit_codebook(descriptors: Sequence[NDArray[np.uint8]], seed: int) -> Floats:
    """Up to 128 words: k-means centres of a sample of the pictures' SIFT descriptors."""
    rng = np.random.default_rng(seed)
    each = -(-_SAMPLE // len(descriptors))
    sample = np.unique(np.concatenate([rng.permutation(own)[:each] for own in descriptors]), axis=0)
    if len(sample) <= N_WORDS:
        return sample.astype(np.float32)
    clusters = KMeans(N_WORDS, init="random", n_init=1, max_iter=25, random_state=seed)
    return clusters.fit(sample.astype(np.float32)).cluster_centers_


def word_histograms(descriptors: Sequence[NDArray[np.uint8]], codebook: Floats) -> Floats:
    """(pictures, 128) square roots of each word's share; zeros for a picture with no keypoint."""
    shares = np.zeros((len(descriptors), N_WORDS), np.float32)
    for row, own in zip(shares, descriptors, strict=True):
        if len(own) and len(codebook):
            words = nearest(own.astype(np.float32), codebook, 1)[0][:, 0]
            row[:] = np.bincount(words, minlength=N_WORDS) / len(own)
    return np.sqrt(shares)
