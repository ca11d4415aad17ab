"""Compiled steps of the search for contours, and our readers of headers, against libraries."""

import io
import random

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from histoquorum.consensus.contours.cuts import source_side
from histoquorum.consensus.contours.strokes import THICK, cell_size, grid_shape, thin_parts
from histoquorum.consensus.contours.thinness import unpacked
from histoquorum.consensus.contours.tracing import trace_parts
from histoquorum.consensus.run_masks import joint_edges
from histoquorum.consensus.table import VoteTable, tabulate
from histoquorum.io.images.plain_headers import plain_header
from histoquorum.study.stored_votes import Stem, count_runs, load_runs, load_table, save


def blobs(rng, shape, classes, grain):
    """Regions with holes, slivers and single pixels."""
    coarse = rng.random((classes, -(-shape[0] // grain) + 1, -(-shape[1] // grain) + 1))
    labels = np.argmax([cv2.resize(each, shape[::-1]) for each in coarse], axis=0)
    return np.where(rng.random(shape) < 0.0005, 0, labels).astype(np.uint8)


@pytest.mark.parametrize(
    "shape", [(1, 70), (90, 1), (64, 64), (130, 128), (224, 200), (700, 769), (1500, 1410)]
)
def test_thin_parts_are_what_opening_removes(shape):
    mask = blobs(np.random.default_rng(0), shape, 3, max(shape) // 5)
    table, runs = tabulate([mask, mask[::-1].copy()])
    cell, (height, width) = cell_size(shape), grid_shape(shape)
    for label, bits in zip([1, 2], thin_parts(runs, table.codes[0], [1, 2]), strict=True):
        padded = np.pad(mask == label, [(0, -side % cell) for side in shape])
        drawn = padded.reshape(height, cell, width, cell).sum(axis=(1, 3)) > cell // 3
        square, edge = np.ones((THICK, THICK)), {"borderType": 0, "borderValue": 0}
        expected = cv2.morphologyEx(drawn.view(np.uint8), cv2.MORPH_TOPHAT, square, **edge)
        assert np.array_equal(unpacked(bits, width), expected)


@pytest.mark.parametrize("seed", range(40))
def test_borders_are_opencvs(seed):
    rng = np.random.default_rng(seed)
    shape = int(rng.integers(1, 90)), int(rng.choice([1, 37, 64, 128, 150]))
    drawn = blobs(rng, shape, 2, seed % 8 + 1)
    padded = np.pad(drawn, [(0, 0), (0, -shape[1] % 64)])
    bits = np.packbits(padded, axis=1, bitorder="little").view(np.uint64)
    borders, family = cv2.findContours(drawn, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    expected = []
    for index in (i for i in range(len(borders)) if family[0, i, 3] < 0):
        own = [b for i, b in enumerate(borders) if index in (i, family[0, i, 3]) and len(b) >= 6]
        area = abs(sum(cv2.contourArea(border, oriented=True) for border in own))
        expected.append((borders[index][:, 0].tolist(), sum(map(len, own)), area))
    edges = float(np.count_nonzero(np.diff(drawn)))
    points, parts = trace_parts(bits, shape[1], 6, edges)
    found = [(points[a:b].tolist(), steps, abs(area) / 2) for a, b, steps, area in parts[::-1]]
    assert found == expected
    assert not len(trace_parts(bits, shape[1], 6, edges - 1)[1])


@pytest.mark.parametrize("seed", range(30))
def test_the_cut_is_scipys(seed):
    rng, count = np.random.default_rng(seed), 3 + 2 * seed
    starts, ends = rng.integers(count + 2, size=(2, 4 * count))
    starts[: count // 3], ends[-count // 3 :] = count, count + 1
    capacities = rng.integers(9, size=len(starts)) * (starts != ends)
    places = np.array([starts, ends], np.int32)
    graph = csr_array((capacities.astype(np.int32), places), (count + 2,) * 2)
    spare = graph - maximum_flow(graph, count, count + 1).flow > 0
    expected = breadth_first_order(spare, count, return_predecessors=False)[1:]
    assert sorted(source_side(starts, ends, capacities, count)) == sorted(expected)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_joint_edges_of_any_lengths_and_with_empty_runs(count):
    rng = np.random.default_rng(count)
    edges = [np.sort(rng.integers(60, size=5 + 9 * i)).repeat(2) for i in range(count)]
    assert np.array_equal(joint_edges(edges), np.unique(np.concatenate(edges)))


def saved(mode, kind, **options):
    pixels = np.random.default_rng(0).integers(256, size=(9, 14, 3), dtype=np.uint8)
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(saved(mode, "PNG", dpi=(72, 72)) for mode in ("L", "P", "RGB", "RGBA")),
        saved("L", "JPEG"),
        saved("RGB", "JPEG", progressive=True),
    ],
    ids=range(6),
)
def test_a_plain_header_is_what_pillow_reads_even_if_damaged(content):
    assert plain_header(content)
    rng = random.Random(0)
    for _ in range(500):
        at = rng.randrange(min(len(content), 300))
        changed = content[:at] + rng.choice([b"", rng.randbytes(1) + content[at + 1 :]])
        if header := plain_header(changed):
            image = type(Image.open(io.BytesIO(content)))(io.BytesIO(changed))
            assert header[:3] == (image.format, image.mode, image.size[::-1])
            assert header.palette == (image.palette.palette if image.palette else b"")


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_file_with_an_orientation_is_left_to_pillow(kind):
    tags = Image.Exif()
    tags[274] = 6
    assert plain_header(saved("RGB", kind, exif=tags)) is None


def test_tables_small_and_large_are_stored_side_by_side(tmp_path):
    rng, stored = np.random.default_rng(0), []
    for name, values in enumerate([2, 200, 3, 100]):
        masks = rng.integers(values, size=(3, 40, 50), dtype=np.uint8)
        raw, runs = tabulate(list(masks))
        table = VoteTable(raw.codes, raw.counts, values, np.array([0, 2, 5]))
        first = save(Stem.within(tmp_path, name), table, runs)
        stored.append((masks, first, save(first, table.among([2]))))
    assert len(list(tmp_path.iterdir())) == 1
    for masks, first, second in stored:
        runs = load_runs(second)
        assert count_runs(first) == len(runs.rows)
        assert np.array_equal([runs.paint(each) for each in load_table(first).votes], masks)
        assert load_table(second).raters.tolist() == [2]
        assert np.array_equal(runs.paint(load_table(second).votes[0]), masks[1])
