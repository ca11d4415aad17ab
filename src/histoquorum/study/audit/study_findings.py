"""What the audit says of the study as a whole: its values, its pairing and its raters."""

from collections.abc import Sequence

import numpy as np

from histoquorum.consensus.agreement import Agreement
from histoquorum.study.audit.one_case import AuditedCase, Rules
from histoquorum.study.findings import Finding, Kind
from histoquorum.study.legend.ink_meanings import MapInks
from histoquorum.study.legend.legend import Legend
from histoquorum.study.legend.read_as import Way, option
from histoquorum.study.study import Study
from histoquorum.wording import counted, listed

_OUTLIER_FRACTION = 0.6  # of the other raters' kappa with each other
_NOTES_SHOWN = 3


def value_findings(maps: list[MapInks], legend: Legend) -> list[Finding]:
    findings = []
    for position, (found, strays) in enumerate(zip(maps, legend.strays, strict=False)):
        if problem := legend.problems.get(position):
            findings.append(Finding(found.image, found.rater, Kind.UNREADABLE, " ".join(problem)))
        elif strays:
            values = listed([*map(found.describe, strays)], 5)
            pixels = counted(sum(ink.pixels for ink in strays), "pixel")
            message = f"The map has {pixels} of no class ({values}), which cast no vote."
            findings.append(Finding(found.image, found.rater, Kind.STRAY_VALUE, message))
    return findings


def object_findings(maps: Sequence[MapInks], legend: Legend) -> list[Finding]:
    if not (
        numbered := [found for position, found in enumerate(maps) if position in legend.objects]
    ):
        return []
    raters = listed(sorted({found.rater for found in numbered}))
    message = (
        f"Masks number their objects ({raters}), so all objects are read as one class. If each "
        f"value is a class, pass {option(Way.SAVED)}."
    )
    return [Finding("", "", Kind.OBJECTS, message)]


def value_notes(findings: list[Finding]) -> list[str]:
    """What the console says of masks that were not read as they were saved."""
    notes = [each.message for each in findings if each.kind is Kind.OBJECTS]
    corrected = [each.message for each in findings if each.kind is Kind.CORRECTED]
    notes += corrected[:_NOTES_SHOWN]
    if more := len(corrected[_NOTES_SHOWN:]):
        notes.append(f"`audit` lists {counted(more, 'more correction')} in findings.csv.")
    if blended := sum(each.kind is Kind.SMOOTHED for each in findings):
        notes.append(f"Blended edges were made sharp again in {counted(blended, 'mask')}.")
    return notes


def pairing_findings(study: Study) -> list[Finding]:
    has_images = any(case.image_file for case in study.files)
    findings = []
    for case in study.files:
        if not case.mask_files:
            findings.append(Finding(case.name, "", Kind.NO_MASK, "No rater has a mask for it."))
        elif has_images and not case.image_file:
            message = f"No image pairs with {listed([*map(str, case.mask_files.values())], 3)}."
            findings.append(Finding(case.name, "", Kind.NO_IMAGE, message))
    for path in study.listing.unused:
        message = f"{path} lies outside the raters' folders and is not used."
        findings.append(Finding("", "", Kind.UNUSED_FILE, message))
    return findings


def rater_findings(cases: list[AuditedCase], agreement: Agreement, rules: Rules) -> list[Finding]:
    classes, findings = rules.classes.classes, []
    for k in agreement.identical_classes():
        if not classes[k].background:
            message = (
                f"All raters draw the value {classes[k].value} identically. If it marks what lies "
                f"outside the annotated region, pass --ignore {classes[k].value}."
            )
            findings.append(Finding("", "", Kind.LIKELY_IGNORE, message))
    for rater, (best, usual) in agreement.outliers(_OUTLIER_FRACTION).items():
        message = (
            f"Their best kappa with anyone is {best:.2f}; among the others it is {usual:.2f}. "
            "Check that they use the same values for the same classes."
        )
        findings.append(Finding("", rules.raters[rater], Kind.OUTLIER_RATER, message))
    for first, second in sorted(agreement.twins()):
        message = (
            f"Their maps equal those of {rules.raters[first]} on every pixel. "
            "If one folder is a copy, remove it: it votes twice."
        )
        findings.append(Finding("", rules.raters[second], Kind.DUPLICATE_RATER, message))
    before, after = images_with_class(cases, usable=False), images_with_class(cases, usable=True)
    for k, (had, has) in enumerate(zip(before, after, strict=True)):
        if has < had:
            name = rules.classes.spoken(k)
            message = f"Leaving maps out takes the images with {name} from {had} to {has}."
            findings.append(Finding("", "", Kind.CLASS_LOSS, message))
    return findings


def images_with_class(cases: Sequence[AuditedCase], *, usable: bool) -> list[int]:
    """Per class, the images in which some map has it: any map, or only a usable one."""
    areas = [
        np.sum([m.areas for m in case.maps if not (usable and m.status.dropped)], 0)
        for case in cases
    ]
    return np.count_nonzero(areas, axis=0).tolist()
