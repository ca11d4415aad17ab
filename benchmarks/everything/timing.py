"""Timing one call at each size, and printing its row."""

import itertools
import statistics
import subprocess
import sys
import time
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

SEED = 2027  # which nothing was tuned on
HEADER = (
    "| What | Beside | Small | Usual | Ten times | Growth | As a command, small and usual |\n"
    + "|---" * 7
    + "|"
)
_serial = itertools.count()


def script(name):
    """What another benchmark defines. Several have the same file name, so they are not imported."""
    return SimpleNamespace(**run_path(str(Path(__file__).parents[1] / name)))


def seconds(work):
    """The median of up to five runs, as many as fit in a second."""
    laps = []
    while sum(laps) < 1 and len(laps) < 5:
        start = time.perf_counter()
        work()
        laps.append(time.perf_counter() - start)
    return statistics.median(laps)


def fresh(folder):
    """An output path that no run has used, since some commands skip finished work."""
    return folder / f"out-{next(_serial)}"


def shown(value):
    if value < 1e-3:
        return f"{value * 1e6:.0f} µs"
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def run(*arguments):
    command = [sys.executable, "-m", "histoquorum", *map(str, arguments)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def row(what, ours, beside, theirs, inputs, command=None):
    """Each cell is our time and its ratio to theirs. `theirs` returns its own seconds."""
    ours(inputs[0])  # imports and compiles
    times = [seconds(lambda each=each: ours(each)) for each in inputs]
    ratios = [taken / theirs(each) for taken, each in zip(times, inputs, strict=True)]
    cells = [f"{shown(t)} ({float(f'{r:.2g}'):g}×)" for t, r in zip(times, ratios, strict=True)]
    typed = [seconds(lambda e=e: run(*command(e))) for e in inputs[:2]] if command else []
    growth = f"{times[2] / times[1]:.1f}"
    print(
        "|",
        " | ".join([what, beside, *cells, growth, ", ".join(map(shown, typed))]),
        "|",
        flush=True,
    )
