from dataclasses import replace

import krippendorff
import numpy as np
import pandas as pd
import pytest
from rating_tables import graded, measured, simulated, with_repeats
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

from histoquorum.metrics.confusion import ratio
from histoquorum.metrics.reliability.icc import f_intervals, icc_scores
from histoquorum.metrics.reliability.intervals import (
    POSITIVE,
    SHARE,
    UNLIMITED,
    blocks_of,
    jackknife,
    sum_by_cluster,
)
from histoquorum.metrics.reliability.paired import with_one, with_oneself, with_the_rest
from histoquorum.metrics.reliability.panel import panel_scores


def values(scores):
    return {name: float(each.value) for name, each in scores.items()}


def mean(sums):
    return ratio(sums[:, 0], sums[:, 1])


@pytest.mark.parametrize("seed", range(3))
def test_fleiss_kappa_equals_statsmodels(seed):
    table = simulated(seed, raters=3 + seed)
    expected = fleiss_kappa(aggregate_raters(table.astype(int))[0])
    assert panel_scores(graded(table))["fleiss_kappa"].value == pytest.approx(expected)


@pytest.mark.parametrize("blanks", [0, 0.4])
@pytest.mark.parametrize("level", ["nominal", "ordinal", "interval"])
def test_alpha_equals_the_krippendorff_package(level, blanks):
    table = simulated(2, classes=0 if level == "interval" else 5, blanks=blanks)
    ratings = measured(table) if level == "interval" else graded(table, level == "ordinal")
    expected = krippendorff.alpha(table.T, level_of_measurement=level)
    assert panel_scores(ratings)["krippendorff_alpha"].value == pytest.approx(expected)


def test_a_table_with_blanks_gives_the_values_of_irrcac():
    # Recorded from irrCAC 0.4.4, which needs NumPy 1.
    expected = {"fleiss_kappa": 0.1499737, "gwet_ac1": 0.2082517}
    expected |= {"weighted_fleiss_kappa": 0.4659532, "gwet_ac2": 0.3984869}
    found = values(panel_scores(graded(simulated(1, blanks=0.35))))
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_six_iccs_and_their_textbook_intervals_equal_pingouin():
    import pingouin

    table = 1e6 + simulated(3, items=25, classes=0)
    long = pd.DataFrame(table - 1e6).stack().rename_axis(["item", "rater"]).reset_index(name="x")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(pingouin.options, "round.column.CI95", None)
        theirs = pingouin.intraclass_corr(long, "item", "rater", "x")
    forms = ["icc_one_way", "icc", "icc_consistency"]
    forms += [f"{form}_average" for form in forms]
    ratings = measured(table)
    found, intervals = values(icc_scores(ratings)), f_intervals(ratings)
    assert [found[form] for form in forms] == pytest.approx(theirs["ICC"].tolist())
    assert np.allclose([intervals[form] for form in forms], theirs["CI95"].tolist())


def test_icc_with_blanks_finds_the_variances_that_were_simulated():
    table = simulated(4, items=6000, raters=6, classes=0, blanks=0.5)
    rater, ratings = np.linspace(-0.3, 0.3, 6).var(ddof=1), measured(table)
    found = values(icc_scores(ratings))
    assert found["icc"] == pytest.approx(1 / (1.36 + rater), abs=0.01)
    assert found["icc_consistency"] == pytest.approx(1 / 1.36, abs=0.01)
    assert not f_intervals(ratings)


@pytest.mark.parametrize(
    ("name", "weights"),
    [("kappa", None), ("weighted_kappa", "quadratic"), ("linear_weighted_kappa", "linear")],
)
def test_cohens_kappas_equal_scikit_learn(name, weights):
    table = simulated(5, blanks=0.2)
    paired = with_one(graded(table), 0, [1, 3])
    both = table[:, [3, 0]][~np.isnan(table[:, [3, 0]]).any(axis=1)]
    assert paired.scores[name].value[3] == pytest.approx(
        cohen_kappa_score(*both.T, weights=weights)
    )
    assert paired.items[[2, 3]].tolist() == [0, len(both)]


def test_concordance_and_bias_follow_their_definitions():
    a, b = simulated(6, raters=2, classes=0).T
    scores = with_the_rest(measured(np.column_stack([a, b]))).scores
    lin = 2 * np.cov(a, b, ddof=0)[0, 1] / (a.var() + b.var() + (a.mean() - b.mean()) ** 2)
    assert scores["concordance"].value == pytest.approx([lin, lin])
    assert scores["bias"].value == pytest.approx([(a - b).mean(), (b - a).mean()])
    assert scores["rms_difference"].value[0] == pytest.approx(np.sqrt(((a - b) ** 2).mean()))


@pytest.mark.parametrize("classes", [0, 4])
def test_a_rater_who_repeats_every_answer_still_counts_once(classes):
    table, read = simulated(7, classes=classes, blanks=0.2), graded if classes else measured
    once, thrice = read(table), with_repeats(read(table[:, [0, 0, 0, 1, 2, 3]]), [0, 0, 0, 1, 2, 3])
    for scores in (panel_scores, icc_scores):
        assert values(scores(thrice)) == pytest.approx(values(scores(once)))


def test_repeats_that_differ_are_averaged_and_never_count_as_agreement():
    table = simulated(8, raters=3)
    repeated = panel_scores(with_repeats(graded(table), [0, 0, 1]))["percent_agreement"]
    assert repeated.value == pytest.approx((table[:, :2] == table[:, 2:]).mean())


def test_repeatability_is_cohens_kappa_between_rounds_and_scotts_pi_without_them():
    table = simulated(9, raters=3)
    plain = graded(table)
    ratings = with_repeats(plain, [0, 0, 1])
    known = with_oneself(replace(ratings, rounds=plain.raters))
    assert known.scores["kappa"].value[0] == pytest.approx(cohen_kappa_score(*table[:, :2].T))
    assert known.items.tolist() == [40, 0]
    scott = fleiss_kappa(aggregate_raters(table[:, :2].astype(int))[0])
    assert with_oneself(ratings).scores["kappa"].value[0] == pytest.approx(scott)


def test_holmquists_table_gives_the_published_values(shared_data):
    long = pd.read_csv(shared_data / "ratings" / "holmquist.csv")
    ratings = graded(long.pivot(index="item", columns="rater", values="label").to_numpy() - 1)
    found = values(panel_scores(ratings) | icc_scores(ratings))
    assert found["fleiss_kappa"] == pytest.approx(0.354, abs=5e-4)
    assert [found["gwet_ac1"], found["gwet_ac2"]] == pytest.approx([0.4354553, 0.851747])  # irrCAC
    a_and_b = with_one(ratings, 0, [1]).scores
    assert a_and_b["kappa"].value[1] == pytest.approx(0.498, abs=5e-4)
    assert a_and_b["linear_weighted_kappa"].value[1] == pytest.approx(0.649, abs=5e-4)


def test_the_interval_of_a_mean_is_students():
    sample = np.array([1.0, 3, 1, 3, 1, 3])
    found = jackknife(np.column_stack([sample, np.ones(6)]), mean, UNLIMITED)
    assert found.interval == pytest.approx(stats.t.interval(0.95, 5, 2, stats.sem(sample)))


@pytest.mark.parametrize("limits", [SHARE, POSITIVE])
def test_intervals_stay_within_their_limits(limits):
    found = jackknife([[0.01, 1], [0.02, 1], [0.6, 1]], mean, limits)
    assert 0 < found.low < found.value < found.high <= limits.high


def test_no_interval_is_claimed_from_one_cluster_or_from_no_spread():
    table = simulated(0)
    assert panel_scores(graded(table, clusters=["p"] * 40))["fleiss_kappa"].interval is None
    perfect = panel_scores(graded(table[:, [0, 0]]))["fleiss_kappa"]
    assert (perfect.value, perfect.interval) == (1, None)


@pytest.mark.parametrize(("items", "differ"), [(30, 1), (100, 1), (100, 2), (100, 5), (1000, 1)])
def test_few_disagreements_give_nearly_the_binomial_interval(items, differ):
    table = np.column_stack([np.arange(items) % 2] * 2)
    table[:differ, 1] ^= 1
    found = panel_scores(graded(table))
    exact = 1 - stats.binomtest(items - differ, items).proportion_ci().low
    assert 1 - found["percent_agreement"].low == pytest.approx(exact, rel=0.2)
    assert 1 - found["fleiss_kappa"].low == pytest.approx(2 * exact, rel=0.2)


def test_two_clusters_give_no_interval_and_three_give_a_sane_one():
    assert jackknife([[5, 1], [90, 1]], mean, POSITIVE).interval is None
    assert 90 < jackknife([[5, 1], [8, 1], [90, 1]], mean, POSITIVE).high < 500


def test_a_label_that_few_patients_have_gives_kappa_no_interval():
    table = np.zeros((30, 2))
    table[:4] = [[1, 1], [1, 0], [0, 1], [1, 1]]
    assert panel_scores(graded(table))["fleiss_kappa"].interval
    few = graded(table[1:])
    assert panel_scores(few)["percent_agreement"].interval
    assert not panel_scores(few)["fleiss_kappa"].interval
    assert not icc_scores(few)["icc"].interval


def test_copies_of_an_item_within_its_patient_do_not_narrow_the_interval():
    table = simulated(10)
    copied = graded(np.repeat(table, 5, axis=0), clusters=np.repeat(np.arange(40), 5))
    expected = panel_scores(graded(table))["fleiss_kappa"].interval
    assert panel_scores(copied)["fleiss_kappa"].interval == pytest.approx(expected)


def test_sums_are_merged_by_cluster_and_many_clusters_by_block():
    assert sum_by_cluster([[1], [2], [4]], ["b", "a", "b"]).tolist() == [[2], [5]]
    blocks, count = blocks_of(np.arange(5000), width=10)
    assert np.bincount(blocks).tolist() == [5] * count


def test_intervals_cover_the_truth_with_ten_patients():
    random = np.random.default_rng(0)

    def scores(patients):
        patient = np.repeat(np.arange(patients), 6)
        shared = random.normal(size=(patients, 1)) + 0.4 * random.normal(size=(patients, 3))
        table = shared[patient] + simulated(random, len(patient), raters=3, classes=0)
        ratings = graded(np.digitize(table, [-0.8, 0.6]), clusters=patient)
        return panel_scores(ratings) | icc_scores(ratings)

    truth, studies = scores(20_000), [scores(10) for _ in range(200)]
    covered = [[s[n].low <= truth[n].value <= s[n].high for n in truth] for s in studies]
    assert 0.92 <= np.mean(covered) <= 0.98
