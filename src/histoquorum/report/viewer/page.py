"""What a page hands to the viewer's scripts."""

import base64
import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histoquorum.io.classes import ClassSet, hex_colour
from histoquorum.report.colours import safe_colours
from histoquorum.report.viewer.case_files import CaseWriter, as_script
from histoquorum.report.viewer.index import FOLDER, SERVED, RunIndex, ViewedCase

CURRENT = f"{SERVED}/run.js"  # names the folder's latest run, so that an older page can tell
_INLINE_BYTES = 12 * 2**20
_MEDIA_TYPES = {".js": "text/javascript", ".jpg": "image/jpeg"}


@dataclass(frozen=True)
class Decided:
    """What a reviewer may decide on, and the table that the run was given."""

    raters: dict[str, list[str]]  # by image
    applied: list[dict[str, str]]
    table: Path | None
    form: dict[str, Any]  # how a table is written


def class_legend(classes: ClassSet) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            "title": title,
            "value": each.value,
            "colour": hex_colour(colour),
            "own": hex_colour(each.colour),
            "background": each.background,
        }
        for each, title, colour in zip(
            classes.classes, classes.titles, safe_colours(classes), strict=True
        )
    ]


def publish(
    writer: CaseWriter,
    classes: ClassSet,
    cases: Sequence[ViewedCase],
    rows: Sequence[Mapping[str, Any]],
    about: Mapping[str, Any],
    decided: Decided | None = None,
) -> dict[str, Any]:
    """Write the run's index, and return what templates/viewer/base.html takes as `for_scripts`.

    `rows` has each case's cells in the list. `about` has the `kind` of report, and anything else
    whose change makes an open page stale.
    """
    folder, table = writer.folder, decided.table if decided else None
    content = {
        **about,
        "classes": class_legend(classes),
        "cases": [
            {**row, "name": c.name, "mark": c.mark, "maps": c.maps, "tissue": c.tissue}
            | {"original": bool(c.original), "checksums": c.checksums}
            for row, c in zip(rows, cases, strict=True)
        ],
        "decisions": decided
        and {
            "applied": decided.applied,
            "form": decided.form,
            # A table that was edited back to what it once held is still another table.
            "table": _digest(
                [decided.applied, table and table.exists() and table.stat().st_mtime_ns]
            ),
        },
    }
    run = _digest(content)
    RunIndex(
        run,
        list(cases),
        [each.value for each in classes.classes],
        vars(writer.brightness) if writer.brightness else None,
        decided.raters if decided else None,
        decided.applied if decided else [],
        str(table.resolve()) if table else None,
    ).write(folder)
    (folder / CURRENT).write_bytes(as_script(run))
    inline = _inline_if_small(folder / FOLDER)
    return content | {"run": run, "current": CURRENT, "folder": FOLDER, "inline": inline}


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:20]


def _inline_if_small(folder: Path) -> dict[str, str]:
    """The files of a small folder as data URIs, by name, after removing it; else nothing."""
    files = sorted(folder.iterdir())
    if sum(path.stat().st_size for path in files) > _INLINE_BYTES:
        return {}
    uris = {
        path.name: f"data:{_MEDIA_TYPES[path.suffix]};base64,"
        + base64.b64encode(path.read_bytes()).decode()
        for path in files
    }
    shutil.rmtree(folder)
    return uris
