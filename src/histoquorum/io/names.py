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
_WORD = re.compile(r"[^\W\d_]+|\d+")
_TITLE = re.compile(r"^(dr|prof)\b")
_OPPOSITES = re.compile(r"^(m[ia]cro|hyp(o|er)|int(ra|er))")


def name_key(name: str) -> str:
    """A name as compared: macOS and Windows save accents differently, and neither minds case."""
    return unicodedata.normalize("NFC", as_seen(name)).casefold()


def spelt_alike(first: str, second: str) -> bool:
    """Whether names differ only in spacing, a title, or about one letter of one word.

    Numbers and short codes tell things apart, and so do the prefixes that make an opposite.
    """
    own, other = (_WORD.findall(_TITLE.sub("", name_key(name))) for name in (first, second))
    if own == other:
        return first != second and any(map(str.isalpha, own)) and _signs(first) == _signs(second)
    differ = [pair for pair in zip(own, other, strict=False) if pair[0] != pair[1]]
    if len(own) != len(other) or len(differ) != 1:
        return False
    a, b = sorted(differ[0], key=len)
    if not (a + b).isalpha() or len(a) < 3 or len(b) - len(a) > 1 or set(a + b) <= set("ivx"):
        return False
    if b == f"a{a}" or _OPPOSITES.sub("", a) == _OPPOSITES.sub("", b):
        return False
    swapped = (a[:i] + a[i + 1] + a[i] + a[i + 2 :] for i in range(len(a) - 1))
    return b in swapped or SequenceMatcher(None, a, b).ratio() >= 0.8


def _signs(name: str) -> list[str]:
    """Such as the plus of CD8+, but no mere separator."""
    return re.findall(r"[^\w\s.\-]|-(?!\w)", name)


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
