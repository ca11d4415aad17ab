"""The first pass over a study: decode each image's masks, once, into a vote table."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from histoquorum.consensus.run_masks import MAX_RUNS, TooManyRunsError
from histoquorum.consensus.runs import Runs
from histoquorum.consensus.specks import speck_limit
from histoquorum.consensus.table import RawTable, TooManyValuesError, VoteTable, tabulate
from histoquorum.errors import InputError
from histoquorum.io.annotations.drawing import Annotations
from histoquorum.io.images.limits import check_size
from histoquorum.io.images.pictures import Frame, image_frame, turn
from histoquorum.io.masks.class_files import Layer, combine
from histoquorum.io.masks.mask_file import MaskFile
from histoquorum.io.masks.readers import read_mask
from histoquorum.study.findings import Finding, Kind
from histoquorum.study.legend.ink_meanings import MapInks
from histoquorum.study.legend.inspection import inspected, with_fewer_values
from histoquorum.study.legend.read_as import Told
from histoquorum.study.listing.files import CaseFiles
from histoquorum.study.stored_votes import Stem, load_map, save
from histoquorum.wording import counted

Files = dict[str, MaskFile]  # by rater


@dataclass
class DecodedCase:
    """One image's readable masks. Their table, in the files' own codes, is stored at `stem`."""

    case: CaseFiles
    stem: Stem
    model: tuple[Path, Frame] | None = None  # a file whose frame the masks must have
    origin: tuple[int, int] = (0, 0)  # of the frame that they were given
    mpp: float | None = None  # microns per pixel, if the image states it
    maps: list[MapInks] = field(default_factory=list)
    codes: list[list[int]] = field(default_factory=list)  # per map: each ink's code in the table
    findings: list[Finding] = field(default_factory=list)
    told: dict[str, Told] = field(default_factory=dict)  # by rater
    ignore: tuple[int, ...] = ()

    def note(self, rater: str, kind: Kind, message: object) -> None:
        self.findings.append(Finding(self.case.name, rater, kind, str(message)))

    @contextmanager
    def noting_faults(self, rater: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.note(rater, Kind.UNREADABLE, error)
        except TooManyRunsError:
            message = (
                f"{self.case.mask_files[rater]} changes class more than {MAX_RUNS:,} times "
                "along its rows, the limit. Export it at a smaller scale, with its image."
            )
            self.note(rater, Kind.UNREADABLE, message)


def decode_case(job: DecodedCase, *, resize: bool) -> DecodedCase:
    decoded = replace(job, findings=[])  # a cluster may run a job twice
    read: dict[str, list[MaskFile | Annotations]] = {}
    for rater in decoded.case.mask_files:
        with decoded.noting_faults(rater):
            read[rater] = [read_mask(path) for path in decoded.case.files_of(rater)]
    source, frame = _frame(decoded, [each for own in read.values() for each in own], resize)
    decoded.origin, decoded.mpp, files = frame.origin, frame.mpp, {}
    for rater in sorted(read):
        with decoded.noting_faults(rater):
            fitted = [
                _in_frame(decoded, rater, each, source, frame, resize)
                for each in read.pop(rater)  # or it would outlive its fitted copy
            ]
            if len(usable := [file for file in fitted if file]) == len(fitted):
                files[rater] = _combined(decoded, rater, usable)
    if tabulated := _tabulate(decoded, files):
        raw, runs, maps = tabulated
        table = VoteTable(raw.codes, raw.counts, 0, np.arange(len(files)))
        decoded.stem = save(decoded.stem, table, runs)
        load = partial(load_map, decoded.stem)
        decoded.maps = [replace(each, load=partial(load, i)) for i, each in enumerate(maps)]
        decoded.codes = [codes.tolist() for codes in raw.value_codes]
    for rater in (rater for rater, file in files.items() if file.sharpened):
        message = "Its edges were blended or compressed; each pixel took the likest area's class."
        decoded.note(rater, Kind.SMOOTHED, message)
    return decoded


def _combined(decoded: DecodedCase, rater: str, files: list[MaskFile]) -> MaskFile:
    """A rater's one file, or else the mask that their files of each class make."""
    if not (classes := decoded.case.class_files.get(rater)):
        return files[0]
    file, overlap = combine([Layer(c.label, f) for c, f in zip(classes, files, strict=True)])
    if overlap:
        message = f"Classes overlap on {counted(overlap, 'pixel')}; the smaller class lies on top."
        decoded.note(rater, Kind.OVERLAP, message)
    return file


def _tabulate(decoded: DecodedCase, files: Files) -> tuple[RawTable, Runs, list[MapInks]] | None:
    """Tabulating shows which `files` are smoothed or no masks; those are replaced or removed."""
    while files:
        before = dict(files)
        try:
            raw, runs = tabulate([file.pixels for file in files.values()])
        except TooManyValuesError as error:
            rater = list(files)[error.index]
            with decoded.noting_faults(rater):
                told = decoded.told.get(rater, Told())
                files[rater] = with_fewer_values(before[rater], told, decoded.ignore)
            if files[rater] is before[rater]:
                del files[rater]
            continue
        maps = []
        files.clear()
        for index, (rater, file) in enumerate(before.items()):
            with decoded.noting_faults(rater):
                values, counts = raw.values[index], raw.pixels(index)
                told = decoded.told.get(rater, Told())
                found = inspected(file, values, counts, decoded.case.name, rater, told)
                maps += [found] if isinstance(found, MapInks) else []
                files[rater] = file if isinstance(found, MapInks) else found
        if len(maps) == len(before):
            return raw, runs, maps
    return None


def _frame(
    decoded: DecodedCase, files: list[MaskFile | Annotations], resize: bool
) -> tuple[Path, Frame]:
    """The image's size or, with no image, the size that most masks have; and a file of it."""
    if decoded.model:
        return decoded.model
    if decoded.case.image_file:
        with decoded.noting_faults(""):
            return decoded.case.image_file, image_frame(decoded.case.image_file)
    drawings = [each for each in files if isinstance(each, Annotations)]
    if pictures := [each for each in files if isinstance(each, MaskFile)]:
        votes = Counter(file.pixels.shape for file in pictures)
        usual = max(
            pictures,
            key=lambda f: (not resize and votes[f.pixels.shape], f.pixels.size, f.pixels.shape),
        )
        return usual.path, Frame((usual.pixels.shape[0], usual.pixels.shape[1]))
    height, width = np.max([(1, 1), *(each.extent for each in drawings)], axis=0).tolist()
    if drawings and all(each.stated_size != (height, width) for each in drawings):
        message = (
            f"With no image, its size is taken from the polygons: {width}×{height}. Agreement "
            "and areas count all that is undrawn within that, so pass --images for exact ones."
        )
        decoded.note("", Kind.NO_IMAGE, message)
    return Path(decoded.case.name), Frame((height, width))


def _in_frame(
    decoded: DecodedCase,
    rater: str,
    found: MaskFile | Annotations,
    source: Path,
    frame: Frame,
    resize: bool,
) -> MaskFile | None:
    if isinstance(found, MaskFile):
        return _fitted(decoded, rater, found, source, frame, resize)
    if not found.exact_size:
        return _filled(decoded, rater, found, source, frame)
    # Shapes that state their picture's size must fit the image as that picture would.
    file = _filled(decoded, rater, found, found.path, Frame(found.stated_size))
    return _fitted(decoded, rater, file, source, frame, resize) if file else None


def _fitted(
    decoded: DecodedCase, rater: str, file: MaskFile, source: Path, frame: Frame, resize: bool
) -> MaskFile | None:
    """A mask in its image's size and orientation."""
    if frame.orientation != 1 and not file.oriented and (stored := file.painted()) is not None:
        if not frame.tells_orientation:
            _note_rotation(decoded, rater, source)
        elif not _proportional(file.pixels.shape, frame.shape):  # drawn on the pixels as stored
            turned = turn(stored, frame.orientation)
            file = (
                replace(file, pixels=turned) if _proportional(turned.shape, frame.shape) else file
            )
    (own_height, own_width), (height, width) = file.pixels.shape, frame.shape
    if (own_height, own_width) == (height, width):
        return file
    sizes = f"{file.path} is {own_width}×{own_height} but {source} is {width}×{height}."
    if not _proportional(file.pixels.shape, frame.shape):
        remedy = "Their proportions differ: export the mask for the whole image."
    elif not resize:
        remedy = "Export the mask at full size, or pass --resize-masks."
    else:
        alone = {rater: file}
        # Smoothed edges are known by their width, so this comes before scaling.
        if not _tabulate(decoded, alone):
            return None
        decoded.note(rater, Kind.RESIZED, f"{sizes} The mask was scaled to fit.")
        # Marked, since scaling would make a sound mask's thin classes look like blends.
        return replace(alone[rater].resized(frame.shape), checked=True)
    decoded.note(rater, Kind.SIZE_MISMATCH, f"{sizes} {remedy}")
    return None


def _proportional(own: tuple[int, ...], shape: tuple[int, int]) -> bool:
    # Scaling rounds each side by up to a pixel.
    return abs(own[0] * shape[1] - own[1] * shape[0]) < sum(shape)


def _note_rotation(decoded: DecodedCase, rater: str, image: Path) -> None:
    mask = decoded.case.mask_files[rater]
    message = (
        f"{image} has an EXIF rotation, and nothing shows whether {mask} was "
        "drawn on it as shown or as stored. Save the image without that tag, as the rater saw it."
    )
    decoded.note(rater, Kind.ROTATED, message)


def _filled(
    decoded: DecodedCase, rater: str, drawing: Annotations, source: Path, frame: Frame
) -> MaskFile | None:
    check_size(drawing.path, frame.shape)
    drawing = drawing.placed(frame.origin_of(drawing.boxes))
    (height, width), boxes = frame.shape, drawing.boxes
    within = np.clip(boxes, 0, frame.shape)
    seen, whole = (np.prod(each[:, 1] - each[:, 0], axis=1) for each in (within, boxes))
    outside = f"{source}, which is {width}×{height}"
    if 2 * np.sum((seen == 0) & (whole > 0)) > len(boxes):
        message = (
            f"Most shapes of {drawing.path} lie outside {outside}. Their coordinates must be "
            "pixels of that image at full size: export them from it."
        )
        decoded.note(rater, Kind.SIZE_MISMATCH, message)
        return None
    if frame.orientation != 1:
        _note_rotation(decoded, rater, source)
    if astray := int(np.sum(2 * seen < whole)):
        message = f"Mostly outside {outside}: {counted(astray, 'shape')}. Check the export's scale."
        decoded.note(rater, Kind.MISPLACED, message)
    if drawing.without_area:
        message = f"Points and open lines cast no vote; the file has {drawing.without_area:,}."
        decoded.note(rater, Kind.NO_AREA, message)
    if drawing.unclassified:
        message = f"Left out for having no class: {counted(drawing.unclassified, 'shape')}."
        decoded.note(rater, Kind.UNCLASSIFIED, message)
    for message in drawing.notes:
        decoded.note(rater, Kind.SHAPES_READ, message)
    file, overlap = drawing.filled(frame.shape)
    if overlap > speck_limit(height * width):
        message = (
            f"Classes overlap on {counted(overlap, 'pixel')}; the smaller shape lies on top, "
            "unless the file gives an order."
        )
        decoded.note(rater, Kind.OVERLAP, message)
    return file
