import itertools
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import histoquorum as hq
from histoquorum.consensus.selection import (
    Balance,
    Candidates,
    select_dsf,
    select_optimal,
    select_ssf,
)

G = (0, 3, 4, 5)


def random_study(seed, images, raters=5):
    """Striped maps in which class 5 is mostly one rater's opinion."""
    rng = np.random.default_rng(seed)
    study = []
    for _ in range(images):
        truth = rng.choice(G[:3], 12, p=rng.dirichlet([2, 1, 1]))
        widths = rng.integers(20, 90, 12)
        maps = []
        for _ in range(raters):
            stripes = np.where(rng.random(12) < 0.3, rng.choice(G[:3], 12), truth)
            if rng.random() < 0.1:
                stripes[: rng.integers(1, 7)] = 5
            line = np.repeat(stripes, widths)
            maps.append(np.roll(line, rng.integers(-9, 9))[None])
        study.append(maps)
    return study


def paper_quantities(study):
    """F1 (Eq. 5, over untied pixels) and J (Eq. 6 and 7) of every map, from the pixels."""
    f1 = []
    for maps in study:
        votes = np.array([sum(m == k for m in maps) for k in G])
        untied = (votes == votes.max(axis=0)).sum(axis=0) == 1
        f1.append([np.mean((m == np.take(G, votes.argmax(axis=0)))[untied]) for m in maps])
    areas = {k: [np.mean(m == k) for maps in study for m in maps if (m == k).any()] for k in G}
    alpha = {k: np.median(found) for k, found in areas.items() if found}
    j = [[{k: int(np.mean(m == k) >= alpha[k]) for k in alpha} for m in maps] for maps in study]
    return f1, j, list(alpha)


def rater_ranking(study):
    allies = sum(np.array([[np.sum(a == b) for b in maps] for a in maps]) for maps in study)
    return np.argsort(-allies.sum(axis=1)).tolist()


def algorithm_1(study, c, seed):
    f1, j, g = paper_quantities(study)
    ranking = rater_ranking(study)
    state = [max(ranking, key=scores.__getitem__) for scores in f1]
    for index in np.random.default_rng(seed).integers(len(study), size=5 * len(study)):
        n = {k: sum(j[i][state[i]][k] for i in range(len(study))) for k in g}
        q = {k: Fraction(n[k], sum(n.values())) <= Fraction(1, 2 * len(g) - 1) for k in g}
        if zeros := [k for k in g if n[k] == 0]:
            w = {k: (k in zeros) / len(zeros) for k in g}
        else:
            w = {k: 1 / n[k] / sum(1 / n[i] for i in g) for k in g}
        f = [
            f1[index][m] + c * sum(q[k] * j[index][m][k] * w[k] for k in g)
            for m in range(len(study[index]))
        ]
        if max(f) > f[state[index]]:
            state[index] = max(ranking, key=f.__getitem__)
    return state


@pytest.mark.parametrize("seed", range(8))
def test_dsf_equals_a_literal_transcription_of_algorithm_1(seed):
    study = random_study(seed, images=30)
    dsf = hq.select_maps(study, seed=seed)
    ssf = hq.select_maps(study, method="ssf")
    assert dsf.raters == algorithm_1(study, 5, seed)
    assert (
        ssf.raters == algorithm_1(study, 0, seed) == hq.select_maps(study, balance_weight=0).raters
    )
    assert dsf.counts[-1] > ssf.counts[-1]
    assert all(map(np.array_equal, dsf.labels, map(list.__getitem__, study, dsf.raters)))


@pytest.mark.parametrize("seed", range(12))
def test_optimal_equals_brute_force(seed):
    study = random_study(seed, images=6, raters=4)
    f1, j, g = paper_quantities(study)

    def counts(state):
        return [sum(j[i][m][k] for i, m in enumerate(state)) for k in g]

    target = math.ceil(sum(counts(algorithm_1(study, 0, 0))) / (2 * len(g) - 1))

    def merit(state):
        agreement = sum(f1[i][m] for i, m in enumerate(state))
        return sum(min(n, target) for n in counts(state)), agreement

    best = max(map(merit, itertools.product(range(4), repeat=6)))
    assert merit(hq.select_maps(study, method="optimal").raters) == pytest.approx(best)


@pytest.mark.parametrize("method", ["ssf", "dsf", "optimal"])
@pytest.mark.parametrize("raters", [2, 4])
def test_rater_order_does_not_matter(method, raters):
    study = random_study(0, images=20, raters=raters)
    forward = hq.select_maps(study, method=method)
    backward = hq.select_maps([maps[::-1] for maps in study], method=method)
    assert all(map(np.array_equal, forward.labels, backward.labels))


def test_a_speck_is_never_promoted():
    study = [[np.tile(np.arange(100) > 30 + i, (100, 1)).astype(int)] * 3 for i in range(6)]
    study[0][2] = study[0][2].copy()
    study[0][2][0, :3] = 7
    for method in ("dsf", "optimal"):
        assert 7 not in hq.select_maps(study, method=method).labels[0]


def test_the_vote_fills_in_where_the_chosen_rater_abstains():
    study = [[np.array([row]) for row in ([1, 1, 2, 9, 9], [2, 1, 1, 2, 9], [1, 2, 2, 9, 9])]]
    selected = hq.select_maps(study, method="ssf", ignore=9)
    assert selected.raters == [0]
    assert selected.labels[0].tolist() == [[1, 1, 2, 2, 9]]


def test_dsf_lifts_pattern_5_on_the_real_gleason_pixel_counts(shared_data):
    counts = pd.read_csv(shared_data / "gleason2019" / "pixel_counts.csv")
    counts["benign"] += counts["unannotated"]
    columns = ["benign", "pattern3", "pattern4", "pattern5"]
    images = []
    for _, core in counts.groupby("core"):
        shares = core[columns].div(core[columns].sum(axis=1), axis=0)
        maps = shares[core.source.str.startswith("pathologist") & (core.unclosed == 0)].to_numpy()
        # The masks are not public here, so area overlap with the vote stands in for Eq. 5.
        overlap = np.minimum(maps, shares[core.source == "vote"].to_numpy()).sum(axis=1)
        images.append(Candidates(np.arange(len(maps)), overlap, maps))
    balance = Balance.of(images)
    assert balance.thresholds == pytest.approx([0.497, 0.317, 0.442, 0.173], abs=5e-4)
    assert balance.counts(select_ssf(images).choices)[3] == 2
    assert balance.reachable[3] == 17
    for seed in range(5):
        assert 14 <= balance.counts(select_dsf(images, seed=seed).choices)[3] <= 17
    assert balance.counts(select_optimal(images).choices)[3] == 17
