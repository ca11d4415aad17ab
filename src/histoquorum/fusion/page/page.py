"""The tables, figures and report.html of `audit` and `fuse`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from histoquorum.consensus.methods import Method
from histoquorum.consensus.table import ABSTAIN
from histoquorum.fusion.agreement.observers import ObserverStudy
from histoquorum.fusion.agreement.paper import draw_figures
from histoquorum.fusion.agreement.sources import standards_spoken
from histoquorum.fusion.fuse_tables import promotions
from histoquorum.fusion.page.overview import (
    class_support,
    count_filters,
    list_cases,
    rater_habits,
    strength,
)
from histoquorum.fusion.page.viewer_cases import Shown, write_cases
from histoquorum.fusion.result import Columns, StudyResult
from histoquorum.fusion.summary import (
    left_out_line,
    masks_line,
    no_agreement_line,
    no_consensus_line,
)
from histoquorum.io.classes import IGNORED_COLOUR, hex_colour
from histoquorum.metrics.confusion import ratio
from histoquorum.report.figures import limits_of_agreement, rounded, save_figure
from histoquorum.report.methods import Methods
from histoquorum.report.viewer.page import Decided, class_legend, publish
from histoquorum.runs.output import Stage, without_nan
from histoquorum.runs.parallel import Pool
from histoquorum.runs.results import write_result
from histoquorum.study.audit.one_case import MapStatus
from histoquorum.study.audit.whole_study import AuditedStudy
from histoquorum.study.decisions import FORM
from histoquorum.study.fusion_plan import CasePlan
from histoquorum.study.grades import Row
from histoquorum.study.roles import Role
from histoquorum.study.study import Study
from histoquorum.study.viewing import case_writer

_MAX_RATERS_SHOWN = 40


def write_study(
    stage: Stage,
    observers: ObserverStudy,
    result: StudyResult,
    methods: Methods,
    shown: Shown,
    pool: Pool,
    plans: Sequence[CasePlan] = (),
) -> None:
    """Write all but the masks. The viewer's files go beside report.html unless they fit inside."""
    audited, rows, folder = observers.audited, result.rows, stage.path
    classes = audited.classes
    result.write_tables(folder)
    audited.write_inputs(folder)
    methods.write(folder)
    figures = {name: save_figure(folder, name, svg) for name, svg in draw_figures(observers)}
    writer = case_writer(folder, audited.study, shown.tissue_size)
    viewed = write_cases(writer, audited, plans, rows["findings"], shown, observers.image_mpp, pool)
    legend = [
        each | {"sources": audited.sources.get(index, [])}
        for index, each in enumerate(class_legend(classes))
    ]
    cases = list_cases(audited, rows, plans, shown.selector)
    about = {
        "kind": "study",
        "summary": result.summary,
        "raters": audited.raters,
        "selector": shown.selector and shown.selector.label,
    }
    decided = _decided(audited.study)
    for_scripts = publish(writer, classes, viewed, without_nan(cases), about, decided)
    write_result(
        stage,
        result,
        "study/page.html",
        study=audited.study.name,
        rows=rows,
        shown=shown,
        for_scripts=for_scripts,
        positions={case["name"]: i for i, case in enumerate(cases)},
        filters=count_filters(cases),
        legend=legend,
        ignored={
            "sources": audited.sources.get(ABSTAIN, []),
            "value": classes.abstain_value,
            "colour": hex_colour(IGNORED_COLOUR),
        },
        observers=observers,
        roles=audited.study.roles,
        figures=figures,
        methods=methods,
        support=class_support(audited),
        habits=rater_habits(audited, rows["raters"]),
        promotions=promotions(audited, plans, shown.selector) if shown.selector else [],
        cautions=[line(result.metrics) for line in (left_out_line, no_consensus_line)],
        grades=_count_grades(rows) if classes.graded else {},
        strength=strength,
        amount=rounded,
        masks_line=masks_line,
        no_agreement_line=no_agreement_line,
        standards_spoken=standards_spoken,
        limits_of_agreement=limits_of_agreement,
        **_matrices(audited, rows["raters"], result.pair_columns),
    )


def _decided(study: Study) -> Decided:
    # A table may also hold decisions on the maps of raters whom the roles exclude.
    excluded = study.roles.having(Role.EXCLUDED)
    raters = {case.name: [*case.mask_files, *excluded] for case in study.listing.cases}
    table = Path(study.options.decisions) if study.options.decisions else None
    return Decided(raters, [each.row for each in study.decisions], table, FORM)


def _matrices(audited: AuditedStudy, rows: list[Row], pairs: Columns) -> dict[str, Any]:
    """Agreement among the raters with the most maps."""
    agreement = audited.agreement
    voters = (r for r, name in enumerate(audited.raters) if audited.study.roles.votes(name))
    busiest = sorted(voters, key=lambda r: -rows[r]["maps"])
    shown = sorted(busiest[:_MAX_RATERS_SHOWN])
    confusions = agreement.confusion_with_others[shown]
    return {
        "raters": [audited.raters[r] for r in shown],
        "kappa": agreement.pairs.square(pairs["kappa"], shown),
        "dice": agreement.pairs.square(pairs["dice"], shown),
        "confusions": ratio(confusions, confusions.sum(axis=2, keepdims=True)),
    }


def _count_grades(rows: dict[str, list[Row]]) -> dict[str, Counter[int]]:
    """The images in each grade group, by rater and then by method."""
    grades: dict[str, Counter[int]] = {}
    for row in (row for row in rows["maps"] if not MapStatus(row["status"]).dropped):
        grades.setdefault(row["rater"], Counter())[row["grade_group"]] += 1
    grades = dict(sorted(grades.items()))
    for row in rows.get("consensus", []):
        label = f"{Method(row['method']).label} (fused)"
        grades.setdefault(label, Counter())[row["grade_group"]] += 1
    return grades
