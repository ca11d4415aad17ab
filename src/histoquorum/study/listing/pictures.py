"""The pictures and slides that a model is given: a study's images, or a folder's, never masks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from histoquorum.errors import InputError, screenful
from histoquorum.io.links import refuse_loop
from histoquorum.io.names import unique_names
from histoquorum.io.tables.table import TABLE_SUFFIXES
from histoquorum.study.listing.accounts import write_inputs
from histoquorum.study.listing.files import CaseFiles, LeftOut
from histoquorum.study.listing.folders import Entry, Sorted, sort_folder, take_images
from histoquorum.study.listing.glance import drawings_among, is_photograph
from histoquorum.study.listing.groups import Grouping
from histoquorum.study.listing.layouts import list_study
from histoquorum.study.listing.leftovers import leftovers, unread_note
from histoquorum.study.listing.naming.readings import Reading, read_names
from histoquorum.study.listing.naming.words import MASK_WORD, says_mask, specimen_key
from histoquorum.study.listing.pairing import PairingError
from histoquorum.study.listing.walking import walk

_MASK = "It is a mask."


@dataclass(frozen=True)
class Pictures:
    source: Path  # what the user named
    files: dict[str, Path]  # by name
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the console

    def write_inputs(self, folder: Path, failed: Mapping[Path, str]) -> None:
        cases = [CaseFiles(name, path, {}, None) for name, path in self.files.items()]
        write_inputs(folder, self.source, cases, self.left_out, failed)

    @property
    def unreachable(self) -> list[str]:
        """What may hold pictures, but cannot be opened."""
        return [str(each) for each in self.left_out if each.stops]


def list_pictures(source: Path) -> Pictures:
    """One file, the images of a study in any form, or every picture in and below a folder."""
    refuse_loop(source)
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if source.is_dir():
        return _of_study_folder(source) or _of_folder(source)
    if source.suffix.lower() in TABLE_SUFFIXES:
        listing = list_study(source, None, Grouping("none", None))
        return pictures_of(source, listing.cases, listing.left_out)
    return Pictures(source, {source.stem: source})


def pictures_of(study: Path, cases: list[CaseFiles], left_out: Iterable[LeftOut]) -> Pictures:
    """A study's images under the names that it gives them, by which `evaluate` finds them."""
    if not (files := {case.name: case.image_file for case in cases if case.image_file}):
        raise InputError(f"{study} has no images, only masks. Give the folder of the images.")
    # A model needs no mask, so one that cannot be read is no reason to stop.
    rest = [replace(each, stops=False) for each in left_out]
    masks = [path for case in cases for path in case.all_masks]
    return Pictures(
        study, files, rest + [LeftOut(path, _MASK) for path in masks], unread_note(study, rest)
    )


def _of_study_folder(root: Path) -> Pictures | None:
    study = sort_folder(root, None)
    if study.masks:
        with suppress(PairingError):
            reading = read_names(study, None)
            if reading.study.images and (study.gleason or study.holder != root or _is_all(reading)):
                return pictures_of(root, reading.cases, leftovers(reading.study, reading.cases))
    return None


def _is_all(reading: Reading) -> bool:
    """Whether the study's images are all that its folder has. Any other folder may hold more."""
    study = reading.study
    rest = [each.path for each in study.masks + study.others] + [f.path for f in study.outside]
    samples = {(path.parent, path.suffix): path for path in rest}
    return not any(map(is_photograph, samples.values()))


def _of_folder(root: Path) -> Pictures:
    tree = walk(root)
    found = Sorted(root, root)
    take_images(found, tree.files)
    masks = _masks_among(root, found.images)
    if not (images := [each for each in found.images if each.path not in masks]):
        if unreachable := [str(each) for each in tree.left_out if each.stops]:
            raise InputError(f"No picture in {root} can be opened:{screenful(unreachable)}")
        raise InputError(
            f"{root} holds masks but no images. Give the folder of the images."
            if masks
            else f"{root} holds no slides, and no PNG, JPEG, TIFF, BMP, GIF or WebP pictures."
        )
    stems = {str(each.path): PurePath(each.place).with_name(each.name) for each in images}
    names = unique_names(root, stems)
    drawn = [LeftOut(each.path, _MASK) for each in found.images if each.path in masks]
    polygons = [LeftOut(e.path, _MASK) if e.stops else e for e in found.left_out]
    files = {names[str(each.path)]: each.path for each in sorted(images, key=lambda e: e.path)}
    return Pictures(root, files, tree.left_out + polygons + drawn, unread_note(root, drawn))


def _masks_among(root: Path, pictures: list[Entry]) -> set[Path]:
    """Those in a folder of masks, those named as the mask of another, and drawings."""
    keys = {each.path: specimen_key(each.name) for each in pictures}
    copies = Counter(keys.values())
    said = {each.path for each in pictures if says_mask(each.name)}
    plain = {key for path, key in keys.items() if path not in said}
    masks = {path for path in said if keys[path] in plain}
    # Raters' files have each other's names, or the image's with a word added.
    suspects = said | {p for p, k in keys.items() if copies[k] > 1 or k.rpartition(" ")[0] in plain}
    kinds = defaultdict(list)
    for path in keys:
        kinds[path.parent, path.suffix.lower(), path in said].append(path)
    top = root.resolve().name
    for (folder, *_), paths in kinds.items():
        named = any(map(MASK_WORD.fullmatch, [top, *folder.relative_to(root).parts]))
        whole = named and not is_photograph(paths[0])
        masks.update(paths if whole else drawings_among(paths, suspects))
    return masks
