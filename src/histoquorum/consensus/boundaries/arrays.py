"""Boundary distances between two masks held in memory."""

import math
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from histoquorum.arguments import checked
from histoquorum.consensus.boundaries.distances import BorderDistances, measure_distances
from histoquorum.consensus.encoding import Ignore, encode
from histoquorum.errors import InputError


@checked
def boundary_distances(
    a: NDArray[Any],
    b: NDArray[Any],
    *,
    tolerance: float = 2.0,
    mpp: float | None = None,
    classes: Iterable[int] | None = None,
    ignore: Ignore = None,
) -> dict[int, BorderDistances]:
    """How far apart two masks' borders are, for each class.

    Each piece of border counts by its length, and the image's edge is a border.

    Parameters
    ----------
    a, b
        2-D integer or boolean masks of one shape.
    tolerance
        For the surface Dice: borders this close, or closer, agree.
    mpp
        Microns per pixel. With it, the distances and `tolerance` are in microns, not pixels.
    classes
        The values to measure. By default, all that occur, the background too.
    ignore
        Values that mean no opinion. Borders that touch such a pixel of either mask are left out.

    Returns
    -------
    dict
        For each class value: `hausdorff95`, `mean_distance`, `surface_dice`, and the directed
        `mean_a_to_b` and `mean_b_to_a`. Where only one mask has a border of the class, the
        distances are infinite and the surface Dice is 0. Where neither has, all are NaN.

    Examples
    --------
    >>> a = np.zeros((40, 40), int)
    >>> a[10:30, 10:30] = 1
    >>> hq.boundary_distances(a, np.roll(a, 3, axis=1), mpp=0.5)[1].hausdorff95
    1.5
    """
    if not 0 <= tolerance < math.inf:
        raise InputError(f"tolerance must be a distance of 0 or more, not {tolerance}.")
    if mpp is not None and not 0 < mpp < math.inf:
        raise InputError(f"mpp must be a number of microns above 0, not {mpp}.")
    encoded = encode([[a, b]], ignore)
    (table,), (runs,) = encoded.tables, encoded.runs
    if len(runs.shape) != 2:
        raise InputError(f"Distances need 2-D masks, but these have the shape {runs.shape}.")
    values = [int(value) for value in encoded.classes]
    wanted = values if classes is None else [int(value) for value in classes]
    indices = [k for k, value in enumerate(values) if value in wanted]
    pairs = measure_distances(
        table, runs, tolerance=tolerance, pixel_size=mpp or 1.0, classes=indices
    )
    found = {values[pair.label]: pair.distances for pair in pairs}
    return {value: found.get(value, BorderDistances()) for value in wanted}
