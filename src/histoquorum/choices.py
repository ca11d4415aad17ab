"""The closed choices and shared defaults of the interface. Light to import, for help's sake."""

from enum import StrEnum
from typing import Self

from histoquorum.errors import InputError

BALANCE_WEIGHT = 5.0  # C in Eq. 13 of the DSF paper


class Choice(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> Self:
        if (folded := str(value).casefold()) in list(cls):
            return cls(folded)
        raise InputError(f"{value!r} is not one of: {', '.join(cls)}.")


class Unclosed(Choice):
    """What becomes of a map with an unclosed contour."""

    KEEP = "keep"
    DROP = "drop"
    REPAIR = "repair"


class GleasonRule(Choice):
    """The kind of specimen whose rule makes a score of the patterns' areas."""

    BIOPSY = "biopsy"
    PROSTATECTOMY = "prostatectomy"

    @property
    def spoken(self) -> str:
        return "needle biopsies" if self is GleasonRule.BIOPSY else "radical prostatectomies"


class Preset(Choice):
    DEFAULT = "default"
    PAPER = "paper"


class SimulatedForm(Choice):
    CORES = "cores"
    SLIDE = "slide"
    TILES = "tiles"


class Augmentation(Choice):
    NONE = "none"
    GEOMETRY = "geometry"  # rotation and both flips
    FULL = "full"  # also scale and stain


class Part(StrEnum):
    """Of a study that is split for training."""

    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"
    UNUSED = "unused"
