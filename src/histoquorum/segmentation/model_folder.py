"""A trained segmenter on disk: its card, its weights, and its ONNX graph."""

import json
import math
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from histoquorum._version import __version__
from histoquorum.errors import InputError
from histoquorum.io.classes import MAX_VALUE, Alias, ClassSet, MaskClass
from histoquorum.io.images.brightness import AS_IN_0_2, Brightness
from histoquorum.networks.prediction.engine import StoredGraph
from histoquorum.networks.prediction.layout import TileFit
from histoquorum.networks.recipe import Architecture, Scaling
from histoquorum.runs.output import digest_of, file_digest, write_json

FORMAT = "histoquorum-segmenter"
# 2 added the experts, `scaling.microns`, `classes.aliases` and `calibrated`; 3, `brightness`
# and `images[].likeness`; 4, `tile_fit` and `graph`.
FORMAT_VERSION = 4
_CARD, WEIGHTS, GRAPH, RANGES = "model.json", "model.safetensors", "model.onnx", "int8.safetensors"


@dataclass(frozen=True)
class SeenImage:
    """An image of the study that the model came from."""

    name: str
    part: str  # a `Part`
    group: str | None
    height: int
    width: int
    sha256: str
    likeness: str = ""  # of its pixels, in base 64; see `seen`


@dataclass(frozen=True)
class GraphCard:
    """How a CPU runs the model without torch."""

    sha256: str
    int8_sha256: str | None  # of the ranges of its layers, if int8 is safe
    bfloat16: bool  # whether that is safe


@dataclass(frozen=True)
class ModelCard:
    architecture: Architecture
    classes: ClassSet
    scaling: Scaling
    brightness: Brightness
    tile: int
    normalisation: dict[str, list[float]]
    images: list[SeenImage]
    training: dict[str, Any]  # the recipe and the labels, for the record
    calibrated: bool = False  # whether probabilities were tuned on images that it had not seen
    tile_fit: TileFit | None = None
    graph: GraphCard | None = None

    @property
    def warnings(self) -> list[str]:
        """What `train` said if the model learned too little, for whoever uses it later."""
        return [str(said)] if (said := self.training.get("warning")) else []


def write_card(folder: Path, card: ModelCard) -> None:
    """Beside the weights."""
    content = asdict(card)
    content["classes"]["by_colour"] = [[*c, value] for c, value in card.classes.by_colour.items()]
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "package_version": __version__}
    write_json(folder / _CARD, header | content | {"sha256": file_digest(folder / WEIGHTS)})


def check_model(folder: Path) -> tuple[ModelCard, str]:
    """The card and the digest of the weights, once every file is known to be whole."""
    card, digest = _read_card(folder)
    digests = {WEIGHTS: digest}
    if card.graph:
        digests[GRAPH] = card.graph.sha256
        digests |= {RANGES: card.graph.int8_sha256} if card.graph.int8_sha256 else {}
    for name, digest in digests.items():
        if not (folder / name).is_file() or file_digest(folder / name) != digest:
            raise InputError(
                f"{folder / name} is missing, damaged or another model's. Copy it again."
            )
    return card, digests[WEIGHTS]


def stored_graph(folder: Path, graph: GraphCard, weights: str | None = None) -> StoredGraph:
    """`weights` is their digest, if it is at hand."""
    digests = [weights or file_digest(folder / WEIGHTS), graph.sha256, graph.int8_sha256]
    ranges = folder / RANGES if graph.int8_sha256 else None
    return StoredGraph(folder / GRAPH, ranges, graph.bfloat16, digest_of(digests))


def read_model(folder: Path) -> tuple[ModelCard, bytes]:
    return check_model(folder)[0], (folder / WEIGHTS).read_bytes()


def read_card(folder: Path) -> ModelCard:
    return _read_card(folder)[0]


def _read_card(folder: Path) -> tuple[ModelCard, str]:
    """With the digest of the weights."""
    path = folder / _CARD
    if not folder.exists():
        raise InputError(f"The model {folder} does not exist.")
    if folder.is_file():
        raise InputError(
            f"{folder} is a file, and a segmenter is the folder that `train` wrote. For a "
            "classifier, use `classify predict`."
        )
    if not path.is_file():
        raise InputError(
            f"{folder} is not a finished model: it has no {_CARD}. Give the --out folder of "
            "`train`, or run `train` again to finish it."
        )
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise ValueError(f"its format is {content['format']}")
        version, digest = int(content["format_version"]), content["sha256"]
        card = _parse(content, version) if version <= FORMAT_VERSION else None
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as e:
        raise InputError(f"{path} is damaged or is no segmenter ({e!r}).") from None
    if card is None:
        raise InputError(f"{path} has format version {version}. Upgrade histoquorum to read it.")
    return card, digest


def model_digest(folder: Path) -> str:
    """A fingerprint of the whole model, since the card holds that of the weights."""
    return file_digest(folder / _CARD)


def _parse(content: dict[str, Any], version: int) -> ModelCard:
    shape, classes = content["architecture"], content["classes"]
    listed = tuple(
        MaskClass(**each | {"colour": tuple(each["colour"]), "merged": tuple(each["merged"])})
        for each in classes["classes"]
    )
    if len(listed) != shape["n_classes"]:
        raise ValueError("the classes do not match the network")
    by_colour = {(red, green, blue): value for red, green, blue, value in classes["by_colour"]}
    aliases = tuple(
        Alias(**each | {"saved": tuple(each["saved"])} if isinstance(each["saved"], list) else each)
        for each in classes.get("aliases", [])
    )
    fit, graph = (content[key] if version > 3 else None for key in ("tile_fit", "graph"))
    card = ModelCard(
        Architecture(**shape),
        ClassSet(listed, tuple(classes["ignore"]), by_colour, aliases),
        Scaling(**content["scaling"]),
        Brightness.from_json(content["brightness"]) if version >= 3 else AS_IN_0_2,
        int(content["tile"]),
        {key: list(map(float, content["normalisation"][key])) for key in ("mean", "deviation")},
        [SeenImage(**each) for each in content["images"]],
        dict(content["training"]),
        bool(content.get("calibrated")),
        None if fit is None else TileFit(**fit),
        None if graph is None else GraphCard(**graph),
    )
    _check(card)
    return card


def _check(card: ModelCard) -> None:
    """model.json has no checksum, since users may take identifiers out of it."""
    classes, scaling = card.classes, card.scaling
    values = [*classes.index_of, *classes.ignore, *classes.by_colour.values()]
    values += [alias.value for alias in classes.aliases]
    colours = [*classes.palette.values(), *classes.by_colour]
    sizes = scaling.scale, scaling.side or 1, scaling.microns or 1
    texts = [card.architecture.network, card.architecture.backbone, *classes.names]
    texts += [text for s in card.images for text in (s.name, s.part, s.group or "", s.sha256)]
    numbers = [n for s in card.images for n in (s.height, s.width)] + [scaling.side or 1]
    fit = vars(card.tile_fit).values() if card.tile_fit else ()
    sound = (
        all(type(value) is int and 0 <= value <= MAX_VALUE for value in values)
        and all(len(bytes(colour)) == 3 for colour in colours)
        and all(each.pattern in (None, 3, 4, 5) for each in classes.classes)
        and all(isinstance(each.background, bool) for each in classes.classes)
        and all(type(pixels) is int and 0 < pixels <= 256 for pixels in fit)
        and (not card.graph or isinstance(card.graph.bfloat16, bool))
        and all(0 < size <= 10_000 for size in sizes)
        and all(isinstance(text, str) for text in texts)
        and all(re.fullmatch(r"([A-Za-z0-9+/]{4})*", seen.likeness) for seen in card.images)
        and all(isinstance(number, int) for number in numbers)
        and all(len(own) == 3 and math.isfinite(sum(own)) for own in card.normalisation.values())
        and min(card.normalisation["deviation"]) > 0
    )
    if not sound:
        raise ValueError("a value is out of its range")
