"""Each image as the report's viewer shows it: every rater's map, each consensus, and why."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.methods import Method
from histoquorum.consensus.vote import disagreement
from histoquorum.io.classes import ClassSet
from histoquorum.report.viewer.case_files import CaseWriter
from histoquorum.report.viewer.drawn_maps import drawn_sheet
from histoquorum.report.viewer.index import ViewedCase
from histoquorum.runs.output import without_nan
from histoquorum.runs.parallel import Pool
from histoquorum.study.audit.one_case import AuditedCase
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.fusion_plan import CaseFusion, CasePlan
from histoquorum.study.grades import Grader, Row
from histoquorum.study.stored_votes import load_runs, load_table
from histoquorum.study.viewing import rater_layers, viewed_case
from histoquorum.wording import counted


@dataclass(frozen=True)
class Shown:
    """What the viewer shows of each image. An audit has no methods."""

    grader: Grader
    tissue_size: int | None  # as of a `CaseWriter`
    compared: Sequence[Method] = ()
    written: Method | None = None

    @property
    def selector(self) -> Method | None:
        """The method whose choice of a map the report explains, if the masks are so chosen."""
        return self.written if self.written and self.written.selects else None


class _ViewerJob(NamedTuple):
    case: AuditedCase
    plan: CasePlan | None
    findings: list[Row]


def write_cases(
    writer: CaseWriter,
    audited: AuditedStudy,
    plans: Sequence[CasePlan],
    findings: list[Row],
    shown: Shown,
    image_mpp: float | None,
    pool: Pool,
) -> list[ViewedCase]:
    found = defaultdict(list)
    for row in findings:
        found[row["image"]].append(row)
    jobs = [
        _ViewerJob(case, plans[i] if plans else None, found[case.name])
        for i, case in enumerate(audited.cases)
    ]
    write = partial(
        _write_case,
        classes=audited.classes,
        raters=audited.raters,
        shown=shown,
        writer=writer,
        image_mpp=image_mpp,
    )
    return list(pool.map(write, jobs, "Drawing the report"))


def _write_case(
    job: _ViewerJob,
    *,
    classes: ClassSet,
    raters: list[str],
    shown: Shown,
    writer: CaseWriter,
    image_mpp: float | None,
) -> ViewedCase:
    case, plan, findings = job
    table = load_table(case.stem)
    layers: list[Row] = []
    values: list[NDArray[np.uint8]] = []

    def add(kind: str, name: str, per_row: NDArray[np.uint8], **more: Any) -> None:
        if kind != "disagreement":
            grade = shown.grader.grade(classes, table.area(per_row), case.shape)
            more["grade"] = grade.get("gleason_score")
        layers.append({"kind": kind, "name": name, **more})
        values.append(per_row)

    choice = plan.choices[shown.selector] if plan and shown.selector else None
    for each, layer, votes in zip(case.maps, rater_layers(case, raters), table.votes, strict=True):
        chosen = bool(choice and choice.rater == each.rater)
        add(per_row=votes, kappa=each.kappa_with_others, chosen=chosen, **layer)
    if plan:
        fusion = CaseFusion(plan)
        for method in shown.compared:
            # A choice of one map is shown only if it is the mask.
            if not method.selects or method is shown.written:
                written, source = method is shown.written, plan.choices.get(method)
                rater = source.rater if source else case.picked if written else None
                add(
                    "consensus",
                    "mask" if written and case.picked is not None else method.label,
                    fusion.labels(method) if written else fusion.consensus(method),
                    written=written,
                    source=None if rater is None else raters[rater],
                )
    usable = table.among(case.usable_raters)
    if len(usable.raters) > 1:
        add("disagreement", "disagreement", np.rint(255 * disagreement(usable)).astype(np.uint8))

    runs, tables = load_runs(case.stem), np.array(values)
    sheet = drawn_sheet(writer.folder, case.name, runs, without_nan(layers), tables)
    why = _explain(plan, shown.selector, classes, raters) if plan else None
    notes = without_nan({"why": why, "findings": findings})
    return writer.write(viewed_case(case, image_mpp), case.image_file, [sheet], notes)


def _explain(
    plan: CasePlan, selector: Method | None, classes: ClassSet, raters: list[str]
) -> str | None:
    """Why the selecting method took the map that it took."""
    if plan.case.picked is not None:
        name = raters[plan.case.picked]
        who = (
            f"{name} adjudicated with this map"
            if plan.case.adjudicated
            else f"The reviewer picked the map by {name}"
        )
        return f"{who}, so it is the mask whatever the method."
    if not selector:
        tied = "Two raters have no consensus. Where they differ, a rule for ties decided."
        return tied if plan.case.lacks_consensus else None
    choice, maps = plan.choices[selector], plan.case.candidates.ranked(plan.rule)
    name = raters[choice.rater]
    chose = f"{selector.label[0].upper()}{selector.label[1:]} chose {name}"
    if len(maps.raters) == 1:
        return f"{chose}, the only usable map."
    own = maps.raters == choice.rater
    rival = int(np.where(own, -1, maps.agreement).argmax())
    ours, theirs = choice.agreement, maps.agreement[rival]
    style = next((s for s in (".1%", ".2%", ".3%") if f"{ours:{s}}" != f"{theirs:{s}}"), ".1%")
    matches = f"matches {ours:{style}} of the vote, against {theirs:{style}} for "
    matches += raters[maps.raters[rival]]
    if not choice.promoted:
        if ours == theirs:
            return (
                f"{chose}. That map and the one by {raters[maps.raters[rival]]} are equally close "
                "to the vote, so the rule for ties decided; --prefer RATER overrides it."
            )
        return f"{chose}, the closest map: it {matches}."
    held = " and ".join(
        f"{classes.spoken(k)} on {maps.shares[own, k][0]:.1%} of the image" for k in choice.promoted
    )
    seen = int(maps.shares[:, choice.promoted].any(axis=1).sum())
    return (
        f"{chose} for a class that is scarce in the study: this map has {held}. "
        f"{seen} of {counted(len(maps.raters), 'rater')} drew any here. "
        f"The map {matches}."
    )
