"""A simulated core: its true regions, and each rater's idea of them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

STROMA, BENIGN = 0, 1  # as in Gleason 2019: unannotated and benign
_GRID = 160
_LOBED = 0.5  # the share of cores whose regions are concave and branch
_MIN_CELLS = 100


@dataclass(frozen=True)
class Rater:
    coverage: float  # the share of the cores that they annotated
    unclosed: float  # the share of their maps with an unclosed contour
    upgrade: float  # the chance of calling a region one pattern higher
    downgrade: float
    margin: float  # how far inside a region's true edge they draw, as a share of the side


# Coverage and unclosed shares follow the six pathologists of Gleason 2019; the rest is invented.
RATERS = (
    Rater(242 / 244, 5 / 242, upgrade=0.10, downgrade=0.08, margin=0.010),
    Rater(139 / 244, 119 / 139, upgrade=0.18, downgrade=0.08, margin=0.022),
    Rater(240 / 244, 54 / 240, upgrade=0.05, downgrade=0.20, margin=0.020),
    Rater(241 / 244, 6 / 241, upgrade=0.08, downgrade=0.10, margin=0.012),
    Rater(1.0, 0.0, upgrade=0.16, downgrade=0.04, margin=0.004),
    Rater(65 / 244, 1 / 65, upgrade=0.06, downgrade=0.14, margin=0.014),
)

# The kinds of core: how common each is, and the chance of each label for one of its regions.
_LABELS = (STROMA, BENIGN, 3, 4, 5)
_KINDS = (
    (0.09, (0.15, 0.85, 0.0, 0.0, 0.0)),
    (0.27, (0.10, 0.17, 0.73, 0.0, 0.0)),
    (0.22, (0.06, 0.10, 0.28, 0.56, 0.0)),
    (0.33, (0.06, 0.05, 0.0, 0.89, 0.0)),
    (0.09, (0.02, 0.02, 0.0, 0.46, 0.50)),
)


@dataclass(frozen=True)
class Region:
    label: int
    polygon: NDArray[np.float64]  # (points, 2) as x, y from 0 to 1


def smooth_noise(rng: np.random.Generator, side: int, knots: int) -> NDArray[np.float32]:
    coarse = rng.standard_normal((knots, knots), dtype=np.float32)
    return np.asarray(cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC))


def deal_kinds(rng: np.random.Generator, cores: int) -> NDArray[np.int64]:
    """Each kind in its proper share, so that even a small study has a core with pattern 5."""
    bounds = np.cumsum([share for share, _ in _KINDS])
    return rng.permutation(np.searchsorted(bounds, (np.arange(cores) + 0.5) / cores))


class Core:
    """A round core cut into a few regions. In some, bays of stroma cut the regions into lobes."""

    def __init__(self, rng: np.random.Generator, kind: int) -> None:
        count = int(rng.integers(2, 6))
        angles = 2 * np.pi * (np.arange(count) + rng.uniform(0, 0.5, count) + rng.uniform()) / count
        self._centres = rng.uniform(0.12, 0.3, count) * np.array([np.cos(angles), np.sin(angles)])
        chances = _KINDS[kind][1]
        self._labels = rng.choice(_LABELS, count, p=chances)
        self._labels[0] = _LABELS[np.flatnonzero(chances)[-1]]
        self._radius = rng.uniform(0.42, 0.47)
        self._points = np.mgrid[:_GRID, :_GRID] / (_GRID - 1) - 0.5 + _warp(rng, 0.012, 7)
        lobed = rng.uniform() < _LOBED
        self._bend = _warp(rng, 0.05, 5) + _warp(rng, 0.05 * lobed, 9)
        self._bays = _bays(rng, 9 * lobed)

    def tissue(self) -> Region:
        return Region(1, _outlines(np.hypot(*self._points) < self._radius)[0])

    def truth(self) -> list[Region]:
        return self._regions(self._points, self._labels.tolist(), margin=0.012)

    def opinion(self, rng: np.random.Generator, rater: Rater) -> list[Region]:
        labels = [misjudge(rng, rater, label) for label in self._labels.tolist()]
        points = self._points + _warp(rng, 0.008, 8) + _warp(rng, 0.002, 28)
        return self._regions(points, labels, rater.margin)

    def _regions(
        self, points: NDArray[np.float64], labels: list[int], margin: float
    ) -> list[Region]:
        offsets = (points + self._bend)[:, None] - self._centres[:, :, None, None]
        distances = np.hypot(*offsets)
        nearest, second = np.sort(distances, axis=0)[:2]
        inside = (second - nearest > 1.5 * margin) & (np.hypot(*points) < self._radius - margin)
        y, x = np.rint((points + 0.5) * (_GRID - 1)).astype(int).clip(0, _GRID - 1)
        inside &= self._bays[y, x] > margin
        return [
            Region(label, polygon)
            for label, distance in zip(labels, distances, strict=True)
            if label != STROMA
            for polygon in _outlines(inside & (distance == nearest))
        ]


def draw(
    regions: list[Region], size: int, unclosed: np.random.Generator | None = None
) -> NDArray[np.uint8]:
    """Fill the regions. Given `unclosed`, one of the tumour regions gets a stroke with a gap."""
    mask = np.zeros((size, size), np.uint8)
    tumours = [index for index, region in enumerate(regions) if region.label >= 3]
    stroked = unclosed.choice(tumours) if unclosed else None
    for index, region in enumerate(regions):
        points = np.rint(region.polygon * size).astype(np.int32)
        if unclosed and index == stroked:
            drawn = round(len(points) * unclosed.uniform(0.75, 0.98))  # a gap of 2% to 25%
            line = np.roll(points, unclosed.integers(len(points)), axis=0)[:drawn]
            width = max(1, round(size * np.exp(unclosed.uniform(np.log(3e-4), np.log(0.015)))))
            cv2.polylines(mask, [line], False, (region.label,), width)
        else:
            cv2.fillPoly(mask, [points], (region.label,))
    return mask


def _warp(rng: np.random.Generator, strength: float, knots: int) -> NDArray[np.float64]:
    return strength * np.array([smooth_noise(rng, _GRID, knots) for _ in range(2)], np.float64)


def _bays(rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    """The distance to winding bands of stroma that run in from the edge, as a share of the side."""
    tumour = np.ones((_GRID, _GRID), np.uint8)
    for angle in 2 * np.pi * (np.arange(count) + rng.uniform(size=count)) / max(count, 1):
        headings = angle + rng.normal(0, 0.35, rng.integers(5, 12)).cumsum()
        path = 0.5 * np.exp(1j * angle) - 0.035 * np.r_[0, np.exp(1j * headings).cumsum()]
        points = np.rint((np.c_[path.real, path.imag] + 0.5) * _GRID).astype(np.int32)
        cv2.polylines(tumour, [points], False, (0,), int(rng.integers(1, 6)))
    return np.asarray(cv2.distanceTransform(tumour, cv2.DIST_L2, 3) / _GRID, np.float32)


def _outlines(cells: NDArray[np.bool_]) -> list[NDArray[np.float64]]:
    borders, _ = cv2.findContours(cells.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    large = [(b[:, 0] + 0.5) / _GRID for b in borders if cv2.contourArea(b) > _MIN_CELLS]
    return [np.mean([np.roll(b, shift, axis=0) for shift in range(-2, 3)], axis=0) for b in large]


def misjudge(rng: np.random.Generator, rater: Rater, label: int) -> int:
    up, down = rater.upgrade, rater.downgrade
    options = {
        STROMA: {BENIGN: 0.15},
        BENIGN: {STROMA: 0.15, 3: up / 3},
        3: {4: up, BENIGN: down / 3},
        4: {3: down, 5: up / 20},
        5: {4: 0.4 + 2 * down - up},  # often missed, which is what makes a vote lose it
    }[label]
    return int(rng.choice([label, *options], p=[1 - sum(options.values()), *options.values()]))
