"""The closed choices of the interface. This module imports nothing heavy, for the sake of help."""

from enum import StrEnum
from typing import NoReturn

from histoquorum.errors import InputError


class Choice(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InputError(f"{value!r} is not one of: {', '.join(cls)}.")


class Method(Choice):
    DSF = "dsf"
    SSF = "ssf"
    OPTIMAL = "optimal"
    VOTE = "vote"
    STAPLE = "staple"
    STUDY_STAPLE = "study-staple"
    SIMPLE = "simple"
    SOFT = "soft"

    @property
    def selects(self) -> bool:
        """Whether the method takes one rater's map whole."""
        return self in (Method.DSF, Method.SSF, Method.OPTIMAL)

    @property
    def label(self) -> str:
        names = {"study-staple": "study-wide STAPLE", "soft": "soft labels"}
        return names.get(self, self.value if self in ("vote", "optimal") else self.upper())


class Unclosed(Choice):
    """What becomes of a map with an unclosed contour."""

    KEEP = "keep"
    DROP = "drop"
    REPAIR = "repair"


class Network(Choice):
    PSPNET = "pspnet"
    UNET = "unet"
    DEEPLAB = "deeplabv3plus"
    VIT = "vit"
    EXPERTS = "experts"  # on a frozen encoder


class Preset(Choice):
    DEFAULT = "default"
    PAPER = "paper"


class Augmentation(Choice):
    NONE = "none"
    GEOMETRY = "geometry"  # rotation and both flips
    FULL = "full"  # also scale and stain
