"""Whole slides in `classify predict`."""

import csv
import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import histoquorum as hq
from histoquorum.classification.slides import mapping
from histoquorum.classification.slides.tiles import Grid, TileSize

MPP = 2.0  # of the tiles, which have 48 pixels


@pytest.fixture
def model(tiles, tmp_path):
    return hq.fit_classifier(tiles, tmp_path / "m.hqc", image_mpp=MPP, workers=1).out


@pytest.fixture
def slide(tmp_path, tile):
    """Six by ten tiles of glass, with two by two of tumour and then two by four of stroma."""

    def saved(name="a.tif", zoom=1, stated=True, blank=False):
        pixels = np.full((288, 480, 3), 255, np.uint8)
        for row, column in np.ndindex(0 if blank else 2, 6):
            own = tile("tumour" if column < 2 else "stroma", 500 + 6 * row + column)
            pixels[96 + 48 * row :][:48, 96 + 48 * column :][:, :48] = own
        pixels = pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)
        scale = {"resolution": (1e4 * zoom / MPP,) * 2, "resolutionunit": 3} if stated else {}
        (tmp_path / "new").mkdir(exist_ok=True)
        with tifffile.TiffWriter(tmp_path / "new" / name) as file:
            file.write(pixels, tile=(64, 64), subifds=1, **scale)
            file.write(pixels[::4, ::4], tile=(64, 64), subfiletype=1)
        return tmp_path / "new" / name

    return saved


def test_glass_beside_the_tissue_is_given_no_label(model, tile, tmp_path):
    pixels = np.full((288, 480, 3), 255, np.uint8)
    for column in (2, 4):  # with a gap of one tile, which a segmenter would be given too
        pixels[96:144, 48 * column :][:, :48] = tile("tumour", column)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(pixels, tile=(64, 64), subifds=1, resolution=(1e4 / MPP,) * 2, resolutionunit=3)
        file.write(pixels[::4, ::4], tile=(64, 64), subfiletype=1)
    assert hq.classify_images(model, tmp_path / "a.tif", tmp_path / "out").slides[0]["tiles"] == 2


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def boxes(path):
    features = json.loads(path.read_text())["features"]
    rings = {
        f["properties"]["classification"]["name"]: f["geometry"]["coordinates"][0] for f in features
    }
    return {name: [*np.min(ring, axis=0), *np.max(ring, axis=0)] for name, ring in rings.items()}


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_slide_is_mapped_at_the_training_scale(model, slide, tile, tmp_path, zoom, monkeypatch):
    monkeypatch.setattr(mapping, "_BATCH_TILES", 5)
    result = hq.classify_images(model, slide(zoom=zoom), tmp_path / "out", workers=1)
    (row,) = result.slides
    assert (row["tiles"], row["share_mucus"]) == (12, 0)
    assert row["share_tumour"] == pytest.approx(1 / 3, abs=0.02)
    assert row["tissue_mm2"] == pytest.approx(12 * 0.096**2, rel=0.12)
    assert not (result.out / "predictions.csv").exists()
    maps = result.out / row["maps"]
    assert boxes(maps / "regions.geojson") == {
        "tumour": [zoom * side for side in (96, 96, 192, 192)],
        "stroma": [zoom * side for side in (192, 96, 384, 192)],
    }
    first, alone = (
        rows_of(maps / "tiles.csv")[0],
        hq.load_classifier(model).predict(tile("tumour", 500)),
    )
    assert [int(first[key]) / zoom for key in ("x", "y", "width")] == [96, 96, 48]
    assert float(first["uncertainty"]) == pytest.approx(alone.uncertainty[0], abs=1e-4)
    green = np.asarray(Image.open(maps / "heat-3-tumour.jpg"))[140 * zoom, ::zoom, 1]
    assert green[20] > 250 > green[140] > 150 > 90 > green[300]
    assert "Probability of tumour" in result.report.read_text(encoding="utf-8")


def test_no_scale_or_size_is_assumed(model, tiles, slide, tile, tmp_path):
    Image.fromarray(tile("tumour", 1)).save(tmp_path / "one.png")
    assert TileSize.of([tmp_path / "one.png"], None) == TileSize((48, 48), None)
    for number in range(8):
        Image.fromarray(tile("tumour", 900 + number, 64)).save(tiles / f"tumour/large{number}.png")
    unknown, out = hq.fit_classifier(tiles, tmp_path / "u.hqc", workers=1).out, tmp_path / "out"
    for used, options, message in (
        (unknown, {}, "with --mpp and their side in pixels with --tile"),
        (model, {}, "does not state its scale"),
        (model, {"mpp": 1}, "was trained at 2 microns"),
        (model, {"tile": 64}, "was trained on 48×48"),
        (unknown, {"tile": 400, "mpp": 2, "image_mpp": 2}, "smaller than a tile"),
    ):
        with pytest.raises(hq.InputError, match=message):
            hq.classify_images(used, slide(stated=False), out, **options)
    told = hq.classify_images(unknown, slide(stated=False), out, mpp=MPP, tile=48, image_mpp=MPP)
    assert told.slides[0]["tiles"] == 12


def test_a_slide_never_gets_one_label(model, tiles, slide, tmp_path):
    with pytest.raises(hq.InputError, match="whole slide"):
        hq.load_classifier(model).predict(slide())
    slide().rename(tiles / "tumour/a.tif")
    with pytest.raises(hq.InputError, match="whole slide"):
        hq.fit_classifier(tiles, tmp_path / "other.hqc")


def test_slides_and_pictures_gather_in_one_folder(model, slide, tile, tmp_path):
    folder, out = slide().parent, tmp_path / "out"
    Image.fromarray(tile("mucus", 700)).save(folder / "one.png")
    (folder / "cut.svs").write_bytes(b"II")
    result = hq.classify_images(model, folder, out, skip_bad=True, workers=1)
    assert result.metrics == {"images": 1, "slides": 1, "skipped": 1, "referred": 0}
    result = hq.classify_images(model, slide("b.tif", blank=True), out, workers=1)
    assert "No tissue was found in b.tif" in str(result)
    rows = rows_of(out / "slides.csv")
    assert [(row["image"], row["tiles"]) for row in rows] == [("a.tif", "12"), ("b.tif", "0")]
    assert all((out / row["maps"] / "labels.jpg").is_file() for row in rows)
    assert [row["label"] for row in rows_of(out / "predictions.csv")] == ["mucus"]


def test_labels_that_overlap_get_a_file_each(tiles, slide, tmp_path):
    names = [path.relative_to(tiles).as_posix() for path in tiles.rglob("*.png")]
    rows = [f"{name},{name[0] == 't':d},{name[0] != 'm':d}" for name in sorted(names)]
    (tiles / "labels.csv").write_text("\n".join(["image,dark,../solid", *rows]))
    model = hq.fit_classifier(tiles / "labels.csv", tmp_path / "m.hqc", image_mpp=MPP).out
    result = hq.classify_images(model, slide(), tmp_path / "out", workers=1)
    maps = result.out / result.slides[0]["maps"]
    assert boxes(maps / "regions-1-dark.geojson") == {"dark": [96, 96, 192, 192]}
    assert boxes(maps / "regions-2-_solid.geojson") == {"../solid": [96, 96, 384, 192]}


def test_tiles_cover_their_cells_and_stay_inside():
    grid = Grid((100, 250), 1, (50, 50), (100, 100))
    assert grid.corners(np.arange(3)).tolist() == [[0, 0], [0, 75], [0, 150]]
