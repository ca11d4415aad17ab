"""What a study of ratings says in words: its main points, and its methods paragraph."""

from collections.abc import Mapping

import numpy as np

from histoquorum.consensus.crowds.labels import RatingMethod
from histoquorum.fusion.ratings.agreement import TITLES, RatingScores
from histoquorum.fusion.ratings.consensus import MEDIAN, OPEN, TableConsensus
from histoquorum.metrics.reliability.intervals import Estimate
from histoquorum.metrics.reliability.ratings import MIN_WITH_LABEL
from histoquorum.report.methods import Methods
from histoquorum.study.ratings.scales import Scale
from histoquorum.study.roles import Role
from histoquorum.wording import counted, listed

METHOD_NAMES = {
    RatingMethod.BAYES.value: "a Bayesian model of the raters, averaged with their vote",
    RatingMethod.DAWID_SKENE.value: "the Dawid–Skene model",
    RatingMethod.VOTE.value: "the vote",
    MEDIAN: "the median",
}
PAIRED_TITLES = {
    "kappa": "kappa",
    "weighted_kappa": "weighted kappa",
    "concordance": "concordance",
}
_FEW_UNITS = 10


def stated(each: Estimate) -> str:
    if np.isnan(each.value):
        return "undefined"
    interval = (
        f"95% interval {each.low:z.2f} to {each.high:z.2f}" if each.interval else "no interval"
    )
    return f"{each.value:z.2f} ({interval})"


def agreement_points(agreement: RatingScores) -> list[str]:
    table, scores, lead = agreement.table, agreement.scores, agreement.lead
    points = [repr(table)]
    if lead:
        basis = f"{counted(agreement.units, table.unit)} and {counted(len(table.voters), 'rater')}"
        points.append(f"{TITLES[lead.name]}: {stated(scores[lead.name])}, from {basis}.")
    if "repeatability" in scores and lead and lead.name != "repeatability":
        name = PAIRED_TITLES[agreement.paired_score]
        points.append(
            f"Raters against their own repeats, pooled {name}: {stated(scores['repeatability'])}."
        )
    for group, own in list(agreement.groups.items()):
        if len(table.roles.groups[group]) > 1:
            score = agreement.group_score
            points.append(f"Within the group {group}, {TITLES[score]}: {stated(own[score])}.")
    return points


def consensus_points(
    agreement: RatingScores, consensus: TableConsensus, reference: Mapping[str, Estimate]
) -> list[str]:
    table = agreement.table
    points = [f"The consensus is {METHOD_NAMES[consensus.method]}."]
    for decided_by, sentence in (
        ("adjudicator", "An adjudicator settled {}."),
        ("tie rule", "The tie rule settled {}."),
        (OPEN, "There is no consensus for {}, on which the two raters differ."),
        ("no votes", "There is no consensus for {}, which no voting rater rated."),
    ):
        if count := consensus.count(decided_by):
            points[0] += f" {sentence.format(counted(count, 'item'))}"
    if consensus.overruled:
        points[0] += (
            f" For {counted(consensus.overruled, 'item')}, it is not the label with the most "
            "votes; `fuse --method vote` follows the votes."
        )
    if reference:
        name = agreement.paired_score
        points.append(
            f"The consensus against the reference, {table.roles.reference}, has a "
            f"{PAIRED_TITLES[name]} of {stated(reference[name])}."
            + " That leaves out the items with no consensus, so it is too high."
            * bool(consensus.count(OPEN))
        )
    return points


def cautions(agreement: RatingScores, consensus: TableConsensus | None = None) -> list[str]:
    """What a reader must know before quoting a number."""
    table, scores, lead, found = agreement.table, agreement.scores, agreement.lead, []
    if special := [f"{rater} ({role})" for rater, role in table.roles.special.items()]:
        found.append(f"Left out of the vote and of the agreement scores: {listed(special)}.")
    if lead and np.isnan(scores[lead.name].value):
        found.append("The score is undefined, as happens when nearly all ratings are the same.")
    elif lead and agreement.ratings.too_uniform:
        found.append(
            f"An interval of kappa, alpha or an ICC needs {MIN_WITH_LABEL} {table.unit}s with a "
            "label other than the commonest."
        )
    elif lead and not scores[lead.name].interval:
        found.append(f"An interval needs several {table.unit}s that differ in their agreement.")
    elif lead and agreement.units < _FEW_UNITS:
        found.append(f"With only {counted(agreement.units, table.unit)}, the intervals are rough.")
    own = agreement.rest.scores[agreement.paired_score]
    if (lost := np.flatnonzero(own.high < 0.2)).size and np.nanmedian(own.value) > 0.3:
        names = listed([table.raters[rater] for rater in lost])
        found.append(
            f"Hardly any agreement with the other raters: {names}. "
            "Check that they used the same scale, and that their rows are not shifted."
        )
    votes = agreement.ratings.tally.sum(axis=0)
    if "gwet_ac1" in scores and 0.8 < (top := votes.max() / votes.sum()) < 1:
        found.append(
            f"One label has {top:.0%} of the ratings, which lowers kappa and alpha. Report beside "
            f"them the agreement, {scores['percent_agreement'].value:.0%}, and Gwet's AC1, "
            f"{stated(scores['gwet_ac1'])}."
        )
    first, second = agreement.ratings.repeats
    if (
        len(first) > 20
        and (agreement.ratings.values[first] == agreement.ratings.values[second]).all()
    ):
        found.append(
            "Every repeated reading equals the first. Check that no rows were pasted twice."
        )
    if consensus and consensus.count(OPEN):
        found.append(
            "Where two raters differ, nothing shows who is right. So no model is fitted, and "
            "those labels are empty. Add an adjudicator with --roles, or give fuse --prefer RATER."
        )
    if consensus and consensus.method == RatingMethod.DAWID_SKENE and not consensus.converged:
        found.append(f"The model was still changing when it stopped, at round {consensus.rounds}.")
    return found + table.notes


def methods_of(agreement: RatingScores, consensus: TableConsensus, panels: int) -> Methods:
    """`panels` is how many smaller panels were drawn."""
    table, ratings, methods = agreement.table, agreement.ratings, Methods()
    counts, cite = ratings.raters_per_item[ratings.raters_per_item > 0], methods.cite
    grouped = f" from {counted(agreement.units, table.unit)}" * (table.unit != "item")
    methods.add(
        f"{counted(len(table.voters), 'rater')} rated {counted(len(counts), 'item')}{grouped} on "
        f"{table.scale_in_words}."
    )
    if not agreement.complete:
        span = " to ".join(map(str, dict.fromkeys([counts.min(), counts.max()])))
        methods.add(f"Each item had {span} of the raters, and none was dropped for a blank.")
    if excluded := table.roles.having(Role.EXCLUDED):
        methods.add(f"We excluded the ratings of {counted(len(excluded), 'further rater')}.")
    _describe_scores(agreement, methods)
    methods.add_intervals(table.unit, agreement.units)
    methods.add(
        {
            RatingMethod.BAYES.value: lambda: (
                "The consensus was the label with the highest mean of its share of the votes and "
                "its posterior probability under a Bayesian model of each rater's errors, adapted "
                f"from enhanced Bayesian classifier combination {cite('li2019')}."
            ),
            RatingMethod.DAWID_SKENE.value: lambda: (
                "The consensus was the most probable label under the model of Dawid and Skene "
                f"{cite('dawid1979')}, fitted by expectation–maximisation."
            ),
            RatingMethod.VOTE.value: lambda: "The consensus was the label with the most votes.",
            MEDIAN: lambda: "The consensus was the median of the raters' values.",
        }[consensus.method]()
    )
    if tied := consensus.count("tie rule"):
        first = "a preferred rater, or else to " * consensus.preferring
        methods.add(
            f"Ties ({counted(tied, 'item')}) went to {first}the raters who agreed most with the "
            "others, and then to the rarer label."
        )
    if undecided := consensus.count(OPEN):
        methods.add(f"Where two raters differed ({counted(undecided, 'item')}), there was none.")
    if settled := consensus.count("adjudicator"):
        methods.add(
            f"Adjudication set the consensus of {counted(settled, 'item')}; it had no part in the "
            "agreement scores."
        )
    if table.roles.reference is not None:
        methods.add(
            "Each rater and the consensus were scored against a reference that did not vote."
        )
    if panels:
        methods.add(
            f"The effect of the number of raters was estimated from {panels} random panels."
        )
    return methods


def _describe_scores(agreement: RatingScores, methods: Methods) -> None:
    table, scores, lead, cite = agreement.table, agreement.scores, agreement.lead, methods.cite
    ordinal = table.scale is Scale.ORDINAL
    weighted = "quadratic-weighted " * ordinal
    level = {Scale.CONTINUOUS: "interval"}.get(table.scale, table.scale.value)
    described = {
        "weighted_kappa": ("Cohen's kappa with quadratic weights", "cohen1968"),
        "cohen_kappa": ("Cohen's kappa", "cohen1960"),
        "weighted_fleiss_kappa": ("Fleiss' kappa with quadratic weights", "fleiss1971", "gwet2014"),
        "fleiss_kappa": ("Fleiss' kappa", "fleiss1971"),
        "krippendorff_alpha": (f"Krippendorff's alpha for {level} data", "krippendorff2004"),
        "gwet_ac1": ("Gwet's AC1" + " and AC2" * ordinal, "gwet2014"),
        "icc": ("the two-way, absolute-agreement, single-rater ICC", "shrout1979"),
    }

    def named(name: str) -> str:
        return f"{described[name][0]} {cite(*described[name][1:])}"

    if lead and lead.name in described:
        methods.add(f"The primary measure of agreement was {named(lead.name)}.")
        others = [named(name) for name in described if name in scores and name != lead.name]
        methods.add(
            f"We also computed {' and '.join(filter(None, [', '.join(others[:-1]), others[-1]]))}."
        )
    if "icc" in scores and not agreement.complete:
        methods.add(
            f"The ICC's variance components were estimated by moments {cite('henderson1953')}."
        )
    places = table.ratings.positions
    if places is not None and len(set(np.diff(places))) > 1:
        steps = ", ".join(f"{k} = {x:g}" for k, x in zip(table.labels, places, strict=True))
        methods.add(f"Weights and the ICC used these values for the labels: {steps}.")
    if agreement.pairs or agreement.repeats or agreement.reference:
        pair = (
            f"Lin's concordance coefficient {cite('lin1989')}"
            if table.scale is Scale.CONTINUOUS
            else f"{weighted}Cohen's kappa {cite('cohen1968' if ordinal else 'cohen1960')}"
        )
        methods.add(f"Two sets of ratings were compared by {pair}.")
    if agreement.repeats:
        order = "in both orders" if table.ratings.rounds is None else "earlier against later"
        methods.add(
            f"Repeatability compared a rater's readings of one item, {order}. Between raters, "
            "agreement was averaged over those readings, so that each rater counted once."
        )
    if len(agreement.groups) > 1:
        methods.add(
            f"Agreement was also compared between the groups {listed(list(agreement.groups), 12)}."
        )
