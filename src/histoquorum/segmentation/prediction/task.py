"""The work of `predict` on one image, here or on a cluster's worker. It is safe to repeat."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypedDict

from PIL import Image

from histoquorum.errors import Failure, InputError
from histoquorum.io.images.slide_parts import companions
from histoquorum.runs.output import digest_of, file_digest, write_json
from histoquorum.segmentation.prediction.picture import segment_picture
from histoquorum.segmentation.prediction.polygons import write_polygons
from histoquorum.segmentation.prediction.slide import segment_slide
from histoquorum.segmentation.scales import ImageHeader
from histoquorum.segmentation.segmenter import Segmenter


class Receipt(TypedDict, total=False):
    """What is known of a finished image. run.json holds one for each."""

    key: str  # of all that made it
    sha256: str
    shape: list[int]
    mpp: float | None
    areas: list[int]
    on_tissue: list[float] | None  # the share of each area that is no glass, if `mpp` is known
    uncertainty: float | None
    hardware: str


def overlay_file(name: str) -> str:
    return f"overlays/{name}.jpg"


@dataclass(frozen=True)
class PredictionJob:
    name: str
    source: ImageHeader
    working: tuple[int, int]  # the size at which the network sees it
    published: Receipt  # by the last finished run, or empty
    has_polygons: bool  # whether that run wrote them

    @property
    def files(self) -> list[str]:
        suffix = "tif" if self.source.slide else "png"
        rasters = [f"{folder}/{self.name}.{suffix}" for folder in ("masks", "uncertainty")]
        return [*rasters, overlay_file(self.name)]

    @property
    def polygons(self) -> str:
        return f"geojson/{self.name}.geojson"


@dataclass(frozen=True)
class FinishedImage:
    receipt: Receipt
    fresh: bool
    staged: list[str]
    kept: list[str]  # files of the last finished run that still hold


@dataclass(frozen=True)
class Predictor:
    segmenter: Segmenter
    geojson: bool
    out: Path
    stage: Path
    scratch: Path

    def __call__(self, job: PredictionJob) -> FinishedImage | Failure:
        """What was done, or why the image cannot be read."""
        net, source = self.segmenter, job.source
        digest = file_digest(source.path)
        content = [digest, *map(file_digest, companions(source.path))]
        key = digest_of([content, net.setup, source.mpp])
        slip = self.scratch / f"{digest_of(job.name)}.json"

        if _holds(job.published, key, self.out, job):
            done = FinishedImage(job.published, False, [], job.files)
        elif _holds(receipt := _read_slip(slip), key, self.stage, job):
            done = FinishedImage(receipt, False, job.files, [])
        else:
            hardware = net.network.engine  # outside the `try`: its faults are not the image's
            slip.unlink(missing_ok=True)
            try:
                receipt = Receipt(key=key, sha256=digest) | self._segment(job, str(hardware))
            except InputError as error:
                return Failure(str(error))
            with self._drafts([slip]) as (draft,):
                write_json(draft, receipt)
            done = FinishedImage(receipt, True, job.files, [])
        if self.geojson:
            self._add_polygons(job, done)
        return done

    def _segment(self, job: PredictionJob, hardware: str) -> Receipt:
        segment = segment_slide if job.source.slide else segment_picture
        with self._drafts([self.stage / file for file in job.files]) as (mask, doubt, shown):
            found = segment(job.source, self.segmenter, mask, doubt)
            Image.fromarray(found.overlay).save(shown, quality=90)
        return {
            "shape": list(job.source.shape),
            "mpp": job.source.mpp,
            "areas": found.areas.tolist(),
            "on_tissue": None if found.on_tissue is None else found.on_tissue.tolist(),
            "uncertainty": found.uncertainty,
            "hardware": hardware,
        }

    def _add_polygons(self, job: PredictionJob, done: FinishedImage) -> None:
        """From the mask's file, so that asking for them later does not run the network again."""
        if done.kept and job.has_polygons and (self.out / job.polygons).is_file():
            done.kept.append(job.polygons)
            return
        mask = (self.out if done.kept else self.stage) / job.files[0]
        with self._drafts([self.stage / job.polygons]) as (draft,):
            write_polygons(draft, mask, job.source, job.working, self.segmenter.classes)
        done.staged.append(job.polygons)

    @contextmanager
    def _drafts(self, targets: list[Path]) -> Iterator[list[Path]]:
        """Files of this attempt's own, since a worker that was given up for dead may write on."""
        with TemporaryDirectory(dir=self.scratch) as folder:
            drafts = [Path(folder, f"{i}{each.suffix}") for i, each in enumerate(targets)]
            yield drafts
            for draft, target in zip(drafts, targets, strict=True):
                target.parent.mkdir(exist_ok=True)
                draft.replace(target)


def _read_slip(path: Path) -> Receipt:
    with suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_bytes())
    return {}


def _holds(receipt: Receipt, key: str, folder: Path, job: PredictionJob) -> bool:
    return receipt.get("key") == key and all((folder / file).is_file() for file in job.files)
