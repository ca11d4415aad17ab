"""The size of the small pictures in a report's gallery."""

from collections.abc import Sequence

_SIDE = 240


def panel_size(shape: Sequence[int]) -> tuple[int, int]:
    scale = _SIDE / max(shape)
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))
