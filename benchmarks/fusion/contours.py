"""How many planted unclosed contours the audit finds, in simulated 244-core studies."""

from collections import Counter

import numpy as np

import histoquorum as hq
from histoquorum.simulation.study import simulate_cores


def main():
    print("| Side | Planted maps | Found | Sound maps | Flagged |")
    print("|---|---|---|---|---|")
    for size, seeds in ((256, (21, 22)), (1024, (23, 24)), (5120, (25, 26))):
        tally = Counter()
        for core in (core for seed in seeds for core in simulate_cores(244, size, seed)):
            masks = [core.mask(rater) for rater in core.opinions]
            merged = [np.where(mask == 1, 0, mask) for mask in masks]  # benign is background
            flagged = {found.rater for found in hq.find_unclosed_contours(merged, background=0)}
            for position, rater in enumerate(core.opinions):
                tally[rater in core.unclosed, position in flagged] += 1
        planted, sound = (tally[kind, True] + tally[kind, False] for kind in (True, False))
        found, alarms = tally[True, True] / planted, tally[False, True] / sound
        print(f"| {size} | {planted} | {found:.1%} | {sound:,} | {alarms:.2%} |", flush=True)


if __name__ == "__main__":
    main()
