"""Reports on A4 paper and on a phone, in real Chromium."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from studies import save

import histoquorum as hq
from histoquorum.report.pages import _environment

RATERS = [f"pathologist_{letter}_of_the_university_hospital" for letter in "abc"]
SKY = (86, 180, 233)


def printed(page, folder):
    """The PDF's text in the order in which it was drawn, without spaces."""
    if not shutil.which("pdftotext"):
        pytest.skip("poppler is not installed")
    page.pdf(path=folder / "report.pdf", prefer_css_page_size=True)
    text = subprocess.check_output(["pdftotext", "-raw", folder / "report.pdf", "-"], text=True)
    return "".join(text.split())


def overflow(page, width, media):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


def test_a_study_prints_every_case_and_closed_finding_and_fits_a_phone(page, tmp_path):
    names = [f"case{number:03}" for number in range(255)]
    for number, name in enumerate(names):
        for own, rater in enumerate(RATERS):
            mask = np.zeros((24, 24), np.uint8)
            mask[4 : 14 + own + number % 5, 4:18] = own > 0 or number >= 12
            save(tmp_path / "study" / "masks" / rater / f"{name}.png", mask)
    result = hq.audit(tmp_path / "study", tmp_path / "out", workers=1)
    page.goto(result.report.as_uri())
    closed = page.locator("details[id^=found-]:not([open]) tbody td:last-child").all_text_contents()
    heads = page.locator("main .scores thead th").all_text_contents()
    text = printed(page, tmp_path)
    assert len(closed) > 10
    assert text.count("".join(closed[0].split())) >= closed.count(closed[0])
    assert all("".join(each.split()) in text for each in [*names, *heads])
    subprocess.run(["pdftoppm", "-singlefile", "-r", "60", "report.pdf", "first"], cwd=tmp_path)
    first = np.asarray(Image.open(tmp_path / "first.ppm"), int)
    assert (abs(first - SKY).max(axis=2) < 3).sum() > 20  # the legend's colour
    assert overflow(page, 703, "print") == overflow(page, 390, "screen") == 0


@pytest.mark.parametrize("columns", [8, 12, 40])
def test_wide_tables_print_every_column(page, tmp_path, columns):
    template = """{% extends "base.html" %}{% from "parts.html" import heat %}
    {% block body %}{{ heat(names[:2], names, [values] * 2) }}
    <div class="scroll"><table><tr><th>{{ names[0] }}</th>
    {% for value in values %}<td>{{ value | percent }}</td>{% endfor %}</tr></table></div>
    {% endblock %}"""
    names, values = [f"{RATERS[0]}_{k}x" for k in range(columns)], np.arange(50, 50 + columns) / 100
    page.set_content(_environment().from_string(template).render(names=names, values=values))
    text = printed(page, tmp_path)
    assert all(name in text for name in names)
    assert "".join(f"{value:.2f}" for value in values) in text
    assert len(re.findall(r"\d\d\.0%", text)) == columns
    assert overflow(page, 703, "print") == overflow(page, 390, "screen") == 0
