"""The names of items, raters and labels: one spelling for each, in an order that people expect."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import repeat

import numpy as np

from histoquorum.io.tables.cells import cell_key
from histoquorum.io.tables.columns import Column

_DIGITS = re.compile(r"(\d+)")
_NO_SEPARATORS = str.maketrans("", "", "-–_./ ")


def spelling_key(name: str) -> str:
    """`cell_key`, which is slow for a million names, and for most of them is only lower case."""
    plain = name.isascii() and name.isprintable() and "  " not in name and name[-1:] not in "."
    word = plain and (name[-1] != "0" or name[0].isalpha())  # not a number such as 7.0
    return name.lower() if word or name.isdecimal() else cell_key(name)


def respelt(column: Column, key: Callable[[str], str]) -> Column:
    """Texts with the same `key` all take their commonest spelling."""
    keys = list(map(key, column.texts))
    if len(set(keys)) == len(keys):
        return column
    keyed = Column("", np.arange(len(keys)), keys).merged()
    ranked = sorted(zip((-column.counts).tolist(), column.texts, keyed.codes.tolist(), strict=True))
    usual = {code: text for _, text, code in reversed(ranked)}
    return Column(column.header, keyed.codes[column.codes], [usual[i] for i in range(len(usual))])


def sorting_key(name: str) -> str:
    """Puts case2 before case10, and is the same for 7 and 007."""
    parts = _DIGITS.split(name.casefold())
    parts[1::2] = map(str.zfill, parts[1::2], repeat(20))
    return "".join(parts)


def in_order(column: Column) -> tuple[Column, list[str]]:
    """The column numbered by `sorting_key`, and two names that may be one, if there are any.

    Those differ only in leading zeros, or in what separates their parts.
    """
    # One pass over all the names is several times as fast as one for each.
    joined = sorting_key("\0".join([text.replace("\0", "") for text in column.texts]))
    keys, bare = joined.split("\0"), joined.translate(_NO_SEPARATORS).split("\0")
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
    texts, alike = np.array(column.texts, object)[order].tolist(), []
    if len(set(bare)) < len(bare):
        twice = Counter(bare).most_common(1)[0][0]
        alike = [text for text, key in zip(column.texts, bare, strict=True) if key == twice][:2]
    return Column(column.header, np.argsort(order)[column.codes], texts), alike
