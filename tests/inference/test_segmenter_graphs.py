"""`segmenter-v4` is a tiny transformer in int8, trained on the simulated discs of `tasks`."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from studies import load, save, snapshot
from tasks import scene

import histoquorum as hq

torch = pytest.importorskip("torch")

from histoquorum.inference import runtime  # noqa: E402
from histoquorum.inference.quantising import measure_ranges, quantise  # noqa: E402
from histoquorum.inference.tracing import to_onnx  # noqa: E402
from histoquorum.networks.building import NormalisedNetwork, build_network  # noqa: E402
from histoquorum.networks.experts_head import ExpertsHead  # noqa: E402
from histoquorum.networks.learning.sampling import Crops  # noqa: E402
from histoquorum.networks.recipe import Architecture, TrainingRecipe  # noqa: E402
from histoquorum.segmentation.engines import open_engine  # noqa: E402
from histoquorum.segmentation.graphs import writing  # noqa: E402
from histoquorum.segmentation.graphs.precision import TrialCrops  # noqa: E402
from histoquorum.segmentation.graphs.trial_crops import trial_crops  # noqa: E402
from histoquorum.segmentation.model_folder import read_card  # noqa: E402

STORED = Path(__file__).with_name("segmenter-v4")
EARLIER = Path(__file__).parents[1] / "segmentation"
IMAGE, LABELS = scene(50, 200)
VALUES = np.uint8([0, 3, 4])
AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "OV_CPU_MAX_ISA": "AVX2"}
on_x86 = pytest.mark.skipif(not runtime.has_fast_int8(), reason="int8 is for x86")

LIGHT_AND_SILENT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "onnx"]))
def refuse(event, arguments):
    name = arguments[0] if event == "import" else ""
    if event in ("socket.connect", "socket.getaddrinfo", "os.fork") or "telemetry" in name:
        raise SystemExit(f"{event} {name}")
sys.addaudithook(refuse)
from histoquorum.cli.main import main
main()
"""


def python(script, *arguments, **variables):
    """Without CI, a variable that would silence OpenVINO by itself."""
    environment = {k: v for k, v in os.environ.items() if k != "CI"} | variables
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_stored_model_predicts_without_torch_or_telemetry_and_alike_without_avx512(tmp_path):
    picture, out = save(tmp_path / "a.png", IMAGE), tmp_path / "out"
    arguments = "predict", STORED, picture, "--out", out
    run = python(LIGHT_AND_SILENT, *arguments, **AVX2_ONLY)
    assert run.returncode == 0, run.stderr
    hardware = json.loads((out / "run.json").read_text())["settings"]["hardware"]
    assert hardware == f"cpu in {'int8 and ' * runtime.has_fast_int8()}float32, by OpenVINO"
    mask = load(out / "masks/a.png")
    assert np.mean(mask == VALUES[LABELS]) > 0.9
    for float32 in (False, True):
        here = hq.load_segmenter(STORED, device="cpu", float32=float32).predict(IMAGE)
        assert np.mean(mask == here.labels) > 0.995


def test_an_open_segmenter_can_go_to_another_process():
    opened = hq.load_segmenter(STORED, device="cpu")
    sent = pickle.loads(pickle.dumps(opened))
    assert np.array_equal(sent.predict(IMAGE).labels, opened.predict(IMAGE).labels)


def test_without_torch_an_earlier_model_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(hq.InputError, match=r"histoquorum upgrade.*\[deep\]"):
        hq.load_segmenter(EARLIER / "segmenter-v1")


@on_x86
def test_the_largest_products_do_not_saturate_without_vnni(tmp_path):
    layer = torch.nn.Conv2d(64, 64, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    (tmp_path / "graph").write_bytes(to_onnx(layer, torch.zeros(1, 64, 4, 4)))
    script = """
import sys, numpy
from histoquorum.inference.quantising import measure_ranges, quantise
from histoquorum.inference.runtime import CpuNetwork, core, cpu_settings
model, ones = core().read_model(open(sys.argv[1], "rb").read()), numpy.ones((1, 64, 4, 4), "f4")
quantise(model, measure_ranges(model, [ones]))
network = CpuNetwork.compile(model, cpu_settings(bfloat16=True))
steps = [node.get_rt_info() for node in network.compiled.get_runtime_model().get_ops()]
print(network(ones).mean(), *(each["primitiveType"].astype(str) for each in steps))
"""
    run = python(script, tmp_path / "graph", **AVX2_ONLY)
    assert re.search(r"avx2\w*_I8", run.stdout), run.stdout + run.stderr
    assert float(run.stdout.split()[0]) == pytest.approx(64, rel=1e-4)


@pytest.mark.parametrize("gated", [False, True])
def test_linear_layers_as_convolutions_give_the_same_sums(gated):
    from timm.layers import Mlp, SwiGLUPacked

    torch.manual_seed(0)
    block = torch.nn.Sequential((SwiGLUPacked if gated else Mlp)(48, 128), Mlp(48, 96))
    graph = to_onnx(block, torch.zeros(1, 5, 48), {0: "batch", 1: "tokens"})
    tokens = torch.randn(2, 37, 48)
    expected, model = block(tokens).detach().numpy(), runtime.core().read_model(graph)
    quantise(model, measure_ranges(model, [tokens.numpy()]), convolutions=True)
    kinds = [node.get_type_name() for node in model.get_ops()]
    # Values are transposed only at the two ends, and around a gate.
    assert (kinds.count("Convolution"), kinds.count("Transpose")) == (4, 4 if gated else 2)
    found = runtime.CpuNetwork.compile(model, runtime.cpu_settings(bfloat16=False))(tokens.numpy())
    assert np.abs(found - expected).max() < 0.1 * expected.std()


@pytest.mark.parametrize("linear", [False, True])
def test_rounded_weights_shift_no_output_on_average(linear):
    layer = (
        torch.nn.Linear(64, 64, bias=False) if linear else torch.nn.Conv2d(64, 64, 1, bias=False)
    )
    # In steps of 1/63 of the largest, 0.007 rounds to nothing: 63 × 0.007 = 0.441 would be lost.
    torch.nn.init.constant_(layer.weight, 0.007)
    layer.weight.data[:, 0] = 1
    ones = torch.ones((1, 4, 64) if linear else (1, 64, 4, 4))
    model = runtime.core().read_model(to_onnx(layer, ones))
    quantise(model, measure_ranges(model, [ones.numpy()]))
    found = runtime.CpuNetwork.compile(model, runtime.cpu_settings(bfloat16=False))(ones.numpy())
    assert found == pytest.approx(1.441, abs=0.01)


def test_on_arm_it_predicts_in_floating_point(monkeypatch):
    monkeypatch.setattr(runtime.platform, "machine", lambda: "arm64")
    monkeypatch.setattr(runtime, "has_native_bfloat16", lambda: False)
    assert str(open_engine(STORED, "cpu", float32=False)) == "cpu in float32, by OpenVINO"


@pytest.mark.parametrize("network", ["vit", "unet", "pspnet", "deeplabv3plus"])
def test_a_graph_answers_as_torch_does_and_holds_no_weights(tmp_path, network):
    torch.manual_seed(0)
    shape = Architecture(network, "test_vit" if network == "vit" else "test_resnet", 3)
    model = build_network(shape, "random")
    for each in model.parameters():
        each.data += 0.02 * torch.randn_like(each)
    assert not writing.write_model(
        tmp_path, replace(read_card(STORED), architecture=shape), model, None
    )
    tiles = np.stack([IMAGE[:96, :160], IMAGE[96:192, :160], IMAGE[50:146, 40:]])
    expected = model(torch.from_numpy(tiles)).detach().numpy()
    found = open_engine(tmp_path, "cpu", float32=False).logits(tiles)
    assert np.abs(found - expected).max() < 1e-3 * expected.std()
    largest = max(model.parameters(), key=torch.numel).detach().contiguous().numpy()
    assert largest.tobytes() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("classes", [[1], [0, 3], [0, 1, 3]])
def test_the_experts_as_tensors_answer_as_the_estimator(classes):
    rng = np.random.default_rng(0)
    rows, new = (rng.normal(size=(count, 4)).astype(np.float32) for count in (400, 50))
    labels = np.array(classes)[rows[:, : len(classes)].argmax(axis=1)]
    experts = hq.GPExpertsClassifier(2, max_inducing=60, noise=1).fit(rows, labels)
    expected = np.zeros((50, 4))
    expected[:, classes] = experts.predict_proba(new)
    experts.ensemble_ = experts.ensemble_.for_prediction()
    assert np.allclose(ExpertsHead(experts, 4)(torch.from_numpy(new)), expected, atol=1e-4)


class FrozenBranch(torch.nn.Conv2d):
    def forward(self, pixels):
        return super().forward(pixels) * (1 if pixels.shape[2] < 100 else -1)


def test_a_network_that_cannot_be_traced_is_kept_without_a_graph(tmp_path):
    model = NormalisedNetwork(FrozenBranch(3, 3, 1), [0.5] * 3, [0.5] * 3)
    (note,) = writing.write_model(tmp_path, read_card(STORED), model, None)
    assert "will need torch" in note
    assert read_card(tmp_path).graph is None and not (tmp_path / "model.onnx").exists()


def by_redness(rare_from):
    """Class 0 has no red, class 1 has more than 64, and class 2 more than `rare_from`."""
    first, second = torch.nn.Conv2d(3, 1024, 1), torch.nn.Conv2d(1024, 3, 1)
    for each in (*first.parameters(), *second.parameters()):
        each.data.zero_()
    first.weight.data[:2, 0, 0, 0] = torch.tensor([1, 20])  # the second takes most of the range
    second.weight.data[1:, 0, 0, 0] = torch.tensor([1, 2])
    second.bias.data[1:] = torch.tensor([-64, -64 - rare_from])
    layers = torch.nn.Sequential(first, torch.nn.ReLU(), second)
    return NormalisedNetwork(layers, [0] * 3, [1 / 255] * 3)


@on_x86
@pytest.mark.parametrize(
    ("rare", "rare_from", "int8", "said"),
    [
        (255, 192, True, "in a mix of int8"),
        (129, 124, False, "4 lost"),
        (0, 192, False, "the crops lack"),
    ],
)
def test_int8_is_used_only_if_even_a_rare_class_is_known_to_bear_it(
    tmp_path, monkeypatch, rare, rare_from, int8, said
):
    monkeypatch.setattr(writing, "_FEWEST_WEIGHTS", 0)
    crop, labels = np.zeros((128, 128, 3), np.uint8), np.zeros((128, 128), np.uint8)
    crop[64:], labels[64:] = 119, 1
    crop[:11, :11], labels[:11, :11] = rare, 2 * bool(rare)
    trial = TrialCrops([np.full_like(crop, 255)], [crop], np.ones(3, bool), [labels])
    (note,) = writing.write_model(tmp_path, read_card(STORED), by_redness(rare_from), lambda: trial)
    assert said in note
    assert (tmp_path / "int8.safetensors").exists() == int8
    found = open_engine(tmp_path, "cpu", float32=False).logits(crop[None])
    assert np.array_equal(found[0].argmax(axis=0), labels)


@on_x86
def test_a_first_layer_that_cannot_bear_int8_is_spared(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_FEWEST_WEIGHTS", 0)
    model, later = by_redness(124), [torch.nn.Conv2d(64, 64, 1) for _ in range(3)]
    first, last = torch.nn.Conv2d(3, 64, 1), torch.nn.Conv2d(64, 3, 1)
    for gain, layer in enumerate((first, *later, last), start=1):  # each hands on the three classes
        torch.nn.init.dirac_(layer.weight).data *= gain
        torch.nn.init.zeros_(layer.bias)
    model.network.extend([torch.nn.Softmax(dim=1), first, *later, last])
    labels = np.arange(3, dtype=np.uint8).repeat(32)[None].repeat(96, axis=0)
    crop = np.uint8([0, 119, 129])[labels][..., None].repeat(3, axis=2)
    trial = TrialCrops([np.full_like(crop, 255), crop], [crop], np.ones(3, bool), [labels])
    (note,) = writing.write_model(tmp_path, read_card(STORED), model, lambda: trial)
    assert "with no int8 in the first layers: on" in note
    engine = open_engine(tmp_path, "cpu", float32=False)
    assert "int8" in str(engine)
    assert np.array_equal(engine.logits(crop[None])[0].argmax(axis=0), labels)


def test_int8_leaves_the_experts_variances_alone():
    rows = np.random.default_rng(0).normal(size=(400, 40)).astype(np.float32)
    experts = hq.GPExpertsClassifier(2, max_inducing=60, noise=1).fit(rows, rows[:, 0] > 0)
    experts.ensemble_, experts.classes_ = experts.ensemble_.for_prediction(), np.arange(2)
    graph = to_onnx(ExpertsHead(experts, 2), torch.zeros(1, 5, 40), {0: "batch", 1: "rows"})
    ranges = measure_ranges(runtime.core().read_model(graph), [rows[None]])
    assert {each.shape[1] for each in ranges.values()} == {40}  # and not the 60 inducing points


def test_the_trial_finds_a_class_that_only_one_training_image_has():
    plain, recipe = (IMAGE, np.minimum(LABELS, 1)), TrainingRecipe()
    training = Crops([plain] * 39 + [(IMAGE, LABELS)], np.arange(40), recipe, 0)
    trial = trial_crops(training, Crops([plain], np.arange(1), recipe, 0), np.ones(3, bool))
    assert [(labels == 2).any() for labels in trial.labels] == [False] * 20 + [True] * 4


@pytest.mark.parametrize("name", ["model.onnx", "int8.safetensors", "model.safetensors"])
def test_a_damaged_file_is_named(tmp_path, name):
    file = shutil.copytree(STORED, tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(hq.InputError, match=f"{name} is missing, damaged"):
        hq.load_segmenter(tmp_path / "model")


def test_a_compiled_network_is_reused_unless_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOQUORUM_CACHE", str(tmp_path))
    compiled, compile_ = [], runtime.CpuNetwork.compile
    monkeypatch.setattr(
        runtime.CpuNetwork, "compile", lambda *a: compiled.append(1) or compile_(*a)
    )

    def answer():
        return open_engine(STORED, "cpu", float32=False).logits(IMAGE[None])

    expected = answer()
    assert np.array_equal(answer(), expected) and len(compiled) == 1
    (blob,) = tmp_path.glob("networks/*")
    content = bytearray(blob.read_bytes())
    content[len(content) // 4] ^= 1
    blob.write_bytes(content)
    assert np.array_equal(answer(), expected) and len(compiled) == 2


def test_a_transformer_sees_as_much_at_once_as_in_version_0_2(tmp_path):
    pictures = save(tmp_path / "in/a.png", IMAGE).parent
    out = hq.upgrade(EARLIER / "segmenter-v2-vit", pictures, tmp_path / "new").out
    assert hq.load_segmenter(out).tiling.along(320).starts == [0]


def test_an_upgraded_copy_has_the_same_weights_and_answers(tmp_path):
    earlier, pictures = EARLIER / "segmenter-v2", save(tmp_path / "in/a.png", IMAGE).parent
    before = snapshot(earlier)
    out = hq.upgrade(earlier, pictures, tmp_path / "new", image_mpp=1).out
    assert snapshot(earlier) == before
    old, new = (
        hq.load_segmenter(each, device="cpu", float32=True, tile=512, overlap=0.25)
        for each in (earlier, out)
    )
    assert "OpenVINO" in str(new.network.engine) and new.brightness == old.brightness
    expected, found = (each.predict(IMAGE, mpp=1).probabilities for each in (old, new))
    assert np.allclose(found, expected, atol=1e-3)
