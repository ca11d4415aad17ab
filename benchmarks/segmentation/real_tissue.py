"""Our segmenters beside a stock U-Net and a linear head, on wsss4luad and the CPU.

A seed of the default rows takes about ten minutes. `experts` and `linear` share one training.
"""

import argparse
import csv
import tempfile
import time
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

STUDY = Path(__file__).parents[3] / "shared" / "data" / "wsss4luad"
BACKGROUND, CROP, BATCH = 3, 192, 8
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
TITLES = {
    "experts": "experts",
    "linear": "linear head on their features",
    "default": "default",
    "unet": "our U-Net",
    "stock": "stock U-Net",
}


def examples(split, part):
    with split.open() as file:
        names = [row["image"] for row in csv.DictReader(file) if row["part"] == part]
    for name in names:
        image = np.array(Image.open(STUDY / "images" / name).convert("RGB"))
        yield name, image, np.array(Image.open(STUDY / "masks" / "reference" / name))


def normalised(image):
    return (torch.tensor(image).permute(2, 0, 1) / 255 - MEAN) / DEVIATION


def stock(split, minutes, seed):
    """The library's U-Net as its examples train it: AdamW at 0.001, crops, flips and turns."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    data = [(normalised(i), torch.tensor(m).long()) for _, i, m in examples(split, "train")]
    model = smp.Unet("tu-resnet18", encoder_weights=True, classes=3)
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
        functional.cross_entropy(model(images), labels, ignore_index=BACKGROUND).backward()
        optimiser.step()

    @torch.no_grad()
    def segment(_, image):
        height, width = image.shape[:2]
        padding = 0, -width % 32, 0, -height % 32
        logits = model.eval()(functional.pad(normalised(image)[None], padding, "reflect"))
        confidence, labels = logits[0, :, :height, :width].softmax(dim=0).max(dim=0)
        return labels.numpy(), 1 - confidence.numpy()

    return segment


def ours(out, split, minutes, seed, model):
    """Through `train` and `predict`, as a user would."""
    options = {"ignore": BACKGROUND, "split": split, "minutes": minutes, "seed": seed}
    hq.train(STUDY, out / "model", model=model, device="cpu", **options)
    tests = {Path(name).stem: STUDY / "images" / name for name, *_ in examples(split, "test")}

    @cache
    def predictions():  # on first use, so that it is not timed as training
        return hq.predict(out / "model", tests, out / "found", device="cpu").out

    def segment(name, _):
        labels, doubt = (
            Image.open(predictions() / kind / name) for kind in ("masks", "uncertainty")
        )
        return np.array(labels), np.array(doubt) / 255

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

    def ask(features):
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


def score(segment, split):
    """Pooled over the labelled test pixels; all in per cent but the last."""
    parts = []
    for name, image, truth in examples(split, "test"):
        parts.append([each[truth != BACKGROUND] for each in (truth, *segment(name, image))])
    truth, labels, doubt = map(np.concatenate, zip(*parts, strict=True))
    both, either = (
        np.array([join(truth == k, labels == k).sum() for k in range(3)])
        for join in (np.logical_and, np.logical_or)
    )
    ious, wrong = both / np.maximum(either, 1), truth != labels
    bins = np.minimum(doubt * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    error = np.abs(np.bincount(bins, doubt - wrong)).sum() / len(wrong)
    rest, tenth = np.split(wrong[np.argsort(doubt, kind="stable")], [len(wrong) * 9 // 10])
    shares = [*ious, ious[:2].mean(), error, np.square(doubt - wrong).mean()]
    return [*(100 * share for share in shares), tenth.mean() / rest.mean()]


def measure(rows, split, minutes, seed):
    """Yields each row's name, the seconds that it trained for, and its scores."""
    for row in (row for row in TITLES if row in rows and row != "linear"):
        spy = mock.patch.object(fitting_experts, "fit_experts", wraps=fitting_experts.fit_experts)
        with tempfile.TemporaryDirectory() as folder, spy as fitting:
            out, began = Path(folder), time.perf_counter()
            if row == "stock":
                segment = stock(split, minutes, seed)
            else:
                budget = minutes / 5 if row == "experts" else minutes
                segment = ours(out, split, budget, seed, None if row == "default" else row)
            yield row, time.perf_counter() - began, score(segment, split)
            if row == "experts" and "linear" in rows:
                head = linear_head(out / "model", *fitting.call_args.args)
                yield "linear", np.nan, score(head, split)


def show(title, seed, seconds, scores):
    cells = [f"{value:.1f}" for value in scores[:4]] + [f"{value:.2f}" for value in scores[4:]]
    took = "" if np.isnan(seconds) else f"{seconds:.0f}"
    print(f"| {title} | {seed} | {took} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [row for row in TITLES if row != "unet"]
    parser.add_argument("--rows", nargs="+", choices=TITLES, default=usual)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=5, help="`experts` gets a fifth of this")
    parser.add_argument("--split", type=Path, default=STUDY / "split.csv")
    options = parser.parse_args()
    rows = {*options.rows, *["experts"] * ("linear" in options.rows)}
    print(
        "| Trainer | Seed | Seconds | IoU of 0 | IoU of 1 | IoU of 2 | Mean of 0 and 1 "
        "| Calibration error | Brier score | Errors in the most uncertain tenth, to the rest |"
    )
    print("|---" * 10 + "|")
    results = {}
    for seed in options.seeds:
        for row, seconds, scores in measure(rows, options.split, options.minutes, seed):
            results.setdefault(row, []).append([seconds, *scores])
            show(TITLES[row], seed, seconds, scores)
    for row, values in results.items():
        seconds, *scores = np.mean(values, axis=0)
        show(f"**{TITLES[row]}**", "mean", seconds, scores)


if __name__ == "__main__":
    main()
