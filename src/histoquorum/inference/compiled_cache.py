"""Compiled networks kept in the user's cache, since compiling takes longer than a picture."""

import hashlib
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from histoquorum.caches import cache_folder
from histoquorum.inference.runtime import CpuNetwork, core, openvino

_VERSION = 2  # raise it when `quantise` changes
_KEPT = 4  # the networks last used


def compiled_once(name: str, read: Callable[[], Any], settings: dict[str, Any]) -> CpuNetwork:
    """`name` must change whenever the model that `read` gives would."""
    traits = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")  # machines may share a home
    machine = [openvino().__version__, *(core().get_property("CPU", each) for each in traits)]
    key = hashlib.sha256(repr([_VERSION, name, settings, machine]).encode()).hexdigest()
    path = cache_folder() / "networks" / f"{key}.blob"
    with suppress(OSError, RuntimeError):
        with path.open("rb") as file:
            checksum, blob = file.read(4), file.read()
        if blob and checksum == _checksum(blob):
            network = CpuNetwork(core().import_model(blob, "CPU", settings))
            with suppress(OSError):
                path.touch()
            return network
    network = CpuNetwork.compile(read(), settings)
    with suppress(OSError, RuntimeError):  # then it is compiled again next time
        _keep(path, network.compiled.export_model().getvalue())
    return network


def _checksum(blob: bytes) -> bytes:
    return zlib.crc32(blob).to_bytes(4)


def _keep(path: Path, blob: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    by_age = sorted(path.parent.glob("*.blob"), key=lambda each: -each.stat().st_mtime)
    for old in by_age[_KEPT - 1 :]:
        old.unlink()
    path.write_bytes(_checksum(blob) + blob)  # the checksum tells a reader if it is not whole
