"""One more pass over each image's votes, for the scores that must tell images apart."""

import itertools
import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.boundaries.distances import PairDistances
from histoquorum.consensus.chunks import over_chunks
from histoquorum.consensus.table import ABSTAIN, VoteTable
from histoquorum.errors import InputError
from histoquorum.fusion.agreement.borders import Ruler
from histoquorum.metrics.confusion import Scores, margins_of, ratio
from histoquorum.runs.parallel import Pool
from histoquorum.study.audit.one_case import CaseVotes
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.roles import Role
from histoquorum.study.stored_votes import load_table

MAX_PAIRS = 50_000  # of maps, over the study; their number grows with the square of the raters
_MAX_CROSSED_GROUPS = 12
_SAMPLED_VOTES = 24_000  # over the study


@dataclass(frozen=True)
class Measuring:
    """What to measure in each image."""

    background: int | None
    group_of: dict[int, str]  # by rater
    pairs: bool
    pixels_sampled: int
    ruler: Ruler | None


@dataclass(frozen=True)
class MeasuredCase:
    """Each comparison is held as its `margins_of`, which add up over images."""

    everyone: Scores  # two voters drawn at random, on each pixel that has two
    groups: dict[tuple[str, str], Scores]  # a voter of each side; a side may be the reference
    pairs: dict[tuple[int, int], Scores]  # of the voters and the named reference
    distances: list[PairDistances]  # of those pairs
    undecided_share: float
    sample: NDArray[np.uint8]  # (voters, pixels): the votes on some pixels that someone drew


def measure_cases(audited: AuditedStudy, ruler: Ruler | None, pool: Pool) -> list[MeasuredCase]:
    cases, roles = audited.cases, audited.study.roles
    maps = np.array([len(case.usable_raters) for case in cases])
    pairs = int((maps * (maps - 1) // 2).sum())
    if ruler and pairs > MAX_PAIRS:
        raise InputError(
            f"The study has {pairs:,} pairs of maps, and distances are measured on up to "
            f"{MAX_PAIRS:,}. Pass --no-distances, or exclude raters with --roles."
        )
    how = Measuring(
        audited.classes.background,
        {i: roles.group_of[r] for i, r in enumerate(audited.raters) if r in roles.group_of},
        pairs <= MAX_PAIRS,
        max(_SAMPLED_VOTES // int(maps.sum()), 1),
        ruler,
    )
    jobs = [CaseVotes.of(case) for case in cases]
    return list(pool.map(partial(_measure_case, how=how), jobs, "Measuring agreement"))


def _measure_case(case: CaseVotes, *, how: Measuring) -> MeasuredCase:
    maps = load_table(case.stem)
    voters = maps.among(case.usable_raters)
    drawn = ((voters.votes != ABSTAIN) & (voters.votes != how.background)).any(axis=0)
    pixels = voters.counts * drawn
    compared = maps.among([*case.usable_raters, case.reference])
    return MeasuredCase(
        _within(voters),
        _group_margins(case, maps, how.group_of),
        _pair_margins(compared) if how.pairs else {},
        how.ruler.measure(case, compared) if how.ruler else [],
        float(ratio(pixels @ _undecided(voters), pixels.sum())),
        voters.votes[:, _spread_over(pixels, how.pixels_sampled, case.name)],
    )


def _within(table: VoteTable) -> Scores:
    """Cohen's kappa of these margins is Fleiss' kappa of the table."""

    def part(start: int, stop: int) -> Scores:
        tally = table.tally(start, stop).astype(np.float64)
        voters = tally.sum(axis=0)
        weights = table.counts[start:stop] * (voters > 1) / np.maximum(voters, 1)
        hits = (tally * (tally - 1)) @ (weights / np.maximum(voters - 1, 1))
        return np.array([hits, tally @ weights, tally @ weights])

    return reduce(np.add, over_chunks(part, table.n_rows))


def _between(first: VoteTable, second: VoteTable) -> Scores:
    def part(start: int, stop: int) -> Scores:
        tallies = (side.tally(start, stop) for side in (first, second))
        ours, theirs = (tally / np.maximum(tally.sum(axis=0), 1) for tally in tallies)
        weights = first.counts[start:stop] * (ours.any(axis=0) & theirs.any(axis=0))
        return np.array([ours * theirs, ours, theirs]) @ weights

    return reduce(np.add, over_chunks(part, first.n_rows))


def _group_margins(
    case: CaseVotes, maps: VoteTable, group_of: dict[int, str]
) -> dict[tuple[str, str], Scores]:
    members = defaultdict(list)
    for rater in (rater for rater in case.usable_raters if rater in group_of):
        members[group_of[rater]].append(rater)
    sides = {name: maps.among(members[name]) for name in sorted(members)}
    margins = {(name, name): _within(side) for name, side in sides.items()}
    if len(set(group_of.values())) <= _MAX_CROSSED_GROUPS:
        margins |= {
            (a, b): _between(sides[a], sides[b]) for a, b in itertools.combinations(sides, 2)
        }
    if case.reference is not None:
        reference = maps.keep(maps.raters == case.reference)
        margins |= {(n, Role.REFERENCE.value): _between(sides[n], reference) for n in sides}
    return margins


def _pair_margins(table: VoteTable) -> dict[tuple[int, int], Scores]:
    raters = table.raters.tolist()
    margins = (margins_of(table.against(table.votes[i], i + 1)) for i in range(len(raters) - 1))
    return dict(zip(itertools.combinations(raters, 2), itertools.chain(*margins), strict=True))


def _undecided(table: VoteTable) -> NDArray[np.bool_]:
    """The rows on which one more vote could make, or break, a tie."""

    def part(start: int, stop: int) -> NDArray[np.bool_]:
        tally = table.tally(start, stop)
        top = tally.max(axis=0)
        return (top == 1) | ((tally + 1 >= top).sum(axis=0) > 1)

    return np.concatenate(list(over_chunks(part, table.n_rows)))


def _spread_over(pixels: NDArray[Any], count: int, name: str) -> NDArray[np.int64]:
    """The rows of `count` evenly spaced pixels, from a start that follows from the name."""
    ends, start = np.cumsum(pixels), zlib.crc32(ascii(name).encode()) / 2**32
    places = (np.arange(count * bool(ends[-1])) + start) * ends[-1] / count
    return np.searchsorted(ends, places, side="right")
