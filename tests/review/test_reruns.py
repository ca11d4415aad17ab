"""Reruns, caches and drafts, in Chromium and in Firefox."""

import io
import os
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from browsing import notice, open_case, pointed, settle, state, texts, tick
from studies import write_study

import histoquorum as hq
from histoquorum.report.viewer import page as viewer_page

RATERS = ["anna", "ben", "cleo"]


def make_study(root, classes=(1, 2, 3), side=32):
    """Each image is all of one class, but for a stripe that grows with the rater and the image."""
    masks = {}
    for turn, (name, value) in enumerate(zip("abc", classes, strict=True)):
        maps = np.full((3, side, side), value, np.uint8)
        for position, each in enumerate(maps):
            each[: 4 + position * (3 - turn)] = 0
        masks[name] = dict(zip(RATERS, maps, strict=True))
    return write_study(root, masks, images=False)


def table(path, *rows):
    path.write_text("\n".join(["image,rater,decision", *rows]))
    return path


@pytest.fixture
def fuse(tmp_path, monkeypatch):
    monkeypatch.setattr(viewer_page, "_INLINE_BYTES", 0)
    study = make_study(tmp_path / "study")
    return lambda **options: hq.fuse(study, tmp_path / "out", method="vote", **options).report


def test_an_open_page_never_shows_another_images_maps_and_keeps_its_place(tab, fuse, tmp_path):
    tab.goto(fuse().as_uri())
    for _ in range(2):
        tab.click("#case-list th:first-child button")  # by name, descending
    tab.evaluate("document.querySelector('#filter').value = 'undecided'")
    tab.evaluate("document.querySelector('#filter').dispatchEvent(new Event('change'))")
    gone = [f"a,{rater},exclude" for rater in RATERS]
    fuse(decisions=table(tmp_path / "d.csv", *gone, "b,ben,exclude"))

    open_case(tab, "b")
    assert "Reload it to see this case" in tab.inner_text("#panels")
    open_case(tab, "c")  # which the page had loaded already
    assert pointed(tab)[-1] == "3"
    assert "This page is stale" in notice(tab)

    tab.reload()
    settle(tab)
    assert (tab.inner_text("#case-name"), notice(tab)) == ("c", "")
    assert texts(tab, "#case-list tbody td:first-child") == ["c"]
    assert texts(tab, "#case-list [aria-sort=descending]") == ["Image"]
    tab.faults[:] = [fault for fault in tab.faults if "ERR_FILE_NOT_FOUND" not in fault]


def test_a_page_from_a_cache_says_that_it_is_stale(tab, fuse, tmp_path):
    first = fuse().read_bytes()

    class Caching(SimpleHTTPRequestHandler):
        """Lets a browser keep every file. Like a proxy, it also keeps the page itself."""

        def send_head(self):
            if self.path != "/report.html":
                return super().send_head()
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            return io.BytesIO(first)

        def end_headers(self):
            self.send_header("Cache-Control", "max-age=3600")
            super().end_headers()

        def log_message(self, *_):
            pass

    handler = partial(Caching, directory=tmp_path / "out")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/report.html"
        tab.goto(url)
        open_case(tab, "b")
        fuse(decisions=table(tmp_path / "d.csv", *(f"a,{rater},exclude" for rater in RATERS)))
        tab.goto("about:blank")
        tab.goto(url)
        tab.wait_for_selector("main .notices .warning")
        assert "This page is stale" in tab.inner_text("main .notices")
        assert len(texts(tab, "#case-list tbody tr")) == 3
        open_case(tab, "b")
        # Its own maps if the browser has kept them, and never those of c, which is now second.
        assert "Reload it" in tab.inner_text("#panels") or pointed(tab)[-1] == "2"
        server.shutdown()
    tab.faults[:] = [fault for fault in tab.faults if "404" not in fault]


def test_a_draft_never_overrides_the_table_that_the_report_was_made_with(tab, fuse, tmp_path):
    decisions = table(tmp_path / "d.csv", "b,ben,exclude")
    tab.goto(fuse(decisions=decisions).as_uri())
    open_case(tab, "a")
    tick(tab, "1", "s")
    assert state(tab) == "2 decisions, saved; fuse again to apply"
    tick(tab, "1")
    assert state(tab) == "1 decision, not saved"  # since the saved file still has it
    tick(tab, "z")
    open_case(tab, "b")
    tick(tab, "3")

    # The saved pick is taken out again by hand, which leaves the table as it first was.
    os.utime(decisions, (0, 0))
    fuse(decisions=decisions)
    tab.reload()
    settle(tab)
    assert state(tab) == "1 decision, applied"
    assert "unsaved decisions on 1 image (b)" in notice(tab)
    tab.click("#viewer .notices button")
    assert (state(tab), notice(tab)) == ("2 decisions, not saved", "")
    assert texts(tab, "#panels .chosen figcaption b") == ["cleo"]


def test_decisions_stay_with_their_study(tab, tmp_path):
    study, out = make_study(tmp_path / "study"), tmp_path / "out"
    first = hq.audit(study, out).report.as_uri()
    second = hq.audit(study, tmp_path / "second", decisions=table(tmp_path / "d.csv", "a,ben,pick"))

    def opened(url, name="a"):
        tab.goto("about:blank")
        tab.goto(url)
        open_case(tab, name)
        return texts(tab, "#panels .chosen figcaption b")

    opened(first)
    tick(tab, "2")  # as the second report's table has it
    opened(second.report.as_uri(), "c")
    tick(tab, "1")
    assert opened(first) == ["ben"]
    assert opened(second.report.as_uri(), "c") == ["anna"]

    moved = shutil.move(study, tmp_path / "moved")
    hq.audit(make_study(study, classes=(3, 1, 2)), out)
    assert (opened(first), state(tab), notice(tab)) == ([], "", "")
    hq.audit(hq.read_study(moved).subset(["a", "b"]), out, ignore=7)
    assert (opened(first), state(tab)) == (["ben"], "1 decision, not saved")
