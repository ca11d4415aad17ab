"""Comparing names, and making names that are safe for files."""

import re
import unicodedata
from collections.abc import Mapping
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path, PurePath

from histoquorum.errors import InputError
from histoquorum.io.tables.cells import as_seen

_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.')


def name_key(name: str) -> str:
    """A name as compared: macOS and Windows save accents differently, and neither minds case."""
    return unicodedata.normalize("NFC", as_seen(name)).casefold()


def spelt_alike(first: str, second: str) -> bool:
    """Whether one word differs by about a letter. Numbers and short codes tell things apart."""
    own, other = (re.findall(r"[^\W\d_]+|\d+", name_key(name)) for name in (first, second))
    differ = [pair for pair in zip(own, other, strict=False) if pair[0] != pair[1]]
    if len(own) != len(other) or len(differ) != 1:
        return False
    a, b = sorted(differ[0], key=len)
    if not (a + b).isalpha() or len(a) < 3 or len(b) - len(a) > 1 or set(a + b) <= set("ivx"):
        return False
    if b == f"a{a}":  # the opposite, as in atypical
        return False
    matcher = SequenceMatcher(None, a, b)
    return matcher.ratio() >= 0.8 or (sorted(a) == sorted(b) and matcher.ratio() >= 0.75)


def unpadded(name: str) -> str:
    """007 as 7, which is how a spreadsheet saves it."""
    return name.lstrip("0") or "0"


def safe_name(name: str) -> str:
    """A name that any system takes for a file."""
    return _UNSAFE_IN_FILE_NAMES.sub("_", name)


def unique_names(source: Path, stems: Mapping[str, PurePath]) -> dict[str, str]:
    """Name images by stem, with as many of their folders as it takes to tell them all apart."""
    for depth in range(1, max(len(stem.parts) for stem in stems.values()) + 2):
        joined = {key: "_".join(stem.parts[-depth:]) or "_" for key, stem in stems.items()}
        names = {key: safe_name(name) for key, name in joined.items()}
        keys = sorted(map(name_key, names.values()))
        if not (twice := [a for a, b in pairwise(keys) if a == b]):
            return names
    raise InputError(f"{source} has two different images named {twice[0]}. Rename one.")
