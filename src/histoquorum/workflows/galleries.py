"""The images that a study's report shows, each with every rater's map and each consensus."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from histoquorum.choices import Method
from histoquorum.consensus.contours import find_outlines
from histoquorum.consensus.table import Labels
from histoquorum.consensus.vote import disagreement
from histoquorum.errors import InputError
from histoquorum.io.classes import ClassSet
from histoquorum.io.images import read_thumbnail
from histoquorum.io.scratch import load_runs, load_table
from histoquorum.report.panels import Gallery, Panel, PanelPainter, panel_size
from histoquorum.workflows.examine import AuditedCase
from histoquorum.workflows.fusion import CaseFusion, CasePlan
from histoquorum.workflows.parallel import Pool
from histoquorum.workflows.survey import Survey

_DISPUTED, _PROMOTED, _FLAGGED = 10, 8, 6  # images shown of each sort
_MAX_RATER_PANELS = 32


def draw_galleries(
    survey: Survey,
    pool: Pool,
    plans: Sequence[CasePlan] = (),
    methods: Sequence[Method] = (),
    selector: Method = Method.DSF,
) -> dict[str, list[Gallery]]:
    """The most disputed images, those with unclosed contours, and `selector`'s promotions."""
    cases = survey.cases
    compared = [i for i, case in enumerate(cases) if not math.isnan(case.observed_agreement)]
    flagged = [i for i, case in enumerate(cases) if any(m.status != "used" for m in case.maps)]
    promoted = [i for i, plan in enumerate(plans) if plan.choices[selector].promoted]
    sorts = {
        "disputed": sorted(compared, key=lambda i: cases[i].observed_agreement)[:_DISPUTED]
        or list(range(len(cases)))[:_DISPUTED],
        "promoted": sorted(promoted, key=lambda i: plans[i].choices[selector].agreement)[
            :_PROMOTED
        ],
        "flagged": flagged[:_FLAGGED],
    }
    shown = sorted({i for indices in sorts.values() for i in indices})
    draw = partial(
        _draw, classes=survey.classes, raters=survey.raters, methods=methods, selector=selector
    )
    jobs = [(cases[i], plans[i] if plans else None) for i in shown]
    drawn = dict(zip(shown, pool.map(draw, jobs, "Drawing the report"), strict=True))
    return {sort: [drawn[i] for i in indices] for sort, indices in sorts.items()}


def _draw(
    job: tuple[AuditedCase, CasePlan | None],
    *,
    classes: ClassSet,
    raters: list[str],
    methods: Sequence[Method],
    selector: Method,
) -> Gallery:
    case, plan = job
    table, runs = load_table(case.stem), load_runs(case.stem)
    height, width = panel_size(case.shape)
    tissue = None
    if case.case.image:
        with suppress(InputError):  # a damaged photograph costs only its panel
            tissue = read_thumbnail(case.case.image, (width, height))
    painter = PanelPainter(runs, classes, tissue)
    panels = [] if tissue is None else [Panel(painter.tissue(), "image")]

    flagged = any(each.status in ("flagged", "left out") for each in case.maps)
    outlines = find_outlines(table, runs, classes.background) if flagged else []
    chosen = plan.choices[selector].rater if plan else None
    for position, each in enumerate(case.maps):
        if position < _MAX_RATER_PANELS or each.rater == chosen:
            own = [o for o in outlines if o.rater == position and o.filled_by]
            caption = raters[each.rater] + ("" if each.status == "used" else f" ({each.status})")
            style = "chosen" if each.rater == chosen else "" if each.usable else "left-out"
            panels.append(Panel(painter.labels(table.votes[position], own), caption, style))

    fused = []
    if plan:
        fusion = CaseFusion(plan)
        for method in methods:
            labels: Labels = fusion.labels(method)
            choice = plan.choices.get(method)
            caption = method.label + (f": {raters[choice.rater]}" if choice else "")
            fused.append(Panel(painter.labels(labels), caption, "fused"))
    usable = table.keep(np.isin(table.raters, case.usable_raters))
    if len(usable.raters) > 1:
        fused.append(Panel(painter.heat(disagreement(usable)), "disagreement", "fused"))
    return Gallery(case.case.name, case.observed_agreement, case.fleiss_kappa, panels + fused)
