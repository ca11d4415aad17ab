"""`fuse`: audit a study and make one mask for each image."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from histoquorum.arguments import takes
from histoquorum.consensus.methods import Method
from histoquorum.consensus.staple import MAX_ITERATIONS
from histoquorum.fusion.agreement.estimates import Counted
from histoquorum.fusion.agreement.observers import AgainstReference, ObserverStudy
from histoquorum.fusion.agreement.paper import describe_fusion, describe_study
from histoquorum.fusion.agreement.tables import pair_columns
from histoquorum.fusion.audit_tables import study_rows
from histoquorum.fusion.fuse_tables import FusedStudy, add_fusion_rows, fusion_metrics
from histoquorum.fusion.mask_writing import FusedCase, Products, fuse_case
from histoquorum.fusion.page.page import write_study
from histoquorum.fusion.page.viewer_cases import Shown
from histoquorum.fusion.ratings.entry import or_ratings
from histoquorum.fusion.requests import FuseRequest
from histoquorum.fusion.result import StudyResult
from histoquorum.fusion.summary import summarise
from histoquorum.networks.recipe import check_mpp
from histoquorum.runs.cluster import on_cluster
from histoquorum.runs.output import output_folder, without_nan
from histoquorum.study.audit.whole_study import audit_study
from histoquorum.study.findings import Finding, Kind
from histoquorum.study.fusion_plan import (
    default_method,
    default_reference,
    plan_fusion,
    resolve_reference,
)
from histoquorum.study.grades import Grader
from histoquorum.study.study import study_of

_ALWAYS_COMPARED = (Method.VOTE, Method.STAPLE, Method.SSF, Method.DSF)


@takes(FuseRequest)
@or_ratings
@on_cluster
def fuse(request: FuseRequest) -> StudyResult:
    """Audit a study and write one mask for each image, tables and a report to `out`.

    `method` makes the masks, while grades and the raters' scores come from `reference`.

    Returns
    -------
    StudyResult
        As from `audit`.

    Examples
    --------
    >>> study = hq.simulate("simulated", cores=6, size=96)
    >>> result = hq.fuse(study, "fused", method="vote")
    >>> len(list(result.out.glob("masks/*.png")))
    6
    """
    method = Method(request.method) if request.method else None
    check_mpp(None, request.image_mpp)
    study, reference = resolve_reference(study_of(request.study, request), request.reference)
    preferred = study.find_rater(request.prefer)  # fail before the work, not after it
    out, grader, pool = Path(request.out), Grader.of(request), study.pool(request)
    with output_folder(out, command="fuse", inputs=study.inputs, supersedes=["audit"]) as stage:
        audited = audit_study(study, stage.scratch, pool)
        method = method or default_method(audited.classes)
        reference = reference or default_reference(audited.classes)
        compared = list(dict.fromkeys([*_ALWAYS_COMPARED, reference, method]))
        plans, balance = plan_fusion(audited, audited.cases, compared, request)
        extras = request.posteriors, request.disagreement, request.geojson
        products = Products(stage.path, audited.classes, method, reference, compared, *extras)
        fused: list[FusedCase] = []
        consensus = AgainstReference(audited)
        for each in pool.map(partial(fuse_case, products=products), plans, "Fusing"):
            consensus.add(len(fused), each.confusions)
            fused.append(each.of(plans[len(fused)]))

        scores = [Counted(i, *own) for i, f in enumerate(fused) for own in f.with_reference.items()]
        observers = ObserverStudy.of(audited, request, pool, consensus, scores)
        rows = study_rows(observers, grader, _convergence_findings(fused, {method, reference}))
        whole = FusedStudy(observers, fused, products, preferred)
        add_fusion_rows(rows, whole, grader)
        metrics = without_nan(fusion_metrics(whole, rows, balance))
        summary = summarise(audited, metrics, rows, grader, out)
        result = StudyResult(out, metrics, summary, audited.classes, rows, pair_columns(observers))
        methods = describe_study(observers, grader)
        describe_fusion(methods, observers, method, reference, request)
        shown = Shown(grader, request.tissue_size, compared, method)
        write_study(stage, observers, result, methods, shown, pool, fused)
        settled = {"method": method, "reference": study.roles.reference or reference}
        stage.record = audited.record(request.settings | settled)
    return result


def _convergence_findings(fused: Sequence[FusedCase], used: set[Method]) -> list[Finding]:
    fits = {each.case.name: each.own_fit for each in fused if Method.STAPLE in used}
    fits[""] = fused[0].study_fit
    unsettled = [name for name, fit in fits.items() if fit and not fit.converged]
    message = f"STAPLE was still changing after {MAX_ITERATIONS:,} rounds; the last one is used."
    return [Finding(image, "", Kind.NOT_CONVERGED, message) for image in unsettled]
