"""Networks: 1, 3 and 30 cores of 450², all used for training; `vit` for one epoch.
One picture: 100², 500² and 1581². `compare`: 5, 8 and 80 of 128², with tiny networks."""

import json
import math
from functools import cache

import torch
from timing import SEED, fresh, row, run, seconds, shown

import histoquorum as hq
from histoquorum.networks.building import build_network
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.kinds import KINDS
from histoquorum.networks.recipe import Architecture
from histoquorum.simulation.study import simulate_cores

SIDE = 450
HARDWARE = Hardware.find("cpu")


def noise(count, side):
    return torch.randint(256, (count, side, side, 3), dtype=torch.uint8)


def per_call(work):
    work()
    return seconds(work)


@cache
def one_step():
    """Forward, backward and the optimiser, on a batch that is already in memory."""
    model = build_network(Architecture("vit", KINDS["vit"].recipe.backbone, 4))
    optimiser, batch = (
        torch.optim.AdamW(model.parameters(), fused=True),
        noise(KINDS["vit"].recipe.batch_size, KINDS["vit"].recipe.crop),
    )

    def step():
        with HARDWARE.autocast():
            model(batch).mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    return per_call(step)


@cache
def encoding(side):
    """The frozen encoder on one picture."""
    encoder, batch = (
        build_network(Architecture("experts", KINDS["experts"].recipe.backbone, 2), None).eval(),
        noise(2, side),
    )
    with torch.no_grad(), HARDWARE.autocast():
        return per_call(lambda: encoder(batch)) / 2


def with_a_model(folder, made, studies):
    segmenter = hq.load_segmenter(made, device="cpu")
    tissue = simulate_cores(1, 1600, SEED)[0].image()
    row(
        "`Segmenter.predict`",
        segmenter.predict,
        "the encoder, with no overlap",
        lambda rgb: encoding(224) * math.pow(len(rgb) / 224, 2),
        [tissue[:side, :side].copy() for side in (100, 500, 1581)],
    )
    row(
        "`upgrade`",
        lambda study: hq.upgrade(made, study, fresh(folder)),
        "the encoder on its 64 crops",
        lambda _: 64 * encoding(256),
        studies,
    )
    loading = seconds(lambda: hq.load_segmenter(made, device="cpu"))
    exporting = seconds(lambda: hq.export(made, fresh(folder)))
    typed = seconds(lambda: run("export", made, "--out", fresh(folder)))
    print(f"| `load_segmenter` | | | {shown(loading)} | | | |")
    print(f"| `export` | | | {shown(exporting)} | | | {shown(typed)} |")


def measure(folder):
    studies = [hq.simulate(fresh(folder), cores=n, size=SIDE, seed=SEED) for n in (1, 3, 30)]
    splits, trained = {}, {}
    for study in studies:
        names = [case.name for case in hq.read_study(study).cases]
        splits[study] = fresh(folder).with_suffix(".csv")
        splits[study].write_text("image,part\n" + "".join(f"{name},train\n" for name in names))

    for model, options, beside, floor in [
        ("vit", {"epochs": 1}, "its bare steps", lambda m: m["step"] * one_step()),
        (
            "experts",
            {},
            "its encoder alone",
            lambda m: m["crops"] * encoding(KINDS["experts"].recipe.crop),
        ),
    ]:
        options |= {"model": model, "device": "cpu"}

        def train(study, options=options):
            trained[study] = hq.train(study, fresh(folder), split=splits[study], **options)

        def typed(study, options=options):
            words = [f"--{name}={value}" for name, value in options.items()]
            return ["train", study, "--split", splits[study], "--out", fresh(folder), *words]

        row(
            f"`train --model {model}`",
            train,
            beside,
            lambda study, floor=floor: floor(trained[study].metrics),
            studies,
            typed,
        )
        made = trained[studies[1]].out
        row(
            f"`predict`, {model}",
            lambda study, made=made: hq.predict(made, study, fresh(folder), device="cpu"),
            "the encoder, with no overlap",
            lambda study: len(hq.read_study(study).cases) * encoding(224) * math.pow(SIDE / 224, 2),
            studies,
            lambda study, made=made: ["predict", made, study, "--out", fresh(folder)],
        )
        if model == "vit":
            with_a_model(folder, made, studies)

    tiny = {
        "backbone": "test_resnet",
        "weights": "random",
        "crop": 64,
        "epochs": 1,
        "group": "none",
    }
    studies = [hq.simulate(fresh(folder), cores=n, size=128, seed=SEED) for n in (5, 8, 80)]

    def compare(study):
        trained[study] = hq.compare(study, fresh(folder), device="cpu", **tiny)

    def training(study):
        records = trained[study].out.rglob("model/metrics.json")
        return sum(json.loads(path.read_bytes())["seconds"] for path in records)

    words = [f"--{name}={value}" for name, value in tiny.items()]
    row(
        "`compare`",
        compare,
        "its training loops",
        training,
        studies,
        lambda study: ["compare", study, "--out", fresh(folder), *words],
    )
