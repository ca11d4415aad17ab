import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from slide_files import on_glass, write_slide
from studies import load, read_csv, run, save, snapshot
from tasks import scene

import histoquorum as hq
from histoquorum.geometry.tissue import tissue_cover

pytest.importorskip("torch")

from histoquorum.geometry.tissue import Tissue, overview_shape
from histoquorum.io.images.pictures import image_frame
from histoquorum.io.images.slides import open_slide
from histoquorum.networks.prediction import tiling
from histoquorum.networks.prediction.torch_engine import TorchEngine

# It knows the simulated task's discs at full size, has tiles of 64, and has no scale.
MODEL = Path(__file__).parents[1] / "segmentation" / "segmenter-v1"
PIECE, TRUTH = scene(50, 200)
PICTURE = on_glass((650, 1100), {(40, 60): PIECE, (420, 850): PIECE[::-1]})
VALUES = np.uint8([0, 3, 4])


def variant(folder, *, microns=None, background=True):
    shutil.copytree(MODEL, folder)
    card = json.loads((folder / "model.json").read_text())
    card["scaling"]["microns"] = microns
    card["classes"]["classes"][0]["background"] = background
    (folder / "model.json").write_text(json.dumps(card))
    return folder


def rasters(out, name):
    read = {".tif": tifffile.imread, ".png": load}
    paths = (next((out / part).glob(f"{name}.*")) for part in ("masks", "uncertainty"))
    return [read[path.suffix](path) for path in paths]


@pytest.fixture
def slide(tmp_path):
    return write_slide(tmp_path / "in" / "slide.tif", PICTURE, mpp=2)


def test_a_slides_tissue_is_segmented_as_a_picture_and_its_glass_is_not(
    tmp_path, slide, monkeypatch
):
    model = variant(tmp_path / "model", microns=2, background=False)
    picture = save(tmp_path / "picture.png", PICTURE)
    tiles, logits = [], TorchEngine.logits
    monkeypatch.setattr(TorchEngine, "logits", lambda *a: tiles.append(len(a[1])) or logits(*a))
    hq.predict(model, picture, tmp_path / "whole", image_mpp=2, float32=True)
    everywhere = sum(tiles)
    hq.predict(model, slide, tmp_path / "out", float32=True)
    assert sum(tiles) - everywhere < everywhere / 3

    mask, doubt = rasters(tmp_path / "out", "slide")
    whole, whole_doubt = rasters(tmp_path / "whole", "picture")
    tissue = mask != 255
    assert tissue[40:240, 60:260].all()
    assert tissue[420:620, 850:1050].all()
    assert tissue.sum() < 1.3 * 2 * TRUTH.size
    assert np.mean(mask[tissue] == whole[tissue]) > 0.9999
    assert np.abs(doubt.astype(int) - whole_doubt)[tissue].max() <= 1
    assert not doubt[~tissue].any()
    assert image_frame(tmp_path / "out/masks/slide.tif").mpp == 2

    (row,) = read_csv(tmp_path / "out/cases.csv")
    areas = [int(row[f"area_{name}"]) for name in ("benign", "pattern 3", "pattern 4")]
    assert areas == [np.sum(mask == value) for value in VALUES]
    assert float(row["uncertainty"]) == pytest.approx(doubt[tissue].mean() / 255, abs=1e-4)


def test_glass_takes_the_background_but_counts_in_no_area(tmp_path, slide):
    hq.predict(MODEL, slide, tmp_path / "out", mpp=2)
    mask, _ = rasters(tmp_path / "out", "slide")
    (row,) = read_csv(tmp_path / "out/cases.csv")
    assert not mask[300:400].any()
    assert int(row["area_benign"]) < 3 * TRUTH.size
    assert row["gleason_score"] != "benign"


@pytest.mark.parametrize("mpp", [0.5, 0.83, 3.1])
def test_masks_are_in_slide_coordinates_at_any_scale(tmp_path, mpp):
    size = [round(side * 2 / mpp) for side in (400, 301)]
    picture = cv2.resize(PICTURE[:301, :400], size, interpolation=cv2.INTER_AREA)
    hq.predict(MODEL, save(tmp_path / "a.png", PICTURE[:301, :400]), tmp_path / "plain")
    plain, _ = rasters(tmp_path / "plain", "a")
    truth = cv2.resize(plain, size, interpolation=cv2.INTER_NEAREST_EXACT)
    hq.predict(MODEL, write_slide(tmp_path / "a.tif", picture, mpp), tmp_path / "out", mpp=2)
    mask, _ = rasters(tmp_path / "out", "a")
    for value in (3, 4):
        found, true = np.argwhere(mask == value), np.argwhere(truth == value)
        assert np.sum((mask == value) & (truth == value)) > 0.8 * max(len(found), len(true))
        assert np.abs(found.mean(axis=0) - true.mean(axis=0)).max() * mpp / 2 < 2


@pytest.mark.parametrize(("overlap", "mpp"), [(0, 2), (0.25, 2.7), (0.6, 1.5)])
def test_stripes_change_nothing(tmp_path, monkeypatch, overlap, mpp):
    # One row more than a tile, at the first scale, makes a band of a single row.
    picture = PICTURE[100:165, :420]
    images = {"slide": write_slide(tmp_path / "a.tif", picture, 2)}
    images["picture"] = save(tmp_path / "a.png", picture)
    options = {"mpp": mpp, "image_mpp": 2, "overlap": overlap, "float32": True}
    hq.predict(MODEL, images, tmp_path / "whole", **options)
    monkeypatch.setattr(tiling, "_STRIPE_VALUES", 1)
    hq.predict(MODEL, images, tmp_path / "striped", **options)
    for name in images:
        whole, striped = (rasters(tmp_path / out, name) for out in ("whole", "striped"))
        assert whole[0].any()
        assert np.mean(whole[0] == striped[0]) > 0.9999
        assert np.abs(whole[1].astype(int) - striped[1]).max() <= 1


@pytest.mark.parametrize("glass", [(255, 255, 255), (243, 242, 244), (222, 226, 220)])
def test_pale_tissue_fragments_and_fat_are_kept_beside_dark_tissue(glass):
    overview = np.full((400, 600, 3), glass, np.uint8)
    overview[:, 550:] = 255  # never scanned
    overview[20:120, 20:200] = (120, 60, 140)
    overview[200:390, 10:300] = np.subtract(glass, (1, 8, 3))
    overview[60, 400] = np.subtract(glass, 20)
    overview[200:301:20, 400:501] = overview[200:301, 400:501:20] = np.subtract(glass, 12)
    overview[150:170:12, 330:480:12] = 90  # dust
    cells = Tissue.find(overview, 8).cells
    for kept in (np.s_[20:120, 20:200], np.s_[200:390, 10:300], (60, 400), np.s_[200:300, 400:500]):
        assert cells[kept].all()
    assert not cells[130:190, :320].any()
    assert cells[150:170, 330:480].mean() < 0.1
    assert not cells[:, 510:].any()


def test_a_shadow_is_glass():
    overview = np.full((200, 200, 3), 250, np.uint8)
    overview[80:120, 80:120] = 230
    assert not Tissue.find(cv2.GaussianBlur(overview, (0, 0), 8), 8).cells.any()


def test_the_real_biopsys_glands_and_stained_pixels_are_kept(shared_data):
    path, mask = sorted((shared_data / "slides").glob("*.tiff"))
    labels, pixels = tifffile.imread(mask)[..., 0], tifffile.imread(path)
    with open_slide(path) as slide:
        overview = slide.read(0, 0, *slide.shape, overview_shape(slide.shape, slide.mpp))
    glass = Tissue.find(overview, 16 * slide.mpp).glass(*map(range, slide.shape), slide.shape)
    assert not glass[labels > 1].any()  # label 1, stroma, spills onto the glass
    assert glass[cv2.subtract(pixels[..., 0], pixels[..., 1]) > 20].mean() < 1e-4
    assert glass[labels == 0].mean() > 0.75


def test_a_slide_that_is_all_pale_tissue_has_no_glass():
    assert Tissue.find(np.full((50, 50, 3), (246, 237, 243), np.uint8), 8).cells.all()


def test_no_scale_is_assumed(tmp_path, slide):
    scaled = variant(tmp_path / "scaled", microns=2)
    unknown = write_slide(tmp_path / "unknown.tif", PIECE, mpp=None)
    picture = save(tmp_path / "picture.tif", PIECE, dpi=(96, 96))
    for model, image, options, message in [
        (MODEL, slide, {}, "slide.tif is a slide.*--mpp"),
        (MODEL, picture, {"image_mpp": 2}, "no effect.*--mpp"),
        (MODEL, unknown, {"mpp": 2}, "unknown.tif does not state.*--image-mpp"),
        (scaled, unknown, {}, "unknown.tif does not state.*--image-mpp"),
        (scaled, picture, {"skip_bad": True}, "picture.tif does not state.*--image-mpp"),
        (scaled, slide, {"mpp": 1}, "trained at 2 microns"),
        (scaled, picture, {"image_mpp": 9}, "too coarse"),
        (MODEL, slide, {"mpp": float("nan")}, "in microns per pixel"),
        (scaled, slide, {"image_mpp": 0}, "in microns per pixel"),
    ]:
        with pytest.raises(hq.InputError, match=message):
            hq.predict(model, image, tmp_path / "out", **options)
        assert not (tmp_path / "out").exists()
    hq.predict(scaled, {"a": slide, "b": unknown}, tmp_path / "out", image_mpp=1)
    assert [float(row["mpp"]) for row in read_csv(tmp_path / "out/cases.csv")] == [2, 1]
    again = hq.predict(scaled, {"a": slide, "b": unknown}, tmp_path / "out", image_mpp=2)
    assert "of which 1 had been" in repr(again)


def test_a_mixed_folder_is_ranked_by_uncertainty(tmp_path, slide):
    folder = slide.parent
    write_slide(folder / "blank.svs", on_glass((300, 300), {}), 2)
    save(folder / "picture.png", PIECE)
    save(folder / "faded.png", PIECE // 2 + 100)
    (folder / "scan.mrxs").write_text("no slide")
    save(folder / "scan" / "preview.jpg", PIECE)
    options = ["--mpp=2", "--image-mpp=2", "--skip-bad", "--geojson"]
    done = run("predict", MODEL, folder, "--out", tmp_path / "out", *options)
    assert done.returncode == 0, done.stderr
    rows = {row["image"]: row for row in read_csv(tmp_path / "out/cases.csv")}
    blank = rows.pop("blank")
    assert blank["rank"] == blank["uncertainty"] == blank["gleason_score"] == ""
    order = sorted(rows, key=lambda name: -float(rows[name]["uncertainty"]))
    assert sorted(order) == ["faded", "picture", "slide"]
    assert [rows[name]["rank"] for name in order] == ["1", "2", "3"]
    assert f"second opinion: {order[0]} (" in done.stdout
    assert "no tissue on 1 slide (blank)" in done.stdout
    assert [row["image"] for row in read_csv(tmp_path / "out/findings.csv")] == ["scan"]
    page = (tmp_path / "out/report.html").read_text()
    assert sorted(order, key=lambda name: page.index(f'"name": "{name}"')) == order


def test_polygons_cover_the_mask_and_need_no_second_prediction(tmp_path):
    large = cv2.resize(PICTURE[:300, :400], None, fx=2, fy=2)
    write_slide(tmp_path / "in/slide.tif", large, 1)
    save(tmp_path / "in/picture.png", large)
    out, options = tmp_path / "out", {"mpp": 2, "image_mpp": 1}
    hq.predict(MODEL, tmp_path / "in", out, **options)
    for _ in range(2):
        assert "2 had been" in repr(
            hq.predict(MODEL, tmp_path / "in", out, geojson=True, **options)
        )
    hq.predict(MODEL, tmp_path / "in", tmp_path / "clean", geojson=True, **options)
    assert snapshot(out / "geojson") == snapshot(tmp_path / "clean/geojson")
    ys, xs = np.indices(large.shape[:2]) + 0.5
    for name, least in {"picture": 1, "slide": 0.995}.items():
        drawn = np.zeros(large.shape[:2], np.uint8)
        for feature in json.loads((out / f"geojson/{name}.geojson").read_text())["features"]:
            label = feature["properties"]["classification"]["name"]
            inside = shapely.contains_xy(shapely.geometry.shape(feature["geometry"]), xs, ys)
            drawn[inside] = 0 if label == "benign" else int(label[-1])
        assert np.mean(drawn == rasters(out, name)[0]) >= least
    hq.predict(MODEL, tmp_path / "in", out, **options)
    assert not (out / "geojson").exists()


def test_a_slide_that_fails_midway_is_named_and_leaves_no_mask(tmp_path, slide):
    shutil.copy(slide, slide.with_name("sound.tif"))
    with tifffile.TiffFile(slide) as tiff:
        late = tiff.pages[0].dataoffsets[4 * 9 + 7]
    with slide.open("r+b") as file:
        file.seek(late)
        file.write(bytes(50))
    with pytest.raises(hq.BadFilesError, match=r"slide\.tif cannot be read"):
        hq.predict(MODEL, slide.parent, tmp_path / "out", mpp=2)
    result = hq.predict(MODEL, slide.parent, tmp_path / "out", mpp=2, skip_bad=True)
    assert "1 had been" in repr(result)
    assert [path.name for path in (tmp_path / "out/masks").iterdir()] == ["sound.tif"]


def test_areas_in_square_millimetres_are_of_tissue_only(tmp_path, slide):
    """Two pieces of 200² pixels at 2 µm are 0.32 mm², on a slide or in a picture of 2.86 mm²."""
    model = variant(tmp_path / "model", microns=2, background=False)
    images = {"slide": slide, "picture": save(tmp_path / "picture.png", PICTURE)}
    hq.predict(model, images, tmp_path / "out", image_mpp=2)
    for row in read_csv(tmp_path / "out/cases.csv"):
        assert float(row["tissue_mm2"]) == pytest.approx(0.32, rel=0.03)
        inside = np.sum((rasters(tmp_path / "out", row["image"])[0] == 3) & (PICTURE.min(2) < 225))
        assert float(row["mm2_pattern 3"]) == pytest.approx(inside * 0.002**2, rel=0.1)


def test_a_real_slide_has_the_tissue_that_its_own_pixels_show(shared_data):
    with open_slide(shared_data / "slides/cmu-1-small-region.svs") as opened:
        full = opened.read(0, 0, *opened.shape, opened.shape)
        overview = opened.read(0, 0, *opened.shape, overview_shape(opened.shape, opened.mpp))
        share = tissue_cover(overview, opened.mpp * len(full) / len(overview)).mean()
    solid = cv2.morphologyEx(np.uint8(full.min(axis=2) < 220), cv2.MORPH_CLOSE, np.ones((25, 25)))
    assert share == pytest.approx(solid.mean(), rel=0.07)


@pytest.mark.parametrize("stored", [False, True], ids=["declared", "as version 1 left it"])
def test_skipped_glass_is_never_scored_as_a_class(tmp_path, slide, stored):
    """255 is also how others save white, which beside masks of 0 and 1 would be class 1."""
    model = variant(tmp_path / "model", microns=2, background=False)
    out = hq.predict(model, slide, tmp_path / "out").out
    assert read_csv(out / "classes.csv")[-1]["annotation"] == "skipped glass"
    if stored:
        (out / "classes.csv").write_text("value,name\n0,0\n1,1\n3,3\n4,4\n")
    save(
        tmp_path / "study/masks/anna/slide.png",
        np.pad(np.ones((90, 90), np.uint8), [(50, 510), (70, 940)]),
    )
    glass = np.sum(rasters(out, "slide")[0] == 255)
    for background in ("none", 0):
        scores = hq.evaluate(out, tmp_path / "study", tmp_path / "scores", background=background)
        assert scores.metrics["unlabelled"][0] == (glass if background == "none" else 0)
        assert scores.metrics["confusion"][0][1] < 2 * TRUTH.size


@pytest.mark.parametrize("level", [200, 240, 255])
def test_nothing_on_a_dark_field_is_glass(level):
    """Bright, flat objects of 400 µm, as in fluorescence."""
    overview = np.full((200, 200, 3), 25, np.uint8)
    overview[20:70, 20:70] = overview[100:150, 150:] = level
    assert tissue_cover(overview, 8).all()
    assert Tissue.find(overview, 8).cells.all()


def test_the_reports_shares_and_areas_have_one_basis(tmp_path):
    model, picture = variant(tmp_path / "model", microns=2), save(tmp_path / "a.png", PICTURE)
    result = hq.predict(model, picture, tmp_path / "out", image_mpp=2)
    (row,) = read_csv(result.out / "cases.csv")
    area, tissue = float(row["mm2_pattern 3"]), float(row["tissue_mm2"])
    assert f'{area / tissue:.1%}<div class="aside">{area:.3g} mm²' in result.report.read_text()


def test_an_unknown_scale_can_be_skipped_and_a_stated_one_is_never_overruled(tmp_path, slide):
    model = variant(tmp_path / "model", microns=2)
    save(slide.with_name("plain.png"), PIECE)
    with pytest.raises(hq.InputError, match=r"plain\.png does not state its scale"):
        hq.predict(model, slide.parent, tmp_path / "out")
    assert hq.predict(model, slide.parent, tmp_path / "out", skip_bad=True).metrics["skipped"] == 1
    result = hq.predict(model, slide.parent, tmp_path / "out", image_mpp=1)
    assert "state their own scale: slide (2)." in repr(result)


def test_predictions_in_the_studys_place_are_refused(tmp_path):
    out = hq.predict(MODEL, save(tmp_path / "a.png", PIECE), tmp_path / "out").out
    save(tmp_path / "study/masks/a.png", VALUES[TRUTH])
    with pytest.raises(hq.InputError, match="output of `predict`, so give it first"):
        hq.evaluate(tmp_path / "study", out, tmp_path / "scores")
    assert (
        hq.evaluate(tmp_path / "study", out / "masks", tmp_path / "scores").metrics["images"] == 1
    )
