"""The words in a file's name that say what kind of file it is, and not which specimen."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from histoquorum.io.names import name_key

_GAP = r'[-_.,\s()<>:"/\\|?*]'  # with what a name loses when it is made safe for a file
_IMAGE = "images?|imgs?|raw|orig(?:inal)?|photo|picture"
_MASK = (
    "masks?|seg(?:m|mented|mentations?)?|label(?:s|l?ed|map|ids)?|lbl|gt|(?:ground_?)?truth|bin"
    "|binary|ann(?:o|ot|otated|otations?)?|pred(?:icted|ictions?)?|classimg|nonconvex|roiset"
)
_RATER = "manual|rater|reader|expert|observer|annotator|pathologist|grader|reviewer"
_KIND = rf"{_IMAGE}|{_MASK}|(?:{_RATER})\d*|(?:1st|2nd|3rd)ho"  # HO is a human observer
_ENDING = "png|jpe?g|tiff?|bmp|gif|webp|svs|ndpi|mrxs|scn|czi|ome"  # as in case1.jpg.png
# A number that follows a word such as mask is the specimen's.
_LEADING = re.compile(rf"(?:(?:{_KIND}){_GAP}+)*(?:(?:{_IMAGE}|{_MASK})(?=\d))?", re.IGNORECASE)
_TRAILING = re.compile(rf"(?:(?<!{_GAP}){_GAP}+(?:{_KIND})|\.(?:{_ENDING}))$", re.IGNORECASE)
_WORDS = re.compile(rf"{_GAP}+")
_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")

# What a second version of a file gets in its name, in a few languages.
VERSION = re.compile(
    r"^copy of |(?: \d| ?\(\d\))$|"
    rf"(?:{_GAP}+(?:copy|kopie|copie|copia|backup|old|new|final|corrected|fixed|edited|revised"
    r"|v\d)(?: \(?\d\)?)?)+$",
    re.IGNORECASE,
)
IMAGE_WORD = re.compile(_IMAGE, re.IGNORECASE)
MASK_WORD = re.compile(_MASK, re.IGNORECASE)
RATER_NAME = re.compile(rf"(?:\d\w\w{_GAP})?(?:{_RATER}){_GAP}?(?:\d+|[a-z])?", re.IGNORECASE)
# These could also be regions or subjects.
MAYBE_RATER = re.compile(rf"{RATER_NAME.pattern}|(?:r|person|user|worker){_GAP}?\d+", re.IGNORECASE)


def core_of(name: str) -> str:
    """A name without words such as `seg_`, `_mask` or `_reader2` at its ends."""
    while match := _TRAILING.search(name, 1):
        name = name[: match.start()]
    leading = _LEADING.match(name)
    return (leading and name[leading.end() :]) or name


def words_of(name: str) -> list[str]:
    return [word for word in _WORDS.split(name_key(name)) if word]


def loose_key(name: str) -> str:
    """Equal for names that differ only in letter case, separators and leading zeros."""
    return _ZEROS.sub("", " ".join(words_of(name))) or name


def specimen_key(name: str) -> str:
    return loose_key(core_of(name))


def says_mask(name: str) -> bool:
    return any(map(MASK_WORD.fullmatch, words_of(name)))


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


@dataclass(frozen=True, order=True)
class Affix:
    """The words before and after the middle of a name."""

    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.before} {self.after}".strip()


def shortenings(key: str) -> Iterator[tuple[Affix, str]]:
    """Every way of taking whole words off the ends of a `loose_key`, with what is left."""
    words = key.split(" ")
    for first in range(len(words)):
        for last in range(first + 1, len(words) + bool(first)):
            yield (
                Affix(" ".join(words[:first]), " ".join(words[last:])),
                " ".join(words[first:last]),
            )
