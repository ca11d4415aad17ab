"""The docs' commands and programs run as written, on small simulated data and tiny networks."""

import doctest
import inspect
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from slide_files import on_glass, write_slide
from studies import noisy_masks, photo, save
from tasks import TINY, scene
from typer.testing import CliRunner

import histoquorum as hq
from histoquorum.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PORT = "8786"


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text("utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [name for name in hq.__all__ if not re.search(rf"`{name}\b", reference)] == []


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Every input that the docs name."""
    pytest.importorskip("torch")
    import openpyxl

    root = tmp_path_factory.mktemp("docs")
    study = hq.simulate(root / "study", cores=10, size=96)
    for name in ("STUDY", "Gleason2019"):
        shutil.copytree(study, root / name, dirs_exist_ok=True)
    shutil.copytree(study / "Train Imgs", root / "Gleason2019/Test_imgs")
    case = hq.read_study(study).cases[0]
    (root / "decisions.csv").write_text(
        f"image,rater,decision\n{case.name},{min(case.mask_files)},pick"
    )

    grades = "case,Anna,Ben,Chen\n1,3+4,3+4,4+3\n2,benign,,3+3\n3,4+3,4+3,4+3\n4,3+3,3+3,3+3\n"
    (root / "grades.csv").write_text(grades)
    (root / "grade-roles.csv").write_text("rater,role\nAnna,reference\n")

    rows = [["image", "label", "donor"]]
    for i in range(20):
        for folder in ("tiles", "new-tiles"):
            save(root / f"{folder}/{folder}{i}.png", photo((32, 32), i) // (1 + i % 2))
        rows.append([f"tiles{i}.png", "ab"[i % 2], f"P{i // 4}"])
    (root / "labels.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(root / "labels.xlsx")

    for i in range(4):
        image, labels = scene(i, 256)
        for folder in ("slides/images", "new-slides"):
            write_slide(root / f"{folder}/s{i}.tif", on_glass((256, 256), {(0, 0): image}))
        save(root / f"drawn/anna/s{i}.png", labels)
    traced = hq.fuse(root / "drawn", root / "traced", geojson=True).out / "geojson"
    for rater in ("anna", "ben"):
        shutil.copytree(traced, root / "slides/masks" / rater)
    shutil.copytree(root / "slides", root / "project")
    shutil.copy(root / "traced/classes.csv", root)
    return root


@pytest.fixture
def workspace(examples, tmp_path, monkeypatch, without_graphs):
    from histoquorum.classification import validate as classify_validate
    from histoquorum.classification.tuning import tuner
    from histoquorum.networks import building as networks
    from histoquorum.networks import kinds
    from histoquorum.networks.patches import load_encoder
    from histoquorum.segmentation import compare
    from histoquorum.segmentation.training import fitting, fitting_experts, train

    def tiny(*preset_and_kind, **changes):
        made = kinds.make_recipe(*preset_and_kind, **changes)
        small = {"backbone": "test_vit" if made.network == "vit" else "resnet10t", "crop": 64}
        return replace(made, **small, minutes=None, epochs=1, side=made.side and 96)

    for module in (train, compare):
        monkeypatch.setattr(module, "make_recipe", tiny)
    monkeypatch.setattr(compare, "CONTENDERS", compare.CONTENDERS[:2])
    for module in (fitting, fitting_experts):
        monkeypatch.setattr(
            module, "build_network", lambda a, _: networks.build_network(a, "random")
        )
    monkeypatch.setattr(classify_validate, "BASELINES", ("m2",))  # M1 downloads its weights
    monkeypatch.setattr(tuner, "load_named", lambda *_: load_encoder("test_resnet", "random"))
    monkeypatch.setattr(tuner, "_train", lambda *_: 0)
    monkeypatch.setenv("HISTOQUORUM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "work"))
    background = []
    yield background
    for process in reversed(background):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_line(words, background):
    program, *arguments = words
    installed = Path(sys.executable).with_name(program)
    if program == "histoquorum":
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    elif program == "dask":
        assert arguments.pop() == "&"
        command = [installed, *arguments]
        background.append(subprocess.Popen(command, start_new_session=True))
    elif program == "torchrun":
        small = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
        local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        subprocess.run([installed, *local, *arguments, *small, "--epochs=1"], check=True)
    elif program == "python":  # benchmarks take minutes
        assert (ROOT / arguments[0]).exists()
    else:  # .ci/run itself calls these
        assert program in ("make", "pip")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"sh", "python"} & {language for language, _ in blocks(page)}],
    ids=name_of,
)
def test_what_a_page_shows_runs(page, workspace):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    X = np.random.default_rng(0).normal(size=(60, 4))
    names = {"masks": noisy_masks(0), "X": X, "X_new": X, "y": X[:, 0] > 0}
    names["patients"] = np.arange(60) // 10
    for language, text in blocks(page):
        text = text.replace(PORT, port).replace("+dinov2", "")
        text = re.sub(r"(simulate .*)--cores \d\d", r"\1--cores 16 --size 96", text)
        if text.startswith("#!"):  # for Slurm
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            for line in filter(None, text.replace("\\\n", "").splitlines()):
                run_line(shlex.split(line, comments=True), workspace)


@pytest.mark.parametrize("name", hq.__all__)
def test_a_public_name_documents_its_parameters(name):
    pytest.importorskip("torch")
    public = getattr(hq, name)
    text = inspect.getdoc(public)
    assert "\nExamples\n--------\n>>> " in text
    if inspect.isfunction(public) or public in (hq.Recipe, hq.GPExpertsClassifier):
        section = text.partition("\nParameters\n----------\n")[2].partition("\n\n")[0]
        named = ", ".join(re.findall(r"^(\w[\w, ]*?)(?: :.*)?$", section, re.MULTILINE))
        assert named.split(", ") == list(inspect.signature(public).parameters)


def test_the_docstrings_examples_run(workspace):
    runner = doctest.DocTestRunner()
    for name in sorted(hq.__all__, key=lambda name: name != "train"):  # others use its model
        for example in doctest.DocTestFinder().find(getattr(hq, name), globs={"hq": hq, "np": np}):
            runner.run(example)
    assert runner.failures == 0
    assert runner.tries > len(hq.__all__)
