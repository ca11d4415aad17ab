import json
import shutil

import numpy as np
import pytest
import tifffile
from studies import (
    disc,
    findings_of,
    fused_masks,
    load,
    noisy_masks,
    read_csv,
    snapshot,
    write_study,
)

import histoquorum as hq
from histoquorum.study import study as reading

RATERS = ["anna", "ben", "cleo", "dev"]
STUDY = [noisy_masks(seed, raters=4) for seed in range(5)]
STUDY[1][0] = STUDY[3][2] = STUDY[3][3] = None


def as_files(root, names=RATERS):
    masks = {
        f"case{i}": {r: m for r, m in zip(names, each, strict=True) if m is not None}
        for i, each in enumerate(STUDY)
    }
    return write_study(root, masks)


@pytest.fixture
def study(tmp_path):
    return as_files(tmp_path / "study")


@pytest.mark.parametrize("method", list(hq.Method))
def test_each_method_matches_its_array_function_under_any_rater_names(study, tmp_path, method):
    hq.fuse(study, tmp_path / "out", method=method, seed=3)
    masks = np.array(list(fused_masks(tmp_path / "out").values()))
    if method.selects:
        expected = hq.select_maps(STUDY, method=method, seed=3).labels
    elif method == "study-staple":
        expected = [result.labels for result in hq.study_staple(STUDY)]
    else:  # ties are settled over the study here, and over the image there
        function = {"staple": hq.staple, "simple": hq.simple}.get(method, hq.majority_vote)
        expected = [function(each, undecided=99).labels for each in STUDY]
    decided = np.array(expected) != 99
    assert np.array_equal(masks[decided], np.array(expected)[decided])

    renamed = as_files(tmp_path / "renamed", RATERS[::-1])
    hq.fuse(renamed, tmp_path / "again", method=method, seed=3)
    assert snapshot(tmp_path / "again/masks") == snapshot(tmp_path / "out/masks")


def test_results_do_not_depend_on_workers_threads_or_processes(tmp_path, monkeypatch):
    study = hq.simulate(tmp_path / "study", cores=8, size=200)

    def unpacked(path):
        """Now and then, ISA-L packs the same planes into other bytes."""
        with tifffile.TiffFile(path) as file:
            return file.shaped_metadata, file.asarray().tobytes()

    def results(name, workers):
        out = hq.fuse(study, tmp_path / name, workers=workers, posteriors=True).out
        return {
            path: unpacked(out / path) if path.suffix == ".tif" else data
            for path, data in snapshot(out).items()
            if path.stem != "run"
        }

    alone = results("one", 1)
    assert results("threads", 3) == alone
    monkeypatch.setattr(reading, "_PIXELS_FOR_PROCESSES", 0)
    assert results("processes", 2) == alone


def test_shares_posteriors_and_disagreement_are_written(study, tmp_path):
    out = tmp_path / "out"
    hq.fuse(study, out, method="soft", posteriors=True, disagreement=True)
    expected = hq.staple(STUDY[0])
    assert np.array_equal(tifffile.imread(out / "masks/case0.shares.tif"), expected.shares)
    assert np.array_equal(tifffile.imread(out / "posteriors/case0.tif"), expected.posteriors)
    assert np.array_equal(
        load(out / "disagreement/case0.png"), np.rint(255 * expected.disagreement)
    )
    assert len(hq.read_study(out).cases) == 5


def test_tables_and_scores_describe_the_masks(study, tmp_path):
    out = tmp_path / "out"
    result = hq.fuse(study, out, group_pattern="case")
    for row, (masks, mask) in zip(
        read_csv(out / "cases.csv"), zip(STUDY, fused_masks(out).values(), strict=True), strict=True
    ):
        assert np.array_equal(mask, masks[RATERS.index(row["chosen_rater"])])
        assert [int(row[f"area_{k}"]) for k in range(4)] == np.bincount(mask.ravel()).tolist()
        assert float(row["agreement"]) == pytest.approx(
            hq.rater_agreement(masks).observed, abs=1e-6
        )
    filled = [[np.full((40, 48), 9) if m is None else m for m in masks] for masks in STUDY]
    pooled = hq.rater_agreement(np.concatenate(filled, axis=1), ignore=9)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["fleiss_kappa"] == pytest.approx(pooled.fleiss_kappa)
    assert result.raters.kappa_with_others.tolist() == pytest.approx(pooled.kappa_with_others)
    assert 0.5 < metrics["accuracy"] < 1
    record = json.loads((out / "run.json").read_text())
    assert (record["format_version"], record["seed"], record["settings"]["method"]) == (2, 0, "dsf")


def test_a_lone_pattern_5_goes_into_the_training_label_but_not_into_the_grade(tmp_path):
    masks = {f"c{i}": dict.fromkeys(RATERS, disc(3 + i % 2, radius=50 + i)) for i in range(10)}
    masks["c0"] = masks["c0"] | {"dev": disc(5, radius=50)}
    study = write_study(tmp_path / "study", masks)
    case = hq.fuse(study, tmp_path / "out", classes="gleason").cases.iloc[0]
    assert (case.chosen_rater, case.reason) == ("dev", "adds pattern 5, which was scarce")
    assert (case.gleason_score, case["area_pattern 3"]) == ("3+3", 0)
    result = hq.fuse(study, tmp_path / "out", classes="gleason", reference="dsf")
    assert result.cases.gleason_score[0] == "5+5"
    assert result.maps.grade_group[:4].tolist() == [1, 1, 1, 5]


def test_pixels_that_all_ignore_keep_the_ignore_value(tmp_path):
    masks = dict(zip(RATERS, noisy_masks(0, raters=4), strict=True))
    for mask in masks.values():
        mask[:10] = 9
    study = write_study(tmp_path / "study", {"a": masks, "void": {"anna": 0 * mask + 9}})
    assert "--ignore 9" in repr(hq.audit(study, tmp_path / "audit"))
    for method in hq.Method:
        hq.fuse(study, tmp_path / "out", ignore=9, method=method)
        fused = fused_masks(tmp_path / "out")
        assert np.array_equal(fused["a"] == 9, mask == 9)
        assert (fused["void"] == 9).all()


def test_raters_far_from_all_others_and_copied_folders_are_found(tmp_path):
    masks = {
        f"c{i}": dict(zip(RATERS, noisy_masks(i, 4, noise=0.05), strict=True)) for i in range(3)
    }
    for each in masks.values():
        each["dev"] = (each["dev"] + 1) % 4
    study = write_study(tmp_path / "study", masks)
    shutil.copytree(study / "masks/ben", study / "masks/copy")
    result = hq.audit(study, tmp_path / "out")
    assert findings_of(result, "outlier-rater") == [("", "dev")]
    assert findings_of(result, "outlier-map") == [(name, "dev") for name in masks]
    assert findings_of(result, "duplicate-rater") == [("", "copy")]
    assert not (tmp_path / "out/masks").exists()


def test_names_stay_text_in_the_report_and_the_tables(tmp_path):
    names = ["<img src=x onerror=alert(1)>", "=1+1", "@cmd", "{{ 7*7 }}"]
    hq.fuse(as_files(tmp_path / "study", names), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert "http" not in page.replace("http-equiv", "").split("<body>")[0]
    written = [row["rater"] for row in read_csv(tmp_path / "out/raters.csv")]
    assert written == [names[0], "'=1+1", "'@cmd", names[3]]


def test_the_simulator_is_seeded_and_its_planted_faults_are_found(tmp_path):
    result = hq.demo(tmp_path / "demo")
    planted = read_csv(tmp_path / "demo/simulated-study/planted.csv")
    unclosed, lone = (findings_of(result, kind) for kind in ("unclosed-contour", "lone-outline"))
    assert sorted(unclosed + lone) == [(r["image"], r["rater"]) for r in planted]
    assert len(lone) == 2  # nobody else drew these two regions
    balance = result.metrics["balance"]
    assert balance["dsf"]["counts"]["pattern 5"] > balance["vote"]["counts"]["pattern 5"]
    first, second = (hq.simulate(tmp_path / n, cores=2, size=64, seed=5) for n in "ab")
    assert snapshot(first) == snapshot(second)


def test_bcss_crowd(shared_data, tmp_path):
    assert "--ignore 5" in repr(hq.audit(shared_data / "bcss-crowd", tmp_path / "out"))
    result = hq.fuse(shared_data / "bcss-crowd", tmp_path / "out", ignore=5)
    assert (result.metrics["images"], result.metrics["maps"]) == (10, 24)
    assert result.classes.names == list("01234")
    assert result.findings.empty


def test_bu_bil(shared_data, tmp_path):
    root = shared_data / "bu-bil"
    result = hq.fuse(root / "ExpertsAnnotations", tmp_path / "out", images=root / "RawImages")
    assert result.findings[["image", "rater", "kind"]].to_numpy().tolist() == [
        ["", "Person2_ImageJ", "duplicate-rater"],
        ["B04", "Person5_Amira", "stray-value"],
    ]
    masks = fused_masks(tmp_path / "out")
    assert np.unique(masks["B04"]).tolist() == [0, 255]
    references = sorted((root / "GoldStandard").iterdir())
    for mask, path in zip(masks.values(), references, strict=True):
        ours, theirs = mask == 0, ~load(path)
        assert 2 * np.sum(ours & theirs) / (ours.sum() + theirs.sum()) > 0.7
