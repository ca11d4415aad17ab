"""Labelled pictures with their features, and training on any part of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.choices import Part
from histoquorum.classification.extraction import (
    Extracted,
    Extractor,
    extract,
    unreadable,
)
from histoquorum.classification.feature_cache import Arrays
from histoquorum.classification.labels.labelled_images import LabelledImages, LabelledPicture
from histoquorum.classification.requests import FeatureOptions, Recipe
from histoquorum.errors import BadFilesError, InputError, needs_extra
from histoquorum.experts.arrays import Floats, Indices
from histoquorum.experts.classifier import GPExpertsClassifier, default_experts
from histoquorum.features.copies import likeness, number_copies
from histoquorum.features.names import TUNED
from histoquorum.features.space import Descriptions, FeatureSpace, fit_space
from histoquorum.geometry.tissue import Pixels
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.pictures import read_picture
from histoquorum.runs.parallel import Pool, worker_count
from histoquorum.wording import counted, listed

if TYPE_CHECKING:
    from histoquorum.classification.tuning.tuner import Tuned, Untuned

_LIKENESS = "pixels+likeness"  # the + keeps it from being a user's feature


def make_experts(recipe: Recipe, n_rows: int, workers: int | None) -> GPExpertsClassifier:
    usual = default_experts(n_rows)
    near = sorted({max(1, round(usual * factor)) for factor in (0.25, 0.5, 1, 1.5, 2, 3)})
    return GPExpertsClassifier(
        recipe.experts
        if isinstance(recipe.experts, int)
        else near
        if recipe.experts == "best"
        else "auto",
        weighting="paper" if recipe.weighting == "paper" else "variance",
        standardize=False,  # the feature space has weighed its blocks
        n_jobs=worker_count(workers),
        random_state=recipe.seed,
    )


@dataclass(frozen=True)
class TrainingSet:
    """What `GPExpertsClassifier.fit` takes. Rows are the pictures, then each restained copy."""

    pictures: Indices
    space: FeatureSpace
    X: Floats
    y: NDArray[Any]
    groups: NDArray[Any] | None
    shares: Floats  # of the pictures, for each label
    tuned: "Tuned | None"

    @property
    def fresh(self) -> NDArray[np.bool_] | None:
        """The rows that the tuned encoder did not learn from."""
        return self.tuned.fresh if self.tuned else None


class Dataset:
    """The pictures of `data` that could be read, with their features."""

    def __init__(
        self,
        data: LabelledImages,
        extracted: Extracted,
        contents: Indices,
        untuned: "Untuned | None",
    ) -> None:
        self._untuned = untuned
        self.data, self.codes, self.groups = data, data.codes, data.groups
        self.contents = contents  # equal for copies
        self._features, self.brightness = extracted.features, extracted.brightness

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def y(self) -> NDArray[Any]:
        return self.codes.argmax(axis=1) if self.data.exclusive else self.codes.astype(np.uint8)

    @property
    def trainable(self) -> Indices:
        """Every picture or, in the user's own split, those of its training part."""
        return np.flatnonzero([each.part in (None, Part.TRAIN) for each in self.data.examples])

    def targets(self, pictures: Indices) -> tuple[NDArray[Any], Floats]:
        """What to train on, which is soft labels if raters disagree; and each label's share."""
        if votes := self.data.votes:
            soft = votes.consensus.probabilities[[self.data.examples[i].item for i in pictures]]
            if ((soft > 0).sum(axis=1) > 1).any():
                return soft, soft.mean(axis=0)
        return self.y[pictures], self.codes[pictures].mean(axis=0)

    def describe(self, pictures: Indices, names: Iterable[str], copies: int = 0) -> Descriptions:
        return {
            name: [self._features[name][i][copy] for copy in range(1 + copies) for i in pictures]
            for name in names
        }

    def training_set(
        self, pictures: Indices, recipe: Recipe, options: FeatureOptions, spent: float = 0
    ) -> TrainingSet:
        """`spent` is how many seconds of the recipe's time are gone."""
        # A picture that is there twice counts once, or calibration would be tested on its own data.
        identity = np.c_[self.contents[pictures], self.y[pictures]]
        pictures = pictures[np.sort(np.unique(identity, axis=0, return_index=True)[1])]
        described, tuned = {**self.describe(pictures, recipe.names, recipe.augment)}, None
        if recipe.minutes:
            tuned, described[TUNED] = self._tune(pictures, recipe, options, spent)
        space, vectors = fit_space(described, recipe.seed)
        rows = np.tile(pictures, 1 + recipe.augment)
        # For the same reason, a picture and its restained copies are held out together.
        groups = self.groups[rows] if self.groups is not None else rows if recipe.augment else None
        y, shares = self.targets(rows)
        return TrainingSet(pictures, space, vectors, y, groups, shares, tuned)

    def vectors(self, pictures: Indices, train: TrainingSet) -> Floats:
        """Those of other pictures, in the space of a training set."""
        described = {**self.describe(pictures, set(train.space.names) - {TUNED})}
        if tuned := train.tuned:
            read = self._reader(np.arange(len(self)))
            described[TUNED] = tuned.describe(lambda i: tuned.view.cut(read(i)), pictures, Pool())
        return train.space.transform(described)

    def _reader(self, pictures: Indices) -> Callable[[int], Pixels]:
        return partial(_read, [self.data.examples[i].path for i in pictures], self.brightness)

    def _tune(
        self, pictures: Indices, recipe: Recipe, options: FeatureOptions, spent: float
    ) -> tuple["Tuned", list[Arrays]]:
        from histoquorum.classification.tuning.tuner import Lesson, tune

        assert self._untuned and recipe.minutes
        y, _ = self.targets(pictures)
        targets = (y if y.ndim == 2 else self.codes[pictures]).astype(np.float32)
        # Copies that differ in their labels are still both here, and must stay together.
        groups = (self.contents if self.groups is None else self.groups)[pictures]
        lesson = Lesson(self._reader(pictures), y, targets, self.data.exclusive, groups)
        seconds = max(60 * recipe.minutes - spent, 30 * recipe.minutes)
        pool = Pool(options.workers, options.progress)
        return tune(self._untuned, lesson, seconds, options.device, recipe.seed, pool)


def _read(paths: Sequence[Path], brightness: Brightness, index: int) -> Pixels:
    return read_picture(paths[index], brightness)


def _load_untuned(recipe: Recipe, device: str | None) -> "Untuned | None":
    if not recipe.tuned:
        return None
    try:
        from histoquorum.classification.tuning.tuner import Untuned
    except ImportError as error:
        raise needs_extra("--minutes needs", "deep", error) from None
    return Untuned.load(recipe.tuned, device)


def load_dataset(
    data: LabelledImages,
    recipe: Recipe,
    extractors: Mapping[str, Extractor],
    options: FeatureOptions,
) -> Dataset:
    """Compute features. Every unusable row and file is an error, or with `skip_bad` is listed."""
    untuned = _load_untuned(recipe, options.device)
    paths = [example.path for example in data.examples]
    if data.problems and not options.skip_bad:  # the run is lost, so only look for more to report
        raise BadFilesError([*data.problems, *unreadable(paths, options.workers)])
    extractors = {**extractors, _LIKENESS: Extractor(_LIKENESS, lambda p: [likeness(p.rgb)])}
    extracted = extract(paths, extractors, options, dict.fromkeys(recipe.names, recipe.augment))
    problems = [*data.problems, *extracted.problems.values()]
    if problems and not options.skip_bad:
        raise BadFilesError(problems)
    examples = [data.examples[index] for index in extracted.kept]
    contents = number_copies([own[0][0] for own in extracted.features[_LIKENESS]])
    examples, apart = _keep_parts_apart(examples, contents)
    trainable = [example for example in examples if example.part in (None, Part.TRAIN)]
    if len({example.labels for example in trainable}) < 2:
        raise InputError(
            f"The {len(trainable)} usable {'training ' * bool(data.split_by)}pictures of "
            f"{data.source} do not differ in their labels, so there is nothing to learn. Give "
            "pictures of two or more classes."
        )
    present = {label for example in examples for label in example.labels}
    notes = [*data.notes, *extracted.brightness.describe(), *apart]
    if absent := [label for label in data.labels if label not in present]:
        notes.append(f"No usable picture has these labels: {', '.join(absent)}.")
    if repeated := len(examples) - len(set(contents)):
        notes.append(f"{repeated:,} of the pictures are copies of another and train only once.")
    labels: Sequence[str] = [
        label for label in data.labels if label in present or not data.exclusive or data.votes
    ]
    usable = replace(data, examples=examples, labels=list(labels), problems=problems, notes=notes)
    return Dataset(usable, extracted, contents, untuned)


def _keep_parts_apart(
    examples: list[LabelledPicture], contents: Indices
) -> tuple[list[LabelledPicture], list[str]]:
    """Take the copies of held-out pictures out of the user's training part. Returns notes too."""
    held = [i for i, each in enumerate(examples) if each.part in (Part.VALIDATION, Part.TEST)]
    training = np.array([each.part is Part.TRAIN for each in examples], bool)
    copies = np.flatnonzero(training & np.isin(contents, contents[held]))
    examples, notes = [*examples], []
    for index in copies:
        examples[index] = examples[index]._replace(part=Part.UNUSED)
    if names := [examples[index].name for index in copies]:
        notes.append(
            f"Not trained on, as copies of held-out pictures: {counted(len(names), 'picture')} "
            f"({listed(names, 3)})."
        )
    trained = {each.group for each in examples if each.group and each.part is Part.TRAIN}
    if shared := sorted(trained & {examples[index].group for index in held}):
        notes.append(
            f"The split puts {counted(len(shared), 'group')} ({listed(shared, 3)}) both in "
            "training and in another part, so scores may be too high."
        )
    return examples, notes
