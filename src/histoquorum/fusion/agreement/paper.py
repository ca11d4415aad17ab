"""What a paper takes from a study of masks: its figures and its methods paragraph."""

from collections.abc import Iterator

import numpy as np

from histoquorum.consensus.methods import Method
from histoquorum.fusion.agreement.estimates import Scored
from histoquorum.fusion.agreement.observers import ObserverStudy
from histoquorum.fusion.agreement.sources import (
    Source,
    count_sources,
    fused_count,
    masks_spoken,
    standards_spoken,
)
from histoquorum.report.figures import bland_altman, forest, panel_curves
from histoquorum.report.methods import Methods
from histoquorum.study.audit.one_case import MapStatus
from histoquorum.study.grades import Grader
from histoquorum.study.options import FusionOptions
from histoquorum.study.roles import Role
from histoquorum.wording import counted, listed

_MAX_ROWS, _MAX_AREA_PLOTS = 40, 12
_CURVES = {"unanimous": "All in the panel agree", "same_vote": "Its vote is that of all raters"}
_SOURCES = {
    Method.DSF: "akhoondi2023",
    Method.SSF: "akhoondi2023",
    Method.OPTIMAL: "akhoondi2023",
    Method.STAPLE: "warfield2004",
    Method.STUDY_STAPLE: "warfield2004",
    Method.SIMPLE: "langerak2010",
}


def draw_figures(study: ObserverStudy) -> Iterator[tuple[str, bytes]]:
    """Each figure's name, and its SVG."""
    audited, interval = study.audited, ", with its 95% interval" * study.has_intervals
    names, classes = audited.raters, audited.classes
    if study.everyone:
        own = study.everyone.estimates
        scores = {"Fleiss' kappa": own["kappa"], "Dice": own["dice"]}
        if len(study.by_class) > 1:
            shown = list(study.by_class.items())[:_MAX_ROWS]
            scores |= {f"Dice of {classes.spoken(k)}": each.dice for k, each in shown}
        yield "agreement", forest(scores, f"Agreement between raters{interval}", "Fleiss' kappa")
    reference = audited.study.roles.reference
    if raters := study.with_reference if reference else study.with_others:
        busiest = sorted(sorted(raters, key=lambda rater: -raters[rater].images)[:_MAX_ROWS])
        kappas = {names[rater]: raters[rater].estimates["kappa"] for rater in busiest}
        yield "raters", forest(kappas, f"Kappa with {reference or 'the others'}{interval}")
    for ending, by_class in (("", study.by_class), ("_reference", study.by_class_with_reference)):
        for k, each in list(by_class.items())[:_MAX_AREA_PLOTS]:
            areas, unit = each.areas, each.areas.unit
            titles = f"Mean area of {classes.spoken(k)} ({unit})", f"Difference ({unit})"
            yield (
                f"areas_{classes.classes[k].value}{ending}",
                bland_altman(areas.means, areas.differences, *titles, sided=areas.sided),
            )
    if study.panels:
        title = "Of the area that someone drew (%)"
        yield "panel_size", panel_curves(study.panels, _CURVES, title, 100)


def describe_study(study: ObserverStudy, grader: Grader) -> Methods:
    methods = Methods()
    _describe_design(methods, study)
    if study.everyone or study.all_with_reference:
        _describe_scores(methods, study)
    if study.audited.classes.graded:
        methods.add(
            f"Gleason scores and grade groups {methods.cite('epstein2016')} were derived from the "
            f"areas of the patterns by the rule for {grader.rule.spoken}, without patterns under "
            f"{100 * grader.min_pattern_share:g}% of the image."
        )
    return methods


def describe_fusion(
    methods: Methods,
    study: ObserverStudy,
    method: Method,
    reference: Method,
    options: FusionOptions,
) -> None:
    def cited(each: Method) -> str:
        if each in _SOURCES:
            return f"{each.label} {methods.cite(_SOURCES[each])}"
        return "a plurality vote" + ", kept with each class's share of it" * (each is Method.SOFT)

    sources = count_sources(study.audited.cases)
    if fused_count(sources):
        made = "one rater's map selected" if method.selects else "fused"
        settings = f" (C = {options.balance_weight:g}, seed {options.seed})"
        made += f" by {cited(method)}" + settings * (method is Method.DSF)
        preferred = study.audited.study.find_rater(options.prefer)
        methods.add(
            f"The mask was {masks_spoken(sources, made)}. Ties went to "
            + f"{preferred}, then to " * bool(preferred)
            + "the raters who agreed most with the others, then to the rarer class."
        )
    else:
        methods.add(f"Nothing was fused: the mask was {masks_spoken(sources, '')}.")
    if pairs := sources[Source.TWO_RATERS]:
        methods.add(f"In {counted(pairs, 'image')} with two raters, there was no consensus.")
    against = study.standards
    # Two raters against each other is the comparison that was described already.
    if not study.audited.study.roles.reference and sum(against.values()) > pairs:
        consensus = f"{cited(reference)} of all voters" if against[Source.CONSENSUS] else ""
        methods.add(f"Raters were also scored against {standards_spoken(against, consensus)}.")
        if consensus:
            methods.add("Where that consensus was tied, the tied classes counted in equal parts.")


def _basis(study: ObserverStudy, images: int, units: int) -> str:
    patients = f" from {counted(units, study.estimator.unit)}"
    return counted(images, "image") + patients * study.estimator.grouped


def _describe_design(methods: Methods, study: ObserverStudy) -> None:
    audited, roles = study.audited, study.audited.study.roles
    cases, classes = audited.cases, audited.classes
    votes = [roles.votes(rater) for rater in audited.raters]
    panels = np.array([sum(votes[each.rater] for each in case.maps) for case in cases])
    drawn = [classes.spoken(k) for k in np.flatnonzero(study.estimator.drawn).tolist()]
    if len(sizes := panels[panels > 0]):
        units = len(np.unique(study.estimator.clusters[panels > 0]))
        span = " to ".join(map(str, sorted({sizes.min(), sizes.max()})))
        methods.add(
            f"{counted(sum(votes), 'rater')} annotated {_basis(study, len(sizes), units)}"
            + f" (raters per image: {span})" * bool(sizes.min() < sum(votes))
            + f", marking {listed(drawn, 12) or 'nothing'}."
        )
    sized = {name: len({*own} & {*audited.raters}) for name, own in roles.groups.items()}
    if groups := [f"{name} ({size})" for name, size in sized.items() if size]:
        methods.add(f"The groups of raters were {listed(groups, 12)}.")
    named = sum(case.reference is not None for case in cases)
    settled = sum(case.adjudicated for case in cases)
    statuses = [each.status for case in cases for each in case.maps]
    for count, noun, sentence in (
        (len(roles.having(Role.EXCLUDED)), "further rater", "We excluded {}."),
        (named, "image", "A reference rater, who cast no vote, annotated {}."),
        (settled, "image", "An adjudicator, who cast no vote, settled {}."),
        (len(cases) - len(sizes), "image", "No voting rater annotated {}."),
        (statuses.count(MapStatus.LEFT_OUT), "mask", "We left out {} with unclosed contours."),
        (statuses.count(MapStatus.REPAIRED), "mask", "We closed and filled contours in {}."),
        (len(audited.study.decisions), "mask", "A reviewer picked or excluded {}."),
        (len(classes.ignore), "mask value", "We ignored the pixels of {}."),
    ):
        if count:
            methods.add(sentence.format(counted(count, noun)))


def _describe_scores(methods: Methods, study: ObserverStudy) -> None:
    cite, background = methods.cite, study.audited.classes.background
    classes = "the classes" + " other than the background" * (background is not None)
    named = study.all_with_reference if study.audited.study.roles.reference else None
    if everyone := study.everyone:
        methods.add(
            f"Agreement between raters rests on {_basis(study, everyone.images, everyone.units)}, "
            f"with at least two voting raters each. It was measured per pixel by Fleiss' kappa "
            f"{cite('fleiss1971')} and by the Dice coefficient {cite('dice1945')} between two "
            f"raters, averaged over {classes}. {_forms(everyone)} Cohen's kappa "
            f"{cite('cohen1960')} compared each rater with the vote of the others."
        )
    if named:
        methods.add(
            f"In {_basis(study, named.images, named.units)}, Cohen's kappa {cite('cohen1960')} and "
            f"Dice {cite('dice1945')}, averaged over {classes}, compared each rater with the "
            f"reference. {_forms(named)}"
        )
    if (ruler := study.ruler) and (study.distances or study.reference_distances):
        methods.add(
            "Borders were compared by the 95th-percentile Hausdorff distance, the mean surface "
            f"distance and the surface Dice {cite('nikolov2021')} at a tolerance of "
            f"{ruler.tolerance:g} {ruler.unit}, averaged within each image and then over images. "
            "A class that only one of two raters drew had a surface Dice of 0 and no distance."
        )
    if study.distances:
        counts = study.distances.averaged
        methods.add(
            f"Between raters, the distances rest on {counted(counts['hausdorff95'], 'image')} "
            f"and the surface Dice on {counts['surface_dice']:,}."
        )
    sides = {
        "between raters": study.by_class,
        "with the reference, where each pair of maps was one item": study.by_class_with_reference,
    }
    if compared := [name for name, own in sides.items() if own]:
        methods.add(
            f"ICC(2,1) {cite('shrout1979')} and Bland–Altman plots {cite('bland1986')} compared "
            f"class areas {', and '.join(compared)}. An absent class had an area of 0."
        )
    if panels := study.panels:
        methods.add(
            f"Smaller panels were studied in {panels.panels} random orders of the raters, on "
            f"{panels.items:,} pixels sampled from the annotated area where at least "
            f"{len(panels.sizes)} raters voted."
        )
    if study.has_intervals:
        methods.add_intervals(study.estimator.unit, len(np.unique(study.estimator.clusters)))


def _forms(scored: Scored) -> str:
    kappa, dice = (scored.averaged[f"{name}_per_image"] for name in ("kappa", "dice"))
    forms = "These scores are given both pooled over all pixels and as means over"
    if kappa == dice == scored.images:
        return f"{forms} images."
    counts = f"{kappa:,} for kappa and {dice:,} for Dice"
    return f"{forms} the images in which they are defined ({counts})."
