"""Gleason score and ISUP grade group from the area of each pattern."""

from collections.abc import Mapping
from dataclasses import dataclass

from histoquorum.choices import GleasonRule

MIN_PATTERN_SHARE = 0.001  # of the image: about one gland in a tissue microarray core


@dataclass(frozen=True)
class Grade:
    primary: int  # 0 if benign
    secondary: int
    minor: int | None = None  # a high pattern too small for the score of a prostatectomy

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


def gleason_grade(
    areas: Mapping[int, float], *, min_area: float = 0, rule: str = GleasonRule.BIOPSY
) -> Grade:
    """The Gleason score of a tumour, by the ISUP rules of 2014.

    The primary is the largest pattern, the higher on a tie. Lower patterns under 5% of the tumour
    are dropped, and `rule` takes the secondary from those that are left.

    Parameters
    ----------
    areas : mapping
        The area of each pattern. Keys other than 3, 4 and 5 are not tumour.
    min_area : float
        Smaller patterns are dropped first.
    rule : {"biopsy", "prostatectomy"}
        In a needle biopsy the secondary is the highest pattern. In a prostatectomy it is the
        largest, unless pattern 5 is 5% of the tumour or more; a smaller third pattern 5 is `minor`.

    Examples
    --------
    >>> areas = {3: 60, 4: 37, 5: 3}
    >>> hq.gleason_grade(areas).score, hq.gleason_grade(areas, rule="prostatectomy").score
    ('3+5', '3+4')
    """
    by_size = GleasonRule(rule) is GleasonRule.PROSTATECTOMY
    tumour = {p: a for p, a in areas.items() if p in (3, 4, 5) and a > 0 and a >= min_area}
    if not tumour:
        return Grade(0, 0)
    primary, *others = sorted(tumour, key=lambda pattern: (tumour[pattern], pattern), reverse=True)
    total = sum(tumour.values())
    rest = [p for p in others if p > primary or 20 * tumour[p] >= total] or [primary]
    if by_size and not (5 in rest and 20 * tumour[5] >= total):
        return Grade(int(primary), int(rest[0]), 5 if 5 in rest[1:] else None)
    return Grade(int(primary), int(max(rest)))
