"""Where each image's mask comes from, and what its raters are scored against."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum

from histoquorum.study.audit.one_case import AuditedCase
from histoquorum.wording import counted


class Source(StrEnum):
    CONSENSUS = "consensus"
    TWO_RATERS = "two_raters"
    ONE_MAP = "one_map"
    ADJUDICATOR = "adjudicator"
    REVIEWER = "reviewer"

    @classmethod
    def of(cls, case: AuditedCase) -> "Source":
        if case.picked is not None:
            return cls.ADJUDICATOR if case.adjudicated else cls.REVIEWER
        return {1: cls.ONE_MAP, 2: cls.TWO_RATERS}.get(len(case.usable_raters), cls.CONSENSUS)


_MAPS = {
    Source.ONE_MAP: "the only rater's map",
    Source.ADJUDICATOR: "the adjudicator's map",
    Source.REVIEWER: "the map that the reviewer picked",
}


def count_sources(cases: Iterable[AuditedCase]) -> dict[str, int]:
    counts = Counter(map(Source.of, cases))
    return {source.value: counts[source] for source in Source}


def fused_count(sources: Mapping[str, int]) -> int:
    """The masks that the method had a say in."""
    return sources[Source.CONSENSUS] + sources[Source.TWO_RATERS]


def masks_spoken(sources: Mapping[str, int], made: str) -> str:
    """As "fused by vote in 5 images, and the adjudicator's map in 3 images"."""
    return _in_images({made: fused_count(sources)} | {_MAPS[s]: sources[s] for s in _MAPS})


def standards_spoken(sources: Mapping[str, int], consensus: str) -> str:
    """As "the vote in 5 images, and the other rater in 3 images"."""
    names = {Source.CONSENSUS: consensus, Source.TWO_RATERS: "the other rater"} | _MAPS
    return _in_images({name: sources[source] for source, name in names.items()})


def _in_images(counts: Mapping[str, int]) -> str:
    *most, last = (f"{name} in {counted(n, 'image')}" for name, n in counts.items() if n)
    return ", ".join([*most, "and " * bool(most) + last])
