"""A study: its files, and how to read them. Every command that takes one starts here."""

import math
import shutil
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import compress
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histoquorum.arguments import takes
from histoquorum.choices import Unclosed
from histoquorum.errors import InputError, NoSuchCaseError
from histoquorum.io.annotations.archives import holder_of
from histoquorum.io.classes import GLEASON, MAX_VALUE, ClassSet, mask_values
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.common import CommonImage
from histoquorum.io.images.limits import MAX_PIXELS
from histoquorum.io.images.pictures import (
    PICTURE_SUFFIXES,
    find_brightness,
    image_shape,
    open_stored,
    read_picture,
)
from histoquorum.io.masks.png_runs import is_drawn
from histoquorum.io.names import name_key
from histoquorum.report.pages import render
from histoquorum.runs.options import WorkerOptions
from histoquorum.runs.parallel import Pool, worker_count
from histoquorum.study.background import declared_background
from histoquorum.study.decisions import Decision, read_decisions
from histoquorum.study.legend.classes_table import load_classes
from histoquorum.study.legend.extension import says_more_than_values
from histoquorum.study.legend.read_as import ReadAs, parse_read_as
from histoquorum.study.listing.files import CaseFiles, LeftOut, Listing
from histoquorum.study.listing.groups import Grouping
from histoquorum.study.listing.layouts import list_study
from histoquorum.study.listing.pictures import Pictures, pictures_of
from histoquorum.study.options import ReadingOptions, StudyRequest
from histoquorum.study.roles import Role, Roles, read_roles
from histoquorum.study.stored_votes import load_kept, load_runs
from histoquorum.wording import counted, listed

if TYPE_CHECKING:
    from histoquorum.study.audit.whole_study import AuditedStudy

# Much of the work holds the GIL, so past this many pixels processes repay their start.
_PIXELS_FOR_PROCESSES = 3 * 10**9
_PIXELS_PER_FILE = 2 * 10**6  # what the Python work on any mask is worth
_DRAWN_PIXELS_PER_PIXEL = 8  # a drawn PNG decodes faster, and without the GIL
_MOST_FILES_COUNTED = 100  # of one image: past that, sending back its pairs eats the gain
_CASES_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Case(CaseFiles):
    """One image of a study, with its `name`, `group`, `part`, `image_file` and `mask_files`.

    Examples
    --------
    >>> case = hq.read_study(hq.simulate("simulated", cores=6, size=96))[0]
    >>> case.image().shape, case.masks()["Maps5_T"].shape
    ((96, 96, 3), (96, 96))
    """

    study: "Study" = field(repr=False, compare=False)

    def masks(self) -> dict[str, NDArray[Any]]:
        """Each rater's mask as class values, as `fuse` reads it.

        A map that casts no vote is left out, and an ignored pixel holds `classes.abstain_value`.
        What a value means depends on all the files, so the first call reads the whole study.
        """
        audited = self.study.audit_of(self)
        if not (case := audited.by_name.get(self.name)):
            return {}
        self._refuse_slide(case.shape)
        table, runs = load_kept(case.stem, case.usable_raters), load_runs(case.stem)
        return {
            audited.raters[rater]: runs.paint(mask_values(votes, audited.classes))
            for rater, votes in zip(table.raters, table.votes, strict=True)
        }

    def image(self) -> NDArray[np.uint8]:
        """The image as RGB bytes, of shape (height, width, 3), scaled as all the study's are."""
        if not self.image_file:
            raise InputError(f"No image pairs with {self.name}. Give read_study images=FOLDER.")
        self._refuse_slide(image_shape(self.image_file))
        return np.array(read_picture(self.image_file, self.study.brightness))

    def _refuse_slide(self, shape: Sequence[int]) -> None:
        if math.prod(shape) > MAX_PIXELS:
            raise InputError(
                f"{self.name} is {shape[1]:,}×{shape[0]:,}, and an array may have {MAX_PIXELS:,} "
                "pixels. The commands take whole slides without holding them in memory."
            )


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """Images with masks by one or more raters. Make one with `read_study`.

    Index it by a case's name or position, iterate over its cases, or narrow it with `subset`.

    Examples
    --------
    >>> study = hq.read_study(hq.simulate("simulated", cores=6, size=96))
    >>> [case.name for case in study.subset([0, 1])]
    ['slide001_core001', 'slide001_core002']
    """

    path: Path
    options: ReadingOptions
    listing: Listing  # of the whole study, even in a subset
    files: list[CaseFiles]  # of this one's cases
    declared: ClassSet | None  # None keeps the values that the masks have
    ignore: tuple[int, ...]
    read_as: ReadAs
    unclosed: Unclosed
    decisions: tuple[Decision, ...]
    roles: Roles  # an excluded rater's files are in no case
    inputs: list[Path]  # all that is read, which no output may overlap
    borrowed: bool = False  # the declared classes are a model's, so the masks may have more

    @cached_property
    def cases(self) -> list[Case]:
        return [Case(**vars(files), study=self) for files in self.files]

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def raters(self) -> list[str]:
        return sorted({rater for case in self.files for rater in case.mask_files})

    @property
    def classes(self) -> ClassSet:
        """The classes' `names` and values. Like `masks`, this reads the whole study once."""
        return self.audited.classes

    @cached_property
    def brightness(self) -> Brightness:
        """How its images with over 8 bits become bytes. A subset has that of the whole study."""
        images = (case.image_file for case in self.listing.cases if case.image_file)
        return find_brightness(images, worker_count(None))

    def subset(self, names: Iterable[str | Case]) -> "Study":
        """The study of some cases, with their groups, decisions and roles, and the same classes.

        Give their names or positions, or True or False for every case.
        """
        if isinstance(names, str | Case) or not isinstance(names, Iterable):
            raise InputError(f"subset() takes a list of the cases' names, not {names!r}.")
        names = list(names)
        if len(names) == len(self) and all(isinstance(each, bool | np.bool_) for each in names):
            names = list(compress(self.cases, names))
        kept = {self[name.name if isinstance(name, Case) else name].name for name in names}
        files = [case for case in self.files if case.name in kept]
        if not any(case.mask_files for case in files):
            raise InputError("subset() needs at least one case that has a mask.")
        decisions = tuple(each for each in self.decisions if each.image in kept)
        return replace(self, files=files, decisions=decisions)

    def __getitem__(self, name: str | int) -> Case:
        if (
            isinstance(name, int | np.integer)
            and not isinstance(name, bool)
            and -len(self) <= name < len(self)
        ):
            return self.cases[name]
        if isinstance(name, str) and name in self._by_name:
            return self._by_name[name]
        close = get_close_matches(str(name), self._by_name, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The first is {self.files[0].name!r}."
        raise NoSuchCaseError(f"The study has no case {name!r}. {hint}")

    def __contains__(self, name: str | Case) -> bool:
        return (name.name if isinstance(name, Case) else name) in self._by_name

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)

    def __len__(self) -> int:
        return len(self.files)

    def __repr__(self) -> str:
        masks = sum(len(case.mask_files) for case in self.files)
        return (
            f"Study of {self.path}: {counted(len(self), 'case')} with {counted(masks, 'mask')} "
            f"by {counted(len(self.raters), 'rater')} ({listed(self.raters)})."
        )

    def _repr_html_(self) -> str:
        return render("notebook.html", summary=[repr(self)], study=self, shown=_CASES_SHOWN)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, since the decoded masks are deleted with this object."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _by_name(self) -> dict[str, Case]:
        return {case.name: case for case in self.cases}

    @property
    def audited(self) -> "AuditedStudy":
        return self._decoded.audited

    def audit_of(self, case: CaseFiles) -> "AuditedStudy":
        """The decoded study, which is read again if this case's masks have changed since."""
        if self._decoded.times[case.name] != _times_of(case):
            del vars(self)["_decoded"]
        return self.audited

    @cached_property
    def _decoded(self) -> "_DecodedStudy":
        from histoquorum.study.audit.whole_study import audit_study

        scratch = Path(mkdtemp(prefix="histoquorum-"))
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        times = {case.name: _times_of(case) for case in self.files}
        return _DecodedStudy(audit_study(self, scratch, self.pool(WorkerOptions())), times)

    @property
    def left_out(self) -> list[LeftOut]:
        """The files that are in none of its cases, each with the reason."""
        others = (case for case in self.listing.cases if case.name not in self)
        paths = (path for case in others for path in (case.image_file, *case.all_masks) if path)
        reason = "Its image is not among those chosen for this run."
        return self.listing.left_out + [LeftOut(path, reason) for path in paths]

    @property
    def pictures(self) -> Pictures:
        """Its images, as a model is given them."""
        return pictures_of(self.path, self.files, self.left_out)

    def with_reference(self, rater: str | None) -> "Study":
        """The same study with that rater as its reference, as `--reference RATER` asks."""
        if rater is None:
            return self
        everyone = sorted({*_raters_of(self.listing), *self.roles.special})
        return replace(self, roles=read_roles(self.options.roles, everyone, rater))

    def find_rater(self, name: str | None) -> str | None:
        """The rater that `--prefer` names, who need have no mask in a subset."""
        raters = [rater for rater in _raters_of(self.listing) if self.roles.votes(rater)]
        if name is None or name in raters:
            return name
        if not (alike := [rater for rater in raters if name_key(rater) == name_key(name)]):
            raise InputError(f"--prefer {name} is not one of the raters: {listed(raters, 20)}.")
        return alike[0]

    def pool(self, options: WorkerOptions) -> Pool:
        """Threads for a small study and processes for a large one, judged by its first mask."""
        masks = [path for case in self.files for path in case.mask_files.values()]
        pixels = 0
        if masks[0].suffix.lower() in PICTURE_SUFFIXES:
            with suppress(InputError), open_stored(masks[0]) as image:
                pixels = 0 if image.is_slide else math.prod(image.shape) * image.samples
                plain = isinstance(image, CommonImage) and image.is_plain_png
                if plain and is_drawn(masks[0].stat().st_size, *image.shape):
                    pixels //= _DRAWN_PIXELS_PER_PIXEL
        files = sum(min(len(case.mask_files), _MOST_FILES_COUNTED) for case in self.files)
        work = pixels * len(masks) + _PIXELS_PER_FILE * files
        return Pool(options.workers, options.progress, processes=work > _PIXELS_FOR_PROCESSES)


class _DecodedStudy(NamedTuple):
    """Every mask decoded, in a temporary folder that lasts as long as its `Study`."""

    audited: "AuditedStudy"
    times: dict[str, list[int]]  # when each case's files had last been written


def _times_of(case: CaseFiles) -> list[int]:
    return [path.stat().st_mtime_ns for path in map(holder_of, case.all_masks) if path.exists()]


@takes(StudyRequest)
def read_study(request: StudyRequest) -> Study:
    """List a study's images and masks, and keep the options that say how to read them.

    No mask is decoded yet. Every function that takes the path of a study also takes the result.

    Examples
    --------
    >>> study = hq.simulate("simulated", cores=6, size=96)
    >>> len(hq.read_study(study, ignore=[9]))
    6
    """
    return study_of(request.path, request)


def study_of(
    source: str | Path | Study, options: ReadingOptions, model_classes: ClassSet | None = None
) -> Study:
    """The study that a request names. Options given beside a Study replace its own.

    With no classes of its own, it is read as the study that a model of `model_classes` came from.
    """
    given = {
        each.name: value
        for each in fields(ReadingOptions)
        if (value := getattr(options, each.name)) is not each.default
    }
    own = source.options if isinstance(source, Study) else ReadingOptions()
    borrowed = None if options.classes or own.classes else model_classes
    if not isinstance(source, Study):
        return _read(Path(source), replace(own, **given), borrowed)
    if not given and not borrowed:
        return source
    again = _read(source.path, replace(own, **given), borrowed)
    return again if source.files is source.listing.cases else again.subset(source.cases)


def _read(path: Path, options: ReadingOptions, borrowed: ClassSet | None) -> Study:
    images = None if options.images is None else Path(options.images)
    grouping = Grouping(options.group, options.group_pattern)
    listing = list_study(path, images, grouping, options.id_pattern)
    classes, decisions, ignore = options.classes, options.decisions, options.ignore
    declared = load_classes(classes) if classes else GLEASON if listing.gleason_layout else None
    values = tuple(map(int, ignore if isinstance(ignore, Iterable) else [ignore]))
    if borrowed:
        values = tuple(dict.fromkeys([*borrowed.ignore, *values]))
        declared = borrowed if says_more_than_values(borrowed) else declared
    if not all(0 <= value <= MAX_VALUE for value in values):
        raise InputError(f"--ignore takes mask values, from 0 to {MAX_VALUE}.")
    read_as = (options.read_as,) if isinstance(options.read_as, str) else tuple(options.read_as)
    gleason = listing.gleason_layout or bool(declared and declared.graded)
    usual = Unclosed.REPAIR if options.repair else Unclosed.DROP if gleason else Unclosed.KEEP
    if (unclosed := Unclosed(options.unclosed or usual)) is not usual and options.repair:
        raise InputError(f"--repair contradicts --unclosed {unclosed}. Give one.")
    tables = [Path(each) for each in (declared is not GLEASON and classes, decisions) if each]
    drew = {case.name: case.mask_files for case in listing.cases}
    decided = read_decisions(Path(decisions), drew) if decisions else ()
    roles = read_roles(options.roles, _raters_of(listing))
    if options.roles and not isinstance(options.roles, Mapping):
        tables.append(Path(options.roles))
    listing = _without(listing, roles.having(Role.EXCLUDED))
    return Study(
        path,
        replace(options, ignore=values, read_as=read_as),
        listing,
        listing.cases,
        declared and declared_background(declared, options.background),
        values,
        parse_read_as(read_as, listing.cases),
        unclosed,
        decided,
        roles,
        listing.inputs + tables,
        borrowed=borrowed is not None and declared is borrowed,
    )


def _raters_of(listing: Listing) -> list[str]:
    return sorted({rater for case in listing.cases for rater in case.mask_files})


def _without(listing: Listing, raters: list[str]) -> Listing:
    if not raters:
        return listing
    cases, left_out = [], list(listing.left_out)
    for case in listing.cases:
        for rater in (rater for rater in raters if rater in case.mask_files):
            left_out += [LeftOut(p, f"The roles exclude {rater}.") for p in case.files_of(rater)]
        masks = {r: path for r, path in case.mask_files.items() if r not in raters}
        classes = {r: files for r, files in case.class_files.items() if r in masks}
        cases.append(replace(case, mask_files=masks, class_files=classes))
    return replace(listing, cases=cases, left_out=left_out)
