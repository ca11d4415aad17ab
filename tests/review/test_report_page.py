"""The study report in real Chromium. The `page` fixture fails a test on any error or request."""

import csv
import shutil

import numpy as np
import pytest
from browsing import (
    GREEN,
    ORANGE,
    SKY,
    colours,
    decide,
    download,
    listed,
    panel,
    place,
    press,
    review,
    settle,
)
from studies import arc, disc, fused_masks, noisy_masks, read_csv, save, write_study

import histoquorum as hq
from histoquorum.report.viewer import drawn_maps
from histoquorum.report.viewer import page as viewer_page

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("simulated")
    return hq.fuse(hq.simulate(root / "study", cores=12, size=256), root / "out")


@pytest.fixture
def corners(tmp_path):
    """Two of three raters have class 1 in the top right corner, and ben has class 2 there."""
    ours, bens = np.zeros((2, 600, 900), np.uint8)
    ours[:300, 600:], bens[:300, 600:] = 1, 2
    maps = {"anna": ours, "ben": bens, "cleo": ours}
    study = write_study(tmp_path / "study", {"a": maps}, images=False)
    tissue = np.full((600, 900, 3), 200, np.uint8)
    tissue[:300, 600:] = (160, 40, 90)
    save(study / "images/a.jpg", tissue, quality=100)
    return study


def test_the_list_starts_most_disputed_first_and_sorts_and_filters(page, simulated):
    page.goto(simulated.report.as_uri())
    cases = simulated.cases
    assert listed(page) == cases.sort_values("fleiss_kappa", kind="stable").image.tolist()
    page.get_by_role("button", name="Image", exact=True).click()
    page.get_by_role("button", name="Image").first.click()
    assert listed(page) == sorted(cases.image, reverse=True)
    page.click("#look [data-filter=unclosed-contour]")
    flagged = sorted(set(simulated.maps.query("status == 'left out'").image), reverse=True)
    assert listed(page) == flagged
    assert 2 < len(flagged) < len(cases)

    page.get_by_role("link", name=flagged[1]).first.click()
    settle(page)
    for key, expected in [("ArrowRight", 2), ("p", 1), ("ArrowLeft", 0), ("p", 0), ("n", 1)]:
        press(page, key)
        assert page.inner_text("#case-name") == flagged[expected]
    page.reload()
    settle(page)
    assert page.inner_text("#case-name") == flagged[1]
    page.keyboard.press("Escape")
    page.select_option("#filter", "")
    page.fill("#search", flagged[0].upper())
    assert listed(page) == flagged[:1]


def test_every_case_shows_each_rater_each_consensus_and_its_reason(page, simulated):
    review(page, simulated)
    for case in simulated.cases.sort_values("fleiss_kappa", kind="stable").itertuples():
        maps = simulated.maps[simulated.maps.image == case.image]
        names = page.locator("#panels figcaption b").all_text_contents()
        assert names == ["tissue", "disagreement", "vote", "STAPLE", "DSF", *maps.rater]
        assert page.inner_text("#why").startswith(f"DSF chose {case.chosen_rater}")
        marked = page.locator("#panels .unused figcaption b").all_text_contents()
        assert marked == maps.rater[maps.status == "left out"].tolist()
        press(page, "n")


def test_the_summary_and_the_reason_tell_a_hand_worked_study(page, tmp_path):
    raters = ["anna", "ben", "cleo", "dev"]
    masks = {f"c{i}": dict.fromkeys(raters, disc(3 + i % 2, radius=50)) for i in range(10)}
    masks["c0"] = masks["c0"] | {"dev": disc(5, radius=50)}
    review(page, hq.fuse(write_study(tmp_path / "s", masks), tmp_path / "out", classes="gleason"))
    area = np.mean(disc(radius=50))
    assert f"pattern 5 on {area:.1%} of the image. 1 of 4 raters" in page.inner_text("#why")
    assert f"matches {1 - area:.1%} of the vote, against 100.0%" in page.inner_text("#why")
    assert f"same class {1 - area / 20:.0%} of the time" in page.text_content("#how-well")
    assert "marks 20% of the others' pattern 3 as pattern 5" in page.inner_text("#who li")
    assert page.inner_text("#who li b") == "dev"
    assert "The masks lose pattern 3 in 1 of the 5 images " in page.text_content("#lost")


@pytest.mark.parametrize("form", ["inline", "folder", "reduced"])
def test_the_viewer_draws_the_right_class_over_the_right_tissue(
    page, corners, tmp_path, monkeypatch, form
):
    if form == "folder":
        monkeypatch.setattr(viewer_page, "_INLINE_BYTES", 0)
    if form == "reduced":  # as for a slide
        monkeypatch.setattr(drawn_maps, "_MAX_SLIDE_RUNS", 0)
        monkeypatch.setattr(drawn_maps, "_GRID_SIDES", [300])
    result = hq.fuse(corners, tmp_path / "out", tissue_size=90 if form == "reduced" else None)
    assert (result.out / "report-files").exists() == (form == "folder")
    shutil.rmtree(corners)
    review(page, result)
    assert ("Maps reduced to 300" in page.inner_text("#detail")) == (form == "reduced")
    names = ["tissue", "anna", "ben", "vote"]
    corner, below = ([place(page, n, 750, y, (600, 900)) for n in names] for y in (200, 400))
    page.fill("#opacity", "100")
    settle(page)
    assert np.allclose(colours(page, *corner), [(160, 40, 90), ORANGE, GREEN, ORANGE], atol=3)
    assert np.allclose(colours(page, *below), [(200, 200, 200), SKY, SKY, SKY], atol=3)
    press(page, "t")
    assert np.allclose(colours(page, *corner), (160, 40, 90), atol=3)
    page.mouse.move(*corner[0])
    readouts = page.locator("#panels .readout").all_text_contents()
    # The vote, STAPLE, DSF (which takes the scarce class), and then the raters.
    nearby = ", nearby" * (form == "reduced")
    assert readouts[1:] == [each + nearby for each in ["33% dissent", *"112121"]]


def test_zoom_and_pan_are_linked_and_borders_are_exact(page, corners, tmp_path):
    review(page, hq.audit(corners, tmp_path / "out", tissue_size=0))
    assert "No picture of the tissue" in page.inner_text("#detail")
    x, y = place(page, "anna", 600, 150, (600, 900))
    page.mouse.move(x, y)
    page.mouse.wheel(0, -3000)
    page.wait_for_selector("#zoom:text-is('1600%')")
    points = [place(page, name, 600, 150, (600, 900)) for name in ("anna", "ben")]
    sides = [(px + shift, py) for px, py in points for shift in (-80, 80)]
    assert colours(page, *sides) == [SKY, ORANGE, SKY, GREEN]
    page.mouse.down()
    page.mouse.move(x - 200, y)
    page.mouse.up()
    settle(page)
    assert colours(page, *sides) == [ORANGE, ORANGE, GREEN, GREEN]
    press(page, "0")
    assert colours(page, *sides) == [SKY, ORANGE, SKY, GREEN]
    page.mouse.dblclick(x, y)
    assert page.locator("#panels figcaption b").all_text_contents() == ["anna"]


def test_red_and_green_masks_are_shown_in_safe_colours(page, corners, tmp_path):
    (tmp_path / "classes.csv").write_text("value,name,colour\n0,a,white\n1,b,red\n2,c,lime\n")
    review(page, hq.audit(corners, tmp_path / "o", classes=tmp_path / "classes.csv", tissue_size=0))
    points = [place(page, name, 750, 200, (600, 900)) for name in ("anna", "ben")]
    assert colours(page, *points) == [ORANGE, GREEN]
    page.check("#own-colours")
    settle(page)
    assert colours(page, *points) == [(255, 0, 0), (0, 255, 0)]


def test_an_unclosed_contour_is_marked_where_it_is(page, tmp_path):
    shapes = {"anna": disc, "ben": arc, "cleo": disc}
    maps = {rater: draw(3, radius=40, centre=(180, 100)) for rater, draw in shapes.items()}
    study = write_study(tmp_path / "study", {"a": maps}, images=False)
    review(page, hq.audit(study, tmp_path / "out", classes="gleason"))
    assert "unclosed contour: left out" in panel(page, "ben").inner_text()
    for rater, marked in (("ben", True), ("anna", False)):
        line = [place(page, rater, x / 4, 100, (256, 256)) for x in range(4 * 135, 4 * 145)]
        assert (np.max(colours(page, *line), axis=1).min() < 100) == marked


def test_decisions_on_odd_names_round_trip_through_fuse(page, tmp_path):
    images = ["=cmd", "007", "7", "NA", "'quoted", "Mar-5", "a,b;c é", "<b>{{ 7*7 }}"]
    raters = ["-1", "__proto__", "1e5", MARKUP, 'say "hi"']
    masks = {
        name: dict(zip(raters, noisy_masks(seed), strict=True)) for seed, name in enumerate(images)
    }
    study, out = write_study(tmp_path / "study", masks), tmp_path / "out"
    review(page, hq.fuse(study, out, method="vote"))
    wanted = {}
    for turn in range(len(images)):
        picked, excluded, undone = (raters[(turn + i) % 5] for i in range(3))
        decide(page, undone, "Pick")
        decide(page, picked, "Pick")
        decide(page, excluded, "Exclude")
        wanted[page.text_content("#case-name")] = picked, excluded
        press(page, "n")
    page.reload()
    assert page.inner_text("#viewer .decision-state") == "16 decisions, not saved"
    saved = download(page, tmp_path / "decisions.csv")
    assert "saved; fuse again" in page.inner_text("#viewer .decision-state")
    cells = [c for row in csv.reader(saved.read_text("utf-8-sig").splitlines()) for c in row[:3]]
    assert all(cell[0] == "'" or cell[0].isalpha() for cell in cells)
    assert "'Mar-5" in cells

    result = hq.fuse(study, out, method="vote", decisions=saved)
    assert {
        row["image"]: (row["picked"], row["excluded"]) for row in result.rows["cases"]
    } == wanted
    for name, mask in fused_masks(out).items():
        assert np.array_equal(mask, masks[name][wanted[name][0]])
    written = read_csv(out / "cases.csv")
    assert not any(row[c].startswith(("=", "-")) for row in written for c in ("image", "picked"))

    page.evaluate("localStorage.clear()")
    page.reload()
    settle(page)
    assert page.inner_text("#viewer .decision-state") == "16 decisions, applied"
    picked, excluded = wanted[page.text_content("#case-name")]
    assert page.locator("#panels .chosen figcaption b").all_text_contents() == [picked]
    assert download(page, tmp_path / "again.csv").read_bytes() == saved.read_bytes()
    decide(page, excluded, "Exclude")
    assert page.inner_text("#viewer .decision-state") == "15 decisions, not saved"


def test_leaving_asks_first_if_the_browser_cannot_keep_the_draft(page, corners, tmp_path):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); };")
    review(page, hq.audit(corners, tmp_path / "out"))
    decide(page, "ben", "Exclude")
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    asked.value.accept()


def test_markup_in_any_name_stays_text(page, tmp_path):
    name = "</script><!--<i>x</i>"
    (tmp_path / "classes.csv").write_text(f"value,name\n0,{name}\n1,=1+1\n2,{MARKUP}\n3,d\n")
    maps = dict(zip(["<i>r", "b", "c"], noisy_masks(0, raters=3), strict=True))
    maps["<i>r"] = np.full_like(maps["b"], 2)
    study = write_study(tmp_path / "<i>study", {"<i>case": maps})
    result = hq.fuse(study, tmp_path / "<i>out", classes=tmp_path / "classes.csv")
    review(page, result)
    decide(page, "<i>r", "Pick")
    page.mouse.move(*place(page, "<i>r", 20, 20, (40, 48)))
    assert panel(page, "<i>r").locator(".readout").inner_text() == MARKUP
    assert page.locator("#legend label").all_inner_texts() == [name, "=1+1", MARKUP, "d"]
    assert page.inner_text("#case-findings b") == "<i>r. "
    assert (listed(page), page.text_content("h1")) == (["<i>case"], "Fusion of <i>study")
    assert page.locator("i, img:not([src^='data:image/svg'])").count() == 0

    page.goto("about:blank")
    page.set_content(result._repr_html_())
    assert page.locator("li").all_text_contents() == result.summary
    assert page.inner_text("code") == str(result.report)


@pytest.mark.parametrize("raters", [1, 30])
def test_one_rater_and_thirty_can_be_reviewed_without_images(page, tmp_path, raters):
    maps = {f"r{i:02}": mask for i, mask in enumerate(noisy_masks(0, raters=raters, block=8))}
    study = write_study(tmp_path / "study", {"a": maps}, images=False)
    review(page, hq.fuse(study, tmp_path / "out"))
    last = max(maps)
    decide(page, last, "Exclude")  # scrolls to it
    settle(page)
    assert panel(page, last).bounding_box()["width"] > 200
    expected = [SKY, ORANGE, GREEN, (240, 228, 66)][maps[last][20, 28]]
    assert colours(page, place(page, last, 28, 20, (40, 48))) == [expected]


def test_a_long_list_is_shown_in_parts_and_searched_whole(page, tmp_path):
    masks = {f"c{i}": {"anna": disc(radius=5, centre=(8, 8), size=16)} for i in range(260)}
    result = hq.audit(write_study(tmp_path / "study", masks, images=False), tmp_path / "out")
    page.goto(result.report.as_uri())
    assert listed(page) == list(masks)[:250]
    page.click("#more")
    assert listed(page) == list(masks)
    page.fill("#search", "c259")
    assert listed(page) == ["c259"]


def test_a_report_without_its_folder_says_what_is_missing(page, corners, tmp_path, monkeypatch):
    monkeypatch.setattr(viewer_page, "_INLINE_BYTES", 0)
    result = hq.audit(corners, tmp_path / "out")
    shutil.rmtree(result.out / "report-files")
    page.goto(result.report.as_uri())
    page.click("#review")
    assert "Keep the folder report-files beside this page" in page.inner_text("#panels .warning")
    page.faults[:] = [fault for fault in page.faults if "ERR_FILE_NOT_FOUND" not in fault]


def test_an_evaluation_opens_offline_in_the_same_look(page, simulated):
    root = simulated.out.parent
    page.goto(hq.evaluate(simulated.out / "masks", root / "study", root / "scores").report.as_uri())
    assert page.inner_text("header .brand") == "histoquorum"
    assert page.inner_text("h1").startswith("Evaluation")
