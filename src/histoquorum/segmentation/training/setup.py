"""From a study to a training job: audit, split, fuse and cache."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from histoquorum.choices import Augmentation, Part
from histoquorum.consensus.methods import Method
from histoquorum.errors import BadFilesError, InputError
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.pictures import find_brightness
from histoquorum.networks.kinds import kind_named
from histoquorum.networks.learning.sampling import Crops, plan_epoch
from histoquorum.networks.recipe import Architecture, Scaling, TrainingRecipe
from histoquorum.runs.parallel import Pool, worker_count
from histoquorum.segmentation.requests import TrainingOptions
from histoquorum.segmentation.scales import ImageHeader, choose_scaling
from histoquorum.segmentation.training.examples import Caching, Examples, cache_examples
from histoquorum.segmentation.training.fitting import TrainingJob
from histoquorum.segmentation.training.object_size import has_small_objects
from histoquorum.segmentation.training.partition import Partition, partition_study
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.findings import Finding, Kind, unreadable_images
from histoquorum.study.fusion_plan import CasePlan, default_method, default_reference, plan_fusion

# How much of the slides is cached, at the model's scale. Training would not get to see more.
_SLIDE_PIXELS, _SLIDE_PIXELS_PER_MINUTE = 2**30, 2**25
_EXPERTS_SLIDE_PIXELS, _VALIDATION_SLIDE_PIXELS = 2**27, 2**23
_SMALLEST_TILE = 512


@dataclass(frozen=True)
class TrainingPlan:
    """A request, with its preset and its defaults worked out."""

    options: TrainingOptions
    recipe: TrainingRecipe
    labels: Method | None  # None is the study's default
    choice: str | None = None  # why this model, if none was named
    for_small_objects: "TrainingPlan | None" = None  # to use instead, if the study has those


@dataclass(frozen=True)
class PreparedRun:
    wanted: TrainingPlan  # once the study has had its say
    audited: AuditedStudy
    labels: Method
    partition: Partition
    scaling: Scaling
    brightness: Brightness
    plans: list[CasePlan]  # of the training part
    examples: Examples  # the same
    findings: list[Finding]
    job: TrainingJob


def prepare(wanted: TrainingPlan, audited: AuditedStudy, folder: Path, pool: Pool) -> PreparedRun:
    options, recipe, seed = wanted.options, wanted.recipe, wanted.options.seed
    classes = audited.classes
    if len(classes.classes) < 2:
        raise InputError("The masks have a single class, so there is nothing to learn.")
    # Labels that lie across their tissue would be learned without a sign of trouble.
    if turned := [each.message for each in audited.findings if each.kind is Kind.ROTATED]:
        raise InputError(
            turned[0] + f" The same holds for {len(turned) - 1:,} more." * bool(turned[1:])
        )
    partition = partition_study(audited, options, pool)
    sources = {
        part: [ImageHeader.of(c.image_file, recipe.image_mpp) for c in cases if c.image_file]
        for part in (Part.TRAIN, Part.VALIDATION)
        if (cases := partition.part(part))
    }
    scaling = choose_scaling(sources[Part.TRAIN], recipe)
    trained_on = (source.path for source in sources[Part.TRAIN])
    brightness = find_brightness(trained_on, worker_count(pool.workers))
    tile = max(_SMALLEST_TILE, 2 * recipe.crop)

    def fuse_part(part: Part, method: Method, pixels: int) -> tuple[list[CasePlan], Examples]:
        # Each part is planned on its own, so nothing in another part can change its labels.
        plans, _ = plan_fusion(audited, partition.part(part), [method], options)
        glass_class = classes.background if recipe.filter_glass and part is Part.TRAIN else None
        how = Caching(folder, method, scaling, brightness, glass_class, tile, pixels, seed)
        return plans, cache_examples(plans, sources[part], how, pool, f"Caching the {part} part")

    labels = wanted.labels or default_method(classes)
    plans, training = fuse_part(Part.TRAIN, labels, _slide_pixels(recipe))
    held_out = None
    if Part.VALIDATION in sources:
        reference = default_reference(classes)
        _, held_out = fuse_part(Part.VALIDATION, reference, _VALIDATION_SLIDE_PIXELS)
    problems = training.problems | (held_out.problems if held_out else {})
    if problems and not audited.study.options.skip_bad:
        raise BadFilesError(list(problems.values()))
    if not training.areas.any():
        raise InputError("The training part has no readable image with a labelled pixel.")

    if wanted.for_small_objects and has_small_objects(training):
        wanted = wanted.for_small_objects  # it differs in nothing that the examples depend on
        recipe = wanted.recipe
    epoch = plan_epoch(training.areas, recipe, classes.background, seed)
    validation = None
    if held_out and held_out.areas.any():
        plain = replace(recipe, augmentation=Augmentation.NONE, levelling=0, crops_by_area=True)
        validation = Crops(held_out.cache, plan_epoch(held_out.areas, plain, None, 0), plain, 0)
    job = TrainingJob(
        Architecture(
            recipe.network, recipe.backbone, len(classes.classes), recipe.auxiliary_weight > 0
        ),
        options.weights,
        recipe,
        Crops(training.cache, epoch, recipe, seed),
        validation,
        np.array(partition.units(Part.TRAIN))[training.owners],
        int(training.areas.sum()),
        seed,
        folder / "checkpoint.pt",
        seconds=None,
    )
    findings = audited.findings + unreadable_images(problems)
    return PreparedRun(
        wanted, audited, labels, partition, scaling, brightness, plans, training, findings, job
    )


def _slide_pixels(recipe: TrainingRecipe) -> int:
    most = _EXPERTS_SLIDE_PIXELS if kind_named(recipe.network).frozen else _SLIDE_PIXELS
    return min(most, round(recipe.minutes * _SLIDE_PIXELS_PER_MINUTE)) if recipe.minutes else most
