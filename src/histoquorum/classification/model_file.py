"""The classifier's file: a ZIP of model.json, NumPy arrays and any tuned encoder. No pickle."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoquorum._version import __version__
from histoquorum.arguments import checked
from histoquorum.classification.image_classifier import ImageClassifier
from histoquorum.classification.slides.tiles import TileSize
from histoquorum.classification.tuning.stored import TunedEncoder
from histoquorum.errors import InputError
from histoquorum.experts.state import from_state, to_state
from histoquorum.features.names import TUNED, split_features
from histoquorum.features.space import FeatureSpace
from histoquorum.io.images.brightness import AS_IN_0_2, Brightness

FORMAT = "histoquorum-classifier"
FORMAT_VERSION = 3  # 2 added `brightness`; 3, `encoder` and its two files
MAX_BYTES = 16 * 2**30
_HEADER = "model.json"
_MAX_PACKING = 100  # we store members as they are; a user's archiver may have packed them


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
        except Exception:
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
        "brightness": vars(model.brightness),
        "balanced_by": None if model.shares is None else model.shares.tolist(),
        "tile": vars(model.tile),
        "encoder": model.encoder.to_json() if model.encoder else None,
        "settings": model.settings,
        "classifier": values,
        "training_folder": model.training_folder,
        "training_images": model.training_images,
        "training_labels": model.training_labels,
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
        for name, content in model.encoder.files.items() if model.encoder else ():
            archive.writestr(zipfile.ZipInfo(name), content)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@checked
def load_classifier(
    path: str | Path,
    *,
    features: str | None = None,
    white: float | None = None,
    device: str | None = None,
) -> ImageClassifier:
    """Open a file that `fit_classifier` wrote, to classify with `.predict(pictures)`.

    Nothing in the file is executed.

    Parameters
    ----------
    path
        The model's file.
    features
        The model's own features, as in NAME=FILE, if their weights have moved.
    white
        The white of pictures with over 8 bits, in place of the model's.
    device
        Where encoders run: cpu, cuda or mps.

    Examples
    --------
    >>> grades = hq.simulate("graded", form="tiles", cores=6) / "grades.csv"
    >>> model = hq.fit_classifier(grades, "model.hqc").out
    >>> found = hq.load_classifier(model).predict("graded/tiles/tile001.png")
    >>> len(found.labels), round(found.probabilities.sum().item(), 3)
    (1, 1.0)
    """
    path, moved = Path(path), split_features(features) if features else None
    if not path.is_file():
        segmenter = " For a segmenter, use `predict`." * (path / "model.json").is_file()
        raise InputError(
            f"{path} is not a file. Give the model that `classify fit` wrote." + segmenter
        )
    try:
        with zipfile.ZipFile(path) as archive:
            header = _header(archive, path)
            members = (each for each in archive.infolist() if each.filename.endswith(".npy"))
            arrays = {each.filename[:-4]: _array(archive, each) for each in members}
            tuned = header.get("encoder")
            encoder = TunedEncoder.read(archive, tuned) if tuned else None
        labels, names, fingerprints, images = (
            [str(item) for item in header[key]]
            for key in ("labels", "features", "fingerprints", "training_images")
        )
        classifier = from_state(header["classifier"], arrays)
        if len(labels) != len(classifier.classes_) or not (names and images):
            raise ValueError("its labels or features do not match its classifier")
        if encoder and encoder.fingerprint != fingerprints[-1]:
            raise ValueError("its encoder is not the one that it was fitted with")
        if encoder and moved and TUNED not in moved:
            moved.append(TUNED)
        space = FeatureSpace(moved or names, arrays["codebook"], arrays["block_scales"])
        if not (np.isfinite(space.codebook).all() and (space.scales > 0).all()):
            raise ValueError("its scales or visual words are not numbers")
        if len(classifier.ensemble_.points) % len(images):
            raise ValueError("its training pictures do not match its classifier")
        folder, settings = str(header["training_folder"]), dict(header["settings"])
        own = AS_IN_0_2
        if header["format_version"] >= 2:
            own = Brightness.from_json(header["brightness"])
        shares = np.array(header["balanced_by"], float) if header.get("balanced_by") else None
        if shares is not None and not (shares.shape == (len(labels),) and shares.min() >= 0):
            raise ValueError("its shares do not match its labels")
        own, tile = own.with_white(white), TileSize.from_json(header.get("tile", {}))
        return ImageClassifier(
            labels,
            space,
            fingerprints,
            own,
            classifier,
            folder,
            images,
            settings,
            shares,
            tile,
            device,
            training_labels=[str(each) for each in header.get("training_labels", [])],
            encoder=encoder,
        )
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # the ZIP, JSON and array readers each raise many kinds
        raise InputError(
            f"{path} is damaged or is not a histoquorum classifier ({str(error)[:200]}). "
            "Copy it again, or make one with `classify fit`."
        ) from None


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as file:
        # NumPy allocates what the header declares before it reads.
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        declared = file.tell() + math.prod(shape) * dtype.itemsize
        if declared != member.file_size and not dtype.hasobject:  # those are refused below
            raise ValueError(f"{member.filename} is not of the size that it declares")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _header(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > _MAX_PACKING * path.stat().st_size:
        raise ValueError("it unpacks to far more than a classifier could")
    if unpacked > MAX_BYTES:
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
