"""Reading and auditing a whole study: the start of every command that takes one."""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from histoquorum.consensus.agreement import Agreement
from histoquorum.errors import BadFilesError, InputError, screenful
from histoquorum.io.classes import ClassSet
from histoquorum.runs.parallel import Pool
from histoquorum.study.audit.one_case import AuditedCase, AuditJob, Rules, audit_case
from histoquorum.study.audit.settled_values import settle_values
from histoquorum.study.audit.study_findings import (
    pairing_findings,
    rater_findings,
    value_findings,
    value_notes,
)
from histoquorum.study.audit.unmatched_classes import unmatched_classes
from histoquorum.study.background import settle_background
from histoquorum.study.checksums import refuse_outdated
from histoquorum.study.decisions import Verdict, by_image
from histoquorum.study.decoding import DecodedCase, decode_case
from histoquorum.study.findings import BAD_FILES, Finding, Kind
from histoquorum.study.legend.ink_meanings import MapInks
from histoquorum.study.legend.legend import Legend
from histoquorum.study.listing.accounts import write_inputs
from histoquorum.study.roles import Role
from histoquorum.study.stored_votes import Stem
from histoquorum.study.study import Study


@dataclass(frozen=True)
class AuditedStudy:
    study: Study
    raters: list[str]  # those with a readable mask; tables number them in this order
    classes: ClassSet
    sources: dict[int, list[str]]  # per class index, or ABSTAIN: how the files saved it
    cases: list[AuditedCase]  # with the reviewer's decisions applied
    agreement: Agreement  # of the usable maps
    findings: list[Finding]
    inks: list[MapInks]  # the values in every readable mask file
    background_note: str  # a sentence for the summary: which class it is, and why

    @cached_property
    def by_name(self) -> dict[str, AuditedCase]:
        return {case.name: case for case in self.cases}

    @property
    def notes(self) -> list[str]:
        """Sentences for the summary: how the files were paired, and their values corrected."""
        return self.study.listing.notes + value_notes(self.findings)

    def write_inputs(self, folder: Path) -> None:
        """Write inputs.csv, which says what became of every file."""
        study, failed = self.study, {}
        for each in (f for f in self.findings if f.kind in BAD_FILES and f.image in study):
            case = study[each.image]
            if path := case.mask_files.get(each.rater, case.image_file):
                failed[path] = each.message
        write_inputs(folder, study.path, study.files, study.left_out, failed)

    def record(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The part of run.json that says what was read, and how the files were paired."""
        study, classes = self.study, self.classes
        settled = {"study": study.path, "unclosed": study.unclosed, "ignore": classes.ignore}
        return {
            "settings": {**settings, **vars(study.options), **settled},
            "seed": settings.get("seed"),
            "classes": [
                {"value": each.value, "name": each.name, "read_from": self.sources.get(index, [])}
                for index, each in enumerate(classes.classes)
            ],
            "abstain_value": classes.abstain_value,
            "inputs": {
                "study": study.path.resolve(),
                "cases": [
                    {"name": c.name, "image": c.image_file, "masks": c.mask_files, "group": c.group}
                    for c in study.files
                ],
                "decisions": [decision.row for decision in study.decisions],
                "roles": {**study.roles.group_of, **study.roles.special},
            },
        }


def audit_study(
    study: Study,
    scratch: Path,
    pool: Pool,
    tolerate: Collection[Kind] = (),
    needed: Container[str] | None = None,
) -> AuditedStudy:
    """Findings of a kind to `tolerate` do not stop the run. Tables are stored in `scratch`.

    If only some cases are `needed`, a bad file of another does not stop it either.
    """
    refuse_outdated(study.decisions, study.files)
    tolerated = {*tolerate, *(BAD_FILES if study.options.skip_bad else ())}
    # With no declared classes, a subset's values mean what they mean in the whole study.
    others = [] if study.declared else [c for c in study.listing.cases if c.name not in study]
    listed = enumerate([*study.files, *others])
    jobs = [
        DecodedCase(case, Stem.within(scratch, i), told=study.read_as.of(case), ignore=study.ignore)
        for i, case in listed
        if case.mask_files
    ]
    work = partial(decode_case, resize=study.options.resize_masks)
    everything = list(pool.map(work, jobs, "Reading masks"))
    legend = None
    on_values: list[Finding] = []
    try:
        if any(each.maps for each in everything if each.case.name in study):
            again = partial(pool.map, work, stage="Removing rims")
            legend, on_values = settle_values(everything, study, again)
    except InputError:
        # Bad files may well be the cause.
        _refuse_bad_files(_file_findings(everything, study), study, tolerated, needed)
        raise
    decoded = [each for each in everything if each.case.name in study]
    maps, inks = ([found for each in part for found in each.maps] for part in (decoded, everything))
    findings = _file_findings(everything, study) + (value_findings(maps, legend) if legend else [])
    _refuse_bad_files(findings, study, tolerated, needed)
    findings += _answered([f for f in on_values if not f.image or f.image in study], tolerated)
    raters = sorted({m.rater for i, m in enumerate(maps) if legend and i not in legend.problems})
    if not legend or not raters:
        raise InputError(f"No mask can be used:{screenful([f.message for f in findings])}")

    option = study.options.background
    legend, note = settle_background(legend, everything, option, declared=bool(study.declared))
    rules = Rules(legend.classes, raters, study.unclosed, study.roles)
    cases, agreement = [], Agreement(len(raters), len(legend.classes.classes))
    reviewed = _plan_audits(decoded, legend, study, findings)
    for each in pool.map(partial(audit_case, rules=rules), reviewed, "Auditing"):
        cases.append(each.case)
        agreement.add(each.agreement)
        findings += each.findings
    if study.declared is None:
        findings += _answered(unmatched_classes(legend, maps, raters, cases, agreement), tolerated)
    findings += pairing_findings(study) + rater_findings(cases, agreement, rules)
    return AuditedStudy(
        study, raters, legend.classes, legend.sources, cases, agreement, findings, inks, note
    )


def _file_findings(cases: list[DecodedCase], study: Study) -> list[Finding]:
    unread = [Finding("", "", Kind.UNREADABLE, str(e)) for e in study.listing.left_out if e.stops]
    return unread + [found for each in cases if each.case.name in study for found in each.findings]


def _answered(findings: list[Finding], tolerated: set[Kind]) -> list[Finding]:
    """Stop where the values have two readings, unless that is tolerated."""
    questions = [each.message for each in findings if each.kind is Kind.UNMATCHED_CLASSES]
    if questions and Kind.UNMATCHED_CLASSES not in tolerated:
        raise InputError(f"The masks' values can be read in two ways:{screenful(questions)}")
    return findings


def _refuse_bad_files(
    findings: list[Finding], study: Study, tolerated: set[Kind], needed: Container[str] | None
) -> None:
    excluded = {(d.image, d.rater) for d in study.decisions if d.decision is Verdict.EXCLUDE}
    bad = [f for f in findings if f.kind in BAD_FILES and (f.image, f.rater) not in excluded]
    bad = [f for f in bad if needed is None or not f.image or f.image in needed]
    if any(finding.kind not in tolerated for finding in bad):
        raise BadFilesError([finding.message for finding in bad])


def _plan_audits(
    cases: list[DecodedCase], legend: Legend, study: Study, findings: list[Finding]
) -> list[AuditJob]:
    """A job for each image that the reviewer left a map, and a finding for each of the others."""
    verdicts, jobs, first = by_image(study.decisions), [], 0
    for decoded in cases:
        usable = (i for i in range(len(decoded.maps)) if first + i not in legend.problems)
        classes_of = {i: legend.indices[first + i] for i in usable}
        first += len(decoded.maps)
        own = verdicts.get(name := decoded.case.name, {})
        readable = [decoded.maps[i].rater for i in classes_of]
        if lost := [r for r in own if own[r] is Verdict.PICK and r not in readable]:
            why = (
                "but the roles exclude that rater. Change the role"
                if lost[0] in study.roles.having(Role.EXCLUDED)
                else "whose file cannot be used. Export it again"
            )
            raise InputError(
                f"The decisions pick {lost[0]}'s map of {name}, {why}, or pick another map."
            )
        if any(own.get(rater) is not Verdict.EXCLUDE for rater in readable):
            jobs.append(AuditJob(decoded, classes_of, own))
        elif readable:
            message = "The reviewer excluded every map, so the image gets no mask."
            findings.append(Finding(name, "", Kind.NO_MASK, message))
    if not jobs:
        raise InputError("The decisions exclude every map of the study. Keep at least one.")
    return jobs
