"""The main points of an evaluation, each with the images and raters that it rests on."""

from collections.abc import Sequence

import numpy as np

from histoquorum.consensus.methods import Method
from histoquorum.errors import InputError
from histoquorum.io.classes import ClassSet
from histoquorum.segmentation.evaluation.class_matching import ClassMatching
from histoquorum.segmentation.evaluation.counting import ScoredCase
from histoquorum.segmentation.evaluation.scores import FEWEST_FOR_A_VERDICT, Standing
from histoquorum.study.grades import Row
from histoquorum.wording import counted, listed

_VERDICTS = {
    Standing.BETTER: "the model agrees with the raters better than they agree with each other",
    Standing.WORSE: "the model agrees with the raters less than they agree with each other",
    Standing.UNCLEAR: "the model's agreement with the raters cannot be told from their own",
}


def summarise_scores(
    metrics: Row, scored: Sequence[ScoredCase], matching: ClassMatching, missing: list[str]
) -> list[str]:
    """`missing` names the images that should have been scored."""
    if metrics["accuracy"] is None:
        raise InputError("Every pixel of the images to score is ignored.")
    classes, raters = matching.classes, metrics["raters"]
    split = sum(each.case.lacks_consensus for each in scored if each.case.reference is None)
    if not split or any(len(c.by_rater) > 2 or c.case.picked is not None for c in scored):
        lines = [_headline(metrics["reference_name"], metrics, classes, len(missing))]
        if split:
            lines.append(
                f"Two raters have no consensus, so in {counted(split, 'image')} each is half "
                "of the reference."
            )
    else:
        lines = ["Two raters have no consensus, so the masks are scored against each."]
        lines += [_headline(name, raters[name], classes, 0) for name in list(raters)[:4]]
        lines.append(_headline(metrics["reference_name"], metrics, classes, len(missing)))
    if missing:
        lines.append(
            f"Not scored, for want of a usable prediction or mask: {listed(missing, 5)}. "
            "If these are the hard images, the scores are too high."
        )
    lines += _unshared_classes(metrics, matching)
    if (same := metrics.get("grade_group", {}).get("agreement")) is not None:
        lines.append(f"The grade group is the same in {same:.0%} of the images.")
    return lines + _verdict(metrics["model_and_raters"])


def name_reference(reference: Method, scored: Sequence[ScoredCase], raters: list[str]) -> str:
    if fused := [each for each in scored if each.case.picked is None]:
        name, picked = _name_consensus(reference, fused, raters), len(scored) - len(fused)
        return name + f" (in {counted(picked, 'image')}, the adjudicated or picked map)" * bool(
            picked
        )
    chosen = sorted({raters[each.case.picked or 0] for each in scored})
    return f"the adjudicated or picked maps by {listed(chosen, 3)}"


def _name_consensus(reference: Method, scored: Sequence[ScoredCase], raters: list[str]) -> str:
    """No method is at work where no image has three raters."""
    most = max(len(each.by_rater) for each in scored)
    if most > 2:
        return f"the {reference.label}" if reference is Method.VOTE else reference.label
    drew = {rater for each in scored for rater in each.by_rater}
    if len(drew) == 1:
        name = raters[drew.pop()]
        return "the study's masks" if name == "masks" else name  # a flat folder names no rater
    return "both raters in equal parts" if most == 2 else "each image's only rater"


def _basis(scores: Row, missing: int = 0) -> str:
    images = counted(scores["images"] + missing, "image")
    patients = f" from {counted(scores['patients'], 'patient')}" if scores["patients"] else ""
    return f"only {scores['images']:,} of " * bool(missing) + images + patients


def _headline(against: str, scores: Row, classes: ClassSet, missing: int) -> str:
    def shown(name: str, style: str) -> str:
        bounds = scores["intervals"][name]
        within = f" ({bounds[0]:{style}} to {bounds[1]:{style}})" if bounds else ""
        return "undefined" if scores[name] is None else f"{scores[name]:{style}}{within}"

    dice = "Dice" if classes.background is None else "Dice without the background"
    return (
        f"Against {against} on {_basis(scores, missing)}: accuracy {shown('accuracy', '.1%')}, "
        f"mean IoU {shown('mean_iou', '.1%')}, {dice} {shown('dice', '.2f')}, "
        f"kappa {shown('kappa', '.2f')}."
    )


def _unshared_classes(metrics: Row, matching: ClassMatching) -> list[str]:
    """A class on one side alone scores 0, however small, which pulls the means down."""
    matrix, gaps, spoken = (
        np.array(metrics["confusion"]),
        metrics["unlabelled"],
        matching.classes.spoken,
    )
    drawn, predicted = matrix.sum(axis=1) + gaps, matrix.sum(axis=0)
    drawn, predicted, unlabelled = (
        drawn / drawn.sum(),
        predicted / drawn.sum(),
        sum(gaps) / drawn.sum(),
    )
    lines = []
    for k in np.flatnonzero((drawn > 0) != (predicted > 0)).tolist():
        if predicted[k]:
            lines.append(
                f"The masks have {spoken(k)} on {_share(predicted[k])} of the pixels, but the "
                "reference has none, so it scores 0."
            )
        else:
            why = "The model has no" if k in matching.study_only else "The masks never have"
            lines.append(
                f"{why} {spoken(k)}, which is {_share(drawn[k])} of the reference, so it counts "
                "as missed and scores 0."
            )
    ious = np.array([each["iou"] for each in metrics["classes"].values()], float)
    if lines and (both := (drawn > 0) & (predicted > 0)).any():
        lines.append(f"Over the classes that both have, the mean IoU is {ious[both].mean():.1%}.")
    if unlabelled:
        lines.append(
            f"The masks give no class to {_share(unlabelled)} of the reference's pixels, such as "
            "skipped glass or a value that the study lacks. These count as errors."
        )
    return lines


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _verdict(peers: Row | None) -> list[str]:
    if not peers or None in (peers["model_kappa"], peers["rater_kappa"]):
        return []
    kappas = f"kappa {peers['model_kappa']:.2f} and {peers['rater_kappa']:.2f}"
    if verdict := _VERDICTS.get(peers["verdict"]):
        return [f"On {_basis(peers)}, {verdict}: {kappas}."]
    return [
        f"The model's agreement with the raters and their own ({kappas}) rest on {_basis(peers)}. "
        f"That is too few to judge between them; it takes {FEWEST_FOR_A_VERDICT}."
    ]
