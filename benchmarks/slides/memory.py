"""Time and peak memory of `fuse` and `predict` on a simulated slide of 50,000², as commands.

python benchmarks/slides/memory.py [SIDE]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from simulated_slide import MODEL_MPP, train_model, write_study


def held_by(process):
    """The bytes that a process and its workers hold, and no less than its own peak so far."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))


def measure(*arguments):
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "histoquorum", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):  # it has just ended
            peak = max(peak, held_by(process))
        time.sleep(0.05)
    if process.returncode:
        return "failed | "
    return f"{time.perf_counter() - start:.1f} s | {peak / 1e9:.2f} GB"


def main(side=50_000):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        study = folder / "study"
        slide, model = write_study(study, side), train_model(folder, "test_resnet", 20)
        commands = {
            "fuse --method staple": ["fuse", study, "--method=staple", "--classes=gleason"],
            "fuse --method dsf": ["fuse", study, "--method=dsf", "--classes=gleason"],
            "predict --geojson": ["predict", model, slide, "--geojson", "--mpp", MODEL_MPP],
        }
        print(f"| Command, on {side:,}² | Time | Peak memory |\n|---|---|---|")
        for index, (title, command) in enumerate(commands.items()):
            print(f"| `{title}` | {measure(*command, '--out', folder / str(index))} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
