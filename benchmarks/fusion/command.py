"""The whole `fuse` command, beside the time that Pillow needs merely to decode the masks.

With --earlier, it times 3,000 small images and 40 cores beside an earlier version.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

import histoquorum as hq
from histoquorum.simulation.study import simulate_cores

DATA = Path(__file__).parents[3] / "shared" / "data"
TILE, TILE_RATERS, PAINTED_TILES = 224, (0, 2, 3, 4), 50


def run(*arguments, env=None, watch=True):
    """Seconds and, with `watch`, the peak resident memory of the command and its workers."""
    command = [sys.executable, "-m", "histoquorum", *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env)
    while watch and process.poll() is None:
        with suppress(psutil.Error, subprocess.TimeoutExpired):
            family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            process.wait(0.05)
    if process.wait():
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, peak / 1e9


def pillow_seconds(study):
    def decode(path):
        with Image.open(path) as image:
            image.load()

    paths = [path for case in study.cases for path in case.mask_files.values()]
    start = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(decode, paths))
    return time.perf_counter() - start


def row(name, seconds, peak, pillow=None):
    beside = f"{pillow:.2f} s | {pillow / seconds:.2f}" if pillow else " | "
    print(f"| {name} | {seconds:.2f} s | {peak:.2f} GB | {beside} |", flush=True)


def repeated(study, table, times):
    """A table that lists every case of a study several times, through links to its folder."""
    lines = []
    for copy in range(times):
        table.with_name(str(copy)).symlink_to(study.path.resolve())
        lines += [
            f"{case.name}_{copy},{rater},{copy}/{path.relative_to(study.path)}\n"
            for case in study.cases
            for rater, path in case.mask_files.items()
        ]
    table.write_text("image,rater,mask\n" + "".join(lines))
    return table


def write_tiles(folder, count):
    """Simulated images with four masks each. Painting is slow, so the JPEG pictures repeat."""
    planned = simulate_cores(count + count // 4 + 10, TILE)
    tiles = [core for core in planned if core.opinions.keys() >= set(TILE_RATERS)][:count]
    for name in ("images", *(f"masks/rater{rater}" for rater in TILE_RATERS)):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for i, tile in enumerate(tiles):
        picture = folder / f"images/tile{i:04}.jpg"
        if i < PAINTED_TILES:
            Image.fromarray(tile.image()).save(picture, quality=90)
        else:
            shutil.copyfile(folder / f"images/tile{i % PAINTED_TILES:04}.jpg", picture)
        for rater in TILE_RATERS:
            Image.fromarray(tile.mask(rater)).save(folder / f"masks/rater{rater}/tile{i:04}.png")


def beside_earlier(folder, earlier, tiles, cores):
    small, large = folder / f"tiles-{tiles}", folder / f"gleason-{cores}"
    if not small.exists():
        write_tiles(draft := small.with_suffix(".draft"), tiles)
        draft.rename(small)
    if not (large / "run.json").exists():
        hq.simulate(large, cores=cores, size=5120)
    versions = None, os.environ | {"PYTHONPATH": str(earlier)}

    def seconds(command, study, env):
        with tempfile.TemporaryDirectory() as out:
            return run(command, study, "--out", out, env=env, watch=False)[0]

    for env in versions:  # so that neither is timed while it compiles
        seconds("fuse", large, env)
        with tempfile.TemporaryDirectory() as name:
            write_tiles(Path(name), 10)
            for command in ("fuse", "audit"):
                seconds(command, name, env)

    print("| Command | Time | Earlier version | Ratio | Pillow decodes the masks | Ratio |")
    print("|---|---|---|---|---|---|")
    for command, study, what, repeats in (
        ("fuse", small, f"{tiles:,} images of {TILE}²", 1),
        ("audit", small, f"{tiles:,} images of {TILE}²", 1),
        ("fuse", large, f"{cores} cores of 5120²", 3),
    ):
        listed = hq.read_study(study)
        rounds = [
            [*(seconds(command, study, env) for env in versions), pillow_seconds(listed)]
            for _ in range(repeats)
        ]
        ours, *others = map(statistics.median, zip(*rounds, strict=True))
        beside = " | ".join(f"{other:.2f} s | {other / ours:.2f}" for other in others)
        print(f"| `{command}` {what} | {ours:.2f} s | {beside} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the simulated studies are kept (1.5 GB)")
    parser.add_argument("--earlier", type=Path, help="the src folder of an earlier version")
    parser.add_argument("--tiles", type=int, default=3000, help="with --earlier: small images")
    parser.add_argument("--cores", type=int, default=40, help="with --earlier: large ones")
    given = parser.parse_args()
    if given.earlier:
        beside_earlier(given.folder, given.earlier.resolve(), given.tiles, given.cores)
        return
    large = given.folder / "gleason-244"
    if not (large / "run.json").exists():
        hq.simulate(large, cores=244, size=5120)

    print("| Command | Time | Peak memory | Pillow decodes the masks | Ratio |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        cold = os.environ | {"NUMBA_CACHE_DIR": str(out / "cache")}
        row("`demo`, first run, compiling", *run("demo", "--out", out / "demo", env=cold))
        run("demo", "--out", out / "demo")
        row("`--help`", *run("--help"))
        if DATA.is_dir():
            bcss, cells = DATA / "bcss-crowd", DATA / "bu-bil"
            row("`fuse` bcss-crowd", *run("fuse", bcss, "--ignore", 5, "--out", out / "bcss"))
            options = cells / "ExpertsAnnotations", "--images", cells / "RawImages"
            row("`fuse` bu-bil", *run("fuse", *options, "--out", out / "cells"))

        study = hq.read_study(large)
        pillow = pillow_seconds(study)
        for options in ([], ["--method", "staple"], ["--repair"]):
            label = " ".join(["fuse", *options])
            row(f"`{label}` 244 cores", *run("fuse", large, *options, "--out", out / "a"), pillow)
        table = repeated(study, out / "three-times.csv", 3)
        row("`fuse` 732 cores", *run("fuse", table, "--classes", "gleason", "--out", out / "b"))


if __name__ == "__main__":
    main()
