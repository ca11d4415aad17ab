"""The second pass: audit one image's table, and measure what the study-wide steps need."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from histoquorum.choices import Unclosed
from histoquorum.consensus.agreement import Agreement, measure_agreement
from histoquorum.consensus.contours.outlines import Outline, find_outlines
from histoquorum.consensus.contours.repair import repaired_maps
from histoquorum.consensus.selection import Candidates, list_candidates
from histoquorum.consensus.specks import speck_limit
from histoquorum.consensus.table import ABSTAIN, VoteTable, assign_classes, tabulate
from histoquorum.consensus.ties import Support, measure_support
from histoquorum.errors import InputError
from histoquorum.io.classes import ClassSet
from histoquorum.metrics.confusion import Margins, Scores, cohen_kappa, margins_of
from histoquorum.study.decisions import Verdict
from histoquorum.study.decoding import DecodedCase
from histoquorum.study.findings import Finding, Kind
from histoquorum.study.listing.files import CaseFiles
from histoquorum.study.roles import Role, Roles
from histoquorum.study.stored_votes import Stem, load_runs, load_table, save
from histoquorum.wording import counted, listed

_OUTLIER_FRACTION = 0.3  # of the other raters' kappa with each other


class MapStatus(StrEnum):
    USED = "used"
    FLAGGED = "flagged"  # it has an unclosed contour, and votes all the same
    REPAIRED = "repaired"
    LEFT_OUT = "left out"  # for an unclosed contour
    EXCLUDED = "excluded"  # by the reviewer
    REFERENCE = "reference"  # by their role; like the next, only where someone else votes
    ADJUDICATOR = "adjudicator"

    @property
    def usable(self) -> bool:
        return self in _USABLE

    @property
    def dropped(self) -> bool:
        return self in (MapStatus.LEFT_OUT, MapStatus.EXCLUDED)


_USABLE = (MapStatus.USED, MapStatus.FLAGGED, MapStatus.REPAIRED)


@dataclass(frozen=True)
class AuditJob:
    decoded: DecodedCase
    classes_of: dict[int, list[int]]  # for each of its maps that is to be used, each ink's class
    verdicts: dict[str, Verdict]  # the reviewer's, by rater; they leave at least one map


@dataclass(frozen=True)
class Rules:
    classes: ClassSet
    raters: list[str]
    unclosed: Unclosed
    roles: Roles


@dataclass(frozen=True)
class RaterMap:
    rater: int
    areas: NDArray[np.int64]  # pixels per class
    status: MapStatus
    kappa_with_others: float
    with_others: Scores  # the `margins_of` its matrix against their vote
    # A polygon around each unclosed contour, as (points, 2) of x and y in pixels.
    unclosed: list[NDArray[np.int32]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class AuditedCase(CaseFiles):
    """An image whose table, in class indices and with every readable map, is stored at `stem`."""

    stem: Stem
    shape: tuple[int, ...]
    origin: tuple[int, int]  # as of a `Slide`
    mpp: float | None  # microns per pixel, if the image states it
    judged: int  # the pixels on which some usable map votes
    maps: list[RaterMap]
    observed_agreement: float
    fleiss_kappa: float
    support: Support
    candidates: Candidates
    picked: int | None  # the rater whose map is this image's mask: an adjudicator, or as reviewed
    adjudicated: bool  # the roles made that choice, and not the reviewer
    reference: int | None  # the named reference, if they have a map here

    @property
    def usable_raters(self) -> list[int]:
        return [each.rater for each in self.maps if each.status.usable]

    @property
    def lacks_consensus(self) -> bool:
        return len(self.usable_raters) == 2 and self.picked is None


class CaseVotes(NamedTuple):
    """The part of an `AuditedCase` that finds its votes, which is quicker to send to a worker."""

    name: str
    stem: Stem
    mpp: float | None
    usable_raters: list[int]
    reference: int | None

    @classmethod
    def of(cls, case: AuditedCase) -> "CaseVotes":
        return cls(case.name, case.stem, case.mpp, case.usable_raters, case.reference)


class CaseAudit(NamedTuple):
    case: AuditedCase
    agreement: Agreement  # apart from the case, since it is only summed and can be large
    findings: list[Finding]


def audit_case(job: AuditJob, *, rules: Rules) -> CaseAudit:
    decoded, classes_of = job.decoded, job.classes_of
    runs, table = load_runs(decoded.stem), _in_classes(decoded, classes_of, rules)
    decided = [job.verdicts.get(rules.raters[rater]) for rater in table.raters]
    picked, excluded = (np.array([each is v for each in decided]) for v in Verdict)
    parts = _cast(decoded.case.name, table, picked, excluded, rules)
    findings = []

    def note(position: int, kind: Kind, message: str) -> None:
        findings.append(
            Finding(decoded.case.name, rules.raters[table.raters[position]], kind, message)
        )

    # An excluded map is no evidence about the others' contours either.
    outlines = [
        replace(outline, rater=int(np.flatnonzero(~excluded)[outline.rater]))
        for outline in find_outlines(table.keep(~excluded), runs, rules.classes.background)
    ]
    unclosed = [outline for outline in outlines if outline.filled_by]
    flagged = np.zeros_like(excluded)
    flagged[[outline.rater for outline in unclosed]] = True
    statuses = [MapStatus.EXCLUDED if out else MapStatus.USED for out in excluded]
    everyone = bool(flagged[parts.votes].all())
    for position in sorted({outline.rater for outline in outlines}):
        own = [outline for outline in outlines if outline.rater == position]
        if flagged[position]:
            own = [outline for outline in own if outline.filled_by]
            statuses[position], outcome = _fate(rules.unclosed, everyone, parts.keeps(position))
            found = _describe(own, rules.classes)
            note(position, Kind.UNCLOSED_CONTOUR, f"{found} that others filled. {outcome}")
        else:
            found = _describe(own, rules.classes)
            doubt = "It may be an unclosed contour or a thin structure, and is kept."
            note(position, Kind.LONE_OUTLINE, f"{found} that nobody else marked. {doubt}")
    if repaired := MapStatus.REPAIRED in statuses:
        mended = [each for each in unclosed if statuses[each.rater] is MapStatus.REPAIRED]
        raw, runs = tabulate(repaired_maps(table, runs, mended))
        table = VoteTable(raw.codes, raw.counts, table.n_classes, table.raters)
    stem = save(decoded.stem, table, runs if repaired else None)
    statuses = [parts.apart.get(position, status) for position, status in enumerate(statuses)]

    usable = table.keep(np.array([status.usable for status in statuses]))
    agreement = measure_agreement(usable, len(rules.raters))
    areas = table.areas()
    judged = int(usable.counts[(usable.votes != ABSTAIN).any(axis=0)].sum())
    outliers = agreement.outliers(_OUTLIER_FRACTION)
    maps, nothing = [], np.zeros((table.n_classes,) * 2)
    against = [agreement.against_others.get(rater, nothing) for rater in table.raters.tolist()]
    margins = margins_of(np.array(against))
    kappas = cohen_kappa(Margins.of(margins)).tolist()
    specks = (areas > 0) & (areas <= speck_limit(judged)) & (areas == areas.sum(axis=0))
    for position, (rater, index) in enumerate(zip(table.raters.tolist(), classes_of, strict=True)):
        traces = [_trace(outline) for outline in unclosed if outline.rater == position]
        scores = kappas[position], margins[position]
        maps.append(RaterMap(rater, areas[position], statuses[position], *scores, traces))
        if excluded[position]:
            continue
        if len(decoded.maps[index].inks) == 1 and (
            message := _empty(areas, position, rules.classes)
        ):
            note(position, Kind.EMPTY_MAP, message)
        elif rater in outliers:
            message = "Its best kappa with another map is {:.2f}; among the others it is {:.2f}."
            note(position, Kind.OUTLIER_MAP, message.format(*outliers[rater]))
        for k in specks[position].nonzero()[0].tolist() if len(areas) > 1 else ():
            note(position, Kind.STRAY_VALUE, _speck(areas[position, k], rules.classes.spoken(k)))

    audited = AuditedCase(
        **vars(decoded.case),
        stem=stem,
        shape=runs.shape,
        origin=decoded.origin,
        mpp=decoded.mpp,
        judged=judged,
        maps=maps,
        observed_agreement=agreement.observed,
        fleiss_kappa=agreement.fleiss_kappa,
        support=measure_support(usable),
        candidates=list_candidates(usable),
        picked=None if parts.mask is None else int(table.raters[parts.mask]),
        adjudicated=parts.mask is not None and not picked.any(),
        reference=None if parts.reference is None else int(table.raters[parts.reference]),
    )
    return CaseAudit(audited, agreement, findings)


@dataclass(frozen=True)
class _Cast:
    """The part that each of an image's maps plays, by its position."""

    votes: NDArray[np.bool_]
    apart: dict[int, MapStatus]  # those whose role keeps them from voting
    mask: int | None
    reference: int | None

    def keeps(self, position: int) -> bool:
        return position in (self.mask, self.reference)


def _cast(
    image: str,
    table: VoteTable,
    picked: NDArray[np.bool_],
    excluded: NDArray[np.bool_],
    rules: Rules,
) -> _Cast:
    names = {int(i): rules.raters[table.raters[i]] for i in np.flatnonzero(~excluded)}
    roles = {i: rules.roles.special[n] for i, n in names.items() if not rules.roles.votes(n)}
    judges, references = (
        [i for i in roles if roles[i] is r] for r in (Role.ADJUDICATOR, Role.REFERENCE)
    )
    if len(judges) > 1 and not picked.any():
        raise InputError(
            f"{image} has maps by several adjudicators: {listed([names[i] for i in judges])}. "
            "Pick one of them in a --decisions table, or keep one adjudicator in the roles."
        )
    mask = next(iter([*np.flatnonzero(picked).tolist(), *judges]), None)
    if len(roles) == len(names):  # nobody votes, so one of these stands in
        del roles[references[0] if mask is None else mask]
    votes = np.array([i in names and i not in roles for i in range(len(excluded))])
    apart = {i: MapStatus(role) for i, role in roles.items()}
    return _Cast(votes, apart, mask, next(iter(references), None))


def _in_classes(decoded: DecodedCase, classes_of: dict[int, list[int]], rules: Rules) -> VoteTable:
    raw = load_table(decoded.stem).among(classes_of)
    codes = [np.array(decoded.codes[index]) for index in classes_of]
    assign_classes(raw.votes, codes, [np.array(each) for each in classes_of.values()])
    raters = np.array([rules.raters.index(decoded.maps[index].rater) for index in classes_of])
    return VoteTable(raw.votes, raw.counts, len(rules.classes.classes), raters)


def _fate(policy: Unclosed, everyone: bool, picked: bool) -> tuple[MapStatus, str]:
    if policy is Unclosed.REPAIR:
        return MapStatus.REPAIRED, "It was closed and filled."
    if policy is Unclosed.KEEP:
        return (
            MapStatus.FLAGGED,
            "The map is kept: pass --repair or --unclosed drop to change that.",
        )
    if picked:
        return (
            MapStatus.FLAGGED,
            "The map is kept, because it is the reference or the image's mask.",
        )
    if everyone:
        return MapStatus.FLAGGED, "The map is kept, because this image has no sound one."
    return MapStatus.LEFT_OUT, "The map is left out."


def _describe(outlines: list[Outline], classes: ClassSet) -> str:
    top, left, bottom, right = outlines[0].box
    name = classes.spoken(outlines[0].label)
    more = f", and {len(outlines) - 1} more," if len(outlines) > 1 else ""
    place = f"x {(left + right) // 2}, y {(top + bottom) // 2}"
    return f"A thin stroke of {name} around {place}{more} outlines an area"


def _trace(outline: Outline) -> NDArray[np.int32]:
    top, left, bottom, right = outline.box
    cell = np.divide((right - left, bottom - top), outline.line.shape[::-1])
    region = outline.line | outline.pocket  # the line alone may be in several pieces
    borders, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    points = cv2.approxPolyDP(max(borders, key=len), 1, closed=True).reshape(-1, 2)
    return ((points + 0.5) * cell + (left, top)).astype(np.int32)


def _empty(areas: NDArray[np.int64], position: int, classes: ClassSet) -> str | None:
    """What to say of a map with a single value."""
    if not areas[position].any():
        return "The whole map is ignored, so it casts no vote."
    label = int(areas[position].argmax())
    blank = label == classes.background or classes.classes[label].value == 0
    if not blank and len(areas) > 1 and (areas == areas[position]).all():
        return None  # a patch of one tissue, as everyone agrees
    return f"The whole map is {classes.spoken(label)}. It counts as this rater's opinion."


def _speck(pixels: int, name: str) -> str:
    return (
        f"The map has only {counted(pixels, 'pixel')} of {name}, which no "
        "other rater used here. So little does not count towards the class balance."
    )
