"""Finding the pictures that are copies of each other, though saved again, flipped or turned.

A picture's likeness is its mean colour and the signs of its lowest cosine frequencies. Signs weigh
fine detail as much as the outline, so two cores of one shape differ in about half of them, while
JPEG changes a few in a hundred. Flipping or turning a picture only negates or transposes them.
"""

import itertools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

Likeness = NDArray[np.uint8]  # the colour, then a bit for each positive and each negative frequency

_SIDE, _FREQUENCIES = 64, 24
LIKENESS_BYTES = 3 + 2 * _FREQUENCIES**2 // 8
_ROUNDING = 0.01  # a flat or symmetrical picture has frequencies that are zero but for this
_MOST_CHANGED = 0.15  # of the signs; different real tiles have differed in 0.25 or more
_COLOUR_TOLERANCE = 4
_KEYS, _KEY_BITS = 32, 24  # only pictures that share a key, which is a few signs, are compared
_COMPARED = 4  # at most, for each key, which keeps the time linear


def likeness(rgb: NDArray[np.uint8]) -> Likeness:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    small = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    waves = cv2.dct(small)[:_FREQUENCIES, :_FREQUENCIES]
    colour = np.rint(cv2.mean(rgb)[:3]).astype(np.uint8)
    return np.concatenate([colour, np.packbits([waves > _ROUNDING, waves < -_ROUNDING])])


def number_copies(likenesses: Sequence[Likeness]) -> NDArray[np.intp]:
    """For each picture, a number that only its copies share."""
    if not likenesses:
        return np.empty(0, np.intp)
    # Here, since they take a fifth of `predict`'s time on one picture.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distinct, places = np.unique(np.array(likenesses), axis=0, return_inverse=True)
    colours = distinct[:, :3].astype(np.int16)
    signs = distinct[:, 3:].reshape(len(distinct), 2, -1)
    keys = _keys(signs)
    orders = keys.argsort(axis=1, kind="stable")
    keys = np.take_along_axis(keys, orders, axis=1)
    links = []
    for turned in _orientations(signs):
        first, second = pairs = _sharing_a_key(_keys(turned), keys, orders)
        changed = _count(turned[first] ^ signs[second])
        alike = changed <= _MOST_CHANGED * _count(turned[first] | signs[second])
        alike &= np.abs(colours[first] - colours[second]).max(axis=1) <= _COLOUR_TOLERANCE
        links.append(pairs[:, alike])
    first, second = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(len(distinct),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)[places.ravel()]


def _orientations(signs: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
    """The signs of the pictures in each of their eight flips and turns."""
    square = np.unpackbits(signs, axis=2).reshape(len(signs), 2, _FREQUENCIES, _FREQUENCIES)
    rows, columns = np.indices((_FREQUENCIES, _FREQUENCIES))
    for waves in (square, square.swapaxes(2, 3)):
        packed = np.packbits(waves.reshape(len(signs), 2, -1), axis=2)
        for down, across in itertools.product((0, 1), repeat=2):
            negated = np.packbits((rows * down + columns * across) % 2)
            yield (packed & ~negated) | (packed[:, ::-1] & negated)


def _keys(signs: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """(keys, pictures)."""
    positive, rng = np.unpackbits(signs[:, 0].T, axis=0), np.random.default_rng(0)
    keys = np.zeros((_KEYS, len(signs)), np.uint32)
    for key in keys:
        for frequency in rng.choice(len(positive), _KEY_BITS, replace=False):
            key[:] = key << 1 | positive[frequency]
    return keys


def _sharing_a_key(
    wanted: NDArray[np.uint32], keys: NDArray[np.uint32], orders: NDArray[np.intp]
) -> NDArray[np.intp]:
    """(2, pairs). Each row of `keys` is sorted, and that of `orders` says whose they are."""
    count, pairs = keys.shape[1], []
    for own, known, order in zip(wanted, keys, orders, strict=True):
        first, places = np.arange(count), np.searchsorted(known, own)
        for _ in range(_COMPARED):
            found = known[places % count] == own[first]
            first, places = first[found], places[found] % count
            pairs.append((first * count + order[places])[first != order[places]])
            places += 1
    return np.array(np.divmod(np.unique(np.concatenate(pairs)), count))


def _count(signs: NDArray[np.uint8]) -> NDArray[np.int64]:
    """For each picture, the frequencies that have either bit."""
    return np.asarray(np.bitwise_count(signs[:, 0] | signs[:, 1]).sum(axis=1), np.int64)
