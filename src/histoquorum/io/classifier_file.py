"""The classifier's file: a ZIP of model.json and NumPy arrays, with no pickle."""

import json
import os
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from histoquorum._version import __version__
from histoquorum.errors import InputError
from histoquorum.experts.classifier import GPExpertsClassifier
from histoquorum.experts.state import from_state, to_state
from histoquorum.features.space import FeatureSpace

FORMAT = "histoquorum-classifier"
FORMAT_VERSION = 1
MAX_BYTES = 16 * 2**30
_HEADER = "model.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, IndexError, TypeError, ValueError)


@dataclass(frozen=True)
class ImageClassifier:
    """A trained classifier with all that turns a picture into its input."""

    labels: list[str]
    space: FeatureSpace
    fingerprints: list[str]  # of each feature's extractor
    classifier: GPExpertsClassifier
    training_folder: str
    training_images: list[str]  # below that folder; row i of the classifier is number i % len
    settings: dict[str, Any]  # how it was trained, for people

    @property
    def exclusive(self) -> bool:
        return not self.classifier.multilabel_


def refuse_overwrite(path: Path) -> None:
    """Only an earlier classifier may be replaced."""
    if path.is_dir():
        raise InputError(
            f"{path} is a folder. Give --out a file name, such as {path / 'model.hqc'}."
        )
    if path.exists():
        try:
            with zipfile.ZipFile(path) as archive:
                _header(archive, path)
        except _DAMAGE:
            raise InputError(
                f"{path} exists and is not a classifier of this version of histoquorum. "
                "Move it away, or give another --out."
            ) from None


def save_classifier(path: Path, model: ImageClassifier) -> None:
    values, arrays = to_state(model.classifier)
    arrays |= {"codebook": model.space.codebook, "block_scales": model.space.scales}
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "labels": model.labels,
        "features": model.space.names,
        "fingerprints": model.fingerprints,
        "settings": model.settings,
        "classifier": values,
        "training_folder": model.training_folder,
        "training_images": model.training_images,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with zipfile.ZipFile(draft, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load_classifier(path: str | Path) -> ImageClassifier:
    """Read a file that `fit_classifier` wrote. Nothing in it is executed."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the model that `classify fit` wrote.")
    try:
        with zipfile.ZipFile(path) as archive:
            header, arrays = _header(archive, path), {}
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with archive.open(name) as member:
                        arrays[name[:-4]] = np.lib.format.read_array(member, allow_pickle=False)
        labels, features, fingerprints, images = (
            [str(item) for item in header[key]]
            for key in ("labels", "features", "fingerprints", "training_images")
        )
        classifier = from_state(header["classifier"], arrays)
        if len(labels) != len(classifier.classes_) or not (features and images):
            raise ValueError("its labels or features do not match its classifier")
        space = FeatureSpace(features, arrays["codebook"], arrays["block_scales"])
        folder, settings = str(header["training_folder"]), dict(header["settings"])
        return ImageClassifier(labels, space, fingerprints, classifier, folder, images, settings)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged or is not a histoquorum classifier ({error}). "
            "Copy it again, or make one with `classify fit`."
        ) from None


def _header(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise InputError(f"{path} unpacks to more than {MAX_BYTES // 2**30} GB, the limit.")
    header = json.loads(archive.read(_HEADER))
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {header['format_version']}, and this histoquorum reads "
            f"up to {FORMAT_VERSION}. Upgrade histoquorum."
        )
    return header
