"""Turning fused cases into cached examples at a network's scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoquorum.choices import Method
from histoquorum.consensus.table import ABSTAIN
from histoquorum.consensus.vote import vote_shares
from histoquorum.errors import InputError
from histoquorum.io.example_cache import CachedExamples, save_array
from histoquorum.io.images import read_thumbnail
from histoquorum.io.scratch import load_runs
from histoquorum.segment.glass import find_glass
from histoquorum.segment.recipe import Scaling
from histoquorum.workflows.fusion import CaseFusion, CasePlan
from histoquorum.workflows.parallel import Pool


@dataclass(frozen=True)
class Examples:
    cache: CachedExamples
    areas: NDArray[np.int64]  # (images, classes), at the network's scale
    problems: dict[str, str]  # by name, the images that could not be decoded


def cache_examples(
    plans: Sequence[CasePlan],
    method: Method,
    scaling: Scaling,
    glass_class: int | None,
    folder: Path,
    pool: Pool,
    stage: str,
) -> Examples:
    """Images already in `folder` are not decoded again. Glass is labelled `glass_class`."""
    work = partial(_cache, method=method, scaling=scaling, glass_class=glass_class, folder=folder)
    files, areas, problems = [], [], {}
    for plan, outcome in zip(plans, pool.map(work, plans, stage), strict=True):
        if isinstance(outcome, str):
            problems[plan.case.case.name] = outcome
        else:
            files.append(_files(folder, plan))
            areas.append(outcome)
    return Examples(CachedExamples(files), np.array(areas, np.int64), problems)


def _files(folder: Path, plan: CasePlan) -> tuple[Path, Path]:
    return folder / f"{plan.case.stem.name}-image.npy", folder / f"{plan.case.stem.name}-labels.npy"


def _cache(
    plan: CasePlan, *, method: Method, scaling: Scaling, glass_class: int | None, folder: Path
) -> NDArray[np.int64] | str:
    """The pixels of each class, or else what is wrong with the image."""
    image_file, labels_file = _files(folder, plan)
    height, width = scaling.shape(plan.case.shape)
    if not image_file.exists():
        assert plan.case.case.image
        try:
            save_array(image_file, read_thumbnail(plan.case.case.image, (width, height)))
        except InputError as error:
            return str(error)
    fusion, rows = CaseFusion(plan), load_runs(plan.case.stem).sample(height, width)
    labels = fusion.labels(method)[rows]
    stored = labels
    if method is Method.SOFT:
        stored = np.rint(255 * vote_shares(fusion.table)).astype(np.uint8).take(rows, axis=1)
    if glass_class is not None:
        glass = find_glass(np.load(image_file), labels == glass_class) & (labels != ABSTAIN)
        labels[glass] = glass_class
        if method is Method.SOFT:
            stored[:, glass] = 0
            stored[glass_class, glass] = 255
    save_array(labels_file, stored)
    return np.bincount(labels.ravel(), minlength=ABSTAIN + 1)[: fusion.table.n_classes]
