"""`evaluate`: score predicted masks against each consensus and each rater of a study."""

from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

import numpy as np

from histoquorum.arguments import takes
from histoquorum.consensus.methods import Method
from histoquorum.errors import BadFilesError, InputError
from histoquorum.io.classes import ClassSet, describe_classes
from histoquorum.io.tables.table import write_table
from histoquorum.report.viewer.page import publish
from histoquorum.runs.cluster import on_cluster
from histoquorum.runs.output import output_folder, without_nan
from histoquorum.runs.results import Result, write_result
from histoquorum.segmentation.evaluation.choosing import choose_images
from histoquorum.segmentation.evaluation.class_matching import match_classes
from histoquorum.segmentation.evaluation.counting import ScoredCase, ScoringJob
from histoquorum.segmentation.evaluation.other_values import refuse_other_values
from histoquorum.segmentation.evaluation.predictions import (
    Predictions,
    decode_predictions,
    list_predictions,
    names_predictions,
    written_by_predict,
)
from histoquorum.segmentation.evaluation.scores import case_row, compare_with_raters, score_against
from histoquorum.segmentation.evaluation.summary import name_reference, summarise_scores
from histoquorum.segmentation.evaluation.viewer_cases import Scorer
from histoquorum.segmentation.requests import EvaluateRequest
from histoquorum.study.audit.study_findings import value_notes
from histoquorum.study.audit.whole_study import audit_study
from histoquorum.study.findings import BAD_FILES, count_findings, write_findings
from histoquorum.study.fusion_plan import default_reference, plan_fusion, resolve_reference
from histoquorum.study.grades import Grader, Row
from histoquorum.study.study import Study, study_of
from histoquorum.study.viewing import case_writer

_CONSENSUSES = (Method.STAPLE, Method.VOTE, Method.SIMPLE, Method.SSF, Method.DSF)


@takes(EvaluateRequest)
@on_cluster
def evaluate(request: EvaluateRequest) -> Result:
    """Score a folder of masks, by `predict` or any other tool, and write the results to `out`.

    Headline scores are against `reference`. Images that the model saw in training are left out
    unless `include_seen`; with a `split` table, only its test part is scored.

    Examples
    --------
    >>> predictions = hq.predict("model", "study", "predictions").out
    >>> 0 <= hq.evaluate(predictions, "study", "scores").metrics["mean_iou"] <= 1
    True
    """
    read_as = [request.read_as] if isinstance(request.read_as, str) else [*request.read_as]
    own_read_as = (*filter(names_predictions, read_as),)
    for_study = replace(request, read_as=(*filterfalse(names_predictions, read_as),))
    predicted, study = _inputs(for_study, own_read_as)
    study, asked = resolve_reference(study, request.reference)
    named = study.roles.reference
    study.find_rater(request.prefer)  # fail before the work, not after it
    chosen = choose_images(predicted, study, request)
    inputs = [*study.inputs, predicted.path, *filter(Path.is_file, [Path(request.split or "")])]
    grader, pool = Grader.of(request), chosen.study.pool(request)
    with output_folder(Path(request.out), command="evaluate", inputs=inputs) as stage:
        # Images with no prediction are read too, or DSF's choices would depend on which have one.
        audited = audit_study(chosen.study, stage.scratch, pool, needed=chosen.masks)
        matching = match_classes(predicted.classes, audited.classes, predicted.pairs)
        read, columns, faults = decode_predictions(predicted, chosen.masks, audited, matching, pool)
        problems = [finding.message for finding in faults if finding.kind in BAD_FILES]
        if named:  # whose map may have been unreadable, or excluded
            read = {n: own for n, own in read.items() if audited.by_name[n].reference is not None}
        if not read or (problems and not study.options.skip_bad):
            raise BadFilesError(problems) if problems else InputError("No image is left to score.")
        reference, classes = asked or default_reference(audited.classes), matching.classes
        methods = list(dict.fromkeys([reference, *_CONSENSUSES]))
        plans, _ = plan_fusion(audited, audited.cases, methods, request)
        jobs = [
            ScoringJob(plan, read[name], predicted.uncertainty_of(chosen.masks[name]))
            for plan in plans
            if (name := plan.case.name) in read
        ]
        writer = case_writer(stage.path, audited.study, request.tissue_size)
        done = list(pool.map(Scorer(methods, classes, audited.raters, writer), jobs, "Scoring"))
        scored, viewed = [each for each, _ in done], [each for _, each in done]
        matrices = {each.case.name: each.headline for each in scored}
        refuse_other_values(matrices, columns, matching, predicted, study)

        missing = [name for name in chosen.due if name not in read]
        # A rater cannot be compared with the raters.
        peers = None if chosen.by_raters else without_nan(compare_with_raters(scored))
        metrics = _metrics(scored, methods, audited.raters, classes, grader, named)
        metrics |= {"missing": missing, "model_and_raters": peers}
        findings = [f for f in audited.findings if f.image in chosen.masks or not f.image]
        findings = chosen.findings + findings + faults
        summary = [
            *summarise_scores(metrics, scored, matching, missing),
            describe_classes(audited.classes),
            audited.background_note,
            *grader.notes(classes),
            *matching.notes,
            *chosen.notes,
            *audited.notes,
            *value_notes(faults),
            count_findings(findings),
        ]
        result = Result(stage.out, metrics, summary)
        rows = [case_row(case, classes, grader) for case in scored]
        write_table(stage.path / "cases.csv", list(rows[0]), rows)
        write_findings(stage.path / "findings.csv", findings)
        audited.write_inputs(stage.path)
        about = {"kind": "evaluation", "summary": summary, "reference": metrics["reference_name"]}
        write_result(
            stage,
            result,
            "segmentation/evaluation.html",
            name=predicted.path.resolve().name,
            fused=any(len(each.by_rater) > 1 for each in scored),  # else every consensus is alike
            for_scripts=publish(writer, classes, viewed, [_listed(row) for row in rows], about),
        )
        stage.record = audited.record(request.settings | {"reference": named or reference})
        stage.record["settings"]["read_as"] += own_read_as
    return result


def _inputs(request: EvaluateRequest, own: tuple[str, ...]) -> tuple[Predictions, Study]:
    """`own` are the --read-as options that name the predictions."""
    predicted = list_predictions(Path(request.predictions))
    if predicted.seen is None and written_by_predict(request.study):
        raise InputError(
            f"{request.study} is the output of `predict`, so give it first, and then the study. "
            "To score against its masks, name its folder masks."
        )
    # Another tool's values, and those that the user moves, need not be the study's.
    alike = predicted.ours and not any("=" in text for text in own)
    study = study_of(request.study, request, model_classes=predicted.classes if alike else None)
    return predicted.told(own, study), study


def _listed(row: Row) -> Row:
    """An image's cells in the page's list."""
    cells = {name: row[name] for name in ("group", "accuracy", "mean_iou", "dice")}
    grades = {"grade": row.get("gleason_score"), "gradeGroup": row.get("grade_group")}
    return without_nan(cells | grades | {"referenceGrade": row.get("reference_gleason_score")})


def _metrics(
    scored: list[ScoredCase],
    methods: list[Method],
    raters: list[str],
    classes: ClassSet,
    grader: Grader,
    named: str | None,
) -> Row:
    """The top level has the scores against the `named` reference, or else the first method."""
    score = partial(score_against, classes=classes, grader=grader)
    consensus = {
        m.value: score(np.array([c.by_method[m] for c in scored]), scored) for m in methods
    }
    by_rater = {
        name: score(np.array([case.by_rater[rater] for case in own]), own)
        for rater, name in enumerate(raters)
        if (own := [case for case in scored if rater in case.by_rater])
    }
    about = {
        "reference": named or methods[0].value,
        "reference_name": named or name_reference(methods[0], scored, raters),
        "background": None if classes.background is None else classes.names[classes.background],
    }
    headline = consensus[methods[0]]
    if named:
        headline = by_rater[named] = score(np.array([case.headline for case in scored]), scored)
    return without_nan(headline | about | {"consensus": consensus, "raters": by_rater})
