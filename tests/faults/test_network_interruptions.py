"""The commands of networks. Some resume, so what a stopped run left must never spoil the next."""

import json
import random
import shutil
from pathlib import Path

import pytest
from studies import snapshot
from tasks import TINY, write_task

import histoquorum as hq

pytest.importorskip("torch")

from histoquorum.segmentation import compare
from histoquorum.segmentation.prediction import predict
from histoquorum.segmentation.training import fitting

QUICK = TINY | {"model": "pspnet", "epochs": 1, "workers": 1}
MODEL = Path(__file__).parents[1] / "segmentation/segmenter-v1"
LATER = Path(__file__).parents[1] / "inference/segmenter-v4"
# Called with the study, the output folder and the version of the settings.
COMMANDS = {
    "train": lambda study, out, v: hq.train(study, out, seed=v, **QUICK),
    "predict": lambda study, out, v: hq.predict(MODEL, study, out, tile=32 << v, geojson=v == 0),
    "compare": lambda study, out, v: hq.compare(study, out, epochs=1 + v, workers=1, **TINY),
    "export": lambda study, out, v: hq.export([MODEL, LATER][v], out),
    "upgrade": lambda study, out, v: hq.upgrade([MODEL, LATER][v], study, out),
}
TIMED = ("run.json", "report.html", "metrics.json", "history.csv")


def results(folder):
    """Without the files that hold times."""
    files = snapshot(folder).items()
    return {n: data for n, data in files if n.name not in TIMED and "/." not in f"/{n}"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = write_task(tmp_path_factory.mktemp("study"), images=4, raters=["anna"])
    before = snapshot(folder)
    yield folder
    assert snapshot(folder) == before


@pytest.fixture(autouse=True)
def _every_step_is_saved(monkeypatch):
    monkeypatch.setattr(fitting, "_MIN_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(fitting, "_CHECKPOINT_SHARE", 100)
    monkeypatch.setattr(
        predict, "_at_once", lambda _: 1
    )  # or files would change as they are copied
    monkeypatch.setattr(compare, "CONTENDERS", compare.CONTENDERS[:2])


@pytest.mark.parametrize("name", COMMANDS)
def test_after_a_kill_at_any_point_a_rerun_ends_as_a_clean_run(
    name, study, tmp_path, before_each_change, request
):
    if name == "compare":  # its graphs are those of `train`
        request.getfixturevalue("without_graphs")
    command, out, copies, rng = COMMANDS[name], tmp_path / "out", [], random.Random(0)
    clean = results(command(study, tmp_path / "clean", 1).out)
    earlier = results(command(study, out, 0).out)

    def copy():
        if rng.random() < (0.3 if name in ("export", "upgrade") else 0.1):
            copies.append(shutil.copytree(out, tmp_path / str(len(copies))))

    with before_each_change(out, copy):
        command(study, out, 1)
    assert results(out) == clean != earlier
    for each in copies:  # of a comparison, each run has a record of its own
        if name != "compare" and json.loads((each / "run.json").read_bytes())["complete"]:
            assert results(each) in (earlier, clean)
    for version, each in enumerate(rng.sample(copies, 3)):  # also with the settings changed back
        shutil.rmtree(out)
        command(study, shutil.copytree(each, out), version % 2)
        assert results(out) == [earlier, clean][version % 2]
        assert not list(out.rglob(".*"))


@pytest.mark.parametrize(
    ("name", "room"),
    [("train", 500), ("train", 10**6), ("predict", 500), ("export", 10**4), ("upgrade", 10**4)],
)
def test_a_full_disk_keeps_the_earlier_result(name, room, study, tmp_path):
    resource = pytest.importorskip("resource")
    command, out = COMMANDS[name], tmp_path / "out"
    earlier = results(command(study, out, 0).out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large|written"):
            command(study, out, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert results(out) == earlier
    assert results(command(study, out, 1).out) == results(command(study, tmp_path / "clean", 1).out)


def test_a_checkpoint_that_is_cut_short_is_passed_over(study, tmp_path):
    def stop(stage, done, _):
        if stage == "Training" and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hq.train(study, tmp_path / "out", progress=stop, **QUICK)
    (checkpoint,) = (tmp_path / "out").rglob("checkpoint.pt")
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    again, clean = (hq.train(study, tmp_path / name, **QUICK).out for name in ("out", "clean"))
    assert results(again) == results(clean)


def test_a_resumed_transformer_keeps_its_first_blocks_frozen(study, tmp_path):
    import timm
    from safetensors.torch import save_file

    def stop(stage, done, _):
        if stage == "Training" and done:
            raise KeyboardInterrupt

    save_file(timm.create_model("test_vit").state_dict(), weights := tmp_path / "w.safetensors")
    options = QUICK | {"model": "vit", "backbone": "test_vit", "weights": weights, "epochs": 3}
    with pytest.raises(KeyboardInterrupt):
        hq.train(study, tmp_path / "out", progress=stop, **options)
    again, clean = (hq.train(study, tmp_path / name, **options) for name in ("out", "clean"))
    assert "resumed at step 1" in repr(again)
    assert results(again.out) == results(clean.out)
