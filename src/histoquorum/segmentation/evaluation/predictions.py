"""A folder of predicted masks, by `predict` or by any other tool."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from histoquorum.consensus.table import ABSTAIN
from histoquorum.errors import InputError
from histoquorum.io.classes import SKIPPED_GLASS, ClassSet
from histoquorum.io.images.pictures import Frame
from histoquorum.io.names import name_key
from histoquorum.runs.edits import CLASSES
from histoquorum.runs.output import file_digest
from histoquorum.runs.parallel import Pool
from histoquorum.segmentation.evaluation.class_matching import ClassMatching
from histoquorum.study.audit.study_findings import object_findings
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.decoding import DecodedCase, decode_case
from histoquorum.study.findings import Finding, Kind
from histoquorum.study.legend.classes_table import load_classes
from histoquorum.study.legend.legend import build_legend
from histoquorum.study.legend.read_as import (
    AS_SAVED,
    Moves,
    ReadAs,
    Told,
    Way,
    option,
    parse_read_as,
)
from histoquorum.study.listing.files import CaseFiles
from histoquorum.study.listing.folders import list_masks
from histoquorum.study.listing.pairing import pair_files
from histoquorum.study.study import Study
from histoquorum.wording import listed

PREDICTION = "prediction"  # in place of a rater's name
_SAY_MEANINGS = (
    f"Pass --read-as {PREDICTION}:A=B,C=D if its value A is the study's B, and so on. If it "
    f"numbers its objects, pass {option(Way.OBJECTS, PREDICTION)}. For colours, put a {CLASSES} "
    "with a colour column beside the predictions."
)


@dataclass(frozen=True)
class Predictions:
    path: Path
    masks: list[Path]
    classes: ClassSet | None = None  # from a classes.csv beside them
    ours: bool = False  # written by one of our commands, and so with the classes of some study
    # These are known only for the output of `predict`.
    seen: dict[str, str] | None = None  # by mask stem: the part it was in
    training_groups: list[str] = field(default_factory=list)
    skipped_glass: int | None = None  # the value of a slide's glass, if no class stands for it
    seen_images: dict[str, str] = field(default_factory=dict)  # in training: by name, the SHA-256
    read_as: ReadAs = field(default_factory=ReadAs)

    @property
    def pairs(self) -> Moves:
        """The study's value for each of theirs that the user gave one."""
        steps = self.read_as.pairs(PREDICTION, "")
        return {value: Told(moves=(*steps,)).moved(value) for step in steps for value in step}

    def told(self, texts: Iterable[str], study: Study) -> "Predictions":
        """With the --read-as options that name them."""
        cases = [
            CaseFiles(c.name, None, {PREDICTION: self.path}, None) for c in study.listing.cases
        ]
        return replace(self, read_as=parse_read_as(texts, cases))

    def come_from(self, study: Study) -> bool:
        """Whether their model was trained on this study, and so has its values."""
        cases = (case for case in study.listing.cases if case.name in self.seen_images)
        return any(not case.image_file or self.learned_from(case) for case in cases)

    def learned_from(self, case: CaseFiles) -> bool:
        """For an image with no prediction. Another study may use the same names."""
        digest, image = self.seen_images.get(case.name), case.image_file
        return bool(digest and image and image.is_file() and file_digest(image) == digest)

    def uncertainty_of(self, mask: Path) -> Path | None:
        """The map that `predict` wrote beside a mask."""
        path = mask.resolve().parent.with_name("uncertainty") / mask.name
        return path if self.seen is not None and path.is_file() else None

    def pair(self, study: Study) -> tuple[dict[str, Path], list[Path]]:
        """The mask of each case by its name, and the masks that belong to no case."""
        names = [Path(f"{case.name}.png") for case in study.listing.cases]
        folder = self.path.resolve().name
        pairs = [pair for pair in pair_files(names, {folder: self.masks}) if pair.masks]
        paired = {pair.name: pair.masks[folder] for pair in pairs if pair.image}
        return paired, [pair.masks[folder] for pair in pairs if not pair.image]


def names_predictions(read_as: str) -> bool:
    return name_key(re.split("[:/]", read_as)[0]) == PREDICTION


def written_by_predict(study: str | Path | Study) -> bool:
    parts = ("run.json", "masks", "uncertainty")
    return not isinstance(study, Study) and all(Path(study, part).exists() for part in parts)


def list_predictions(path: Path) -> Predictions:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    folder = path / "masks" if (path / "masks").is_dir() else path
    masks = [path] if path.is_file() else list_masks(folder)
    if not masks:
        raise InputError(f"{path} holds no masks.")
    # Pointing at the masks themselves must not lose their classes, or what was trained on.
    holder = (path.parent if path.is_file() else folder).resolve()
    home = holder.parent if holder.name == "masks" else holder
    classes = load_classes(home / CLASSES) if (home / CLASSES).is_file() else None
    if not (record_file := home / "run.json").is_file() or home == holder:
        return Predictions(path, masks, classes)
    try:
        record = json.loads(record_file.read_bytes())
        if record.get("command") != "predict":
            return Predictions(path, masks, classes, ours=record.get("command") == "fuse")
        if not record["complete"] or not classes:
            raise InputError(
                f"{home} is unfinished, or has lost its {CLASSES}. Run `predict` again."
            )
        seen = {name: each["seen"] for name, each in record["images"].items() if each["seen"]}
        groups, images = list(record["training_groups"]), dict(record.get("seen_images", {}))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{record_file} is damaged. Run `predict` again.") from None
    # The study's own masks may use that value for a class.
    glass = classes.value_named(SKIPPED_GLASS)
    ignore = tuple(value for value in classes.ignore if value != glass)
    aliases = tuple(alias for alias in classes.aliases if alias.value != glass)
    classes = replace(classes, ignore=ignore, aliases=aliases)
    return Predictions(path, masks, classes, True, seen, groups, classes.abstain_value, images)


# For each value in the predictions, the class that it is scored as; one past the last for none.
Columns = dict[int, int]


class PredictedMask(NamedTuple):
    decoded: DecodedCase
    classes: list[int]  # of each of its inks, among the classes that are scored


def decode_predictions(
    predicted: Predictions,
    masks: Mapping[str, Path],
    audited: AuditedStudy,
    matching: ClassMatching,
    pool: Pool,
) -> tuple[dict[str, PredictedMask], Columns, list[Finding]]:
    """Read predictions as one more rater's masks, so that any mode of file means the same."""
    jobs = []
    for each in (case for case in audited.cases if case.name in masks):
        files = CaseFiles(each.name, None, {PREDICTION: masks[each.name]}, None)
        model = each.image_file or each.mask_files[audited.raters[each.maps[0].rater]]
        frame = Frame((each.shape[0], each.shape[1]), origin=each.origin)
        stem = each.stem.with_name(f"predicted-{each.stem.name}")
        told = _told(predicted, files, audited.study)
        jobs.append(DecodedCase(files, stem, (model, frame), told={PREDICTION: told}))
    decode = partial(decode_case, resize=audited.study.options.resize_masks)
    decoded = list(pool.map(decode, jobs, "Reading predictions"))
    findings = [finding for each in decoded for finding in each.findings]
    readable = [each for each in decoded if each.maps]
    maps, glass = [each.maps[0] for each in readable], predicted.skipped_glass
    if predicted.classes:
        legend = build_legend(maps, predicted.classes, [] if glass is None else [glass])
    else:
        legend = build_legend(maps + audited.inks, audited.classes, ())
    columns, none = Columns(), len(matching.classes.classes)
    read, findings = {}, findings + object_findings(maps, legend)
    for position, found in enumerate(readable):
        classes = [matching.places.get(index, ABSTAIN) for index in legend.indices[position]]
        own = zip(found.maps[0].inks, legend.saved[position], classes, strict=True)
        for ink, value, k in own:
            if value not in (-1, glass) and (k != ABSTAIN or not found.maps[0].is_speck(ink)):
                columns.setdefault(value, min(k, none))
        if problem := legend.problems.get(position):
            # The advice for a rater's file would change how the study is read.
            message = f"{problem.cause} {_SAY_MEANINGS}"
            findings.append(Finding(found.case.name, PREDICTION, Kind.UNREADABLE, message))
            continue
        # Glass that a model skipped is the study's background, if the study has one.
        if (background := matching.classes.background) is not None and glass is not None:
            inks = found.maps[0].inks
            classes = [
                background if i.level == glass else k for i, k in zip(inks, classes, strict=True)
            ]
        read[found.case.name] = PredictedMask(found, classes)
    _check_pairs(predicted, columns)
    return read, dict(sorted(columns.items())), findings


def _told(predicted: Predictions, files: CaseFiles, study: Study) -> Told:
    if predicted.classes:  # which say what the values are, whatever they look like
        return replace(AS_SAVED, moves=(*predicted.read_as.pairs(PREDICTION, files.name),))
    for_all = {scope: rules for scope, rules in study.read_as.rules.items() if not any(scope)}
    return ReadAs(for_all | predicted.read_as.rules).of(files)[PREDICTION]


def _check_pairs(predicted: Predictions, columns: Columns) -> None:
    """A pair that moves nothing, or a value that no pair moves, would merge two classes."""
    pairs, classes = predicted.pairs, predicted.classes
    values = {each.value for each in classes.classes} if classes else columns.keys()
    if absent := pairs.keys() - values:
        raise InputError(
            f"--read-as names the value {min(absent)}, but the predictions are read as "
            f"{listed([*map(str, sorted(values))], 20)}."
        )
    if not classes and (merged := (values - pairs.keys()) & {*pairs.values()}):
        raise InputError(
            f"--read-as gives no pair for the predictions' {(own := min(merged))}, which would "
            f"merge with a value that was moved. Add one, such as {own}={own} if you mean that."
        )
