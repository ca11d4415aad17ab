"""An audited study as the viewer shows it, in every report that has its raters' maps."""

from functools import lru_cache
from pathlib import Path

from histoquorum.io.annotations.archives import holder_of
from histoquorum.report.viewer.case_files import CaseWriter
from histoquorum.report.viewer.index import ViewedCase
from histoquorum.runs.edits import stamp
from histoquorum.runs.output import digest_of
from histoquorum.study.audit.one_case import AuditedCase
from histoquorum.study.grades import Row
from histoquorum.study.study import Study


def case_writer(folder: Path, study: Study, tissue_size: int | None) -> CaseWriter:
    writer = CaseWriter(folder, tissue_size, None if tissue_size == 0 else study.brightness)
    writer.prepare()
    return writer


def viewed_case(case: AuditedCase, image_mpp: float | None) -> ViewedCase:
    """Its mark follows the bytes of its masks, and not their place or how they are read."""
    stamps = {rater: list(map(_stamp, case.files_of(rater))) for rater in case.mask_files}
    # A letter first, or a spreadsheet may take it for a number.
    mark = "m" + digest_of([case.name, stamps])[:15]
    return ViewedCase(case.name, mark, case.shape, case.mpp or image_mpp)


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


def _stamp(path: Path) -> str:
    try:
        return stamp(path)
    except OSError:
        holder = holder_of(path)  # the path may name a part of an archive
        return "" if holder == path else _shared_stamp(holder, holder.stat().st_mtime_ns)


@lru_cache(1024)
def _shared_stamp(path: Path, _written: int) -> str:
    return stamp(path)
