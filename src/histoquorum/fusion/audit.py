"""`audit`: find faulty annotations and measure agreement, without fusing."""

from pathlib import Path

from histoquorum.arguments import takes
from histoquorum.fusion.agreement.observers import ObserverStudy
from histoquorum.fusion.agreement.paper import describe_study
from histoquorum.fusion.agreement.tables import pair_columns
from histoquorum.fusion.audit_tables import study_metrics, study_rows
from histoquorum.fusion.page.page import write_study
from histoquorum.fusion.page.viewer_cases import Shown
from histoquorum.fusion.ratings.entry import or_ratings
from histoquorum.fusion.requests import AuditRequest
from histoquorum.fusion.result import StudyResult
from histoquorum.fusion.summary import summarise
from histoquorum.networks.recipe import check_mpp
from histoquorum.runs.cluster import on_cluster
from histoquorum.runs.output import output_folder, without_nan
from histoquorum.study.audit.whole_study import audit_study
from histoquorum.study.findings import Kind
from histoquorum.study.grades import Grader
from histoquorum.study.study import study_of


@takes(AuditRequest)
@or_ratings
@on_cluster
def audit(request: AuditRequest) -> StudyResult:
    """Audit a study, and write its findings, agreement tables and a report to `out`.

    A mask of the wrong size, or raters whose classes do not match, are findings and not errors.

    Returns
    -------
    StudyResult
        A `Result` with the tables as DataFrames: `cases`, `findings`, `maps`, `raters`, `pairs`.

    Examples
    --------
    >>> study = hq.simulate("simulated", cores=6, size=96)
    >>> result = hq.audit(study, "checked")
    >>> len(result.cases), 0 < result.metrics["fleiss_kappa"] < 1
    (6, True)
    """
    check_mpp(None, request.image_mpp)
    study = study_of(request.study, request).with_reference(request.reference)
    grader, pool = Grader.of(request), study.pool(request)
    with output_folder(Path(request.out), command="audit", inputs=study.inputs) as stage:
        tolerated = Kind.SIZE_MISMATCH, Kind.UNMATCHED_CLASSES
        audited = audit_study(study, stage.scratch, pool, tolerated)
        observers = ObserverStudy.of(audited, request, pool)
        rows = study_rows(observers, grader)
        metrics = without_nan(study_metrics(observers, rows))
        summary = summarise(audited, metrics, rows, grader, stage.out)
        pairs = pair_columns(observers)
        result = StudyResult(Path(request.out), metrics, summary, audited.classes, rows, pairs)
        shown = Shown(grader, request.tissue_size)
        write_study(stage, observers, result, describe_study(observers, grader), shown, pool)
        stage.record = audited.record(request.settings)
    return result
