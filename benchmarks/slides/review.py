"""`review` on a generated slide that repeats a piece of real tissue, in Chromium.

python benchmarks/slides/review.py TISSUE [--width 46000 --height 30000]

TISSUE is a real slide or picture, such as OpenSlide's cmu-1-small-region.svs. The polygons are
simulated. Memory is read from /proc, so this runs on Linux.
"""

import argparse
import base64
import json
import math
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import shapely
from playwright.sync_api import sync_playwright
from simulated_slide import CELL, outline, write_levels

from histoquorum.io.images.pictures import read_picture

QUIET = (Path(__file__).parents[2] / "tests/chromium.flags").read_text().split()
COMMAND = [sys.executable, "-m", "histoquorum"]
MPP, PIECE = 0.5, 1024
RATERS, CLASSES = ("anna", "ben"), ("tumour", "stroma", "necrosis")
# The spacing of the polygons. Those of the second study are too many for the page to hold.
STUDIES = {"Regions": 3000, "Glands": 330}
# From the last input to the end of the drawing that has all its tiles.
STOPWATCH = """() => {
  const panels = document.querySelector("#panels");
  for (const kind of ["keydown", "pointermove", "wheel"]) {
    addEventListener(kind, () => (window.asked = performance.now()), true);
  }
  const stop = () => {
    if (panels.ariaBusy === "false") window.taken = (performance.now() - window.asked) / 1000;
  };
  new MutationObserver(stop).observe(panels, { attributeFilter: ["aria-busy"] });
}"""


def darkest_piece(picture):
    """With its mirror images, so that it repeats without a seam."""
    sums = cv2.blur(picture.mean(axis=2), (PIECE, PIECE), anchor=(0, 0))[:-PIECE, :-PIECE]
    top, left = np.unravel_index(sums.argmin(), sums.shape)
    piece = picture[top : top + PIECE, left : left + PIECE]
    return np.pad(piece, [(0, PIECE), (0, PIECE), (0, 0)], "symmetric")


def region(pattern, top, left, height, width):
    ys, xs = (np.arange(a, a + n) % len(pattern) for a, n in ((top, height), (left, width)))
    return pattern[np.ix_(ys, xs)]


def write_slide(path, pattern, shape):
    """Tiles that repeat are compressed once; the server still decodes each one that it reads."""

    def tiles(factor):
        side = len(pattern) // factor
        small, made = cv2.resize(pattern, (side, side), interpolation=cv2.INTER_AREA), {}
        for y, x in np.ndindex(*(math.ceil(n // factor / CELL) for n in shape)):
            if (key := (y * CELL % side, x * CELL % side)) not in made:
                made[key] = bytes(imagecodecs.jpeg8_encode(region(small, *key, CELL, CELL), 85))
            yield made[key]

    write_levels(path, shape, MPP, tiles, (1, 4, 16))


def write_polygons(path, shape, spacing, rng):
    """Wavy shapes on a grid, none of which touch. Returns them, and each one's class."""
    cells = np.ndindex(shape[1] // spacing, shape[0] // spacing)
    rings = [outline(rng, (np.array(at) + 0.5) * spacing, 0.38 * spacing)[::8] for at in cells]
    polygons, names = shapely.polygons(np.round(rings, 3)), rng.choice(CLASSES, len(rings))
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(polygon),
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for polygon, name in zip(polygons, names, strict=True)
    ]
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return shapely.STRtree(polygons), names


class Reviewer:
    def __init__(self, page, url):
        self.page, self.seconds = page, []
        page.goto(url)
        page.click("#review")
        self.settle()
        page.evaluate(STOPWATCH)

    def settle(self):
        self.page.wait_for_selector("#panels[aria-busy=false] canvas")

    def timed(self):
        self.settle()
        self.seconds.append(self.page.evaluate("window.taken"))

    @property
    def box(self):
        return self.page.locator("#panels canvas").first.bounding_box()

    def point(self, right=0, down=0):
        """The image's x and y there, and what each other panel names."""
        box = self.box
        self.page.mouse.move(
            box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down
        )
        self.settle()
        place, *names = self.page.locator("#panels .readout").all_text_contents()
        return *map(int, re.findall(r"\d+", place)), names

    def zoom_to_full_size(self, shape, rng):
        """Towards a new place, twice as near at each step."""
        self.page.keyboard.press("0")
        box = self.box
        scale = min(box["height"] / shape[0], box["width"] / shape[1])
        self.point(*rng.uniform(-0.4, 0.4, 2) * shape[::-1] * scale)
        while scale < 1:
            factor, scale = min(2, 1 / scale), min(2 * scale, 1)
            self.page.mouse.wheel(0, -math.log(factor) / 0.003)
            self.page.wait_for_timeout(50)
            self.timed()

    def drag(self, right):
        self.point()
        self.page.mouse.down()
        box = self.box
        self.page.mouse.move(box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2)
        self.timed()
        self.page.mouse.up()

    def likeness(self, pattern):
        """The correlation of the tissue on the screen with the real pixels."""
        x, y, _ = self.point()
        uri = self.page.locator("#panels canvas").first.evaluate("(canvas) => canvas.toDataURL()")
        shown = imagecodecs.png_decode(base64.b64decode(uri.partition(",")[2]))[..., :3]
        top, left = (side // 2 - 64 for side in shown.shape[:2])
        middle = np.ascontiguousarray(shown[top : top + 128, left : left + 128])
        return cv2.matchTemplate(
            region(pattern, y - 68, x - 68, 136, 136), middle, cv2.TM_CCOEFF_NORMED
        ).max()

    def check_classes(self, drawn, rng, count):
        """Whether each rater's class is the polygons', at pixels on and beside anna's borders."""
        tree, right = drawn[0][0], []
        x, y, _ = self.point()
        border = tree.geometries[tree.nearest(shapely.Point(x, y))].exterior
        target = shapely.get_coordinates(border.interpolate(border.project(shapely.Point(x, y))))[0]
        box, away = self.box, target - (x, y)
        for _ in range(steps := math.ceil(np.abs(away).max() / 300)):
            self.point()
            self.page.mouse.down()
            self.page.mouse.move(
                *np.add((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2), -away / steps)
            )
            self.page.mouse.up()
        x, y, _ = self.point()
        for along in rng.uniform(-60, 60, count):
            near = border.interpolate((border.project(shapely.Point(x, y)) + along) % border.length)
            offset = np.round(shapely.get_coordinates(near)[0] - (x, y) + rng.uniform(-1.5, 1.5, 2))
            at_x, at_y, said = self.point(*offset.clip(-100, 100))
            for (own, names), named in zip(drawn, said[-len(drawn) :], strict=True):
                inside = own.query(shapely.Point(at_x + 0.5, at_y + 0.5), "intersects")
                right.append(named == (names[inside[0]] if len(inside) else "unannotated"))
        return right


def measure(browser, folder, spacing, pattern, shape, places, screenshots):
    rng, study, out = np.random.default_rng(0), folder / f"{spacing}", folder / f"{spacing}-out"
    drawn = [write_polygons(study / r / "slide.geojson", shape, spacing, rng) for r in RATERS]
    fuse = [*COMMAND, "fuse", study, "--images", folder / "images", "--out", out]
    subprocess.run(fuse, check=True, stdout=subprocess.DEVNULL)
    with subprocess.Popen(
        [*COMMAND, "review", out, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(line for line in server.stdout if line.startswith("http")).strip()
            reviewer = Reviewer(browser.new_page(viewport={"width": 1366, "height": 768}), url)
            right, likeness = [], []
            for _ in range(places):
                reviewer.zoom_to_full_size(shape, rng)
                for _ in range(3):
                    reviewer.drag(600)
                likeness.append(reviewer.likeness(pattern))
                right += reviewer.check_classes(drawn, rng, 25)
            if screenshots:
                reviewer.page.screenshot(path=screenshots / f"{spacing}.png")
            reviewer.page.close()
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
        finally:
            server.kill()
    seconds = reviewer.seconds
    return [
        f"{len(drawn[0][1]):,}",
        "tiles" if any(out.glob("review-files/*.zip")) else "the page",
        f"{statistics.median(seconds):.2f} s",
        f"{max(seconds):.2f} s of {len(seconds)}",
        f"{min(likeness):.3f}",
        f"{sum(right)} of {len(right)}",
        f"{int(peak) * 1024 / 1e6:.0f} MB",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tissue", type=Path)
    parser.add_argument("--width", type=int, default=46_000)
    parser.add_argument("--height", type=int, default=30_000)
    parser.add_argument("--places", type=int, default=8, help="how often to zoom in")
    parser.add_argument("--screenshots", type=Path, help="a folder for the last view of each study")
    given = parser.parse_args()
    if not (chromium := shutil.which("chromium")):
        sys.exit("This benchmark needs chromium on the PATH.")
    shape, pattern = (given.height, given.width), darkest_piece(read_picture(given.tissue))
    print(
        "| Study | Polygons a rater | Maps from | New view, median | Slowest "
        "| Tissue's lowest correlation | Right class at borders | Server's peak |"
    )
    print("|---" * 8 + "|", flush=True)
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        folder = Path(temporary)
        (folder / "images").mkdir()
        write_slide(folder / "images/slide.tif", pattern, shape)
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        for name, spacing in STUDIES.items():
            cells = measure(
                browser, folder, spacing, pattern, shape, given.places, given.screenshots
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
