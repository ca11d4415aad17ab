"""Checksums of the raters' files, by which a decision stays with the map that was looked at."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from histoquorum.errors import InputError, screenful
from histoquorum.io.annotations.archives import holder_of
from histoquorum.runs.edits import stamp
from histoquorum.runs.output import digest_of
from histoquorum.study.decisions import Decision
from histoquorum.study.listing.files import CaseFiles


def map_checksum(case: CaseFiles, rater: str) -> str:
    """It follows the bytes of the rater's files, and not their place or how they are read."""
    # A letter first, or a spreadsheet may take it for a number.
    return "m" + digest_of([case.name, *map(_stamp, case.files_of(rater))])[:15]


def refuse_outdated(decisions: Iterable[Decision], cases: Iterable[CaseFiles]) -> None:
    """Nobody but the reviewer knows whether a decision holds for a map that has changed."""
    named = {case.name: case for case in cases}
    outdated = [
        f"{each.decision} {each.rater}'s map of {each.image}"
        for each in decisions
        if (checksum := each.notes.get("checksum"))
        and (case := named.get(each.image))
        and each.rater in case.mask_files
        and checksum != map_checksum(case, each.rater)
    ]
    if outdated:
        raise InputError(
            f"These decisions were made on files that have changed since:{screenful(outdated)}\n"
            "In the table of decisions, delete such a row to decide again, or empty its checksum "
            "to keep the decision."
        )


def _stamp(path: Path) -> str:
    try:
        return stamp(path)
    except OSError:
        holder = holder_of(path)  # the path may name a part of an archive
        return "" if holder == path else _shared_stamp(holder, holder.stat().st_mtime_ns)


@lru_cache(1024)
def _shared_stamp(path: Path, _written: int) -> str:
    return stamp(path)
