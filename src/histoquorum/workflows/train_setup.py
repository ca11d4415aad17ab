"""From a study to a training job: audit, split, fuse and cache."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoquorum.choices import Augmentation, Method
from histoquorum.errors import BadFilesError, InputError
from histoquorum.segment.recipe import Architecture, Recipe, Scaling, choose_scale
from histoquorum.segment.sampling import Crops, plan_epoch
from histoquorum.workflows.examples import Examples, cache_examples
from histoquorum.workflows.findings import Finding, Kind
from histoquorum.workflows.fitting import Job
from histoquorum.workflows.fusion import CasePlan, find_rater, plan_fusion
from histoquorum.workflows.parallel import Pool
from histoquorum.workflows.partition import Partition, partition_study
from histoquorum.workflows.reading import Reading
from histoquorum.workflows.survey import Survey, survey_study


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    weights: str | Path | None
    labels: Method
    split: Path | None
    paper: bool
    prefer: str | None
    balance_weight: float
    seed: int


@dataclass(frozen=True)
class Setup:
    survey: Survey
    partition: Partition
    scaling: Scaling
    plans: list[CasePlan]  # of the training part
    areas: NDArray[np.int64]  # of its labels, as (images, classes)
    findings: list[Finding]
    job: Job


def prepare(request: Request, reading: Reading, folder: Path, pool: Pool) -> Setup:
    recipe, seed = request.recipe, request.seed
    survey = survey_study(reading, folder, pool)
    classes = survey.classes
    if len(classes.classes) < 2:
        raise InputError("The masks have a single class, so there is nothing to learn.")
    partition = partition_study(survey, request.split, paper=request.paper, seed=seed)
    shapes = [case.shape for case in partition.part("train")]
    scaling = (
        Scaling(side=recipe.side) if recipe.side else Scaling(recipe.scale or choose_scale(shapes))
    )
    glass_class = classes.background if recipe.filter_glass else None

    def fuse_part(part: str, method: Method) -> tuple[list[CasePlan], Examples]:
        # Each part is planned on its own, so nothing in another part can change its labels.
        plans, _ = plan_fusion(
            partition.part(part),
            [method],
            prefer=find_rater(survey.raters, request.prefer),
            balance_weight=request.balance_weight,
            seed=seed,
        )
        stage = f"Caching the {part} part"
        return plans, cache_examples(plans, method, scaling, glass_class, folder, pool, stage)

    plans, training = fuse_part("train", request.labels)
    held_out = fuse_part("validation", Method.STAPLE)[1] if partition.part("validation") else None
    problems = training.problems | (held_out.problems if held_out else {})
    if problems and not reading.skip_bad:
        raise BadFilesError(list(problems.values()))
    if not training.areas.any():
        raise InputError("The training part has no readable image with a labelled pixel.")

    epoch = plan_epoch(training.areas, recipe, classes.background, seed)
    validation = None
    if held_out and held_out.areas.any():
        plain = replace(recipe, augmentation=Augmentation.NONE, levelling=0, crops_by_area=True)
        validation = Crops(held_out.cache, plan_epoch(held_out.areas, plain, None, 0), plain, 0)
    job = Job(
        Architecture(
            recipe.network, recipe.backbone, len(classes.classes), recipe.auxiliary_weight > 0
        ),
        request.weights,
        recipe,
        Crops(training.cache, epoch, recipe, seed),
        validation,
        seed,
        folder / "checkpoint.pt",
        seconds=None,
    )
    skipped = [Finding(name, "", Kind.UNREADABLE, problem) for name, problem in problems.items()]
    return Setup(survey, partition, scaling, plans, training.areas, survey.findings + skipped, job)
