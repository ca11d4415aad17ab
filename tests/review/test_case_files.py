"""The files behind the viewer, read back without any of the code that wrote them."""

import base64
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image
from studies import load, noisy_masks, save

from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import tabulate
from histoquorum.io.images.pyramids import write_pyramid
from histoquorum.report.viewer import drawn_maps
from histoquorum.report.viewer.case_files import CaseWriter
from histoquorum.report.viewer.drawn_maps import BandedMaps, drawn_sheet
from histoquorum.report.viewer.index import MapSource, ViewedCase
from histoquorum.report.viewer.sheets import TileBox
from histoquorum.report.viewer.stored_maps import StoredMap


def unpacked(content):
    """A sheet's run lengths, and each layer's value on each run."""
    data = np.frombuffer(zlib.decompress(base64.b64decode(content["packed"])), np.uint8)
    if "runCount" not in content:
        return np.ones(len(data), int), data[None]
    numbers, tables = np.split(data, [8 * content["runCount"]])
    lengths, rows = (256 ** np.arange(4) @ numbers.reshape(4, -1)).reshape(2, -1)
    return lengths, tables.reshape(content["layerCount"], -1)[:, rows]


def painted(content):
    lengths, values = unpacked(content)
    return np.repeat(values, lengths, axis=1).reshape(-1, *content["grid"])


def test_maps_are_stored_exactly(tmp_path):
    masks = noisy_masks(0, raters=9, shape=(150, 131), block=1)
    table, runs = tabulate(masks)
    sheet = drawn_sheet(tmp_path, "a", runs, [], table.codes)
    assert np.array_equal(painted(sheet.content), masks)
    assert sheet.source is None


def test_a_drawn_slide_is_exact_even_where_a_run_has_over_32_bits(tmp_path):
    shape = 200_000, 100_000
    edges = np.array([0, 15_000_000_007, shape[0] * shape[1]])
    runs = Runs(shape, edges, np.array([2, 0], np.int32))
    sheet = drawn_sheet(tmp_path, "a", runs, [], np.array([[7, 8, 9]], np.uint8))
    lengths, (values,) = unpacked(sheet.content)
    assert sheet.content["grid"] == list(shape)
    assert values.tolist() == sorted(values, reverse=True)
    assert [lengths[values == v].sum() for v in (9, 7)] == np.diff(edges).tolist()


@pytest.mark.parametrize(("level", "row", "column"), [(0, 0, 0), (0, 2, 1), (1, 1, 0), (2, 0, 0)])
def test_maps_too_detailed_for_the_page_are_exact_in_tiles(
    tmp_path, monkeypatch, level, row, column
):
    monkeypatch.setattr(drawn_maps, "_MAX_SLIDE_RUNS", 0)
    monkeypatch.setattr(drawn_maps, "_GRID_SIDES", [100])
    masks = np.array(noisy_masks(1, raters=3, shape=(1100, 700), block=3))
    table, runs = tabulate(list(masks))
    CaseWriter(tmp_path, 0, None).prepare()
    sheet = drawn_sheet(tmp_path, "a", runs, [], table.codes)
    assert sheet.content["grid"] == [100, 64]
    box, step = TileBox.at((1100, 700), level, row, column), 2**level
    part = masks[:, step // 2 :: step, step // 2 :: step][:, 512 * row :, 512 * column :][
        :, :512, :512
    ]
    assert np.array_equal(painted(BandedMaps(tmp_path / sheet.source.path).tile(box)), part)

    values = np.array([0, 3, 300, 9], np.uint16)  # a predicted mask, of which 9 is no class
    write_pyramid(tmp_path / "a.tif", (1100, 700), np.uint16, [values[masks[0]]])
    for path in (tmp_path / "a.tif", save(tmp_path / "a.png", values[masks[0]])):
        stored = StoredMap(path, MapSource("mask", path.name), [0, 3, 300])
        assert np.array_equal(painted(stored.tile(box))[0], np.where(part[0] == 3, 255, part[0]))


def test_tissue_is_copied_only_if_a_browser_shows_it_as_we_read_it(tmp_path):
    def written(image, shape, side=None):
        (writer := CaseWriter(tmp_path, side, None)).prepare()
        case = writer.write(ViewedCase("a", "", shape, None), image, [], {})
        return case.tissue and tmp_path / "report-files" / case.tissue, bool(case.original)

    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:, :32] = 255
    plain = save(tmp_path / "plain.jpg", pixels)
    copy, has_more = written(plain, (32, 64))
    assert (copy.read_bytes(), has_more) == (plain.read_bytes(), False)
    reduced, has_more = written(plain, (32, 64), 16)
    assert (load(reduced).shape, has_more) == ((8, 16, 3), True)

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned, _ = written(save(tmp_path / "turned.jpg", pixels, exif=exif), (64, 32))
    assert np.allclose(load(turned), np.rot90(pixels, -1), atol=3)
    assert len({copy, reduced, turned}) == 3

    (tmp_path / "damaged.png").write_bytes(b"damaged")
    assert written(tmp_path / "damaged.png", (32, 64))[0] is None
