"""Tools for pathology researchers whose experts disagree. For research, not diagnosis."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

from histoquorum._version import __version__ as __version__

if TYPE_CHECKING:
    from histoquorum.choices import Method as Method
    from histoquorum.consensus.arrays import majority_vote as majority_vote
    from histoquorum.consensus.arrays import rater_agreement as rater_agreement
    from histoquorum.consensus.arrays import select_maps as select_maps
    from histoquorum.consensus.arrays import simple as simple
    from histoquorum.consensus.arrays import soft_labels as soft_labels
    from histoquorum.consensus.arrays import staple as staple
    from histoquorum.consensus.arrays import study_staple as study_staple
    from histoquorum.consensus.contour_arrays import (
        find_unclosed_contours as find_unclosed_contours,
    )
    from histoquorum.consensus.contour_arrays import repair_contours as repair_contours
    from histoquorum.errors import BadFilesError as BadFilesError
    from histoquorum.errors import InputError as InputError
    from histoquorum.experts.classifier import GPExpertsClassifier as GPExpertsClassifier
    from histoquorum.features.classic import paper_features as paper_features
    from histoquorum.io.classifier_file import load_classifier as load_classifier
    from histoquorum.io.labelled_images import read_labels as read_labels
    from histoquorum.io.read_study import read_study as read_study
    from histoquorum.metrics.gleason import gleason_grade as gleason_grade
    from histoquorum.workflows.audit import audit as audit
    from histoquorum.workflows.classify_data import Recipe as Recipe
    from histoquorum.workflows.classify_fit import fit_classifier as fit_classifier
    from histoquorum.workflows.classify_predict import classify_images as classify_images
    from histoquorum.workflows.classify_validate import validate_classifier as validate_classifier
    from histoquorum.workflows.cluster import cluster as cluster
    from histoquorum.workflows.compare import compare as compare
    from histoquorum.workflows.demo import demo as demo
    from histoquorum.workflows.evaluate import evaluate as evaluate
    from histoquorum.workflows.fuse import fuse as fuse
    from histoquorum.workflows.predict import predict as predict
    from histoquorum.workflows.simulate import simulate as simulate
    from histoquorum.workflows.train import train as train

# Names load on first use, so that importing the package and `--help` cost nothing.
_EXPORTS = {
    "InputError": "errors",
    "BadFilesError": "errors",
    "Method": "choices",
    "majority_vote": "consensus.arrays",
    "staple": "consensus.arrays",
    "study_staple": "consensus.arrays",
    "simple": "consensus.arrays",
    "soft_labels": "consensus.arrays",
    "select_maps": "consensus.arrays",
    "rater_agreement": "consensus.arrays",
    "find_unclosed_contours": "consensus.contour_arrays",
    "repair_contours": "consensus.contour_arrays",
    "gleason_grade": "metrics.gleason",
    "read_study": "io.read_study",
    "audit": "workflows.audit",
    "demo": "workflows.demo",
    "fuse": "workflows.fuse",
    "simulate": "workflows.simulate",
    "train": "workflows.train",
    "predict": "workflows.predict",
    "evaluate": "workflows.evaluate",
    "compare": "workflows.compare",
    "cluster": "workflows.cluster",
    "GPExpertsClassifier": "experts.classifier",
    "read_labels": "io.labelled_images",
    "Recipe": "workflows.classify_data",
    "fit_classifier": "workflows.classify_fit",
    "classify_images": "workflows.classify_predict",
    "validate_classifier": "workflows.classify_validate",
    "load_classifier": "io.classifier_file",
    "paper_features": "features.classic",
}

_DEEP_EXTRA = {"safetensors", "timm", "torch", "torchvision"}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'histoquorum' has no attribute {name!r}")
    # Importing torch makes a million objects and no garbage; looking for some takes a second.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return getattr(import_module(f"histoquorum.{_EXPORTS[name]}"), name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _DEEP_EXTRA:
            raise
        raise import_module("histoquorum.errors").InputError(
            f'Networks need the "deep" extra ({error}). '
            'Run `pip install ".[deep]"` in your clone of histoquorum.'
        ) from None
    finally:
        if collecting:
            gc.enable()


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
