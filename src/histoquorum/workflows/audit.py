"""`audit`: find faulty annotations and measure agreement, without fusing."""

from collections.abc import Iterable
from pathlib import Path

from histoquorum.io.output import output_folder
from histoquorum.io.read_study import read_study
from histoquorum.metrics.gleason import MIN_PATTERN_SHARE
from histoquorum.workflows.findings import Kind
from histoquorum.workflows.galleries import draw_galleries
from histoquorum.workflows.parallel import Progress
from histoquorum.workflows.study_report import summarise, write_study_report
from histoquorum.workflows.study_tables import (
    Grader,
    StudyResult,
    run_record,
    study_metrics,
    study_rows,
    without_nan,
)
from histoquorum.workflows.survey import Reading, pool_for, survey_study


def audit(
    study: str | Path,
    out: str | Path,
    *,
    images: str | Path | None = None,
    classes: str | Path | None = None,
    ignore: int | Iterable[int] = (),
    group: str | None = None,
    group_pattern: str | None = None,
    unclosed: str | None = None,
    resize_masks: bool = False,
    skip_bad: bool = False,
    min_pattern_share: float = MIN_PATTERN_SHARE,
    workers: int | None = None,
    progress: Progress | None = None,
) -> StudyResult:
    """Audit a study, and write its findings, agreement tables and a report to `out`.

    The options are those of `fuse`. A mask of the wrong size is a finding here, not an error.
    """
    settings = {name: value for name, value in locals().items() if name != "progress"}
    listed = read_study(study, images=images, group=group, group_pattern=group_pattern)
    reading = Reading.from_options(
        listed,
        classes=classes,
        ignore=ignore,
        unclosed=unclosed,
        resize_masks=resize_masks,
        skip_bad=skip_bad,
        tolerated=[Kind.SIZE_MISMATCH],
    )
    grader = Grader(min_pattern_share)
    pool = pool_for(listed, workers, progress)
    with output_folder(Path(out), command="audit", inputs=reading.inputs) as stage:
        survey = survey_study(listed, reading, stage.scratch, pool)
        rows = study_rows(survey, grader)
        metrics = without_nan(study_metrics(survey, rows))
        summary = summarise(survey, metrics, rows)
        result = StudyResult(Path(out), survey.classes, metrics, summary, rows)
        result.write(stage.path)
        write_study_report(
            stage.path / "report.html",
            survey,
            result,
            galleries=draw_galleries(survey, pool),
            min_pattern_share=min_pattern_share,
        )
        stage.record = run_record(survey, settings, seed=None)
    return result
