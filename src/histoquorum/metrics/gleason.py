"""Gleason score and ISUP grade group from the area of each pattern."""

from collections.abc import Mapping
from dataclasses import dataclass

MIN_PATTERN_SHARE = 0.001  # of the image: about one gland in a tissue microarray core


@dataclass(frozen=True)
class Grade:
    primary: int  # 0 if benign
    secondary: int

    @property
    def score(self) -> str:
        return f"{self.primary}+{self.secondary}" if self.primary else "benign"

    @property
    def group(self) -> int:
        """The grade group from 1 to 5, or 0 if benign."""
        total = self.primary + self.secondary
        if total == 7:
            return 2 if self.primary == 3 else 3
        return {0: 0, 6: 1, 8: 4}.get(total, 5)


def gleason_grade(areas: Mapping[int, float], *, min_area: float = 0) -> Grade:
    """Grade from {pattern: area}; keys other than 3, 4 and 5 are not tumour.

    Patterns under `min_area` are dropped. The primary is the largest, the higher on a tie. Lower
    patterns under 5% of the tumour are dropped too, and the secondary is the highest one left.
    """
    tumour = {p: a for p, a in areas.items() if p in (3, 4, 5) and a > 0 and a >= min_area}
    if not tumour:
        return Grade(0, 0)
    primary = max(tumour, key=lambda pattern: (tumour[pattern], pattern))
    total = sum(tumour.values())
    rest = [p for p, a in tumour.items() if p > primary or (p < primary and 20 * a >= total)]
    return Grade(int(primary), int(max(rest, default=primary)))
