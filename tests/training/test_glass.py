"""The glass filter, and what `train` says about its run."""

import numpy as np
import pytest
from studies import disc, save
from tasks import TINY, write_task

import histoquorum as hq
from histoquorum.segmentation.training.glass import find_glass

GLASS, TISSUE = (243, 243, 243), (170, 90, 160)


def picture(*layers, field=GLASS, size=256):
    image = np.full((size, size, 3), field, float)
    for where, colour in layers:
        image[where > 0] = colour
    return (image + np.random.default_rng(0).normal(0, 2, image.shape)).clip(0, 255).astype("u1")


def test_glass_inside_a_loose_outline_is_found_and_a_lumen_stays():
    tissue, drawn, lumen = disc(radius=100), disc(radius=118), disc(radius=20)
    found = find_glass(picture((tissue, TISSUE), (lumen, GLASS)), drawn, 0)
    assert found[(drawn > 0) & (disc(radius=108) == 0)].all()
    assert not found[(tissue > 0) | (drawn == 0)].any()


@pytest.mark.parametrize("centre", [(128, 128), (128, 200)], ids=["enclosed", "at the edge"])
def test_drawn_fat_stays_fat_though_it_looks_like_glass(centre):
    labels = disc(2, 40, centre, on=disc(1, 80))
    assert not find_glass(picture((labels == 1, TISSUE)), labels, 0).any()


def test_pale_tissue_at_the_edge_of_a_region_is_not_glass():
    image = picture((disc(radius=90), (238, 222, 232)), (disc(radius=80), TISSUE))
    assert not find_glass(image, disc(radius=90), 0).any()


@pytest.mark.parametrize(
    ("field", "inside"),
    [(10, 250), ((215, 150, 190), (110, 60, 130)), (255, 240), (128, 60)],
    ids=["fluorescence", "all tissue", "a faint object on white", "phase contrast"],
)
def test_the_filter_leaves_objects_alone(field, inside):
    drawn = disc(radius=70)
    assert not find_glass(picture((drawn, inside), field=field), drawn, 0).any()


def test_train_reports_what_became_glass_and_leaves_validation_labels(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from histoquorum.segmentation.training import train

    labels = np.zeros((128, 128), np.uint8)
    labels[:, :64], labels[40:88, 96:120] = 1, 2
    for index, part in enumerate(["train", "val"]):
        image = picture((np.indices((128, 128))[1] < 48, np.add(TISSUE, 20 * index)), size=128)
        save(tmp_path / "study/images" / part / f"{index}.png", image)
        save(tmp_path / "study/masks" / part / f"{index}.png", labels)
    cached, fit = [], train.fit

    def spy(job, *arguments, **options):
        cached.extend(np.array(crops.examples[0][1]) for crops in (job.training, job.validation))
        return fit(job, *arguments, **options)

    monkeypatch.setattr(train, "fit", spy)
    result = hq.train(tmp_path / "study", tmp_path / "model", background="0", epochs=1, **TINY)
    assert np.array_equal(cached[1], labels)
    assert np.array_equal(cached[0] == 2, labels == 2)
    # 16 columns of the 64 are glass, of which the blur spares the 5 to 8 beside the tissue.
    share = (cached[0][:, :64] == 0).mean()
    assert 8 / 64 <= share <= 11 / 64
    assert list(result.metrics["relabelled_as_glass"].values()) == [pytest.approx(share)]
    assert f"glass became background: {share:.2%} of " in repr(result)


def test_a_run_that_learned_nothing_says_so_first(tmp_path):
    pytest.importorskip("torch")
    study = write_task(tmp_path / "study", 4, raters=["anna"])
    short = hq.train(study, tmp_path / "short", epochs=4, **TINY)
    assert short.metrics["step"] == 4
    assert short.summary[0].startswith("The model learned")
    assert "nothing" in short.summary[0]
    fair = hq.train(study, tmp_path / "fair", epochs=25, learning_rate=0.01, **TINY)
    assert fair.metrics["learned"] and fair.summary[0].startswith("Classes")
    for seed, path in enumerate(sorted(study.glob("masks/*/*.png"))):
        save(path, np.random.default_rng(seed).integers(2, size=(96, 96), dtype=np.uint8))
    noise = hq.train(study, tmp_path / "noise", epochs=25, **TINY)
    assert not noise.metrics["learned"]
    assert noise.summary[0].startswith("The model learned nothing from its 25 steps")
    for used in (
        hq.predict(noise.out, study, tmp_path / "p"),
        hq.export(noise.out, tmp_path / "e"),
    ):
        assert noise.summary[0] in used.summary[:2]
    assert 'class="warning">The model learned nothing' in (tmp_path / "p/report.html").read_text()
