"""`predict` as a whole command, beside version 0.2.0 and MONAI with the same weights.

python benchmarks/segmentation/prediction.py MODELS [--earlier CHECKOUT] [--pictures N] [--only ...]

MODELS holds folders by `train`, named after their data: glas, wsss4luad and cfos with the default
model, and glas-unet and glas-experts. Those that are missing are left out. Dice is on each model's
test images. The timed pictures are those, then the data's others, up to --pictures.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import histoquorum as hq
from histoquorum.metrics.confusion import confusion_matrix, dice
from histoquorum.segmentation.model_folder import read_card

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT.parent / "shared" / "data"
CORE = DATA / "gleason2019" / "slide006_core100.jpg"
SLIDE = DATA / "slides" / "006f6aa35a78965c92fffd1fbd53a058.tiff"
SMALL_SLIDE = DATA / "slides" / "cmu-1-small-region.svs"
RELEASE = "fff96c8"
GLAS_MPP, CORE_MPP = 0.62, 0.25
IGNORED = {"wsss4luad": [3]}
USUAL_OVERLAP = 0.25  # MONAI's default, and that of 0.2.0
EARLIER_TILES = {"vit": 320, "unet": 512}  # as 0.2.0 trained them; else the crop
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "OV_CPU_MAX_ISA": "AVX2"}
OURS, EARLIER, MONAI = "histoquorum", "0.2.0", "MONAI"
EQUAL = "histoquorum, with MONAI's tiles"
OLD_CPU, OLD_CPU_EXACT = "histoquorum, AVX2 only", "histoquorum, AVX2 only, `--float32`"


@dataclass(frozen=True)
class Job:
    model: str
    pictures: str  # the model's own data, "core" or "slide"
    tools: tuple[str, ...]


JOBS = {
    "glas": Job("glas", "glas", (OURS, EARLIER, MONAI, EQUAL)),
    "core": Job("glas", "core", (OURS, EARLIER, MONAI)),
    "slide": Job("glas", "slide", (OURS, EARLIER, MONAI)),
    "unet": Job("glas-unet", "glas", (OURS, EARLIER, MONAI, EQUAL)),
    "experts": Job("glas-experts", "glas", (OURS, EARLIER)),
    "wsss4luad": Job("wsss4luad", "wsss4luad", (OURS, EARLIER)),
    "cfos": Job("cfos", "cfos", (OURS, EARLIER)),
    "avx2": Job("glas", "glas", (OLD_CPU, OLD_CPU_EXACT)),
}


class Bench:
    def __init__(self, folder, options):
        self.folder, self.options, self.runs = folder, options, 0
        self.earlier = options.earlier or self._check_out()
        # Bytecode is kept, as in an installation.
        self.environment = os.environ | {"HISTOQUORUM_CACHE": str(folder / "cache")}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def _check_out(self):
        archive = self.folder / "release.tar"
        subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, RELEASE, "src"], check=True)
        shutil.unpack_archive(archive, self.folder / "release")
        return self.folder / "release"

    def studies(self, model):
        """The model's test images, and the others."""
        name = model.split("-")[0]
        source = DATA / name / "study.csv" if name == "glas" else DATA / name
        study = hq.read_study(source, ignore=IGNORED.get(name, []))
        with (self.options.models / model / "split.csv").open(encoding="utf-8-sig") as file:
            test = {row["image"] for row in csv.DictReader(file) if row["part"] == "test"}
        return ([case for case in study.cases if (case.name in test) is t] for t in (True, False))

    def gather(self, name, files):
        if not (folder := self.folder / name).exists():
            folder.mkdir()
            for file in files:
                shutil.copy(file, folder)
        return folder

    def models(self, name):
        """The same weights in today's format, and in that of 0.2.0."""
        source, earlier = self.options.models / name, self.folder / f"{name}-0.2.0"
        today = source if read_card(source).graph else self.options.models / f"{name}-upgraded"
        if not today.exists():
            _, others = self.studies(name)
            hq.upgrade(source, self.gather(f"{name}-seen", [c.image_file for c in others]), today)
        if not earlier.exists():
            card = json.loads((source / "model.json").read_text())
            crop = card["training"]["recipe"].get("crop", 256)
            tile = max(crop, EARLIER_TILES.get(card["architecture"]["network"], 0))
            self.gather(earlier.name, [source / "model.safetensors"])
            card |= {"format_version": 2, "images": [], "tile": tile}
            (earlier / "model.json").write_text(json.dumps(card))
        return today, earlier

    def command(self, tool, model, images, kind):
        """What to run, with what environment, and where the results go."""
        (today, earlier), self.runs = self.models(model), self.runs + 1
        out, source = self.folder / f"out-{self.runs}", self.earlier if tool == EARLIER else ROOT
        scale = {"slide": ["--mpp", GLAS_MPP], "core": ["--mpp", GLAS_MPP, "--image-mpp", CORE_MPP]}
        scale["small slide"] = ["--mpp", 4]
        words = ["-m", "histoquorum", "predict", earlier if tool == EARLIER else today, images]
        words += ["--out", out, "--device", "cpu", *scale.get(kind, [])]
        if tool == EQUAL:
            words += ["--tile", read_card(earlier).tile, "--overlap", USUAL_OVERLAP]
        if tool == MONAI:
            peer = Path(__file__).with_name("monai_command.py")
            words = [peer, earlier, images, out, USUAL_OVERLAP, *scale.get(kind, [])[1::2]]
        words += ["--float32"] * (tool == OLD_CPU_EXACT)
        variables = self.environment | {"PYTHONPATH": str(source / "src")}
        variables |= AVX2 if tool in (OLD_CPU, OLD_CPU_EXACT) else {}
        return [sys.executable, *map(str, words)], variables, out

    def run(self, *what, **variables):
        """The seconds until the first mask is written and until the end, and the results."""
        words, environment, out = self.command(*what)
        start, first = time.perf_counter(), None
        with subprocess.Popen(words, env=environment | variables, stdout=subprocess.DEVNULL) as run:
            while what[-1] == "one" and not first and run.poll() is None:
                time.sleep(0.005)
                if any("masks" in files for _, files, _ in os.walk(out)):
                    first = time.perf_counter() - start
        if run.returncode:
            sys.exit(f"Failed: {' '.join(words)}")
        return first, time.perf_counter() - start, out

    def small_picture(self):
        if not (folder := self.folder / "one").exists():
            folder.mkdir()
            Image.open(CORE).crop((2400, 2400, 2624, 2624)).save(folder / "tile.png")
        return folder

    def compare(self, name, job):
        cases, most = [], self.options.pictures
        if job.pictures in ("core", "slide"):
            files = [CORE if job.pictures == "core" else SLIDE]
        else:
            cases, others = self.studies(job.model)
            cases = cases[:most]
            # The other rows are there for their Dice.
            extra = others if name in ("glas", "unet", "experts") else []
            files = [case.image_file for case in [*cases, *extra][:most]]
        images, times = self.gather(name, files), []
        for tool in job.tools:
            if tool != EQUAL and (tool.startswith(OURS) or name == self.options.only[0]):
                self.run(tool, job.model, self.small_picture(), "warm")  # fills the caches
            if name == "slide" and tool != MONAI:
                self.run(tool, job.model, SMALL_SLIDE, "small slide")
            _, seconds, out = self.run(tool, job.model, images, job.pictures)
            times.append(seconds)
            kind = read_card(self.options.models / job.model).architecture.network
            what = f"`{kind}`, " + (f"{len(files)} of {job.pictures}" if cases else f"a {name}")
            ratio = seconds / times[0]
            print(f"| {what} | {tool} | {seconds:.1f} s | {ratio:.2f} | {scores(cases, out)} |")

    def first_result(self):
        print("\n| One picture of 224² | Its mask is written | The command ends |\n|---|---|---|")
        what = "glas", self.small_picture(), "one"
        for tool in (OURS, EARLIER):
            self.run(tool, *what)
            laps = [self.run(tool, *what)[:2] for _ in range(3)]
            first, end = np.median(laps, axis=0)
            print(f"| {tool} | {first:.2f} s | {end:.2f} s |")
        first, end, _ = self.run(OURS, *what, HISTOQUORUM_CACHE=str(self.folder / "empty"))
        print(f"| {OURS}, a model's first use on a machine | {first:.2f} s | {end:.2f} s |")


def scores(cases, out):
    """Two cells: the mean Dice and each class's, over the pixels of all cases, against the vote."""
    if not cases:
        return " | "
    matrix = np.zeros((255, 255))
    for case in cases:
        masks = list(case.masks().values())
        # There is one rater, or an odd number of them and two classes.
        truth = np.median(masks, axis=0).astype(np.uint8)
        found = np.array(Image.open(out / "masks" / f"{case.image_file.stem}.png"))
        scored = ~np.isin(truth, case.study.ignore)
        matrix += confusion_matrix(*(np.minimum(m[scored], 254) for m in (truth, found)), 255)
    each = dice(matrix)[matrix.sum(axis=1) > 0]
    return f"{each.mean():.4f} | {', '.join(f'{one:.3f}' for one in each)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--earlier", type=Path, help="a checkout of 0.2.0; else one is made")
    parser.add_argument("--pictures", type=int, default=85)
    parser.add_argument("--only", nargs="+", choices=[*JOBS, "first"], default=[*JOBS, "first"])
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options)
        print("| Job | Tool | Time | Ratio | Mean Dice | Dice by class |\n" + "|---" * 6 + "|")
        for name in options.only:
            if name in JOBS and (options.models / JOBS[name].model / "model.json").exists():
                bench.compare(name, JOBS[name])
        if "first" in options.only:
            bench.first_result()


if __name__ == "__main__":
    main()
