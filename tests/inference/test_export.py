import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tasks import scene

import histoquorum as hq

pytest.importorskip("torch")

from histoquorum.inference.runtime import CpuNetwork

EXPERTS = Path(__file__).parents[1] / "segmentation" / "segmenter-v2"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return hq.export(EXPERTS, tmp_path_factory.mktemp("export") / "out").out


def test_the_file_alone_gives_the_models_answers_classes_and_scale(exported):
    import onnx

    image, graph = scene(50)[0][:64], (exported / "model.onnx").read_bytes()
    onnx.checker.check_model(graph)
    about = {
        each.key: json.loads(each.value) for each in onnx.load_from_string(graph).metadata_props
    }
    assert about == json.loads((exported / "description.json").read_text())
    assert about["scale"]["microns_per_pixel"] == 1
    model = hq.load_segmenter(EXPERTS, device="cpu", float32=True, tile=96)
    expected = model.predict(image, mpp=1)
    (found,) = CpuNetwork.of(graph)(image.transpose(2, 0, 1)[None].astype(np.float32))
    assert np.allclose(found, expected.probabilities, atol=1e-3)
    values = np.array([each["value"] for each in about["classes"]])
    assert np.mean(values[found.argmax(axis=0)] == expected.labels) > 0.999


def test_no_name_from_the_study_is_exported(exported):
    name = json.loads((EXPERTS / "model.json").read_text())["images"][0]["name"]
    texts = [path for path in exported.iterdir() if path.suffix in (".json", ".yaml", ".md")]
    assert len(texts) == 4 and not any(name in path.read_text() for path in texts)


def test_bioimageios_own_test_passes(exported, monkeypatch, tmp_path):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # it runs the graph with ONNX Runtime
    monkeypatch.setenv("BIOIMAGEIO_CACHE_PATH", str(tmp_path))
    summary = pytest.importorskip("bioimageio.core").test_model(exported / "rdf.yaml")
    assert summary.status == "passed", summary.format()
    assert any("Reproduce test outputs" in each.name for each in summary.details)


def test_a_models_warning_goes_with_its_export(tmp_path):
    card = shutil.copytree(EXPERTS.with_name("segmenter-v1"), tmp_path / "model") / "model.json"
    stored = json.loads(card.read_text())
    stored["training"]["warning"] = "It learned nothing."
    card.write_text(json.dumps(stored))
    out = hq.export(card.parent, tmp_path / "out").out
    assert json.loads((out / "description.json").read_text())["warnings"] == ["It learned nothing."]
    assert "It learned nothing." in (out / "README.md").read_text()
