"""The first pass over a study: decode each image's masks, once, into a vote table."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import RawTable, TooManyValuesError, VoteTable, tabulate
from histoquorum.errors import InputError
from histoquorum.io.images import image_shape
from histoquorum.io.legend import MapInks
from histoquorum.io.masks import MaskFile, not_a_mask, read_mask, resize_mask
from histoquorum.io.scratch import save_table
from histoquorum.io.study import Case
from histoquorum.workflows.findings import Finding, Kind


@dataclass
class Scan:
    """One image's readable masks. Their table, still in the files' own codes, is at `stem`."""

    case: Case
    stem: Path
    model: tuple[Path, tuple[int, ...]] | None = None  # a file whose shape the masks must have
    maps: list[MapInks] = field(default_factory=list)
    codes: list[list[int]] = field(default_factory=list)  # per map: each ink's code in the table
    findings: list[Finding] = field(default_factory=list)

    def note(self, rater: str, kind: Kind, message: object) -> None:
        self.findings.append(Finding(self.case.name, rater, kind, str(message)))


def scan_case(scan: Scan, *, resize: bool) -> Scan:
    files = {}
    for rater, path in sorted(scan.case.masks.items()):
        try:
            files[rater] = read_mask(path)
        except InputError as error:
            scan.note(rater, Kind.UNREADABLE, error)
    files = _of_one_size(scan, files, resize)
    while files:
        if not (tabulated := _tabulate_or_reject(scan, files)):
            continue
        raw, runs = tabulated
        scan.codes = [codes.tolist() for codes in raw.value_codes]
        save_table(scan.stem, VoteTable(raw.codes, raw.counts, 0, np.arange(len(files))), runs)
        break
    return scan


def _tabulate_or_reject(scan: Scan, files: dict[str, MaskFile]) -> tuple[RawTable, Runs] | None:
    """The table of `files`, or None after removing those that it shows not to be masks."""
    raters = list(files)
    try:
        raw, runs = tabulate([file.pixels for file in files.values()])
    except TooManyValuesError as error:
        rater = raters[error.index]
        scan.note(rater, Kind.UNREADABLE, not_a_mask(files.pop(rater).path))
        return None
    maps = []
    for index, rater in enumerate(raters):
        file = files[rater]
        try:
            inks = file.inks(raw.values[index], raw.pixels(index))
            file.refuse_if_not_a_mask(inks)
            maps.append(MapInks(scan.case.name, rater, file.path, file.mode, inks))
        except InputError as error:
            scan.note(rater, Kind.UNREADABLE, error)
            del files[rater]
    if len(maps) < len(raters):
        return None
    scan.maps = maps
    return raw, runs


def _of_one_size(scan: Scan, files: dict[str, MaskFile], resize: bool) -> dict[str, MaskFile]:
    """The masks that have the image's size or, with no image, the size that most of them have."""
    model = scan.model
    if scan.case.image:
        try:
            model = scan.case.image, image_shape(scan.case.image)
        except InputError as error:
            scan.note("", Kind.UNREADABLE, error)
    if not files:
        return files
    if model is None:
        votes = Counter(file.pixels.shape for file in files.values())
        usual = max(
            files.values(),
            key=lambda f: (not resize and votes[f.pixels.shape], f.pixels.size, f.pixels.shape),
        )
        model = usual.path, (usual.pixels.shape[0], usual.pixels.shape[1])

    source, (height, width) = model
    fitting = {}
    for rater, file in files.items():
        own_height, own_width = file.pixels.shape
        if (own_height, own_width) == (height, width):
            fitting[rater] = file
            continue
        sizes = f"{file.path} is {own_width}×{own_height} but {source} is {width}×{height}."
        # Scaling rounds each side by up to a pixel.
        scaled = abs(own_height * width - own_width * height) < height + width
        if scaled and resize:
            pixels = resize_mask(file.pixels, (height, width))
            fitting[rater] = MaskFile(file.path, file.mode, pixels, file.palette)
            scan.note(rater, Kind.RESIZED, f"{sizes} The mask was scaled to fit.")
        elif scaled:
            remedy = "Export the mask at full size, or pass --resize-masks."
            scan.note(rater, Kind.SIZE_MISMATCH, f"{sizes} {remedy}")
        else:
            remedy = "Their proportions differ: export the mask for the whole image."
            scan.note(rater, Kind.SIZE_MISMATCH, f"{sizes} {remedy}")
    return fitting
