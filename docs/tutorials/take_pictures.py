"""Run the tutorials' commands in a folder, and take the pictures that their pages show.

python docs/tutorials/take_pictures.py FOLDER [TUTORIAL ...]
"""

import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

HERE = Path(__file__).resolve().parent
VIEWER = "the viewer"
# By tutorial and picture: the report's folder, and the heading to scroll to.
PICTURES = {
    "agreement": {
        "summary": ("agreement", None),
        "viewer": ("agreement", VIEWER),
        "table": ("agreement", "agreement"),
    },
    "segmenter": {"errors": ("tested", VIEWER)},
    "classifier": {
        "kappa": ("kappa", None),
        "validation": ("validated", None),
        "referred": ("new-grades", "refer"),
    },
}


def run_commands(tutorial, folder):
    text = (HERE / f"{tutorial}.md").read_text(encoding="utf-8")
    for line in re.findall(r"^histoquorum .*", text, re.MULTILINE):
        subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=folder, check=True)


def screenshot(page, report, place):
    page.goto(report.as_uri())
    if place == VIEWER:
        page.click("#review")
        page.wait_for_selector("#panels[aria-busy=false] canvas")
    elif place:
        page.locator(f"#{place}").evaluate("heading => heading.scrollIntoView()")
    page.wait_for_timeout(500)
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def main():
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for tutorial in sys.argv[2:] or PICTURES:
        run_commands(tutorial, folder)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for name, (out, place) in PICTURES[tutorial].items():
                page = browser.new_page(viewport={"width": 1200, "height": 720})
                picture = screenshot(page, folder / out / "report.html", place)
                picture.quantize(method=Image.Quantize.FASTOCTREE).save(
                    HERE / f"{tutorial}-{name}.png", optimize=True
                )
        if tutorial == "segmenter":
            overlay = Image.open(folder / "outlined/overlays/slide.jpg")
            overlay.thumbnail((1200, 1200))
            overlay.save(HERE / "segmenter-slide.jpg", quality=85)


if __name__ == "__main__":
    main()
