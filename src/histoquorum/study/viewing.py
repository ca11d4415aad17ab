"""An audited study as the viewer shows it, in every report that has its raters' maps."""

from pathlib import Path

from histoquorum.report.viewer.case_files import CaseWriter
from histoquorum.report.viewer.index import ViewedCase
from histoquorum.runs.output import digest_of
from histoquorum.study.audit.one_case import AuditedCase
from histoquorum.study.checksums import map_checksum
from histoquorum.study.grades import Row
from histoquorum.study.study import Study


def case_writer(folder: Path, study: Study, tissue_size: int | None) -> CaseWriter:
    writer = CaseWriter(folder, tissue_size, None if tissue_size == 0 else study.brightness)
    writer.prepare()
    return writer


def viewed_case(case: AuditedCase, image_mpp: float | None) -> ViewedCase:
    checksums = {rater: map_checksum(case, rater) for rater in case.mask_files}
    mark = digest_of(checksums)[:16]
    return ViewedCase(case.name, mark, case.shape, case.mpp or image_mpp, checksums=checksums)


def rater_layers(case: AuditedCase, raters: list[str]) -> list[Row]:
    """In the order of the votes in the case's table."""
    return [
        {
            "kind": "rater",
            "name": raters[each.rater],
            "status": each.status,
            "unclosed": [polygon.tolist() for polygon in each.unclosed],
        }
        for each in case.maps
    ]
