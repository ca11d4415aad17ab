"""Seeded fuzzing: a damaged file is read or is refused with an InputError, and nothing else."""

import copy
import io
import json
import os
import random
import shutil
import sqlite3
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from openpyxl import Workbook
from slide_files import on_glass, write_slide
from studies import photo, save, snapshot

import histoquorum as hq
from histoquorum.reviewing.app import Site, make_app
from histoquorum.runs.output import output_folder
from histoquorum.study.legend.classes_table import load_classes
from histoquorum.study.split_table import read_split

ROUNDS = int(os.environ.get("HISTOQUORUM_FUZZ_ROUNDS", "100"))
PIECES = [
    *(bytes([byte]) for byte in b',;\t"\r\n\\/.\x00\xff'),
    *(b"..", b"C:\\", b"\xef\xbb\xbf", b"1e999", b"x" * 300),
]
VALUES = [None, True, -1, 0, 1.5, 10**30, 1e999, "", "x", "\x00", ".", [], {}, [[]], [0], {"a": 1}]
TABLE = (
    "image,rater,mask,label,patient,part\n"
    "images/x.jpg,a,masks/a/x.png,T,p1,train\n"
    "y,a,masks/b/y.png,N,p2,test\n"
)
CLASSES = "value,name,colour,role\n0,stroma,#ff0000,background\n1,tumour,blue,\n"


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data = rng.choice(
            [
                data[:at],
                data[:at] + rng.randbytes(1) + data[at + 1 :],
                data[:at] + rng.choice(PIECES) + data[at:],
                data[:at] + rng.choice(PIECES) + data[at + rng.randint(1, 20) :],
            ]
        )
    return data


def altered(content, rng):
    """JSON with one value replaced or removed, at any depth."""
    node = content = copy.deepcopy(content)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8):
            break
        node = node[key]
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(VALUES)
    return json.dumps(content).encode()


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def refusals(path, versions, read):
    """How many of the file's versions are refused. Some must be, or the fuzzing is idle."""
    count = 0
    for version in versions:
        path.write_bytes(version)
        try:
            read()
        except hq.InputError:
            count += 1
    return count


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    "read",
    [hq.read_study, hq.read_labels, load_classes, lambda path: read_split(path, "xy")],
    ids=["study", "labels", "classes", "split"],
)
def test_tables(inputs, tmp_path, suffix, read):
    path, rng = shutil.copytree(inputs / "study0", tmp_path / "s") / f"t{suffix}", random.Random(0)
    text = CLASSES if read is load_classes else TABLE
    if suffix == ".csv":
        path.write_text(text)
        versions = [damaged(text.encode(), rng) for _ in range(ROUNDS)]
    else:
        book = Workbook()
        for line in text.splitlines():
            book.active.append(line.split(","))
        book.save(path)
        parts = members_of(path.read_bytes())
        versions = [damaged(path.read_bytes(), rng) for _ in range(ROUNDS // 10)] + [
            zipped(parts | {name: damaged(parts[name], rng)})
            for name in rng.choices(sorted(parts), k=ROUNDS // 4)
        ]
    read(path)
    assert 0 < refusals(path, versions, lambda: read(path)) < len(versions)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_classifier_file(inputs, tmp_path):
    whole, rng = (inputs / "model.hqc").read_bytes(), random.Random(0)
    parts = members_of(whole)
    header = json.loads(parts["model.json"])

    def reshaped(name):
        array = np.load(io.BytesIO(parts[name]))
        forms = [array[:-1], array[None], array.astype("U3"), array * np.nan, array * 0, -array]
        np.save(buffer := io.BytesIO(), rng.choice(forms))
        return buffer.getvalue()

    arrays = sorted(set(parts) - {"model.json"})
    versions = [
        *(damaged(whole, rng) for _ in range(ROUNDS)),
        *(zipped(parts | {"model.json": altered(header, rng)}) for _ in range(ROUNDS // 2)),
        *(zipped(parts | {name: reshaped(name)}) for name in rng.choices(arrays, k=ROUNDS // 2)),
    ]

    def predict():
        picture = inputs / "tiles0/0/0.png"
        result = hq.classify_images(tmp_path / "m.hqc", picture, tmp_path / "out", workers=1)
        assert np.isfinite(result.explanation.probabilities).all()

    assert 0 < refusals(tmp_path / "m.hqc", versions, predict) < len(versions)


def test_a_tuned_classifiers_header(tmp_path):
    pytest.importorskip("openvino")
    parts = members_of((Path(__file__).parents[1] / "classify/simulated-v3.hqc").read_bytes())
    header, rng = json.loads(parts["model.json"]), random.Random(0)
    own = {key: header.pop(key) for key in ("encoder", "features", "fingerprints", "settings")}
    changed = (header | json.loads(altered(own, rng)) for _ in range(ROUNDS // 3))
    versions = [zipped(parts | {"model.json": json.dumps(each)}) for each in changed]

    def predict():
        hq.load_classifier(tmp_path / "m.hqc", device="cpu").predict(photo((32, 32)))

    assert 0 < refusals(tmp_path / "m.hqc", versions, predict) < len(versions)


def test_a_segmenters_graph_card(tmp_path):
    pytest.importorskip("torch")
    model = shutil.copytree(Path(__file__).parents[1] / "inference/segmenter-v4", tmp_path / "m")
    card, rng = json.loads((model / "model.json").read_bytes()), random.Random(0)
    own = {key: card.pop(key) for key in ("graph", "tile_fit")}
    versions = [
        json.dumps(card | json.loads(altered(own, rng))).encode() for _ in range(ROUNDS // 3)
    ]

    def predict():
        hq.load_segmenter(model, device="cpu").predict(photo((32, 32)))

    assert 0 < refusals(model / "model.json", versions, predict) < len(versions)


def test_the_index_that_review_reads(inputs, tmp_path):
    out, rng = hq.fuse(inputs / "study0", tmp_path / "out", workers=1).out, random.Random(0)
    whole = (index := out / "review-files/index.json").read_bytes()
    versions = [damaged(whole, rng) for _ in range(ROUNDS // 2)]
    versions += [altered(json.loads(whole), rng) for _ in range(ROUNDS)]

    def serve():
        client = make_app(Site(out, None, None), "token", "").test_client()
        for address in ("", "decisions"):
            assert client.get(f"/token/{address}").status_code < 500

    assert 0 < refusals(index, versions, serve) < len(versions)


def test_run_json(inputs, tmp_path):
    out, rng = hq.audit(inputs / "study0", tmp_path / "out").out, random.Random(0)
    (out / "mine").mkdir()
    (out / "mine/notes.txt").write_text("mine")
    record = json.loads((out / "run.json").read_bytes())
    record = {key: record[key] for key in ("format_version", "command", "complete", "outputs")}
    versions = [
        *(damaged(json.dumps(record).encode(), rng) for _ in range(ROUNDS)),
        *(altered(record, rng) for _ in range(ROUNDS)),
        json.dumps(
            record | {"outputs": ["mine", "", "run.json", "mine/../mine/notes.txt"]}
        ).encode(),
        b"[" * 100_000,
    ]

    def replace():
        with output_folder(out, command="audit", inputs=[]):
            pass

    assert 0 < refusals(out / "run.json", versions, replace) < len(versions)
    assert (out / "mine/notes.txt").read_text() == "mine"


def test_model_json(tmp_path):
    pytest.importorskip("torch")

    stored = Path(__file__).parents[1] / "segmentation/segmenter-v1"
    model, rng = shutil.copytree(stored, tmp_path / "model"), random.Random(0)
    whole = (model / "model.json").read_bytes()
    versions = [damaged(whole, rng) for _ in range(ROUNDS // 2)]
    card = json.loads(whole)
    card |= {"images": card["images"][:1], "training": {}}  # or few changes would hit the rest
    versions += [altered(card, rng) for _ in range(ROUNDS)]
    picture = save(tmp_path / "a.png", photo((32, 32)))

    def predict():
        hq.predict(model, picture, tmp_path / "out")

    assert 0 < refusals(model / "model.json", versions, predict) < len(versions)
    (model / "model.json").write_bytes(whole)
    shutil.rmtree(tmp_path / "out")
    weights = (model / "model.safetensors").read_bytes()
    assert refusals(model / "model.safetensors", [b"", weights[:-1]], predict) == 2


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("role", ["masks/a/x.tif", "images/x.tif"])
def test_slides_and_their_masks(tmp_path, role):
    study, rng = tmp_path / "study", random.Random(0)
    write_slide(study / "images/x.tif", on_glass((256, 256), {}), levels=2)
    write_slide(study / "masks/a/x.tif", np.zeros((256, 256), np.uint8), levels=2)
    whole = (study / role).read_bytes()
    # The tags are at the front, and a change of length would only ever shift them.
    places = (rng.randrange(300) for _ in range(ROUNDS // 2))
    versions = [whole[:at] + rng.randbytes(1) + whole[at + 1 :] for at in places]
    versions += [whole[: rng.randrange(len(whole))] for _ in range(ROUNDS // 10)]
    assert refusals(study / role, versions, lambda: hq.fuse(study, tmp_path / "out", workers=1))


def test_decisions(inputs, tmp_path):
    path, rng = tmp_path / "decisions.csv", random.Random(0)
    text = b"image,rater,decision\nx,a,pick\ny,b,exclude\n"
    versions = [damaged(text, rng) for _ in range(ROUNDS)]
    count = refusals(path, versions, lambda: hq.read_study(inputs / "study0", decisions=path))
    assert 0 < count < len(versions)


def test_a_damaged_feature_cache_never_changes_a_result(inputs, tmp_path):
    def predictions():
        hq.classify_images(inputs / "model.hqc", inputs / "tiles0", tmp_path / "out", workers=1)
        return (tmp_path / "out/predictions.csv").read_bytes()

    clean, rng = predictions(), random.Random(0)
    (cache,) = (tmp_path / "cache").iterdir()
    whole = cache.read_bytes()
    with closing(sqlite3.connect(cache)) as connection, connection:
        connection.execute("UPDATE features SET arrays = (SELECT arrays FROM features LIMIT 1)")
    assert predictions() == clean
    for _ in range(ROUNDS // 10):
        cache.write_bytes(damaged(whole, rng))
        with suppress(hq.InputError):
            assert predictions() == clean


@pytest.mark.parametrize("name", ["masks/a/x.png", "images/x.jpg"])
def test_a_truncated_mask_or_image_never_changes_the_masks(inputs, tmp_path, name):
    study = shutil.copytree(inputs / "study0", tmp_path / "study")
    whole = (study / name).read_bytes()
    clean = snapshot(hq.fuse(study, tmp_path / "out", workers=1).out / "masks")

    def fuse():
        assert snapshot(hq.fuse(study, tmp_path / "out", workers=1).out / "masks") == clean

    cuts = [0, 20, len(whole) // 2, len(whole) - 20, len(whole) - 1]
    assert refusals(study / name, [whole[:cut] for cut in cuts], fuse) >= 2
