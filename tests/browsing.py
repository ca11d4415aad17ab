"""Using the viewer in a test, as a reviewer would."""

import io
import json
from urllib.parse import urlencode

from PIL import Image

SKY, ORANGE, GREEN = (86, 180, 233), (230, 159, 0), (0, 158, 115)  # Okabe and Ito's first three


def settle(page):
    page.wait_for_selector("#panels[aria-busy=false] canvas")


def review(page, result):
    page.goto(result.report.as_uri())
    page.click("#review")
    settle(page)


def press(page, key):
    page.keyboard.press(key)
    settle(page)


def panel(page, name):
    return page.locator("#panels .panel").filter(has=page.get_by_title(name, exact=True))


def decide(page, rater, verdict):
    panel(page, rater).get_by_role("button", name=verdict).click()


def place(page, name, x, y, shape):
    """Where an image's pixel is on the screen, in a panel that shows the whole image."""
    box = panel(page, name).locator("canvas").bounding_box()
    scale = min(box["width"] / shape[1], box["height"] / shape[0])
    return (
        box["x"] + box["width"] / 2 + (x + 0.5 - shape[1] / 2) * scale,
        box["y"] + box["height"] / 2 + (y + 0.5 - shape[0] / 2) * scale,
    )


def colours(page, *points):
    screen = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    return [screen.getpixel((int(x), int(y))) for x, y in points]


def listed(page):
    return page.locator("#case-list tbody td:first-child").all_text_contents()


def download(page, path):
    with page.expect_download() as saving:
        page.locator(".save:visible").last.click()
    saving.value.save_as(path)
    return path


# What follows needs only the methods that tests/firefox.py has too.


def texts(page, selector):
    found = f"[...document.querySelectorAll({json.dumps(selector)})]"
    return page.evaluate(f"{found}.map((node) => node.textContent)")


def open_case(page, name):
    page.evaluate(f"location.hash = {json.dumps(urlencode({'case': name}))}")
    page.wait_for_function(
        f"() => document.querySelector('#case-name').textContent == {json.dumps(name)}"
    )
    page.wait_for_selector("#panels[aria-busy=false]")


def tick(page, *keys):
    """Press keys that draw nothing anew."""
    for key in keys:
        page.keyboard.press(key)


def state(page):
    return texts(page, "#viewer .decision-state")[0]


def notice(page):
    return page.inner_text("#viewer .notices")


def canvas_box(page):
    return page.evaluate(
        "document.querySelector('#panels canvas').getBoundingClientRect().toJSON()"
    )


def pointed(page, right=0, down=0):
    """What each panel names, so many screen pixels from the centre of the first."""
    box = canvas_box(page)
    page.mouse.move(box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down)
    settle(page)
    return texts(page, "#panels .readout")
