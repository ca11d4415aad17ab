"""Features from picture files: in parallel, cached by content, with every bad file named."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.errors import InputError
from histoquorum.features.classic import Picture
from histoquorum.features.names import PAPER, WORDS, encoder_source
from histoquorum.features.stain import restain
from histoquorum.io.feature_cache import Arrays, FeatureCache, open_cache
from histoquorum.io.images import open_image, to_rgb
from histoquorum.io.output import file_digest
from histoquorum.workflows.parallel import Progress, map_items

REGIONS = "M2+regions"  # what the M2 baseline reads; the + keeps it from being a user's feature
MAX_PIXELS = 6000**2  # SIFT needs about 130 bytes a pixel
MIN_SIDE = 8
_BATCH = 16
_WINDOW = 512  # pictures read ahead of an encoder


@dataclass(frozen=True)
class Extractor:
    """One kind of feature: `describe` runs on all cores, then `finish`, if any, on batches."""

    fingerprint: str  # equal only for extractors that give equal features
    describe: Callable[[Picture], Arrays]
    finish: Callable[[Sequence[Arrays]], Sequence[Arrays]] | None = None


@dataclass
class Extracted:
    """The features of the files that could be read."""

    kept: list[int] = field(default_factory=list)  # their places in the list of files
    digests: list[str] = field(default_factory=list)  # equal for identical files
    # By feature name: for each picture, for itself and then each restained copy, the arrays.
    features: dict[str, list[list[Arrays]]] = field(default_factory=dict)
    problems: dict[int, str] = field(default_factory=dict)  # by place in the list of files


def make_extractor(name: str) -> Extractor:
    if name == PAPER:
        return Extractor(name, lambda picture: [picture.paper()])
    if name == WORDS:
        return Extractor(name, lambda picture: [picture.colour(), picture.descriptors()])
    if name == REGIONS:
        return Extractor(name, lambda picture: [picture.regions()])
    architecture, weights = encoder_source(name)
    if weights is None and Path(name).is_file():
        raise InputError(f"{name} is a file. Name its architecture too, as in resnet50={name}.")
    if weights and not Path(weights).is_file():
        raise InputError(
            f"The weights {weights} do not exist. Give their file in --features NAME=FILE."
        )
    from histoquorum.features.encoder import Encoder

    encoder = Encoder(architecture, weights)
    return Extractor(
        encoder.fingerprint,
        lambda picture: [encoder.resize(picture.rgb)],
        lambda batch: encoder.encode([arrays[0] for arrays in batch]),
    )


def extract(
    paths: Sequence[Path],
    extractors: Mapping[str, Extractor],
    *,
    copies: Mapping[str, int] | None = None,
    cache: bool = True,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Extracted:
    """Describe each file, and for the features in `copies` that many restained versions too."""
    versions = {name: 1 + (copies or {}).get(name, 0) for name in extractors}
    jobs = [(name, copy) for name in extractors for copy in range(versions[name])]
    result = Extracted(features={name: [] for name in extractors})
    with open_cache(enabled=cache) as store:

        def describe(path: Path) -> _Described | InputError:
            try:
                return _describe(path, jobs, extractors, store)
            except InputError as error:
                return error

        for start in range(0, len(paths), _WINDOW):
            if progress:
                progress("Features", start, len(paths))
            window = paths[start : start + _WINDOW]
            readable = []
            outcomes = map_items(describe, window, stage="Features", workers=workers)
            for index, outcome in enumerate(outcomes, start=start):
                if isinstance(outcome, InputError):
                    result.problems[index] = str(outcome)
                else:
                    result.kept.append(index)
                    readable.append(outcome)
            _finish(readable, jobs, extractors, store)
            for item in readable:
                result.digests.append(item.digest)
                for name, rows in result.features.items():
                    rows.append([item.arrays[name, copy] for copy in range(versions[name])])
    if progress:
        progress("Features", len(paths), len(paths))
    return result


def unreadable(paths: Sequence[Path], workers: int | None) -> list[str]:
    """What is wrong with each file that cannot be described, found without describing any."""
    nothing = {"": Extractor("", lambda picture: [])}
    return list(extract(paths, nothing, cache=False, workers=workers).problems.values())


_Job = tuple[str, int]  # a feature name and a copy, 0 for the picture itself


@dataclass
class _Described:
    digest: str
    arrays: dict[_Job, Arrays] = field(default_factory=dict)
    fresh: dict[_Job, str] = field(default_factory=dict)  # the cache keys of what was not cached


def _describe(
    path: Path,
    jobs: Sequence[_Job],
    extractors: Mapping[str, Extractor],
    cache: FeatureCache | None,
) -> _Described:
    try:
        item = _Described(file_digest(path)[:32])
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from None
    pictures: dict[int, Picture] = {}
    for name, copy in jobs:
        key = f"{item.digest}/{extractors[name].fingerprint}/{copy}"
        if cache and (found := cache.get(key)) is not None:
            item.arrays[name, copy] = found
            continue
        if not pictures:
            pictures[0] = Picture(_read(path))
        if copy not in pictures:
            # Seeded by content, so a copy is the same in every run and can be cached.
            rng = np.random.default_rng([int(item.digest, 16), copy])
            pictures[copy] = Picture(restain(pictures[0].rgb, rng))
        item.arrays[name, copy] = extractors[name].describe(pictures[copy])
        item.fresh[name, copy] = key
    return item


def _read(path: Path) -> NDArray[Any]:
    with open_image(path) as image:
        width, height = image.size
        if width * height > MAX_PIXELS or min(width, height) < MIN_SIDE:
            raise InputError(
                f"{path} is {width}×{height}, but a picture to classify needs {MIN_SIDE} pixels "
                f"a side and at most {MAX_PIXELS:,} in all. Cut a larger one into tiles."
            )
        return to_rgb(image)


def _finish(
    items: Sequence[_Described],
    jobs: Sequence[_Job],
    extractors: Mapping[str, Extractor],
    cache: FeatureCache | None,
) -> None:
    """Run the encoders on what was not cached, and cache everything new."""
    for job in jobs:
        if finish := extractors[job[0]].finish:
            waiting = [item for item in items if job in item.fresh]
            for start in range(0, len(waiting), _BATCH):
                batch = waiting[start : start + _BATCH]
                finished = finish([item.arrays[job] for item in batch])
                for item, arrays in zip(batch, finished, strict=True):
                    item.arrays[job] = arrays
    if cache:
        cache.put({key: item.arrays[job] for item in items for job, key in item.fresh.items()})
