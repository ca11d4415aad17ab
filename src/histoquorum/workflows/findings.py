"""What the audit can find."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    """In the order in which they are reported."""

    UNREADABLE = "unreadable-file"
    SIZE_MISMATCH = "size-mismatch"
    LIKELY_IGNORE = "likely-ignore-value"
    OUTLIER_RATER = "outlier-rater"
    DUPLICATE_RATER = "duplicate-rater"
    CLASS_LOSS = "class-loss"
    UNCLOSED_CONTOUR = "unclosed-contour"
    LONE_OUTLINE = "lone-outline"
    STRAY_VALUE = "stray-value"
    OUTLIER_MAP = "outlier-map"
    EMPTY_MAP = "empty-map"
    NOT_CONVERGED = "not-converged"
    RESIZED = "resized-mask"
    NO_IMAGE = "mask-without-image"
    NO_MASK = "image-without-mask"
    UNUSED_FILE = "unused-file"


@dataclass(frozen=True)
class Finding:
    image: str  # empty if it concerns the whole study
    rater: str  # empty if it concerns no single rater
    kind: Kind
    message: str


def in_reporting_order(findings: list[Finding]) -> list[Finding]:
    rank = {kind: position for position, kind in enumerate(Kind)}
    return sorted(findings, key=lambda finding: rank[finding.kind])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (int(number) != 1)
