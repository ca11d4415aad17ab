"""A tuned encoder as a model file holds it. On a CPU it runs without torch."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from zipfile import ZipFile

import numpy as np

from histoquorum.classification.extraction import Extractor, NetworkExtractor
from histoquorum.classification.feature_cache import Arrays
from histoquorum.classification.tuning.view import View
from histoquorum.errors import InputError
from histoquorum.experts.arrays import Floats
from histoquorum.geometry.tissue import Pixels
from histoquorum.inference.placement import wants_torch
from histoquorum.inference.runtime import CpuNetwork, core, cpu_settings, reading_graph

WEIGHTS, GRAPH = "encoder.safetensors", "encoder.onnx"
MOST_TURNS = 4


@dataclass(frozen=True)
class TunedEncoder:
    architecture: str
    view: View
    turns: int  # how many turned and mirrored copies of a picture it averages over
    widths: list[int]  # of its layers
    files: Mapping[str, bytes] = field(repr=False)  # the graph points into the weights
    source: Path | None = None  # the model file that it was read from

    def to_json(self) -> dict[str, Any]:
        own = {"architecture": self.architecture, "turns": self.turns, "widths": self.widths}
        # As it is read back, or 1 and 1.0 would give two fingerprints.
        return own | {"share": float(self.view.share), "side": self.view.side}

    @classmethod
    def read(cls, archive: ZipFile, stored: Mapping[str, Any]) -> Self:
        """From a model file, whose header has `stored`."""
        view, turns = View(float(stored["share"]), int(stored["side"])), int(stored["turns"])
        if not (0.1 <= view.share <= 1 and 8 <= view.side <= 1024 and 0 < turns <= MOST_TURNS):
            raise ValueError("its encoder's view is out of range")
        widths, source = [*map(int, stored["widths"])], Path(archive.filename or "").resolve()
        files = {name: archive.read(name) for name in (WEIGHTS, GRAPH)}
        return cls(str(stored["architecture"]), view, turns, widths, files, source)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.to_json()).encode())
        for name in (WEIGHTS, GRAPH):
            digest.update(self.files[name])
        return digest.hexdigest()[:16]

    def extractor(self, device: str | None) -> Extractor:
        network = self._in_torch(device) if wants_torch(device) else self._on_cpu()

        def finish(batch: Sequence[Arrays]) -> list[Arrays]:
            return by_layer(network(np.stack([arrays[0] for arrays in batch])), self.widths)

        header = json.dumps(self.to_json())
        return NetworkExtractor(
            self.fingerprint,
            lambda picture: [self.view.cut(picture.rgb)],
            finish,
            partial(_load_on_worker, self.source, header, device, self.fingerprint),
        )

    def _on_cpu(self) -> Callable[[Pixels], Floats]:
        with TemporaryDirectory() as folder, reading_graph():
            for name, content in self.files.items():
                Path(folder, name).write_bytes(content)
            graph = core().read_model(Path(folder, GRAPH))
            return CpuNetwork.compile(graph, cpu_settings(bfloat16=True))

    def _in_torch(self, device: str | None) -> Callable[[Pixels], Floats]:
        from histoquorum.classification.tuning.converting import restore_describer

        return restore_describer(self, device)


@lru_cache(maxsize=2)
def _load_on_worker(source: Path, header: str, device: str | None, fingerprint: str) -> Extractor:
    with ZipFile(source) as archive:
        encoder = TunedEncoder.read(archive, json.loads(header))
    if encoder.fingerprint != fingerprint:
        raise InputError(f"{source} changed during this run. Run it again.")
    return encoder.extractor(device)


def by_layer(features: Floats, widths: Sequence[int]) -> list[Arrays]:
    """For each picture, an array for each layer."""
    return list(zip(*np.hsplit(features, np.cumsum(widths)[:-1]), strict=True))
