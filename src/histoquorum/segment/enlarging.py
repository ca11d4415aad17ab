"""From probabilities at a network's scale to labels at the image's own size."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import for_chunks, kernel

_ROWS_PER_CHUNK = 64


def enlarge_bands(
    bands: Iterable[NDArray[np.float32]], source: tuple[int, ...], shape: tuple[int, int]
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Interpolate consecutive (classes, rows, width) bands linearly, and take the best class.

    Returns it with one minus its probability in 255ths. Full-size probabilities are never held.
    """
    labels, uncertainty = np.empty(shape, np.uint8), np.empty(shape, np.uint8)
    ys, xs = (
        np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1).astype(np.float32)
        for new, old in zip(shape, source, strict=True)
    )
    top, written, carried = 0, 0, None
    for band in bands:
        rows = band if carried is None else np.concatenate([carried, band], axis=1)
        last = top + rows.shape[1] - 1
        ready = slice(written, int(np.searchsorted(ys, last, side="right")))
        work = partial(
            _enlarge,
            np.ascontiguousarray(rows),
            ys[ready] - top,
            xs,
            labels[ready],
            uncertainty[ready],
        )
        for_chunks(work, ready.stop - ready.start, _ROWS_PER_CHUNK)
        top, written, carried = last, ready.stop, rows[:, -1:]
    return labels, uncertainty


@kernel
def _enlarge(
    rows: NDArray[np.float32],
    ys: NDArray[np.float32],
    xs: NDArray[np.float32],
    labels: NDArray[np.uint8],
    uncertainty: NDArray[np.uint8],
    start: int,
    stop: int,
) -> None:
    n_classes, height, width = rows.shape
    lefts = np.empty(len(xs), np.uint32)
    rights, across = np.empty(len(xs), np.uint32), np.empty(len(xs), np.float32)
    for x in range(len(xs)):
        lefts[x], rights[x], across[x] = xs[x], min(int(xs[x]) + 1, width - 1), xs[x] % 1
    # The source rows above and below, widened once for all the output rows between them.
    widened = np.empty((2, n_classes, len(xs)), np.float32)
    best, held = np.empty(len(xs), np.float32), -1
    for y in range(start, stop):
        above, down = int(ys[y]), np.float32(ys[y] % 1)
        if above != held:
            held = above
            for side in range(2):
                for k in range(n_classes):
                    line, wide = rows[k, min(above + side, height - 1)], widened[side, k]
                    for x in range(len(xs)):
                        wide[x] = line[lefts[x]] + across[x] * (line[rights[x]] - line[lefts[x]])
        best.fill(-1)
        label, doubt = labels[y], uncertainty[y]
        for k in range(n_classes):
            upper, lower = widened[0, k], widened[1, k]
            for x in range(len(xs)):
                value = upper[x] + down * (lower[x] - upper[x])
                label[x] = k if value > best[x] else label[x]
                best[x] = max(best[x], value)
        for x in range(len(xs)):
            doubt[x] = np.int32(np.float32(255.5) - np.float32(255) * best[x])
