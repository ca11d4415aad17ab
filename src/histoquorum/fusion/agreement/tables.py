"""An inter-observer study as the rows of tables, and as the entries of metrics.json."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from histoquorum.fusion.agreement.borders import values_of
from histoquorum.fusion.agreement.estimates import Scored, interval_cells
from histoquorum.fusion.agreement.observers import ClassScores, ObserverStudy
from histoquorum.fusion.result import Columns
from histoquorum.metrics.confusion import Margins, accuracy, cohen_kappa, dice, iou, mean_defined
from histoquorum.report.figures import limits_of_agreement
from histoquorum.study.grades import Row

Tables = dict[str, list[Row]]
_SCORES = ("agreement", "kappa", "dice")


def add_agreement_rows(rows: Tables, study: ObserverStudy) -> None:
    ranks = {image: rank for rank, image in enumerate(study.second_opinions, start=1)}
    for image, (row, case) in enumerate(zip(rows["cases"], study.cases, strict=True)):
        row["dice"] = float(study.estimator.mean_dice(case.everyone))
        row |= {"undecided_share": case.undecided_share, "second_opinion_rank": ranks.get(image)}
    for rater, row in enumerate(rows["raters"]):
        row |= _cells(study.with_others.get(rater), "_with_others")
        if study.reference:
            row |= _cells(study.with_reference.get(rater), "_with_reference")
            row |= _distance_cells(study.reference_distances.get(rater), "_with_reference")
    more = {
        "class_agreement": _class_rows(study),
        "image_pairs": _image_pair_rows(study),
        "rater_groups": _group_rows(study),
        "consensus_scores": [
            {"method": method.value, "images": scored.images, **scored.cells()}
            for method, scored in study.fusions.items()
        ],
        "panel_sizes": _panel_rows(study),
    }
    rows |= {name: own for name, own in more.items() if own}


def pair_columns(study: ObserverStudy) -> Columns:
    """The table of pairs is made a column at a time, since it may have half a million rows."""
    pairs, classes = study.audited.agreement.pairs, study.audited.classes
    first, second = np.array(study.audited.raters, object)[pairs.raters.T]
    dices = dice(pairs.margins)
    columns: Columns = {
        "rater": first,
        "other_rater": second,
        "pixels": pairs.margins.rows.sum(axis=1).astype(np.int64),
        "agreement": accuracy(pairs.margins),
        "kappa": pairs.kappa,
        "dice": mean_defined(dices[:, study.estimator.drawn]),
        **{f"dice_{name}": own for name, own in zip(classes.names, dices.T, strict=True)},
    }
    more = [
        {"images": study.pairs[a, b].images}
        | study.pairs[a, b].cells()
        | _distance_cells(study.pair_distances.get((a, b)))
        for a, b in (pairs.raters.tolist() if study.pairs else [])
    ]
    names = dict.fromkeys(name for row in more for name in row)
    return columns | {name: np.array([row.get(name, math.nan) for row in more]) for name in names}


def _cells(scored: Scored | None, suffix: str) -> Row:
    cells = scored.cells(suffix) if scored else {name + suffix: math.nan for name in _SCORES}
    return {f"images{suffix}": scored.images if scored else 0, **cells}


def _distance_cells(scored: Scored | None, suffix: str = "") -> Row:
    return scored.cells(suffix) if scored else {}


def _class_rows(study: ObserverStudy) -> list[Row]:
    between, against = study.by_class, study.by_class_with_reference
    return [
        {"class": study.audited.classes.names[k]}
        | (_class_cells(between[k], "") if k in between else {})
        | (_class_cells(against[k], "_with_reference") if k in against else {})
        for k in sorted({*between, *against})
    ]


def _class_cells(scores: ClassScores, suffix: str) -> Row:
    areas = scores.areas
    bias, low, high = limits_of_agreement(areas.differences)
    return {
        f"images{suffix}": scores.images,
        **interval_cells(f"dice{suffix}", scores.dice),
        **interval_cells(f"dice{suffix}_per_image", scores.dice_per_image),
        **_distance_cells(scores.distances, suffix),
        "area_unit": areas.unit,
        f"area_images{suffix}": areas.images,
        **interval_cells(f"area_icc{suffix}", areas.icc),
        f"area_difference{suffix}": areas.compared,
        f"area_bias{suffix}": bias if areas.sided else math.nan,
        f"area_lower_limit{suffix}": low,
        f"area_upper_limit{suffix}": high,
    }


def _image_pair_rows(study: ObserverStudy) -> list[Row]:
    """A row for each class, other than the background, that either of the two drew."""
    audited, rows = study.audited, []
    names, raters = audited.classes.names, audited.raters
    for case, measured in zip(audited.cases, study.cases, strict=True):
        if not (pairs := list(measured.pairs)):
            continue
        margins = Margins.of(list(measured.pairs.values()))
        kappas, dices, ious = (score(margins).tolist() for score in (cohen_kappa, dice, iou))
        borders = {((d.rater_a, d.rater_b), d.label): values_of(d) for d in measured.distances}
        found = (margins.rows + margins.columns > 0) & study.estimator.drawn
        for i, k in zip(*(each.tolist() for each in found.nonzero()), strict=True):
            rows.append(
                {
                    "image": case.name,
                    "rater": raters[pairs[i][0]],
                    "other_rater": raters[pairs[i][1]],
                    "class": names[k],
                    "area": int(margins.rows[i, k]),
                    "other_area": int(margins.columns[i, k]),
                    "dice": dices[i][k],
                    "iou": ious[i][k],
                    "kappa_of_all_classes": kappas[i],
                    **borders.get((pairs[i], k), {}),
                }
            )
    return rows


def _group_rows(study: ObserverStudy) -> list[Row]:
    rows = []
    for (first, second), scored in sorted(
        study.groups.items(), key=lambda e: (len(set(e[0])), e[0])
    ):
        row = {"group": first, "other_group": second, "images": scored.images, **scored.cells()}
        if first != second and {(first, first), (second, second)} <= study.groups.keys():
            row |= interval_cells("kappa_gap", study.kappa_gap(first, second))
        rows.append(row)
    return rows


def _panel_rows(study: ObserverStudy) -> list[Row]:
    if not (panels := study.panels):
        return []
    means = {name: values.tolist() for name, values in panels.means.items()}
    return [
        {"raters": size, **{name: values[size - 1] for name, values in means.items()}}
        for size in panels.sizes.tolist()
    ]


def _headlines(study: ObserverStudy) -> dict[str, tuple[Scored, str]]:
    """By its name in metrics.json, each score's comparison and its name there."""
    found: dict[str, tuple[Scored, str]] = {}
    for scored in filter(None, [study.distances, study.everyone]):
        found |= {n.replace("kappa", "fleiss_kappa"): (scored, n) for n in scored.estimates}
    if study.all_with_reference:
        for name in study.all_with_reference.estimates:
            score, per, _ = name.partition("_per_image")
            score = "accuracy" if score == "agreement" else f"{score}_with_reference"
            found[score + per] = study.all_with_reference, name
    return found


def agreement_metrics(study: ObserverStudy, rows: Mapping[str, list[Row]]) -> dict[str, Any]:
    headlines = _headlines(study)
    estimates = {name: scored.estimates[own] for name, (scored, own) in headlines.items()}

    def patients(scored: Scored | None) -> int | None:
        return (scored.units if scored else 0) if study.estimator.grouped else None

    undefined = ["agreement", "fleiss_kappa", "dice", *["accuracy"] * bool(study.reference)]
    metrics = {
        **dict.fromkeys(undefined),
        **{name: float(each.value) for name, each in estimates.items()},
        "intervals": {name: each.interval for name, each in estimates.items()},
        "images_compared": study.everyone.images if study.everyone else 0,
        "images_averaged": {
            name: scored.averaged[own]
            for name, (scored, own) in headlines.items()
            if own in scored.averaged
        },
        "patients": patients(study.everyone),
        "interval_unit": study.estimator.unit,
        "class_agreement": {row["class"]: row for row in rows.get("class_agreement", [])},
        **{name: rows[name] for name in ("rater_groups", "panel_sizes") if name in rows},
    }
    if ruler := study.ruler:
        metrics |= {"distance_unit": ruler.unit, "surface_tolerance": ruler.tolerance}
        metrics["one_sided_borders"] = study.one_sided
    if name := study.audited.study.roles.reference:
        images = study.all_with_reference.images if study.all_with_reference else 0
        metrics |= {"reference": name, "images_with_reference": images}
        metrics["patients_with_reference"] = patients(study.all_with_reference)
        metrics["consensus_scores"] = {r["method"]: r for r in rows.get("consensus_scores", [])}
    elif study.reference:
        metrics["scored_against"] = study.standards
    return metrics
