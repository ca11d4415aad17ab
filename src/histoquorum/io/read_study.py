"""Reading a study in any of its forms."""

import re
from dataclasses import replace
from pathlib import Path

from histoquorum.errors import InputError
from histoquorum.io.study import Study
from histoquorum.io.study_folders import read_folder_study
from histoquorum.io.study_table import read_table_study
from histoquorum.io.tables import TABLE_SUFFIXES

_GLEASON_GROUP = r"(?i)slide\d+"  # the challenge does not publish patients


def read_study(
    path: str | Path,
    *,
    images: str | Path | None = None,
    group: str | None = None,
    group_pattern: str | None = None,
) -> Study:
    """List a study's images and masks, without opening any of them.

    `group` names a table's column of patients or slides, or is "none" to turn grouping off.
    `group_pattern` takes groups from image names: its first capture group, or else its match.
    """
    path, folder = Path(path), None if images is None else Path(images)
    if not path.exists():
        raise InputError(f"The study {path} does not exist.")
    if folder and not folder.is_dir():
        raise InputError(f"--images {folder} is not a folder.")
    if group and group_pattern:
        raise InputError("Give --group or --group-pattern, not both.")
    ungrouped = group is not None and group.casefold() == "none"
    if path.is_dir():
        if group and not ungrouped:
            raise InputError(
                f"--group names a column, but {path} is a folder. Try --group-pattern."
            )
        study = read_folder_study(path, folder)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        study = read_table_study(path, folder, None if ungrouped else group)
    else:
        raise InputError(f"{path} is neither a folder nor a CSV or xlsx table.")

    if ungrouped:
        return replace(study, cases=[replace(case, group=None) for case in study.cases])
    if not group_pattern and not study.gleason_layout:
        return study
    try:
        pattern = re.compile(group_pattern or _GLEASON_GROUP)
    except re.error as error:
        raise InputError(f"--group-pattern {group_pattern} is not valid: {error}.") from None
    cases = []
    for case in study.cases:
        match = pattern.search(case.name)
        found = match[min(1, pattern.groups)] if match else None
        if group_pattern and case.masks and not found:
            raise InputError(f"--group-pattern {group_pattern} finds no group in {case.name}.")
        cases.append(replace(case, group=found))
    return replace(study, cases=cases)
