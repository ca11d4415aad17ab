"""Which images are scored, and what is said about the others."""

from dataclasses import dataclass
from pathlib import Path

from histoquorum.choices import Part
from histoquorum.errors import InputError
from histoquorum.segmentation.evaluation.predictions import PREDICTION, Predictions
from histoquorum.segmentation.requests import EvaluateRequest
from histoquorum.study.findings import Finding, Kind
from histoquorum.study.listing.files import CaseFiles
from histoquorum.study.listing.groups import group_key
from histoquorum.study.split_table import OwnSplit, read_split, split_of
from histoquorum.study.study import Study
from histoquorum.wording import counted, listed


@dataclass(frozen=True)
class ScoredImages:
    study: Study  # the whole study or its test part, whichever images have a prediction
    due: list[str]  # those that should have one, less those that the model saw
    masks: dict[str, Path]  # the predictions of those
    findings: list[Finding]
    notes: list[str]
    by_raters: list[str]  # those whose own files are the predictions


def choose_images(predicted: Predictions, study: Study, request: EvaluateRequest) -> ScoredImages:
    paired, unpaired = predicted.pair(study)
    split = _split(study, request)
    cases, notes = _eligible(predicted, paired, study, split, asked=bool(request.split))
    known = predicted.seen or {}
    seen = {c.name for c in cases if c.name in paired and paired[c.name].stem in known}
    if not request.include_seen:
        seen |= {c.name for c in cases if c.name not in paired and predicted.learned_from(c)}
    if seen and request.include_seen:
        notes.append(f"The model saw {len(seen)} of these in training, so the scores flatter it.")
    elif seen:
        notes.append(
            f"Left out because the model saw them in training: {counted(len(seen), 'image')}."
        )
    due = [case for case in cases if request.include_seen or case.name not in seen]
    masks = {case.name: paired[case.name] for case in due if case.name in paired}
    if not masks:
        raise InputError(
            "The model saw all these images in training. Predict others, or pass --include-seen."
            if seen & paired.keys()
            else f"No mask in {predicted.path} pairs with an image to score in {study.path}."
        )
    if renamed := next((name for name, path in masks.items() if path.stem != name), None):
        notes.append(f"Predictions pair by name: {masks[renamed].name} is that of {renamed}.")
    scored = [case for case in due if case.name in masks]
    if related := _count_related(scored, predicted, paired, study, split):
        notes.append(
            f"{related} of the scored images share a group with training images, so a patient "
            "may be on both sides."
        )
    if predicted.training_groups and not any(case.group for case in scored):
        notes.append(
            "The model's training knew patients or slides, but this study names none. So the "
            "intervals may be too narrow: give the study's table, or --group-pattern."
        )
    files = {path.resolve() for path in masks.values()}
    own = sorted({r for c in scored for r, p in c.mask_files.items() if p.resolve() in files})
    named = study.roles.reference
    if any(r == named if named else study.roles.votes(r) for r in own):
        notes.append(
            f"These are the masks by {listed(own)}, which are part of the reference too, so the "
            "scores flatter them. `audit` compares each rater with the others alone."
        )

    missing, unused = "It has no prediction and is not scored.", "pairs with no image of the study."
    absent = (case.name for case in due if case.name not in masks)
    findings = [Finding(name, PREDICTION, Kind.NO_PREDICTION, missing) for name in absent]
    findings += [Finding("", PREDICTION, Kind.UNUSED_FILE, f"{p} {unused}") for p in unpaired]
    eligible = study.subset(case.name for case in cases)
    return ScoredImages(eligible, [case.name for case in due], masks, findings, notes, own)


def _eligible(
    predicted: Predictions,
    paired: dict[str, Path],
    study: Study,
    split: OwnSplit | None,
    *,
    asked: bool,
) -> tuple[list[CaseFiles], list[str]]:
    """The images that the split and the reference allow, and notes on the others."""
    cases, notes = [case for case in study.files if case.mask_files], []
    tests = [case for case in cases if split and split.parts.get(case.name) is Part.TEST]
    if split and (asked or any(case.name in paired for case in tests)):
        cases = tests
        notes.append(f"Only the test part is scored, by {split.source}; --split none scores all.")
    elif predicted.seen is None:
        notes.append(
            "If a model made these masks, do not score it on its training images: give --split."
        )
    if named := study.roles.reference:
        if lacking := sum(named not in case.mask_files for case in cases):
            notes.append(f"Left out because {named} has no mask: {counted(lacking, 'image')}.")
        cases = [case for case in cases if named in case.mask_files]
    return cases, notes


def _count_related(
    scored: list[CaseFiles],
    predicted: Predictions,
    paired: dict[str, Path],
    study: Study,
    split: OwnSplit | None,
) -> int:
    """How many of the scored images share a group with training images."""
    # The model may have been trained without the groups that this study knows.
    known = predicted.seen or {}
    used = {name for name, path in paired.items() if known.get(path.stem) == Part.TRAIN}
    used |= {name for name, part in (split.parts if split else {}).items() if part is Part.TRAIN}
    groups = [case.group for case in study.listing.cases if case.group and case.name in used]
    trained = set(map(group_key, [*predicted.training_groups, *groups]))
    return sum(group_key(case.group) in trained for case in scored if case.group)


def _split(study: Study, request: EvaluateRequest) -> OwnSplit | None:
    if request.split and (table := Path(request.split)).is_file():  # it may have no train part
        return OwnSplit(read_split(table, [case.name for case in study.listing.cases]), table.name)
    return None if request.include_seen and not request.split else split_of(study, request.split)
