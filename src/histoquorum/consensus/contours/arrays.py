"""Finding and repairing unclosed contours in 2-D masks held in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.arguments import checked
from histoquorum.consensus.contours.outlines import Outline, find_outlines
from histoquorum.consensus.contours.repair import repaired_maps
from histoquorum.consensus.encoding import Encoded, Ignore, Masks, encode
from histoquorum.errors import InputError


@dataclass(frozen=True)
class UnclosedContour:
    rater: int  # position among the masks
    value: int  # the stroke's class
    box: tuple[int, int, int, int]  # top, left, bottom, right
    filled_by: int  # how many other raters filled the inside


@checked
def find_unclosed_contours(
    masks: Masks, *, background: int | None = None, ignore: Ignore = None
) -> list[UnclosedContour]:
    """Thin strokes around an area that the other raters filled.

    Parameters
    ----------
    masks
        One 2-D integer array for each rater, all of one shape. A list, or a dict by rater.
    background
        The value of the class around what was drawn, if there is one.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.

    Returns
    -------
    list
        For each stroke, its `rater`, class `value` and `box`, and how many raters it was
        `filled_by`.

    Examples
    --------
    >>> filled = np.pad(np.ones((60, 60), int), 20)
    >>> outline = filled - np.pad(np.ones((58, 58), int), 21)
    >>> outline[45:50, 20] = 0  # a gap, which kept the drawing program from filling it
    >>> [each.rater for each in hq.find_unclosed_contours([filled, outline], background=0)]
    [1]
    """
    encoded = encode([masks], ignore)
    raters = encoded.tables[0].raters
    return [
        UnclosedContour(int(raters[o.rater]), int(encoded.classes[o.label]), o.box, o.filled_by)
        for o in _unclosed(encoded, background)
    ]


@checked
def repair_contours(
    masks: Masks, *, background: int | None = None, ignore: Ignore = None
) -> list[NDArray[Any]]:
    """Copies of the masks with each unclosed contour closed by a straight line and filled.

    Parameters
    ----------
    masks
        One 2-D integer array for each rater, all of one shape. A list, or a dict by rater.
    background
        The value of the class around what was drawn, if there is one.
    ignore
        Values that mean no opinion. A rater has no vote on such a pixel.

    Examples
    --------
    >>> filled = np.pad(np.ones((60, 60), int), 20)
    >>> outline = filled - np.pad(np.ones((58, 58), int), 21)
    >>> outline[45:50, 20] = 0  # a gap, which kept the drawing program from filling it
    >>> hq.repair_contours([filled, outline], background=0)[1][50, 50].item()
    1
    """
    copies = [np.array(mask) for mask in (masks.values() if isinstance(masks, Mapping) else masks)]
    encoded = encode([copies], ignore)
    table, runs = encoded.tables[0], encoded.runs[0]
    mended = repaired_maps(table, runs, _unclosed(encoded, background))
    for copy, votes, after in zip(copies, table.votes, mended, strict=True):
        changed = (new := after.band(0, len(copy))) != runs.paint(votes)
        copy[changed] = encoded.classes[new[changed]]
    return copies


def _unclosed(encoded: Encoded, background: int | None) -> list[Outline]:
    if len(shape := encoded.runs[0].shape) != 2:
        raise InputError(f"Contours are judged in 2-D masks, not shape {shape}. Pass each slice.")
    classes = encoded.classes.tolist()
    index = classes.index(background) if background in classes else None
    return [o for o in find_outlines(encoded.tables[0], encoded.runs[0], index) if o.filled_by]
