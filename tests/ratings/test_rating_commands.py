import json
import subprocess
import sys
import warnings
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rating_tables import simulated
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa
from typer.testing import CliRunner

import histoquorum as hq
from histoquorum.cli.main import app


def grades(seed=0, names="ABCD", **options):
    table = simulated(seed, raters=len(names), **options)
    return pd.DataFrame(table, columns=list(names)).rename_axis("item")


def fleiss(table):
    return fleiss_kappa(aggregate_raters(np.asarray(table, int))[0])


def test_it_says_how_often_the_consensus_goes_against_the_votes(tmp_path):
    truth = np.arange(60) % 3
    careless = np.random.default_rng(0).integers(3, size=(60, 5))
    table = pd.DataFrame(np.c_[truth, truth, truth, careless], columns=list("ABCDEFGH"))
    table.rename_axis("item").to_csv(path := tmp_path / "grades.csv")
    result = hq.fuse(path, tmp_path / "out")
    labels = pd.read_csv(result.out / "labels.csv", index_col="item")["label"]
    votes = [list(row).count(labels[item]) for item, row in table.iterrows()]
    count = sum(votes < table.apply(lambda row: row.value_counts().max(), axis=1))
    assert count > 1 and f"For {count} items, it is not the label with the most" in str(result)
    assert "the most votes;" not in str(hq.fuse(path, tmp_path / "vote", method="vote"))


def test_the_command_writes_all_that_a_paper_needs(tmp_path):
    table = grades(names=["<b>$x$", "=Ben", "陈", "Dara"])
    table.assign(patient=np.arange(40) // 2).to_csv(path := tmp_path / "grades.csv")
    run = CliRunner().invoke(app, ["fuse", str(path), "--out", str(out := tmp_path / "out")])
    assert "Weighted Fleiss' kappa (quadratic): 0." in run.output
    metrics = json.loads((out / "metrics.json").read_bytes())
    low, high = metrics["intervals"]["fleiss_kappa"]
    assert low < metrics["fleiss_kappa"] == pytest.approx(fleiss(table))
    assert metrics["fleiss_kappa"] < high
    pairs = [cohen_kappa_score(table[a], table[b]) for a, b in combinations(table, 2)]
    assert metrics["mean_cohen_kappa"] == pytest.approx(np.mean(pairs))
    assert sorted(pd.read_csv(out / "pairs.csv")["kappa"]) == pytest.approx(sorted(pairs), abs=1e-5)
    by_label = [fleiss(table == label) for label in range(4)]
    assert pd.read_csv(out / "categories.csv")["kappa"].tolist() == pytest.approx(
        by_label, abs=1e-5
    )

    labels = pd.read_csv(out / "labels.csv")
    assert list(labels)[:7] == ["item", "label", "confidence", "p_0", "p_1", "p_2", "p_3"]
    assert np.array_equal(labels.filter(like="p_").to_numpy().argmax(axis=1), labels["label"])
    assert labels["patient"].tolist() == [item // 2 for item in range(40)]
    errors = pd.read_csv(out / "errors.csv").query("rater == 'Dara' and label == 0")
    assert errors["said_1"].item() == pytest.approx(
        (table["Dara"][labels["label"] == 0] == 1).mean(), abs=1e-5
    )
    doubtful = pd.read_csv(out / "second_opinion.csv")
    assert set(doubtful["item"]) == set(table.index[table.nunique(axis=1) > 1])
    assert doubtful["confidence"].is_monotonic_increasing

    methods, page = ((out / name).read_text("utf-8") for name in ("methods.txt", "report.html"))
    assert "4 raters rated 40 items from 20 patients" in methods
    assert "left out one patient at a time" in methods
    assert "Dawid" not in methods
    assert "<b>$x$" not in page
    assert "'=Ben" in (out / "raters.csv").read_text("utf-8")
    figure = ElementTree.parse(out / "figures" / "raters.svg").getroot()
    assert {"<b>$x$", "陈"} <= set(figure.itertext())


@pytest.mark.parametrize(
    ("table", "options", "lead"),
    [
        (grades(names="AB"), {"scale": "nominal"}, "cohen_kappa"),
        (grades(names="AB"), {}, "weighted_kappa"),
        (grades(classes=2), {}, "fleiss_kappa"),
        (grades(blanks=0.1), {}, "krippendorff_alpha"),
        (grades(classes=0), {}, "icc"),
        (grades(names=["A round 1", "A round 2"]), {}, "repeatability"),
    ],
)
def test_the_lead_score_suits_the_design(table, options, lead):
    metrics = hq.rating_agreement(table, **options).metrics
    assert metrics["lead"] == lead
    assert metrics["intervals"][lead][0] < metrics[lead] < metrics["intervals"][lead][1]


def test_roles_keep_raters_out_of_the_vote_and_the_scores(tmp_path):
    table = grades(names=["A", "B", "C", "D", "Ref", "Judge", "Out"], items=60)
    table.loc[5:, "Judge"], table.loc[:4, "Judge"] = np.nan, 3
    roles = {"Judge": "adjudicator", "Out": "excluded"}
    roles |= {"A": "expert", "B": "expert", "C": "resident", "D": "resident"}
    result = hq.fuse(table, tmp_path, roles=roles, reference="ref", method="dawid-skene")
    metrics, voters = result.metrics, table[list("ABCD")]
    assert metrics["fleiss_kappa"] == pytest.approx(fleiss(voters))
    assert metrics["groups"]["expert"]["fleiss_kappa"] == pytest.approx(fleiss(table[["A", "B"]]))
    expert, resident = (own["weighted_fleiss_kappa"] for own in metrics["groups"].values())
    assert metrics["group_differences"][0]["weighted_fleiss_kappa"] == pytest.approx(
        expert - resident
    )
    labels = result.labels
    assert labels[:5][["label", "confidence", "decided_by"]].drop_duplicates().values.tolist() == [
        [3, 1, "adjudicator"]
    ]
    alone = hq.rating_consensus(voters, method="dawid-skene")
    assert labels["label"][5:].equals(alone["label"][5:])
    assert not set(result.second_opinion["item"]) & set("01234")
    theirs = table["Ref"].astype(int)
    assert metrics["reference"]["kappa"] == pytest.approx(
        cohen_kappa_score(labels["label"].tolist(), theirs)
    )
    assert result.raters["reference_kappa"][0] == pytest.approx(
        cohen_kappa_score(table["A"], theirs)
    )


def test_a_rater_whose_rows_are_shifted_is_named():
    table = grades(names="ABCDE", items=200)
    table["E"] = np.roll(table["E"], 1)
    assert "Hardly any agreement with the other raters: E." in repr(hq.rating_agreement(table))


def test_measurements_keep_their_digits(tmp_path):
    table = grades(names="ABC", classes=0).mul(1e5).add(1e7).round(1)
    result = hq.audit(table, tmp_path)
    written = pd.read_csv(tmp_path / "labels.csv")["label"]
    assert written.tolist() == table.median(axis=1).tolist()
    assert result.second_opinion["item"][0] == str(table.std(axis=1).idxmax())
    assert (tmp_path / "figures" / "bland_altman.svg").is_file()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (grades(), {"posteriors": True, "classes": "gleason"}, "Leave out --classes, --posteriors"),
        (grades(), {"method": "dsf"}, "bayes, dawid-skene, vote"),
        (grades(), {"reference": "staple"}, "not one of the raters"),
        (grades(classes=0), {"method": "vote"}, "median"),
        (grades(), {"roles": dict.fromkeys("AB", "adjudicator")}, "adjudicated twice"),
        (pd.DataFrame({"A": [1, None], "B": [None, 2]}), {}, "no item has two ratings"),
        ("masks", {"scale": "ordinal"}, "Leave out --scale"),
    ],
)
def test_options_that_do_not_apply_are_refused(tmp_path, table, options, message):
    with pytest.raises(hq.InputError, match=message):
        hq.fuse(table, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@settings(max_examples=12)
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 2, None]), min_size=3, max_size=3), min_size=1, max_size=4
    ),
    st.sampled_from(["nominal", "ordinal", "continuous"]),
    st.sampled_from(["", "reference", "adjudicator", "expert"]),
    st.sampled_from(["B", "A round 2"]),
)
def test_tiny_tables_give_a_report_or_a_message(tmp_path_factory, rows, scale, role, second):
    table = pd.DataFrame(rows, columns=["A", second, "C"])
    roles = {"C": role} if table["C"].notna().any() else None
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        try:
            result = hq.fuse(table, tmp_path_factory.mktemp("out"), scale=scale, roles=roles)
        except hq.InputError as error:
            assert "no item has two" in str(error) or table[["A", second]].isna().all(axis=None)
        else:
            assert len(result.labels) == table.notna().any(axis=1).sum()
            assert ">nan" not in result.report.read_text("utf-8")


def test_the_default_beats_the_published_mean_and_never_trails_the_vote(shared_data):
    folders, found = (
        [*sorted(shared_data.glob("ratings/crowds/*/")), shared_data / "ratings/skin"],
        [],
    )
    for folder in folders:
        truth = pd.read_csv(folder / "truth.csv", dtype={"item": str}).set_index("item")["label"]
        fused = (hq.rating_consensus(folder / "ratings.csv", method=m) for m in (None, "vote"))
        found.append(
            [(each.set_index("item")["label"][truth.index] == truth).mean() for each in fused]
        )
    default, vote = np.array(found).T
    assert len(found) == 12
    assert default[:-1].mean() >= 0.851
    assert (default - vote).min() >= -0.015


@pytest.mark.parametrize("method", ["bayes", "dawid-skene", "vote"])
def test_neither_of_two_raters_is_taken_to_be_right(tmp_path, method):
    table = grades(names="AB", items=60)
    differ = (table["A"] != table["B"]).to_numpy()
    found = hq.fuse(table, tmp_path / "out", method=method)
    labels = found.labels
    assert labels["label"].isna().tolist() == differ.tolist()
    assert labels["confidence"].tolist() == np.where(differ, 0.5, 1).tolist()
    assert set(labels["decided_by"][differ]) == {"no consensus"}
    assert found.metrics["method"] == "vote"
    assert not (found.out / "errors.csv").exists()
    assert f"differed ({differ.sum()} items)" in (found.out / "methods.txt").read_text("utf-8")
    assert "NA&gt;" not in (found.out / "report.html").read_text("utf-8")
    preferred = hq.rating_consensus(table, method=method, prefer="B")
    assert preferred["label"].tolist() == table["B"].tolist()
    ruled = hq.rating_consensus(table.assign(C=table["A"]), roles={"C": "adjudicator"})
    assert ruled["label"].tolist() == table["A"].tolist()


@pytest.mark.parametrize(
    ("pairs", "modelled"),
    [(["AB", "CD"], False), (["AB", "AC"], False), (["AB", "BC", "CA"], True)],
)
def test_pairs_of_raters_get_a_model_only_if_it_can_tell_who_errs(pairs, modelled):
    table = pd.concat([grades(seed, pair) for seed, pair in enumerate(pairs)], ignore_index=True)
    decided = set(hq.rating_consensus(table)["decided_by"])
    assert decided == ({"bayes"} if modelled else {"vote", "no consensus"})


def test_an_ordered_categorical_gives_the_order():
    table, order = grades(names="AB").astype(int), ["negative", "atypia", "in situ", "cancer"]
    named = table.map(order.__getitem__).astype(pd.CategoricalDtype(order, ordered=True))
    long = named.reset_index().melt("item", var_name="rater", value_name="label")
    long["rater"] = pd.Categorical(long["rater"], ["B", "A"], ordered=True)
    expected = cohen_kappa_score(table["A"], table["B"], weights="quadratic")
    for form in (named, long):
        assert hq.rating_agreement(form).metrics["weighted_kappa"] == pytest.approx(expected)
    assert hq.rating_agreement(named, scale="nominal").metrics["scale"] == "nominal"
    with pytest.raises(hq.InputError, match="the same ones"):
        hq.rating_agreement(named.assign(B=named["B"].cat.reorder_categories(sorted(order))))


def test_a_study_of_masks_imports_nothing_that_only_ratings_need():
    script = (
        "import sys, histoquorum.fusion.fuse\n"
        "from histoquorum.metrics.reliability import icc, ratings\n"
        "import numpy; one, two = numpy.zeros(2, int), numpy.arange(2)\n"
        "icc.icc_sums(ratings.Ratings(one, two, 1.0 * two, one[:1], 2))\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"scipy.sparse", "pandas", "histoquorum.study.ratings.headers"}


@pytest.mark.parametrize("names", ["AB", "ABC"])
def test_only_two_raters_have_a_mean_difference(tmp_path, names):
    out = hq.audit(grades(names=names, classes=0), tmp_path / "out").out
    drawn = (out / "figures" / "bland_altman.svg").read_text("utf-8")
    assert ("Mean difference" in drawn) == (names == "AB")
