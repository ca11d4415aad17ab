import base64
import json
import zlib

import numpy as np
from PIL import ExifTags, Image
from studies import load, noisy_masks, save

from histoquorum.consensus.runs import Runs
from histoquorum.consensus.table import tabulate
from histoquorum.report.case_files import write_maps, write_tissue


def written_maps(path, runs, layers):
    write_maps(path, runs, layers, {})
    content = json.loads(path.read_text().partition("=")[2].rstrip(";\n"))
    data = np.frombuffer(zlib.decompress(base64.b64decode(content["packed"])), np.uint8)
    numbers, tables = np.split(data, [8 * content["runCount"]])
    lengths, rows = (256 ** np.arange(4) @ numbers.reshape(4, -1)).reshape(2, -1)
    cells = np.repeat(rows, lengths).reshape(content["grid"])
    return tables.reshape(len(layers), -1)[:, cells]


def test_maps_are_stored_exactly(tmp_path):
    masks = noisy_masks(0, raters=9, shape=(150, 131), block=1)
    table, runs = tabulate(masks)
    assert np.array_equal(written_maps(tmp_path / "0.js", runs, table.codes), masks)


def test_a_slide_is_sampled_without_painting_it(tmp_path):
    shape = 100_000, 25_000
    edges = np.array([0, 75_000 * shape[1], shape[0] * shape[1]])
    runs = Runs(shape, edges, np.array([2, 0], np.int32))
    (shown,) = written_maps(tmp_path / "0.js", runs, [np.array([7, 8, 9], np.uint8)])
    assert shown.shape == (4096, 1024)
    assert (shown[:3072] == 9).all()
    assert (shown[3072:] == 7).all()


def test_tissue_is_copied_only_if_a_browser_shows_it_as_we_read_it(tmp_path):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:, :32] = 255
    plain, target = save(tmp_path / "plain.jpg", pixels), tmp_path / "0.jpg"
    write_tissue(target, plain, (32, 64), None)
    assert target.read_bytes() == plain.read_bytes()
    write_tissue(target, plain, (32, 64), 16)
    assert load(target).shape == (8, 16, 3)

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_tissue(target, save(tmp_path / "turned.jpg", pixels, exif=exif), (64, 32), None)
    assert np.allclose(load(target), np.rot90(pixels, -1), atol=3)

    (tmp_path / "damaged.png").write_bytes(b"damaged")
    write_tissue(tmp_path / "1.jpg", tmp_path / "damaged.png", (32, 64), None)
    assert not (tmp_path / "1.jpg").exists()
