"""Making cases of a folder's images and masks, or refusing where the names leave a doubt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from histoquorum.choices import Part
from histoquorum.io.names import name_key, spelt_alike
from histoquorum.study.listing.files import CaseFiles, ClassFile
from histoquorum.study.listing.folders import Entry, Sorted
from histoquorum.study.listing.naming.words import (
    MAYBE_RATER,
    RATER_NAME,
    VERSION,
    core_of,
    has_digit,
    loose_key,
    specimen_key,
    words_of,
)
from histoquorum.study.listing.pairing import (
    Named,
    Paired,
    PairingError,
    collision,
    near_miss,
    pair_names,
)
from histoquorum.study.listing.parts import part_named
from histoquorum.wording import listed

_GLEASON_SUFFIX = re.compile(r"_classimg_nonconvex$", re.IGNORECASE)
_CASE_FOLDER = re.compile(
    r"(case|patient|subject|slide|sample|specimen|core|image|img|tile|roi|scan)[\W_]*\d.*", re.I
)
_TISSUE = re.compile(
    r"tumou?rs?|stroma|necrosis|nuclei|glands?|epithelium|lymphocytes?|vessels?|cytoplasm|fat"
    r"|normal|benign|malignant|cancer|background|(class|gleason|pattern)[\W_]*\d+",
    re.IGNORECASE,
)
_MOST_COMPARED = 20  # names with the same numbers
_PLACES = {"left", "right", "top", "bottom", "upper", "lower", "centre", "center"}


def make_cases(study: Sorted, *, settled: bool) -> list[CaseFiles]:
    """Raises PairingError. A study is `settled` once a pattern has named its files."""
    masks, class_files = _one_per_mask(study.masks)
    entries = {each.path: each for each in (*study.images, *masks)}
    # The parts of a split often each count from 1.
    repeats = Counter(
        key[:2] for key in {(e.rater, name_key(e.name), e.part) for e in entries.values()}
    )
    apart = max(repeats.values()) > 1
    batches = defaultdict(list)
    for each in entries.values():
        batches[each.part if apart else None].append(Named(each.path, each.name, each.rater))
    pairs = [pair for batch in batches.values() for pair in pair_names(batch, settled=settled)]
    _refuse_unpaired(study, pairs)
    if not settled and not study.gleason:
        _refuse_doubts(study, pairs)

    stems = Counter((each.part, name_key(each.path.stem)) for each in study.images)
    by_file = settled and max(stems.values(), default=1) == 1
    cases = []
    for pair in pairs:
        name = pair.name if pair.image else _GLEASON_SUFFIX.sub("", pair.name)
        if pair.image and by_file and loose_key(name) != loose_key(pair.image.parent.name):
            name = pair.image.stem  # as `predict` names it, which knows no pattern
        part = _part_of([entries[each.path] for each in pair.files.values()])
        name = f"{part}_{name}" if apart and part else name
        own = {
            rater: class_files[path] for rater, path in pair.masks.items() if path in class_files
        }
        cases.append(CaseFiles(name, pair.image, pair.masks, None, part, own))
    first: dict[str, Paired] = {}
    for case, pair in zip(cases, pairs, strict=True):
        if (other := first.setdefault(name_key(case.name), pair)) is not pair:
            raise collision(other.first.path, pair.first.path)
    return sorted(cases, key=lambda case: name_key(case.name))


def _one_per_mask(masks: list[Entry]) -> tuple[list[Entry], dict[Path, list[ClassFile]]]:
    """The first file of each mask and, where a mask has a file for each class, all of those."""
    drawings = defaultdict(list)
    for each in masks:
        if each.label:
            drawings[each.rater, name_key(each.name), each.part].append(each)
    for files in drawings.values():
        first: dict[str, Entry] = {}
        for each in files:
            # A class may come in numbered pieces, as Label Studio saves each region.
            other = first.setdefault(each.label, each)
            pieces = {re.sub(r"[-_ ]\d+$", "", entry.place) for entry in (other, each)}
            if other is not each and (len(pieces) > 1 or other.place == each.place):
                raise collision(other.path, each.path)
    return (
        [each for each in masks if not each.label] + [files[0] for files in drawings.values()],
        {own[0].path: [ClassFile(e.label, e.path) for e in own] for own in drawings.values()},
    )


def _part_of(files: list[Entry]) -> Part | None:
    parts = {each.part: each.path for each in files if each.part}
    if len(parts) > 1:
        found = " but ".join(f"{path} is for {part}" for part, path in parts.items())
        raise PairingError(f"{found}, though their names pair.")
    return next(iter(parts), None)


def unshared(masks: Iterable[dict[str, Path]]) -> list[str]:
    """The raters, if there are several and no two of them drew the same image."""
    raters: set[str] = set()
    for by_rater in masks:
        if len(by_rater) > 1:
            return []
        raters.update(by_rater)
    return sorted(raters) if len(raters) > 1 else []


def _refuse_unpaired(study: Sorted, pairs: list[Paired]) -> None:
    examples = {rater: each.path for p in reversed(pairs) for rater, each in p.files.items()}
    if raters := unshared(pair.masks for pair in pairs):
        raise PairingError(
            f"No two of the raters {listed(raters)} have a mask of the same image, so there is "
            f"nothing to compare. Their files have names such as {examples[raters[0]]} and "
            f"{examples[raters[1]]}."
        )
    if not study.images:
        return
    paired = {rater for pair in pairs if len(pair.files) > 1 for rater in pair.files}
    for rater in sorted(examples.keys() - paired):
        mask = examples[rater or min(filter(None, examples))]
        raise PairingError(
            f"No mask{f' by {rater}' if rater else ''} pairs with an image. The masks have names "
            f"such as {mask}, and the images such as {examples['']}."
        )


def _refuse_doubts(study: Sorted, pairs: list[Paired]) -> None:
    """Refuse names that pair, but that may well mean something else."""
    if found := near_miss(pairs) or _same_numbers(pairs) or _misspelt(pairs):
        raise PairingError(
            f"{found[0]} does not pair with {found[1]}, though their names are alike."
        )
    if found := _second_version(pairs):
        raise PairingError(
            f"{found[0]} may be another version of {found[1]}. Keep one of them in the study."
        )
    raters = sorted({each.rater for each in study.masks})
    if len(classes := [name for name in raters if _TISSUE.fullmatch(name)]) > 1:
        raise PairingError(f"The folders {listed(classes)} may be classes, and not raters.")
    if study.images:  # which have shown what the names mean
        return
    names = [pair.name for pair in pairs]
    if len(raters) > 1 and _are_cases(raters, names):
        raise PairingError(
            f"The folders {listed(raters)} may be cases or raters, and the files in them, "
            f"{listed(names)}, may be raters, classes or images."
        )
    for end in (-1, 0) if len(raters) == 1 else (-1,):
        if words := _varied_words(names, end):
            raise PairingError(
                f"The masks' names repeat with the words {listed(words)}, as in "
                f"{pairs[0].first.path}. These may be raters, classes or different images."
            )


def _same_numbers(pairs: list[Paired]) -> tuple[Path, Path] | None:
    """Files with the same first number, by two teams of raters that have nothing in common."""
    teams: dict[str, set[str]] = {}
    for pair in pairs:
        team = max((teams.setdefault(rater, {rater}) for rater in pair.files), key=len)
        for other in (teams[rater] for rater in pair.files if teams[rater] is not team):
            team |= other
            teams |= dict.fromkeys(other, team)
    first: dict[int, Named] = {}
    for pair in pairs:
        if number := re.search(r"\d+", core_of(pair.name)):
            file = first.setdefault(int(number[0]), pair.first)
            if teams[file.rater] is not teams[pair.first.rater]:
                return pair.first.path, file.path
    return None


def _lone_masks(pairs: list[Paired]) -> list[Named]:
    return [pair.first for pair in pairs if len(pair.files) == 1 and not pair.image]


def _paired(pairs: list[Paired]) -> list[Paired]:
    return [pair for pair in pairs if pair.image or len(pair.files) > 1]


def _misspelt(pairs: list[Paired]) -> tuple[Path, Path] | None:
    """A mask that pairs with nothing, and a case that has nearly its name."""
    if not (lone := _lone_masks(pairs)):
        return None
    by_numbers = defaultdict(list)
    for pair in _paired(pairs):
        by_numbers[(*re.findall(r"\d+", specimen_key(pair.name)),)].append(pair)
    for mask in lone:
        key = specimen_key(mask.name)
        numbers = (*re.findall(r"\d+", key),)
        for pair in by_numbers[numbers][:_MOST_COMPARED] if numbers else []:
            if spelt_alike(key, specimen_key(pair.name)):
                return mask.path, pair.first.path
    return None


def _second_version(pairs: list[Paired]) -> tuple[Path, Path] | None:
    """A mask that pairs with nothing, beside the one that it was copied or corrected from."""
    marked = [mask for mask in _lone_masks(pairs) if VERSION.search(mask.name)]
    sound = _paired(pairs) if marked else []
    files = {(f.rater, name_key(f.name)): f for p in sound for f in p.files.values()}
    for mask in marked:
        if first := files.get((mask.rater, name_key(VERSION.sub("", mask.name)))):
            return mask.path, first.path
    return None


def _are_cases(folders: Sequence[str], files: Sequence[str]) -> bool:
    if any(map(MAYBE_RATER.fullmatch, folders)):
        return False
    if all(map(_CASE_FOLDER.fullmatch, folders)) or any(map(RATER_NAME.fullmatch, files)):
        return True
    # Specimens are numbered more often than people are.
    numbered = [name for name in files if has_digit(name) and not MAYBE_RATER.fullmatch(name)]
    return all(map(has_digit, folders)) and len(files) > 1 and not numbered


def _varied_words(names: Sequence[str], end: int) -> list[str]:
    """The words at one end, if most names are the same as another but for such a word."""
    by_rest = defaultdict(set)
    for name in names:
        words = words_of(name)
        words = words if words and RATER_NAME.fullmatch(words[end]) else words_of(core_of(name))
        if len(words) > 1:
            word = words.pop(end)
            plain = (
                len(word) > 1 and word.isalpha() and word not in _PLACES and not part_named(word)
            )
            if plain or MAYBE_RATER.fullmatch(word):
                by_rest[tuple(words)].add(word)
    varied = [words for words in by_rest.values() if len(words) > 1]
    return sorted(set().union(*varied)) if 2 * sum(map(len, varied)) > len(names) else []
