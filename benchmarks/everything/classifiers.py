"""Classifiers: 40, 300 and 3,000 tiles of 128², with the cache off. A slide: 1, 4 and 40 cores.
The estimator: 200, 2,000 and 20,000 rows. One picture: 100², 400² and 1265²."""

import sys
import zipfile
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.svm import SVC
from timing import SEED, fresh, row, seconds

import histoquorum as hq
from histoquorum.simulation.study import simulate_cores

sys.path.append(str(Path(__file__).parents[1] / "classify"))
from speed import opencv_loop, simulate

TILE, SLIDE_MPP = 128, 2


def write_tiles(folder, count):
    """Tiles of simulated cores, labelled by whether most of each is tumour."""
    folder.mkdir()
    rows = []
    for core in simulate_cores(1 + count // 20, 1024, SEED):
        image, truth = core.image(), core.truth()
        for y, x in (TILE * (1 + np.array(at)) for at in np.ndindex(6, 6)):
            if len(rows) < count:
                box = np.s_[y : y + TILE, x : x + TILE]
                cv2.imwrite(str(folder / f"{len(rows)}.jpg"), image[box])
                rows.append((f"{len(rows)}.jpg", f"class {np.mean(truth[box] > 2) > 0.3}"))
    pd.DataFrame(rows, columns=["image", "label"]).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


@cache
def plain(table):
    """OpenCV's seconds, its features, and the labels."""
    listed, found = pd.read_csv(table), []
    taken = seconds(lambda: found.append(opencv_loop([table.parent / n for n in listed.image])))
    return taken, found[0], listed.label


def with_svm(work):
    def time(table):
        taken, X, y = plain(table)
        model = SVC().fit(X, y)
        return taken + seconds(lambda: work(model, X, y))

    return time


def sift_by_tile(rgb):
    sift = cv2.SIFT_create()
    for y, x in np.ndindex(rgb.shape[0] // TILE, rgb.shape[1] // TILE):
        sift.detectAndCompute(rgb[y * TILE : (y + 1) * TILE, x * TILE : (x + 1) * TILE], None)


def unzipping(path):
    def read():
        with zipfile.ZipFile(path) as archive:
            return [archive.read(name) for name in archive.namelist()]

    return seconds(read)


def measure(folder):
    tables = [write_tiles(fresh(folder), count) for count in (40, 300, 3000)]
    models = {table: fresh(folder).with_suffix(".hqc") for table in tables}
    beside, uncached = "OpenCV and an untuned SVM", "--no-cache"
    row(
        "`read_labels`",
        hq.read_labels,
        "pandas, and finding each file",
        lambda t: seconds(lambda: [(t.parent / name).stat() for name in pd.read_csv(t).image]),
        tables,
    )
    row(
        "`classify fit`",
        lambda t: hq.fit_classifier(t, models[t], cache=False),
        beside,
        with_svm(lambda model, X, y: model.fit(X, y)),
        tables,
        lambda t: ["classify", "fit", t, "--out", models[t], uncached],
    )
    row(
        "`classify predict`",
        lambda t: hq.classify_images(models[tables[1]], t.parent, fresh(folder), cache=False),
        beside,
        with_svm(lambda model, X, _: model.predict(X)),
        tables,
        lambda t: [
            "classify",
            "predict",
            models[tables[1]],
            t.parent,
            "--out",
            fresh(folder),
            uncached,
        ],
    )
    slides = [hq.simulate(fresh(folder), form="slide", cores=n, seed=SEED) for n in (1, 4, 40)]
    scaled = {"tile": TILE, "mpp": SLIDE_MPP, "cache": False}
    row(
        "`classify predict`, a slide",
        lambda s: hq.classify_images(models[tables[1]], s / "slide.tif", fresh(folder), **scaled),
        "OpenCV's SIFT on the whole slide",
        lambda s: seconds(lambda: sift_by_tile(tifffile.imread(s / "slide.tif"))),
        slides,
    )
    quick = "--baselines=none", "--max-experts=0"
    row(
        "`classify validate`, the experts alone",
        lambda t: hq.validate_classifier(
            t, fresh(folder), baselines=[], max_experts=0, cache=False
        ),
        beside,
        with_svm(lambda model, X, y: cross_val_predict(model, X, y, cv=KFold(10))),
        tables,
        lambda t: ["classify", "validate", t, "--out", fresh(folder), uncached, *quick],
    )
    row(
        "`load_classifier`", hq.load_classifier, "unzipping the file", unzipping, [*models.values()]
    )

    def fit_and_predict(model, data):
        return model.fit(data[0], data[1][:, 0]).predict(data[0][: len(data[0]) // 5])

    row(
        "`GPExpertsClassifier`",
        lambda data: fit_and_predict(hq.GPExpertsClassifier(), data),
        "an untuned SVM",
        lambda data: seconds(lambda: fit_and_predict(SVC(), data)),
        [simulate(rows) for rows in (200, 2000, 20_000)],
    )
    tissue, sift = simulate_cores(1, 1800, SEED)[0].image(), cv2.SIFT_create()
    row(
        "`paper_features`",
        hq.paper_features,
        "OpenCV's SIFT",
        lambda rgb: seconds(lambda: sift.detectAndCompute(rgb, None)),
        [tissue[300 : 300 + side, 300 : 300 + side].copy() for side in (100, 400, 1265)],
    )
