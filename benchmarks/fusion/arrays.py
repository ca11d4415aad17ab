"""Vote and STAPLE on simulated masks in memory, beside SimpleITK."""

import statistics
import time

import numpy as np
import SimpleITK as sitk

import histoquorum as hq
from histoquorum.simulation.study import simulate_cores

UNDECIDED = 99


def timed(work):
    """The result and the median time of as many runs as fit in three seconds, at least one."""
    times = []
    while sum(times) < 3:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, statistics.median(times)


def drawn(size):
    """The first core that all six raters annotated and that has three patterns."""
    for core in simulate_cores(244, size, seed=1):
        labels = {region.label for regions in core.opinions.values() for region in regions}
        if len(core.opinions) == 6 and labels >= {1, 3, 4}:
            return [core.mask(rater) for rater in core.opinions]
    raise LookupError("no such core")


def speckled(size, noise):
    """30 raters and 20 classes; each pixel of each mask is random with the chance `noise`."""
    rng = np.random.default_rng(0)
    truth = rng.integers(20, size=(size // 64,) * 2, dtype=np.uint8).repeat(64, 0).repeat(64, 1)
    return [
        np.where(rng.random(truth.shape) < noise, rng.integers(20, size=truth.shape), truth).astype(
            np.uint8
        )
        for _ in range(30)
    ]


def compare(name, masks, method):
    images = [sitk.GetImageFromArray(mask) for mask in masks]  # not counted against SimpleITK
    ours, theirs = {
        "vote": (hq.majority_vote, sitk.LabelVoting),
        "STAPLE": (hq.staple, sitk.MultiLabelSTAPLE),
    }[method]
    ours([mask[:64] for mask in masks])  # load the compiled code
    labels, our_time = timed(lambda: ours(masks).labels)
    image, their_time = timed(lambda: theirs(images, UNDECIDED))
    expected = sitk.GetArrayViewFromImage(image)
    same = np.mean((labels == expected)[expected != UNDECIDED])
    print(
        f"| {name} | {method} | {our_time * 1000:,.1f} ms | {their_time * 1000:,.1f} ms "
        f"| {their_time / our_time:,.1f} | {same:.4%} |",
        flush=True,
    )


def main():
    print("| Masks | Method | histoquorum | SimpleITK | Ratio | Same label |")
    print("|---|---|---|---|---|---|")
    for method in ("vote", "STAPLE"):
        compare("6 drawn, 5120²", drawn(5120), method)
        compare("6 drawn, 512²", drawn(512), method)
        size = 2048 if method == "vote" else 1024
        for noise in (0.05, 0.5):
            compare(f"30 with {noise:.0%} speckle, {size}²", speckled(size, noise), method)
    compare("30 of pure noise, 2048²", speckled(2048, 1), "vote")


if __name__ == "__main__":
    main()
