"""`simulate` and `demo`: simulated data. A study has the layout of the Gleason 2019 download."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from histoquorum.arguments import takes
from histoquorum.choices import SimulatedForm
from histoquorum.errors import InputError
from histoquorum.fusion.fuse import fuse
from histoquorum.fusion.requests import DemoRequest, SimulateRequest
from histoquorum.fusion.result import StudyResult
from histoquorum.io.tables.table import write_table
from histoquorum.runs.output import output_folder
from histoquorum.runs.parallel import Pool
from histoquorum.simulation.graded_tiles import graded_tiles
from histoquorum.simulation.study import SimulatedCore, simulate_cores
from histoquorum.simulation.texture import GLASS

_MAX_CORES = 10_000
_SIZES = range(64, 10_241)
_MAX_SLIDE_SIDE, _SLIDE_MICRONS = 16_384, 2


@takes(SimulateRequest)
def simulate(request: SimulateRequest) -> Path:
    """Write simulated data to try the other functions on, and return `out`.

    With `form="cores"`, it is a study with six raters' masks. `truth/` holds the true masks, and
    `planted.csv` lists the masks with an unclosed contour. "slide" writes `slide.tif`, with cores
    on glass at 2 microns per pixel. "tiles" writes `tiles/` and three raters' `grades.csv`.

    Examples
    --------
    >>> hq.read_study(hq.simulate("simulated", cores=6, size=96)).raters[:2]
    ['Maps1_T', 'Maps2_T']
    """
    out, cores, size, seed = Path(request.out), request.cores, request.size, request.seed
    if not 1 <= cores <= _MAX_CORES or size not in _SIZES:
        raise InputError(
            f"A simulated study has 1 to {_MAX_CORES:,} cores of {_SIZES[0]} to {_SIZES[-1]:,} "
            f"pixels a side, not {cores} of {size}."
        )
    form = SimulatedForm(request.form)
    with output_folder(out, command="simulate", inputs=[]) as stage:
        _WRITERS[form](stage.path, request)
        settings = {"form": form, "cores": cores, "size": size}
        stage.record = {"simulated": True, "seed": seed, "settings": settings}
    return out


def _write_study(root: Path, request: SimulateRequest) -> None:
    planned = simulate_cores(request.cores, request.size, request.seed)
    pool = Pool(request.workers, request.progress)
    list(pool.map(partial(_write_core, root), planned, "Simulating"))
    planted = [
        {"image": core.name, "rater": _folder(rater), "kind": "unclosed-contour"}
        for core in planned
        for rater in core.unclosed
    ]
    write_table(root / "planted.csv", ["image", "rater", "kind"], planted)


def _write_slide(root: Path, request: SimulateRequest) -> None:
    import tifffile

    across, size = math.ceil(request.cores**0.5), request.size
    step, down = size * 5 // 4, math.ceil(request.cores / across)
    if across * step > _MAX_SLIDE_SIDE:
        raise InputError(
            f"A simulated slide has up to {_MAX_SLIDE_SIDE:,} pixels a side, and this one would "
            f"have {across * step:,}. Lower --cores or --size."
        )
    slide = np.full((down * step, across * step, 3), GLASS, np.uint8)
    planned = simulate_cores(request.cores, size, request.seed)
    cores = Pool(request.workers, request.progress).map(SimulatedCore.image, planned, "Simulating")
    for place, core in enumerate(cores):
        top, left = (step * index + size // 8 for index in divmod(place, across))
        slide[top : top + size, left : left + size] = core
    with tifffile.TiffWriter(root / "slide.tif") as tiff:
        for level, factor in enumerate((1, 4, 16)):
            tiff.write(
                np.asarray(Image.fromarray(slide).reduce(factor)),
                tile=(256, 256),
                compression="jpeg",
                subfiletype=min(level, 1),
                resolution=(10_000 / _SLIDE_MICRONS / factor,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )


def _write_tiles(root: Path, request: SimulateRequest) -> None:
    (root / "tiles").mkdir()
    rows: list[dict[str, str]] = []
    pool, draw = Pool(request.workers, request.progress), partial(graded_tiles, seed=request.seed)
    for patient, tiles in enumerate(pool.map(draw, range(request.cores), "Simulating"), start=1):
        for tile, grades in tiles:
            name = f"tile{len(rows) + 1:03}.png"
            Image.fromarray(tile).save(root / "tiles" / name)
            said = {f"rater {number}": grade for number, grade in enumerate(grades, start=1)}
            rows.append({"image": name, "patient": f"P{patient}", **said})
    write_table(root / "grades.csv", list(rows[0]), rows)


_WRITERS = {
    SimulatedForm.CORES: _write_study,
    SimulatedForm.SLIDE: _write_slide,
    SimulatedForm.TILES: _write_tiles,
}


def _folder(rater: int) -> str:
    return f"Maps{rater + 1}_T"


def _write_core(root: Path, core: SimulatedCore) -> None:
    def target(folder: str, ending: str) -> Path:
        (root / folder).mkdir(exist_ok=True)
        return root / folder / (core.name + ending)

    # Pillow's default settings, so that the files are as hard to decode as anyone else's.
    Image.fromarray(core.image()).save(target("Train Imgs", ".jpg"), quality=90)
    Image.fromarray(core.truth()).save(target("truth", ".png"))
    for rater in core.opinions:
        Image.fromarray(core.mask(rater)).save(target(_folder(rater), "_classimg_nonconvex.png"))


@takes(DemoRequest)
def demo(request: DemoRequest) -> StudyResult:
    """Write a simulated study to `out/simulated-study`, and its fusion to `out/fused`.

    Examples
    --------
    >>> hq.demo("demo").report.as_posix()
    'demo/fused/report.html'
    """
    out, seed, progress = Path(request.out), request.seed, request.progress
    study = simulate(out / "simulated-study", cores=40, size=512, seed=seed, progress=progress)
    result = fuse(study, out / "fused", seed=seed, progress=progress)
    assert isinstance(result, StudyResult)
    warning = "This study is simulated: its tissue and raters are not real."
    return replace(result, summary=[warning, *result.summary])
