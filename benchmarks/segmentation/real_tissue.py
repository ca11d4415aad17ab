"""Our segmenters beside a stock U-Net and a linear head, on three real studies and the CPU.

A seed takes about eleven minutes a study. `experts` and `linear` share one training.
"""

import argparse
import csv
import itertools
import shutil
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from torch.nn import functional

import histoquorum as hq
from histoquorum.metrics.classification import CALIBRATION_BINS
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.prediction.layout import Tiling
from histoquorum.networks.prediction.tiling import TiledPredictor
from histoquorum.networks.prediction.torch_engine import TorchEngine
from histoquorum.networks.storage import restore_network
from histoquorum.segmentation.model_folder import read_model
from histoquorum.segmentation.training import fitting_experts

DATA = Path(__file__).parents[3] / "shared" / "data"
UNSCORED, CROP, BATCH = 3, 192, 8  # the first is the background of wsss4luad
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
TITLES = {
    "experts": "experts",
    "linear": "linear head on their features",
    "default": "default",
    "unet": "our U-Net",
    "stock": "stock U-Net",
}


@dataclass(frozen=True)
class Task:
    source: Path
    n_classes: int
    averaged: list[int]  # the classes whose scores are averaged
    split: Path | None = None  # else every fourth patient, or image, is tested

    def study(self):
        return hq.read_study(self.source, ignore=[UNSCORED] * (self.n_classes > 2))

    def parts(self):
        if self.split:
            with self.split.open() as file:
                return {Path(row["image"]).stem: row["part"] for row in csv.DictReader(file)}
        groups = {case.name: case.group or case.name for case in self.study()}
        tested = sorted(set(groups.values()))[::4]
        return {name: "test" if group in tested else "train" for name, group in groups.items()}

    def classes_of(self, mask):
        return np.minimum(mask, 1) if self.n_classes == 2 else mask

    def examples(self, part):
        """Each case, its image, and its raters' majority. There are one or five of them."""
        parts = self.parts()
        for case in (case for case in self.study() if parts[case.name] == part):
            votes = np.median(list(case.masks().values()), axis=0).astype(np.uint8)
            yield case, case.image(), self.classes_of(votes)


TASKS = {
    "wsss4luad": Task(DATA / "wsss4luad", 3, [0, 1], DATA / "wsss4luad" / "split.csv"),
    "glas": Task(DATA / "glas" / "study.csv", 2, [1]),
    "cfos": Task(DATA / "cfos", 2, [1]),
}


def normalised(image):
    return (torch.tensor(image).permute(2, 0, 1) / 255 - MEAN) / DEVIATION


def stock(task, minutes, seed):
    """The library's U-Net as its examples train it: AdamW at 0.001, crops, flips and turns."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    data = [(normalised(i), torch.tensor(m).long()) for _, i, m in task.examples("train")]
    model = smp.Unet("tu-resnet18", encoder_weights=True, classes=task.n_classes)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)

    def crop():
        image, labels = data[rng.integers(len(data))]
        y, x = rng.integers(np.array(labels.shape) - CROP + 1)
        turns, flips = int(rng.integers(4)), [-1] * int(rng.integers(2))
        windows = (each[..., y : y + CROP, x : x + CROP] for each in (image, labels))
        return [window.rot90(turns, (-2, -1)).flip(flips) for window in windows]

    deadline = time.perf_counter() + 60 * minutes
    while time.perf_counter() < deadline:
        images, labels = map(torch.stack, zip(*(crop() for _ in range(BATCH)), strict=True))
        optimiser.zero_grad()
        functional.cross_entropy(model(images), labels, ignore_index=UNSCORED).backward()
        optimiser.step()

    @torch.no_grad()
    def segment(_, image):
        height, width = image.shape[:2]
        padding = 0, -width % 32, 0, -height % 32
        logits = model.eval()(functional.pad(normalised(image)[None], padding, "reflect"))
        confidence, labels = logits[0, :, :height, :width].softmax(dim=0).max(dim=0)
        return labels.numpy(), 1 - confidence.numpy()

    return segment


def ours(out, task, minutes, seed, model):
    """Through `train` and `predict`, as a user would."""
    study, parts, split = task.study(), task.parts(), out / "split.csv"
    with split.open("w", newline="") as file:
        csv.writer(file).writerows([("image", "part"), *parts.items()])
    options = {"split": split, "minutes": minutes, "seed": seed}
    hq.train(study, out / "model", model=model, device="cpu", **options)
    tests = {case.name: case.image_file for case in study if parts[case.name] == "test"}

    @cache
    def predictions():  # on first use, so that it is not timed as training
        return hq.predict(out / "model", tests, out / "found", device="cpu").out

    def segment(case, _):
        labels, doubt = (
            np.array(Image.open(predictions() / kind / f"{case.name}.png"))
            for kind in ("masks", "uncertainty")
        )
        return task.classes_of(labels), doubt / 255

    return segment


def linear_head(model, rows, labels, groups, _):
    """Logistic regression in the experts' place, on their very training rows.

    Its penalty is that with the least log loss on held-out images, so it is calibrated as they are.
    """
    penalties = {"C": np.logspace(-2, 1.5, 8)}
    search = GridSearchCV(LogisticRegression(max_iter=500), penalties, cv=GroupKFold(5))
    search.set_params(scoring=mean_log_probability)
    card, weights = read_model(model)
    segmenter = restore_network(card.architecture, card.normalisation, weights)
    head, n_classes = (
        search.fit(rows, labels, groups=groups).best_estimator_,
        len(card.classes.classes),
    )

    def ask(features, _):
        found = head.predict_proba(features.flatten(0, 2)) @ np.eye(n_classes)[head.classes_]
        return torch.tensor(found).float().unflatten(0, features.shape[:3])

    segmenter.network.head.forward = ask
    engine = TorchEngine(segmenter, Hardware.find("cpu"))
    tiled = TiledPredictor(engine, n_classes, Tiling(card.tile, card.tile_fit))

    def segment(_, image):
        found = tiled.segment(image, image.shape[:2])
        return found.labels, found.uncertainty / 255

    return segment


def mean_log_probability(head, rows, labels):
    """Over the rows whose class the head was trained on."""
    return np.log(head.predict_proba(rows)[labels[:, None] == head.classes_] + 1e-12).mean()


def score(segment, task):
    """Pooled over the labelled test pixels; all in per cent but the last."""
    parts = []
    for case, image, truth in task.examples("test"):
        parts.append([each[truth != UNSCORED] for each in (truth, *segment(case, image))])
    truth, labels, doubt = map(np.concatenate, zip(*parts, strict=True))
    both, either = (
        np.array([join(truth == k, labels == k).sum() for k in range(task.n_classes)])
        for join in (np.logical_and, np.logical_or)
    )
    ious, wrong = both / np.maximum(either, 1), truth != labels
    bins = np.minimum(doubt * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    error = np.abs(np.bincount(bins, doubt - wrong)).sum() / len(wrong)
    rest, tenth = np.split(wrong[np.argsort(doubt, kind="stable")], [len(wrong) * 9 // 10])
    shares = [*ious, ious[task.averaged].mean(), error, np.square(doubt - wrong).mean()]
    return [*(100 * share for share in shares), tenth.mean() / rest.mean()]


def measure(rows, data, minutes, seed, keep):
    """Yields each row's name, the seconds that it trained for, and its scores."""
    task = TASKS[data]
    for row in (row for row in TITLES if row in rows and row != "linear"):
        spy = mock.patch.object(fitting_experts, "fit_experts", wraps=fitting_experts.fit_experts)
        with tempfile.TemporaryDirectory() as folder, spy as fitting:
            out, began = Path(folder), time.perf_counter()
            if row == "stock":
                segment = stock(task, minutes, seed)
            else:
                budget = minutes / 5 if row == "experts" else minutes
                segment = ours(out, task, budget, seed, None if row == "default" else row)
            yield row, time.perf_counter() - began, score(segment, task)
            if keep and row != "stock":
                name = data if row == "default" else f"{data}-{row}"
                shutil.copytree(out / "model", keep / name, dirs_exist_ok=True)
            if row == "experts" and "linear" in rows:
                head = linear_head(out / "model", *fitting.call_args.args)
                yield "linear", np.nan, score(head, task)


def show(data, title, seed, seconds, scores):
    *ious, mean, error, brier, ratio = (f"{value:.1f}" for value in scores)
    cells = [", ".join(ious), mean, error, brier, ratio]
    took = "" if np.isnan(seconds) else f"{seconds:.0f}"
    print(f"| {data} | {title} | {seed} | {took} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [row for row in TITLES if row != "unet"]
    parser.add_argument("--rows", nargs="+", choices=TITLES, default=usual)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=5, help="`experts` gets a fifth of this")
    parser.add_argument("--data", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--keep", type=Path, help="a folder for the models, as prediction.py takes")
    options = parser.parse_args()
    rows = {*options.rows, *["experts"] * ("linear" in options.rows)}
    print(
        "| Data | Trainer | Seed | Seconds | IoU by class | Mean IoU "
        "| Calibration error | Brier score | Errors in the most uncertain tenth, to the rest |"
    )
    print("|---" * 9 + "|")
    results = {}
    for data, seed in itertools.product(options.data, options.seeds):
        for row, seconds, scores in measure(rows, data, options.minutes, seed, options.keep):
            results.setdefault((data, row), []).append([seconds, *scores])
            show(data, TITLES[row], seed, seconds, scores)
    for (data, row), values in results.items():
        if len(values) > 1:
            seconds, *scores = np.mean(values, axis=0)
            show(data, f"**{TITLES[row]}**", "mean", seconds, scores)


if __name__ == "__main__":
    main()
