"""Studies: 3, 25 and 250 cores of 1500². Tiles: 15, 150 and 1,500 of 200².
Slides: 4,000², 14,000² and 44,272²."""

import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from unittest import mock

import cv2
import distributed
import numpy as np
from PIL import Image
from timing import SEED, fresh, row, run, seconds, shown

import histoquorum as hq

sys.path.append(str(Path(__file__).parents[1] / "slides"))
from simulated_slide import write_study

CORES, SIDE = (3, 25, 250), 1500


def on_both_cores(work, items):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, items))


def decoded(path):
    with Image.open(path) as image:
        return image.copy()


@cache
def decoding(*folders):
    paths = [path for folder in folders for path in folder.rglob("*.png")]
    return seconds(lambda: on_both_cores(lambda path: decoded(path).size, paths))


def decoding_masks(study):
    return decoding(*study.glob("Maps*"))


def encoding(study):
    """Scaled up from a sample, since the decoded study would not fit in memory."""
    paths = sorted([*study.rglob("*.png"), *study.rglob("*.jpg")])
    sample = [(decoded(path), path.suffix) for path in paths[:: 1 + len(paths) // 150]]

    def encode(entry):
        entry[0].save(io.BytesIO(), "PNG" if entry[1] == ".png" else "JPEG", quality=90)

    return seconds(lambda: on_both_cores(encode, sample)) * len(paths) / len(sample)


def filling(side):
    """OpenCV draws each rater's polygons, and nothing is fused or written."""

    def fill(path):
        features = json.loads(path.read_bytes())["features"]
        rings = [np.int32(ring) for f in features for ring in f["geometry"]["coordinates"]]
        cv2.fillPoly(np.zeros((side, side), np.uint8), rings, 1)

    return lambda study: seconds(lambda: on_both_cores(fill, list(study.rglob("*.geojson"))))


def measure(folder):
    studies = [folder / f"cores-{n}" for n in CORES]

    def size(study):
        return {"cores": CORES[studies.index(study)], "size": SIDE, "seed": SEED}

    def typed(*words):
        return lambda study: [*words, study, "--out", fresh(folder)]

    row(
        "`simulate`",
        lambda study: hq.simulate(study, **size(study)),
        "Pillow encodes the files",
        encoding,
        studies,
        lambda study: [
            "simulate",
            "--out",
            fresh(folder),
            *(f"--{k}={v}" for k, v in size(study).items()),
        ],
    )
    row(
        "`read_study`",
        hq.read_study,
        "listing the files",
        lambda study: seconds(lambda: [path.stat() for path in study.rglob("*")]),
        studies,
    )
    peer = "Pillow decodes the masks", decoding_masks, studies
    row("`audit`", lambda s: hq.audit(s, fresh(folder)), *peer, typed("audit"))
    row("`fuse`", lambda s: hq.fuse(s, fresh(folder)), *peer, typed("fuse"))
    fused = {study: hq.fuse(study, fresh(folder)).out for study in studies}
    row(
        "`review`, to start and stop",
        lambda s: hq.review(fused[s], port=0).close(),
        "listing the files",
        lambda s: seconds(lambda: [path.stat() for path in fused[s].rglob("*")]),
        studies,
    )
    row("`fuse --geojson`", lambda s: hq.fuse(s, fresh(folder), geojson=True), *peer)
    row(
        "`evaluate`",
        lambda s: hq.evaluate(s / "truth", s, fresh(folder)),
        peer[0],
        lambda s: decoding_masks(s) + decoding(s / "truth"),
        studies,
        lambda s: ["evaluate", s / "truth", s, "--out", fresh(folder)],
    )
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        mock.patch.dict(os.environ),  # in which Dask limits every library to one thread
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as workers,
        hq.cluster(workers.scheduler_address),
    ):
        row("`fuse` in a `cluster`", lambda s: hq.fuse(s, fresh(folder)), *peer)

    tiles = [hq.simulate(fresh(folder), cores=n, size=200, seed=SEED) for n in (15, 150, 1500)]
    row("`fuse`, tiles", lambda s: hq.fuse(s, fresh(folder)), *peer[:2], tiles, typed("fuse"))
    sides = {write_study(fresh(folder), n, SEED).parents[1]: n for n in (4000, 14_000, 44_272)}
    row(
        "`fuse`, a slide's polygons",
        lambda s: hq.fuse(s, fresh(folder)),
        "OpenCV fills them",
        lambda s: filling(sides[s])(s),
        list(sides),
        typed("fuse"),
    )
    demo = (
        seconds(lambda: hq.demo(fresh(folder))),
        seconds(lambda: run("demo", "--out", fresh(folder))),
    )
    print(f"\n`demo` takes {shown(demo[0])}, and {shown(demo[1])} as a command.")
