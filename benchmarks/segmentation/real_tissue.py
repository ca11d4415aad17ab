"""Default training beside a stock U-Net on wsss4luad, each for the same minutes on the CPU."""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from torch.nn import functional

import histoquorum as hq

STUDY = Path(__file__).parents[3] / "shared" / "data" / "wsss4luad"
SPLIT = STUDY / "split.csv"
BACKGROUND, CROP, BATCH = 3, 192, 8
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def examples(part):
    with SPLIT.open() as file:
        names = [row["image"] for row in csv.DictReader(file) if row["part"] == part]
    for name in names:
        image = torch.tensor(np.array(Image.open(STUDY / "images" / name).convert("RGB")))
        labels = torch.tensor(np.array(Image.open(STUDY / "masks" / "reference" / name)))
        yield name, (image.permute(2, 0, 1) / 255 - MEAN) / DEVIATION, labels.long()


def stock(out, minutes, seed):
    """The library's U-Net as its examples train it: AdamW at 0.001, crops, flips and turns."""
    torch.manual_seed(seed)
    rng, data = np.random.default_rng(seed), list(examples("train"))
    model = smp.Unet("tu-resnet18", encoder_weights=True, classes=3)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)

    def crop():
        _, image, labels = data[rng.integers(len(data))]
        y, x = rng.integers(np.array(labels.shape) - CROP + 1)
        turns, flips = int(rng.integers(4)), [-1] * int(rng.integers(2))
        windows = (each[..., y : y + CROP, x : x + CROP] for each in (image, labels))
        return [window.rot90(turns, (-2, -1)).flip(flips) for window in windows]

    steps, deadline = 0, time.perf_counter() + 60 * minutes
    while time.perf_counter() < deadline:
        images, labels = map(torch.stack, zip(*(crop() for _ in range(BATCH)), strict=True))
        optimiser.zero_grad()
        functional.cross_entropy(model(images), labels, ignore_index=BACKGROUND).backward()
        optimiser.step()
        steps += 1

    model.eval()
    (out / "predictions").mkdir(parents=True)
    with torch.no_grad():
        for name, image, labels in examples("test"):
            height, width = labels.shape
            padded = functional.pad(image[None], (0, -width % 32, 0, -height % 32), "reflect")
            mask = model(padded)[0, :, :height, :width].argmax(dim=0).byte()
            Image.fromarray(mask.numpy()).save(out / "predictions" / name)
    return steps


def ours(out, minutes, seed):
    options = {"ignore": BACKGROUND, "split": SPLIT, "minutes": minutes, "seed": seed}
    result = hq.train(STUDY, out / "model", device="cpu", **options)
    hq.predict(out / "model", STUDY, out / "predictions", device="cpu")
    return result.metrics["step"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| Trainer | Seed | Steps | IoU of 0 | IoU of 1 | IoU of 2 | Mean of 0 and 1 |")
    print("|---|---|---|---|---|---|---|")
    means = {"histoquorum": [], "stock U-Net": []}
    for seed in range(options.seeds):
        for name, trainer in zip(means, (ours, stock), strict=True):
            with tempfile.TemporaryDirectory() as folder:
                out = Path(folder)
                steps = trainer(out, options.minutes, seed)
                scores = hq.evaluate(
                    out / "predictions", STUDY, out / "scores", ignore=BACKGROUND, split=SPLIT
                )
            ious = [each["iou"] for each in scores.metrics["classes"].values()]
            means[name].append(np.mean(ious[:2]))
            cells = " | ".join(f"{100 * iou:.1f}" for iou in [*ious, means[name][-1]])
            print(f"| {name} | {seed} | {steps:,} | {cells} |", flush=True)
    for name, values in means.items():
        print(f"| **{name}** | mean | | | | | **{100 * np.mean(values):.1f}** |")


if __name__ == "__main__":
    main()
