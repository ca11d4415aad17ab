"""A trained classifier of pictures, opened for use."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum.arguments import checked
from histoquorum.classification.extraction import Extracted, Extractor, extract, make_extractor
from histoquorum.classification.requests import FeatureOptions
from histoquorum.classification.slides.tiles import TileSize
from histoquorum.classification.tuning.stored import TunedEncoder
from histoquorum.errors import InputError
from histoquorum.experts.classifier import Explanation, GPExpertsClassifier
from histoquorum.features.names import TUNED
from histoquorum.features.space import FeatureSpace
from histoquorum.io.images.brightness import Brightness
from histoquorum.io.images.pictures import Frame, array_to_rgb, image_frame
from histoquorum.metrics.classification import decide, decision_confidence
from histoquorum.metrics.referral import UNFAMILIAR, Referral
from histoquorum.runs.parallel import worker_count
from histoquorum.wording import listed

_SIMILAR = 3


@dataclass(frozen=True)
class Classification:
    """A row for each picture."""

    labels: list[str] | list[list[str]]  # a list for each, if pictures may have several
    confidence: NDArray[Any]
    uncertainty: NDArray[Any]
    probabilities: NDArray[Any]  # a column for each of the model's `labels`
    similar: list[list[str]]  # the training pictures most like it
    explanation: Explanation = field(repr=False)

    def refer(self, error_rate: float = 0.1) -> NDArray[np.bool_]:
        """Mark the pictures that a person should label.

        Parameters
        ----------
        error_rate
            The highest chance of being wrong that a label may have, such as 0.05 for 5%.
        """
        return Referral(error_rate).refers(self.confidence, self.uncertainty)


@dataclass(frozen=True, repr=False)
class ImageClassifier:
    """A trained classifier with all that turns a picture into its input."""

    labels: list[str]
    space: FeatureSpace
    fingerprints: list[str]  # of each feature's extractor
    brightness: Brightness
    classifier: GPExpertsClassifier
    training_folder: str
    training_images: list[str]  # below that folder; row i of the classifier is number i % len
    settings: dict[str, Any]  # how it was trained, for people
    shares: NDArray[Any] | None = None  # of the labels in training, if its decisions are balanced
    tile: TileSize = field(default_factory=TileSize)
    device: str | None = None  # for its encoders; not stored
    training_labels: list[str] = field(default_factory=list)  # of each picture; older files lack it
    encoder: TunedEncoder | None = None  # gives the feature TUNED

    @property
    def exclusive(self) -> bool:
        return not self.classifier.multilabel_

    @property
    def warnings(self) -> list[str]:
        scores = self.settings.get("held_out")
        guesses = isinstance(scores, dict) and scores.get("better_than_guessing") is False
        warning = "In its test, this model was not clearly better than guessing. Do not rely on it."
        hurried = self.settings.get("hurried") is True
        return [warning] * guesses + ["This model was tuned for too few steps."] * hurried

    @cached_property
    def extractors(self) -> dict[str, Extractor]:
        stored = zip(self.space.names, self.fingerprints, strict=False)
        extractors = {
            name: self.encoder.extractor(self.device)
            if self.encoder and name == TUNED
            else make_extractor(name, self.device, own)
            for name, own in stored
        }
        found = [extractor.fingerprint for extractor in extractors.values()]
        if found != self.fingerprints or len(found) != len(self.space.names):
            raise InputError(
                f"{'+'.join(self.space.names)} now gives other features or weights than the model "
                "was fitted on. Name the original weights with --features NAME=FILE, or fit it "
                "again."
            )
        return extractors

    @checked
    def predict(self, pictures: Any) -> Classification:
        """Classify one picture, or a list of them.

        Parameters
        ----------
        pictures
            Each is a file, a Pillow image, or an array of shape (height, width) or (height, width,
            channels). Values with over 8 bits are scaled as in training.
            An array of shape (pictures, height, width, 3) counts as a list.
        """
        batch = isinstance(pictures, Iterable) and not isinstance(pictures, str)
        sources = [
            Path(each)
            if isinstance(each, str | os.PathLike)
            else array_to_rgb(each, self.brightness)
            for each in (
                pictures if batch and getattr(pictures, "ndim", 1) not in (2, 3) else [pictures]
            )
        ]
        if not sources:
            raise InputError("predict() needs at least one picture.")
        extracted = extract(
            sources, self.extractors, FeatureOptions(cache=False), brightness=self.brightness
        )
        for position, problem in extracted.problems.items():
            raise InputError(f"pictures[{position}]: {problem}")
        frames = [image_frame(s) if isinstance(s, Path) else Frame(s.shape[:2]) for s in sources]
        return self.classify(extracted, None, [*map(self.tile.differs_from, frames)])

    def classify(
        self, extracted: Extracted, workers: int | None, odd: Sequence[bool] | bool = False
    ) -> Classification:
        """`odd` marks the pictures of another size or scale, which the features may not show."""
        explanation, known = self._explain(extracted, workers), self.training_images
        np.maximum(explanation.uncertainty, UNFAMILIAR, out=explanation.uncertainty, where=odd)
        probabilities = explanation.probabilities
        rule = probabilities, self.exclusive, self.shares
        own = [list(compress(self.labels, row)) for row in decide(*rule)]
        similar = [
            list(dict.fromkeys(known[index] for index in row))[:_SIMILAR]
            for row in (explanation.similar % len(known)).tolist()
        ]
        return Classification(
            [each[0] for each in own] if self.exclusive else own,
            decision_confidence(*rule).min(axis=1),
            explanation.uncertainty,
            probabilities,
            similar,
            explanation,
        )

    def _explain(self, extracted: Extracted, workers: int | None) -> Explanation:
        described = {name: [own[0] for own in rows] for name, rows in extracted.features.items()}
        classifier = self.classifier.set_params(n_jobs=worker_count(workers))
        # Restained copies of one picture are neighbours, so ask for enough to find distinct ones.
        versions = len(classifier.ensemble_.points) // len(self.training_images)
        # Parts of a model file that do not fit together show only when it is used.
        with suppress(ValueError):
            vectors = self.space.transform(described)
            explanation = classifier.explain(vectors, n_similar=_SIMILAR * versions)
            if np.isfinite(explanation.probabilities).all():
                return explanation
        raise InputError("The model's file is damaged: it gives no probabilities. Copy it again.")

    def __repr__(self) -> str:
        return f"Classifier of {listed(self.labels)}, on the features {'+'.join(self.space.names)}."
