"""Features from picture files: in parallel, cached by content, with every bad file named."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histoquorum.classification.feature_cache import Arrays, open_cache
from histoquorum.classification.requests import FeatureOptions
from histoquorum.errors import Failure, InputError
from histoquorum.features.classic import Picture
from histoquorum.features.names import PAPER, WORDS, encoder_source
from histoquorum.features.stain import restain
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.pictures import (
    find_brightness,
    image_shape,
    read_picture,
)
from histoquorum.io.images.slides import is_slide
from histoquorum.runs.cluster import current_cluster
from histoquorum.runs.output import digest_of, file_digest
from histoquorum.runs.parallel import Pool, worker_count

REGIONS = "M2+regions"  # what the M2 baseline reads; the + keeps it from being a user's feature
MAX_PIXELS = 6000**2  # SIFT needs about 130 bytes a pixel
MIN_SIDE = 8
_BATCH = 16
_WINDOW = 512  # pictures read ahead of an encoder

PictureSource = Path | NDArray[np.uint8]  # a file, or RGB bytes


@dataclass(frozen=True)
class Extractor:
    """One kind of feature: `describe` runs on all cores, then `finish`, if any, on batches."""

    fingerprint: str  # equal only for extractors that give equal features
    describe: Callable[[Picture], Arrays]
    finish: Callable[[Sequence[Arrays]], Sequence[Arrays]] | None = None


@dataclass(frozen=True)
class NetworkExtractor(Extractor):
    """Travels to a cluster's worker as a call, to be loaded there once, for that hardware."""

    load: "partial[Extractor] | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        assert self.load
        return self.load.func, self.load.args


@dataclass
class Extracted:
    """The features of the files that could be read."""

    brightness: Brightness  # by which they were read
    kept: list[int] = field(default_factory=list)  # their places in the list of files
    digests: list[str] = field(default_factory=list)  # equal for identical files
    # By feature name: for each picture, for itself and then each restained copy, the arrays.
    features: dict[str, list[list[Arrays]]] = field(default_factory=dict)
    problems: dict[int, str] = field(default_factory=dict)  # by place in the list of files


def make_extractor(name: str, device: str | None = None, stored: str | None = None) -> Extractor:
    """`stored` is a model's fingerprint. If only 0.2.0's way of loading gives it, that is used."""
    if name == PAPER:
        return Extractor(name, lambda picture: [picture.paper()])
    if name == WORDS:
        return Extractor(name, lambda picture: [picture.colour(), picture.descriptors()])
    if name == REGIONS:
        return Extractor(name, lambda picture: [picture.regions()])
    architecture, weights = checked_source(name)
    from histoquorum.features.encoder import Encoder

    def earlier() -> Encoder | None:
        with suppress(Exception):  # timm and torch each raise their own
            found = Encoder(architecture, weights, device, as_in_0_2=True) if stored else None
            return found if found and found.fingerprint == stored else None
        return None

    try:
        encoder = Encoder(architecture, weights, device)
    except InputError:
        if not (found := earlier()):
            raise
        encoder = found
    if encoder.fingerprint != stored:
        encoder = earlier() or encoder
    return NetworkExtractor(
        encoder.fingerprint,
        lambda picture: [encoder.resize(picture.rgb)],
        lambda batch: encoder.encode([arrays[0] for arrays in batch]),
        partial(_load_on_worker, anchored(name), device, encoder.fingerprint),
    )


def checked_source(name: str) -> tuple[str, str | None]:
    """An encoder's architecture, and its file of weights if it has one."""
    architecture, weights = encoder_source(name)
    if weights is None and Path(name).is_file():
        raise InputError(f"{name} is a file. Name its architecture too, as in resnet50={name}.")
    if weights and not Path(weights).is_file():
        raise InputError(
            f"The weights {weights} do not exist. Give their file in --features NAME=FILE."
        )
    return architecture, weights


@lru_cache(maxsize=4)
def _load_on_worker(name: str, device: str | None, fingerprint: str) -> Extractor:
    extractor = make_extractor(name, device, fingerprint)
    if extractor.fingerprint != fingerprint:
        raise InputError(
            f"A worker loads other weights for {name} than this machine does. "
            "Give a shared file of weights with --features NAME=FILE."
        )
    return extractor


def extract(
    paths: Sequence[PictureSource],
    extractors: Mapping[str, Extractor],
    options: FeatureOptions,
    copies: Mapping[str, int] | None = None,
    brightness: Brightness | None = None,
) -> Extracted:
    """Describe each file, and for the features in `copies` that many restained versions too.

    `brightness` is a model's. In training there is none yet, and it is worked out from the files.
    """
    files = (path for path in paths if isinstance(path, Path))
    brightness = brightness or find_brightness(files, worker_count(options.workers))
    versions = {name: 1 + (copies or {}).get(name, 0) for name in extractors}
    jobs = [_Feature(name, copy) for name in extractors for copy in range(versions[name])]
    result = Extracted(brightness, features={name: [] for name in extractors})
    pool = Pool(options.workers, options.progress)
    found = list(pool.map(partial(_identify, brightness=brightness), paths, "Reading"))
    # Only this process opens the cache: SQLite's locks do not hold across machines.
    with open_cache(enabled=options.cache) as store:
        for item in (item for item in found if not item.problem):
            for job in jobs:
                if store and (cached := store.get(item.key(job, extractors))) is not None:
                    item.arrays[job] = cached
                else:
                    item.missing.append(job)
        waiting = [item for item in found if item.missing]
        done = len(paths) - len(waiting)
        pool.report("Features", done, len(paths))
        for batch in _fill_in(waiting, extractors, options.workers):
            if store:
                fresh = ((item, job) for item in batch if not item.problem for job in item.missing)
                store.put({item.key(job, extractors): item.arrays[job] for item, job in fresh})
            done += len(batch)
            pool.report("Features", done, len(paths))
    for index, item in enumerate(found):
        if item.problem:
            result.problems[index] = item.problem
            continue
        result.kept.append(index)
        result.digests.append(item.digest)
        for name, rows in result.features.items():
            rows.append([item.arrays[_Feature(name, copy)] for copy in range(versions[name])])
    return result


def unreadable(paths: Sequence[Path], workers: int | None) -> list[str]:
    """What is wrong with each file that cannot be described, found without describing any."""
    nothing = {"": Extractor("", lambda picture: [])}
    return list(
        extract(paths, nothing, FeatureOptions(cache=False, workers=workers)).problems.values()
    )


class _Feature(NamedTuple):
    name: str
    copy: int  # 0 for the picture itself


@dataclass
class _Item:
    source: PictureSource
    brightness: Brightness
    digest: str = ""
    problem: str = ""
    arrays: dict[_Feature, Arrays] = field(default_factory=dict)
    missing: list[_Feature] = field(default_factory=list)  # what the cache lacks

    def key(self, job: _Feature, extractors: Mapping[str, Extractor]) -> str:
        return f"{self.digest}/{self.brightness!r}/{extractors[job.name].fingerprint}/{job.copy}"


def _identify(path: PictureSource, brightness: Brightness) -> _Item:
    if not isinstance(path, Path):
        return _Item(
            path, brightness, digest_of([path.shape, hashlib.sha256(path.data).hexdigest()])[:32]
        )
    try:
        if is_slide(path):
            problem = (
                f"{path} is a whole slide, which cannot take one label. Export it as PNG, JPEG or "
                "TIFF tiles, or map it with `classify predict`."
            )
            return _Item(path, brightness, problem=problem)
        return _Item(path, brightness, file_digest(path)[:32])
    except OSError as error:
        return _Item(path, brightness, problem=f"{path} cannot be read ({error.strerror}).")


def _fill_in(
    items: Sequence[_Item], extractors: Mapping[str, Extractor], workers: int | None
) -> Iterator[Sequence[_Item]]:
    """Give the items their missing features, and yield each batch as it is done."""
    size = _BATCH if current_cluster() else _WINDOW
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    if current_cluster():  # there, each thread takes a batch through both steps
        compute = partial(_compute, extractors=extractors, workers=1)
        outcomes = Pool().map(compute, batches, "Features")
    else:
        outcomes = (_compute(batch, extractors, workers) for batch in batches)
    for batch, computed in zip(batches, outcomes, strict=True):
        for item, outcome in zip(batch, computed, strict=True):
            if isinstance(outcome, Failure):
                item.problem = outcome.message
            else:
                item.arrays |= outcome
        yield batch


def _compute(
    items: Sequence[_Item], extractors: Mapping[str, Extractor], workers: int | None
) -> list[dict[_Feature, Arrays] | Failure]:
    """For each item, its missing features or what is wrong with its file."""
    describe = partial(_describe, extractors=extractors)
    outcomes = list(Pool(workers).map(describe, items, "Features"))
    described = [outcome for outcome in outcomes if not isinstance(outcome, Failure)]
    for job in dict.fromkeys(job for own in described for job in own):
        if finish := extractors[job.name].finish:
            waiting = [own for own in described if job in own]
            for start in range(0, len(waiting), _BATCH):
                batch = waiting[start : start + _BATCH]
                for own, arrays in zip(batch, finish([own[job] for own in batch]), strict=True):
                    own[job] = arrays
    return outcomes


def _describe(item: _Item, extractors: Mapping[str, Extractor]) -> dict[_Feature, Arrays] | Failure:
    try:
        pictures = {0: Picture(_read(item.source, item.brightness))}
    except InputError as error:
        return Failure(str(error))
    for copy in {copy for _, copy in item.missing} - {0}:
        # Seeded by content, so a copy is the same in every run and can be cached.
        rng = np.random.default_rng([int(item.digest, 16), copy])
        pictures[copy] = Picture(restain(pictures[0].rgb, rng))
    return {job: extractors[job.name].describe(pictures[job.copy]) for job in item.missing}


def _read(source: PictureSource, brightness: Brightness) -> NDArray[Any]:
    if not isinstance(source, Path):
        _check_size("A picture", *source.shape[1::-1])
        return source
    _check_size(source, *image_shape(source)[::-1])
    return read_picture(source, brightness)


def _check_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or min(width, height) < MIN_SIDE:
        raise InputError(
            f"{name} is {width}×{height}, but a picture to classify needs {MIN_SIDE} pixels "
            f"a side and at most {MAX_PIXELS:,} in all. Cut a larger one into tiles."
        )


def anchored(feature: str) -> str:
    """NAME=FILE with the file's full path, so that it works from any folder."""
    architecture, weights = encoder_source(feature)
    return f"{architecture}={Path(weights).resolve()}" if weights else feature
