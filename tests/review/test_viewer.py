"""The viewer at work: on a served slide, by keyboard, in small windows, and for a model."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from browsing import (
    canvas_box,
    listed,
    notice,
    open_case,
    panel,
    place,
    pointed,
    press,
    review,
    settle,
    texts,
    tick,
)
from PIL import Image
from slide_files import write_slide
from studies import disc, load, noisy_masks, photo, read_csv, save, write_study

import histoquorum as hq
from histoquorum.report.viewer import drawn_maps, stored_maps

RATERS = ["anna", "ben", "cleo"]


def coordinates(readouts):
    x, y = map(int, re.findall(r"\d+", readouts[0]))
    return y, x


def saved(page, count):
    wanted = json.dumps(f"{count} decision{'s' * (count != 1)}, saved")
    page.wait_for_function(
        f"() => document.querySelector('.decision-state').textContent == {wanted}"
    )


def decisions_in(path):
    return [tuple(row.values())[:4] for row in read_csv(path)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    masks = {f"c{i}": dict(zip(RATERS, noisy_masks(i, raters=3), strict=True)) for i in range(4)}
    return write_study(tmp_path_factory.mktemp("study"), masks)


def test_a_served_slide_is_sharp_and_exact_and_takes_decisions(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(drawn_maps, "_MAX_SLIDE_RUNS", 0)
    monkeypatch.setattr(drawn_maps, "_GRID_SIDES", [50])
    shape = 1024, 1200
    masks = noisy_masks(0, raters=2, shape=shape, block=7)
    study = write_study(tmp_path / "study", {"s": dict(zip(RATERS, masks, strict=False))}, False)
    stripes = np.broadcast_to(np.uint8([20, 20, 235, 235] * 300)[:, None], (*shape, 3))
    write_slide(study / "images/s.tif", np.ascontiguousarray(stripes), mpp=0.25)
    out = hq.audit(study, tmp_path / "out", tissue_size=64, distances=False).out
    with hq.review(out, port=0, reviewer="reader 1") as server:
        tab.goto(server.url)
        open_case(tab, "s")
        for zooms in (0, 4):
            tick(tab, *"+" * zooms)
            for offset in (-90, -3, 41):
                readouts = pointed(tab, offset, offset // 2)
                assert readouts[-2:] == [str(mask[coordinates(readouts)]) for mask in masks]
        box = canvas_box(tab)
        screen = np.asarray(Image.open(io.BytesIO(tab.screenshot())).convert("L"))
        line = screen[int(box["y"]) + 60, int(box["x"]) + 10 : int(box["right"]) - 10]
        assert line.min() < 40 and line.max() > 215  # the page's own picture is plain grey

        scale = box["height"] / shape[0] * 16  # screen pixels to one of the image's
        width = tab.evaluate("document.querySelector('#panels .scale-bar hr').offsetWidth")
        microns = float(texts(tab, "#panels .scale-bar")[0].removesuffix(" µm"))
        assert width == pytest.approx(microns / 0.25 * scale, abs=1)

        tick(tab, "1", "Shift+Digit2")
        saved(tab, 2)
        assert decisions_in(server.decisions) == [
            ("s", "anna", "pick", "reader 1"),
            ("s", "ben", "exclude", "reader 1"),
        ]
        tab.reload()
        settle(tab)
        tick(tab, "z")
        saved(tab, 1)
        assert len(decisions_in(server.decisions)) == 1
        tab.goto("about:blank")


def test_two_tabs_see_each_other_and_a_stopped_server_loses_nothing(online, study, tmp_path):
    out = hq.audit(study, tmp_path / "out").out
    one, two = online, online.context.new_page()
    with hq.review(out, port=0, reviewer="reader 1") as server:
        for page in (one, two):
            page.goto(server.url)
            open_case(page, "c1")
        two.fill("#reviewer", "reader 2")
        tick(two, "Enter", "Shift+Digit2")
        tick(one, "1")
        for page in (one, two):
            saved(page, 2)
        assert "excluded by reader 2" in panel(one, "ben").inner_text()
        two.close()
    open_case(one, "c2")
    tick(one, "3")
    one.wait_for_selector("#viewer .unsaved")
    assert "The server has stopped" in notice(one)
    one.goto("about:blank")

    with hq.review(out, port=int(re.search(r":(\d+)/", server.url)[1])) as server:
        one.goto(server.url)
        one.get_by_role("button", name="Use them here").first.click()
        saved(one, 3)
        one.get_by_role("button", name="Continue the review").click()
        settle(one)
        assert one.inner_text("#case-name") == "c2"
        one.goto("about:blank")
    assert decisions_in(server.decisions)[2] == ("c2", "cleo", "pick", "reader 1")
    one.faults[:] = [fault for fault in one.faults if "Failed to load" not in fault]


def test_what_a_spreadsheet_or_a_new_pick_removes_is_announced(online, study, tmp_path):
    out = hq.audit(study, tmp_path / "out").out
    (out / "decisions.csv").write_text(
        older := "image,rater,decision,note\nc1,anna,pick,see edge\n"
    )
    with hq.review(out, port=0) as server:
        online.goto(server.url)
        open_case(online, "c1")
        tick(online, "2")
        assert 'note: "see edge"' in notice(online)
        saved(online, 1)
        server.decisions.write_text(older)
        online.get_by_role("button", name="Put them back").last.click()
        saved(online, 1)
        online.goto("about:blank")
    assert [row[:3] for row in decisions_in(server.decisions)] == [("c1", "ben", "pick")]


def test_a_printed_scale_bar_shrinks_with_its_picture(page, study, tmp_path):
    page.goto(hq.audit(study, tmp_path / "out").report.as_uri())
    page.wait_for_selector("#preview hr")
    # In one step, since printing too gives the page no chance to draw again.
    before, after = page.evaluate("""() => {
        const find = (name) => document.querySelector(`#preview ${name}`);
        const widthOf = (name) => find(name).getBoundingClientRect().width;
        const before = widthOf("hr") / widthOf("canvas");
        document.getElementById("preview-panels").style.gridTemplateColumns = "100px";
        return [before, widthOf("hr") / widthOf("canvas")];
    }""")
    assert after == pytest.approx(before, rel=0.01)


def test_a_review_by_keyboard_keeps_its_place_and_its_focus(page, study, tmp_path):
    page.goto(hq.audit(study, tmp_path / "out").report.as_uri())
    page.select_option("#filter", "undecided")
    order = listed(page)
    page.click("#review")
    settle(page)
    tick(page, "ArrowDown", "ArrowDown", "x", "ArrowUp", "k")
    press(page, "n")
    tick(page, "k", "3")
    press(page, "End")
    tick(page, "z")  # goes back to the case that it changes
    page.wait_for_selector(f"#case-name:text-is('{order[1]}')")
    press(page, "n")
    assert page.inner_text("#position") == "3 of 4"
    with page.expect_download() as saving:
        tick(page, "s")
    assert [row[:3] for row in decisions_in(saving.value.path())] == sorted(
        [(order[0], "anna", "pick"), (order[0], "ben", "exclude"), (order[1], "anna", "pick")]
    )
    tick(page, "Escape")
    page.wait_for_selector(f"#case-list a:focus:text-is('{order[2]}')")
    page.reload()
    assert listed(page) == order[2:]
    press(page, "Enter")
    assert page.inner_text("#case-name") == order[2]
    tick(page, "1")  # which takes it off the list
    page.reload()
    settle(page)
    assert page.inner_text("#position") == "1 of 2"
    tick(page, "Escape")
    page.wait_for_selector(f"#case-list a:focus:text-is('{order[3]}')")
    page.locator("#decision-list button").first.press("Enter")
    assert page.locator("#decision-list tbody tr").count() == 3
    assert page.locator("#decision-list :focus").count() == 1


def test_captions_follow_a_pan_or_zoom_by_key(page, study, tmp_path):
    review(page, hq.audit(study, tmp_path / "out"))
    mask = load(study / f"masks/cleo/{page.inner_text('#case-name')}.png")
    seen = {coordinates(pointed(page, 70, 50))}
    for key in ("+", "Shift+ArrowLeft", "Shift+ArrowUp"):
        press(page, key)
        readouts = texts(page, "#panels .readout")
        assert readouts[-1] == str(mask[coordinates(readouts)])
        seen.add(coordinates(readouts))
    assert len(seen) == 4


@pytest.mark.parametrize(("width", "height"), [(390, 750), (1093, 500)])
def test_long_names_are_readable_in_a_small_window(page, tmp_path, width, height):
    raters = [f"Department of Pathology, university hospital, reader {i}" for i in range(9)]
    masks = {"a" * 60: {rater: disc(3, radius=50 + i) for i, rater in enumerate(raters)}}
    page.set_viewport_size({"width": width, "height": height})
    review(page, hq.fuse(write_study(tmp_path / "s", masks), tmp_path / "out", classes="gleason"))
    assert pointed(page)[-1] == "pattern 3"
    cut = """(nodes) => nodes.filter((node) => node.scrollWidth > node.clientWidth + 1
        || node.scrollHeight > node.clientHeight + 2
        || node.getBoundingClientRect().right > innerWidth).map((node) => node.textContent)"""
    assert page.eval_on_selector_all("#viewer :is(.top, figcaption, .readout, .key)", cut) == []
    assert texts(page, "#panels .rater .key") == ["benignpattern 3"] * 9
    zoom = texts(page, "#zoom")
    page.mouse.wheel(0, 200)
    page.wait_for_function("() => document.querySelector('#panels').scrollTop > 0")
    assert texts(page, "#zoom") == zoom


def test_each_line_of_what_needs_a_look_lists_as_many_images_as_it_counts(page, tmp_path):
    blank, apart = np.zeros((256, 256), np.uint8), disc(centre=(40, 40), radius=30)
    masks = {
        "two blank": {"anna": disc(), "ben": blank, "cleo": blank},
        "one blank": {"anna": disc(), "ben": disc(radius=62), "cleo": blank},
        "apart": {"anna": disc(), "ben": apart},
        "alike": dict.fromkeys(RATERS, disc(radius=55)),
    }
    result = hq.fuse(write_study(tmp_path / "s", masks), tmp_path / "out", method="staple")
    page.goto(result.report.as_uri())
    found = {}
    for line in page.locator("#look [data-filter]").all():
        line.click()
        assert len(listed(page)) == int(line.locator("b").inner_text())
        found[line.get_attribute("data-filter")] = listed(page)
    low = result.cases.query("fleiss_kappa < 0.4").sort_values("fleiss_kappa")
    assert found["kappa under 0.4"] == low.image.tolist()
    assert sorted(found["empty-map"]) == ["one blank", "two blank"]
    assert page.text_content("#found-empty-map summary") == "empty-map: 3 findings, in 2 images"
    assert not re.search("chose|scarce class", page.inner_text("main"))


def test_an_evaluation_shows_each_kind_of_error_worst_case_first(page, tmp_path):
    def strips(*values):
        return np.uint8([values]).repeat(60, axis=0).repeat(10, axis=1)

    anna, ben = strips(0, 1, 0, 1, 1, 9), strips(0, 1, 0, 1, 2, 9)
    study = write_study(
        tmp_path / "study", {n: {"anna": anna, "ben": ben} for n in ("good", "poor")}
    )
    save(tmp_path / "tool/good.png", strips(0, 1, 0, 1, 1, 0))
    save(tmp_path / "tool/poor.png", strips(0, 0, 2, 2, 2, 1))
    options = {"ignore": 9, "background": 0, "read_as": "saved"}
    review(page, hq.evaluate(tmp_path / "tool", study, tmp_path / "out", **options))
    assert listed(page) == ["poor", "good"]
    names = ["tissue", "prediction", "reference", "errors", "anna", "ben"]
    assert texts(page, "#panels figcaption b") == names
    expected = [
        ["0", "0", "right"],
        ["0", "1", "missed"],
        ["2", "0", "extra"],
        ["2", "1", "wrong class"],
        ["2", "raters tied", "raters tied"],
        ["1", "ignored", "not scored"],
    ]
    for strip, words in enumerate(expected):
        page.mouse.move(*place(page, "errors", 10 * strip + 5, 30, (60, 60)))
        assert texts(page, "#panels .readout")[1:4] == words
    assert page.locator("#panels button").count() == 0


def test_predictions_past_the_first_few_are_served_from_their_files(online, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from histoquorum.segmentation.prediction import viewer_cases

    monkeypatch.setattr(viewer_cases, "_MOST_CASES", 1)
    monkeypatch.setitem(stored_maps._SIDES, "uncertainty", 16)
    model, out, page = (
        Path(__file__).parents[1] / "inference/segmenter-v4",
        tmp_path / "out",
        online,
    )
    for name in "ab":  # the second run keeps the first one's image
        picture = photo((8, 8), ord(name)).repeat(8, axis=0).repeat(8, axis=1)
        result = hq.predict(model, save(tmp_path / f"{name}.png", picture), out)
    order = [row["image"] for row in sorted(read_csv(out / "cases.csv"), key=lambda r: r["rank"])]
    review(page, result)
    assert page.inner_text("#case-name") == order[0]
    assert texts(page, "#panels figcaption b") == ["tissue", "prediction", "uncertainty"]
    open_case(page, order[1])
    assert "histoquorum review" in page.inner_text("#panels")
    page.wait_for_function("() => document.querySelector('#panels img').naturalWidth > 0")

    study = write_study(tmp_path / "study", {"a": {"anna": load(out / "masks/a.png")}}, False)
    scores = hq.evaluate(out, study, tmp_path / "scores").out
    for folder, names in ((out, order), (scores, ["a"])):
        with hq.review(folder, port=0) as server:
            page.goto(server.url)
            for name in names:
                open_case(page, name)
                said = dict(
                    zip(texts(page, "#panels figcaption b"), pointed(page, 30, -50), strict=True)
                )
                if folder == out:
                    at = coordinates([said["tissue"]])
                    mask, doubt = (
                        load(out / f"{k}/{name}.png")[at] for k in ("masks", "uncertainty")
                    )
                    assert said["prediction"] == str(mask)
                    assert said["uncertainty"] == f"{doubt / 255:.0%} uncertain"
                else:
                    assert (said["errors"], "uncertain" in said["uncertainty"]) == ("right", True)
            page.goto("about:blank")
