"""The main points of `audit` and `fuse`, for the terminal and the top of the report."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from histoquorum.consensus.methods import Method
from histoquorum.fusion.agreement.sources import Source, fused_count, masks_spoken
from histoquorum.io.classes import ClassSet, describe_classes
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.decisions import DEFAULT_NAME, Verdict
from histoquorum.study.findings import Finding, Kind, count_findings
from histoquorum.study.grades import Grader, Row
from histoquorum.study.roles import Role, Roles
from histoquorum.wording import counted, listed

Metrics = dict[str, Any]

_OF_REFERENCE = re.compile("accuracy|with_reference")


def summarise(
    audited: AuditedStudy, metrics: Metrics, rows: dict[str, list[Row]], grader: Grader, out: Path
) -> list[str]:
    reviewed = out / DEFAULT_NAME
    forgotten = reviewed.is_file() and not audited.study.options.decisions
    lines = [
        *[f"The decisions in {reviewed} are not used. Pass --decisions {reviewed}."] * forgotten,
        f"{counted(metrics['images'], 'image')} with {counted(metrics['maps'], 'map')} "
        f"by {counted(len(audited.raters), 'rater')}.",
        f"{describe_classes(audited.classes)} {audited.background_note}",
        *audited.notes,
        *_role_lines(audited.study.roles),
        *_agreement_lines(metrics),
        *filter(None, [left_out_line(metrics)]),
        *_reference_lines(metrics),
        *filter(None, [_interval_line(metrics), no_consensus_line(metrics)]),
    ]
    if metrics["maps_left_out"]:
        worst = max(rows["raters"], key=lambda row: row["left_out"])
        lines.append(
            f"Left out for unclosed contours: {counted(metrics['maps_left_out'], 'map')}, "
            f"among them {worst['left_out']} of the {worst['maps']} by {worst['rater']}."
        )
    if verdicts := Counter(each.decision for each in audited.study.decisions):
        lines.append(
            f"The reviewer picked {counted(verdicts[Verdict.PICK], 'map')} "
            f"and excluded {verdicts[Verdict.EXCLUDE]:,}."
        )
    if "balance" in metrics:
        lines += _mask_lines(metrics, audited.classes)
    lines += grader.notes(audited.classes)
    lines.append(count_findings([Finding(**row) for row in rows["findings"]]))
    # These change what a user should do next, so they are spelled out.
    urgent = (Kind.UNMATCHED_CLASSES, Kind.LIKELY_IGNORE)
    return lines + [row["message"] for row in rows["findings"] if row["kind"] in urgent]


def _role_lines(roles: Roles) -> list[str]:
    named = [f"{listed(raters)} ({role})" for role in Role if (raters := roles.having(role))]
    return [f"Not voting, and not in the agreement: {'; '.join(named)}."] * bool(named)


def _agreement_lines(metrics: Metrics) -> list[str]:
    if metrics["agreement"] is None:
        return [no_agreement_line(metrics)]

    def shown(name: str, style: str = "z.2f") -> str:
        return _with_interval(metrics[name], metrics["intervals"][name], style)

    dice = "Dice" + " without the background" * bool(metrics["background"])
    basis = _basis(metrics, metrics["images_compared"], metrics["patients"])

    def mean(name: str, style: str = "z.2f") -> str:
        count = metrics["images_averaged"][name]
        fewer = 0 < count < metrics["images_compared"]
        return shown(name, style) + f" in {counted(count, 'image')}" * fewer

    means = "fleiss_kappa_per_image", "dice_per_image"
    blank = min(metrics["images_averaged"][name] for name in means) < metrics["images_compared"]
    lines = [
        f"Two raters give a pixel the same class {shown('agreement', '.1%')} of the time; "
        f"Fleiss' kappa is {shown('fleiss_kappa')}, and {dice} is {shown('dice')}.",
        f"Those pool the pixels of {basis}. As means over the images, kappa is "
        f"{mean(means[0])} and Dice is {mean(means[1])}."
        + " An image that all raters left blank, or gave one class, may have no score."
        * blank,
    ]
    if "surface_dice" in metrics:
        unit, alone = metrics["distance_unit"], metrics["one_sided_borders"]
        lines.append(
            f"Between their borders, in {unit}: 95% Hausdorff distance "
            f"{mean('hausdorff95', '.1f')}, mean distance "
            f"{mean('mean_surface_distance', '.1f')}. Surface Dice within "
            f"{metrics['surface_tolerance']:g} {unit} is {mean('surface_dice')}."
            + f" A class that only one of two drew has no distance ({counted(alone, 'time')})."
            * bool(alone)
        )
    within = [r for r in metrics.get("rater_groups", []) if r["group"] == r["other_group"]]
    if kappas := [
        f"{row['group']} {_of_row(row, 'kappa')} in {counted(row['images'], 'image')}"
        for row in within
    ]:
        lines.append(f"Fleiss' kappa within each group: {listed(kappas, 6)}.")
    return lines


def no_agreement_line(metrics: Metrics) -> str:
    if _has_bystanders(metrics):
        return (
            "No image has usable maps by two voters, so agreement between voters is not measured."
        )
    return "No image has two usable maps, so there is no agreement to measure."


def _has_bystanders(metrics: Metrics) -> bool:
    return any(row.get("role") in list(Role) for row in metrics["raters"].values())


def _basis(metrics: Metrics, images: int, patients: int | None) -> str:
    of_whom = f" from {counted(patients, metrics['interval_unit'])}" if patients else ""
    return counted(images, "image") + of_whom


def _interval_line(metrics: Metrics) -> str:
    """On the scores that the lines above it give."""
    named = metrics.get("images_with_reference")
    if metrics["agreement"] is None and not named:
        return ""
    unit = metrics["interval_unit"]
    shown = (name for name in metrics["intervals"] if named or not _OF_REFERENCE.search(name))
    if any(metrics["intervals"][name] for name in shown):
        return f"Brackets hold 95% intervals, which take each {unit} as independent."
    return f"These scores have no intervals: there are too few {unit}s whose scores differ."


def _reference_lines(metrics: Metrics) -> list[str]:
    if (images := metrics.get("images_with_reference")) is None:
        return []
    name, bounds = metrics["reference"], metrics["intervals"]
    if not images:
        return [f"No other rater drew an image that the reference, {name}, drew."]
    kappa, dice = (
        _with_interval(metrics[key], bounds[key])
        for key in ("kappa_with_reference", "dice_with_reference")
    )
    basis = _basis(metrics, images, metrics["patients_with_reference"])
    line = f"Against {name}, pooled over {basis}, the raters have kappa {kappa} and Dice {dice}"
    if row := metrics.get("consensus_scores", {}).get(metrics.get("method")):
        line += f"; the masks have {_of_row(row, 'kappa')} and {_of_row(row, 'dice')}"
        line += f" in {counted(row['images'], 'image')}" * (row["images"] != images)
    return [f"{line}."]


def _of_row(row: Row, name: str) -> str:
    return _with_interval(row[name], [row[f"{name}_low"], row[f"{name}_high"]])


def _with_interval(value: float | None, bounds: list[Any] | None, style: str = "z.2f") -> str:
    if value is None:
        return "undefined"
    known = bounds and None not in bounds
    return f"{value:{style}}" + (
        " ({:{s}} to {:{s}})".format(*bounds or (), s=style) if known else ""
    )


def left_out_line(metrics: Metrics) -> str:
    """All that the study holds and its agreement scores do not."""
    gone, bystanders = metrics["not_scored"], _has_bystanders(metrics)
    parts = [
        f"{counted(gone[key], noun)} {why}"
        for key, noun, why in (
            (
                "images_with_one_map",
                "image",
                "with one map to fuse" if bystanders else "with one usable map",
            ),
            ("images_without_overlap", "image", "where no pixel has two votes"),
            ("images_without_map", "image", "with no usable map"),
            ("unusable_files", "file", "that could not be used"),
            ("unclosed_maps", "map", "with an unclosed contour"),
            ("excluded_maps", "map", "that the reviewer excluded"),
        )
        if gone[key]
    ]
    if share := gone["ignored_share"]:
        parts.append(f"the {100 * share:.2g}% of the pixels on which nobody votes")
    return (
        f"Not in the agreement between raters: {'; '.join(parts)}."
        if parts and metrics["agreement"] is not None
        else ""
    )


def no_consensus_line(metrics: Metrics) -> str:
    if not (count := metrics["images_without_consensus"]):
        return ""
    where = f"{count:,} of {counted(metrics['images'], 'image')}"
    scored = "" if "images_with_reference" in metrics else ", so each is scored against the other"
    line = f"With two raters there is no consensus ({where}){scored}."
    if "method" not in metrics or metrics["method"] == Method.SOFT:
        return line
    line += " Where they differ, the mask has only one rater behind it"
    if metrics["prefer"]:
        return f"{line}; {metrics['prefer']} wins a tie wherever they voted."
    return f"{line}: say who wins ties with --prefer, or keep both opinions with --method soft."


def masks_line(metrics: Metrics) -> str:
    method, sources = Method(metrics["method"]), metrics["masks_from"]
    if fused_count(sources) == metrics["images"]:
        kind = "training labels, one rater's map for each image," if method.selects else "fused"
        return f"The masks are {kind} by {method.label}."
    made = "a training label chosen" if method.selects else "fused"
    return f"The mask is {masks_spoken(sources, f'{made} by {method.label}')}."


def _mask_lines(metrics: Metrics, classes: ClassSet) -> list[str]:
    method, balance, sources = Method(metrics["method"]), metrics["balance"], metrics["masks_from"]
    lines, fused = [masks_line(metrics)], fused_count(sources)
    if fused and metrics["tied_share"]:
        lines[0] += f" The vote is tied on {metrics['tied_share']:.1%} of the pixels."
    areas = balance["usable_maps"]["area"]
    drawn = [each.name for each in classes.classes if balance["drawn"][each.name]]
    wanted = [each.name for each in classes.classes if each.name in drawn and not each.background]
    if fused and len(drawn) > 1:
        rarest = min(wanted, key=areas.get)
        named = f"the rarest class ({rarest})" if len(wanted) > 1 else f"the class {rarest}"
        shown = dict.fromkeys([Method.VOTE, Method.STAPLE, method])
        reached = ", ".join(f"{balance[m]['counts'][rarest]} by {m.label}" for m in shown)
        lines.append(
            f"Fusing can shrink {named}. Images that keep a large area of it: "
            f"{reached}, of {balance['reachable'][rarest]} possible."
            + " Each method keeps the masks that were settled or picked."
            * bool(sources[Source.ADJUDICATOR] + sources[Source.REVIEWER])
        )
    lost = balance[method]["lost"]
    worst = max(wanted, key=lambda name: lost[name] / balance["drawn"][name], default=None)
    if worst and lost[worst]:
        lines.append(
            f"The masks lose {classes.spoken(classes.names.index(worst))} in {lost[worst]:,} of "
            f"the {counted(balance['drawn'][worst], 'image')} where a rater drew it."
        )
    return lines
