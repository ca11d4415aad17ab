"""Which of the study's classes each class of a prediction stands for."""

from dataclasses import dataclass, replace
from itertools import count

from histoquorum.errors import InputError
from histoquorum.io.classes import ClassSet, MaskClass
from histoquorum.study.legend.read_as import Moves
from histoquorum.wording import listed


@dataclass(frozen=True)
class ClassMatching:
    classes: ClassSet  # those that are scored: the study's, then any that only the model has
    places: dict[int, int]  # for each of the model's class indices, one among those
    model_only: list[int]
    study_only: list[int]
    notes: list[str]
    by_name: bool = False  # both sides named every class that they share, so nothing was assumed


def match_classes(model: ClassSet | None, study: ClassSet, pairs: Moves) -> ClassMatching:
    """By the user's `pairs` of values; by name; background with background; and then by value."""
    if wrong := [str(v) for v in pairs.values() if v not in (*study.index_of, *study.ignore)]:
        raise InputError(
            f"--read-as gives the predictions the value {listed(wrong)}, but the study's values "
            f"are {listed([*map(str, study.index_of)], 20)}."
        )
    if model is None:
        return ClassMatching(study, {k: k for k in range(len(study.classes))}, [], [], [])
    places = {
        k: study.index_of[pairs[each.value]]
        for k, each in enumerate(model.classes)
        if pairs.get(each.value) in study.index_of
    }
    wanted = {k: c for k, c in enumerate(model.classes) if pairs.get(c.value) not in study.ignore}
    for rule in (_by_name, _by_role, _by_value):
        taken = set(places.values())
        for k, each in wanted.items():
            place = rule(each, model, study)
            if k not in places and place is not None and place not in taken:
                places[k] = place
    named = [_by_name(model.classes[k], model, study) == place for k, place in places.items()]
    notes = [
        f"The predictions' value {model.classes[k].value} is scored as the study's {own.value}"
        + f", {own.name}" * _is_named(own)
        + "."
        for k, place in places.items()
        if model.classes[k].value not in ((own := study.classes[place]).value, *own.merged)
    ]
    classes, first = list(study.classes), len(study.classes)
    free = count(max([*study.index_of, *study.ignore]) + 1)
    for k, each in wanted.items():
        if k not in places:
            places[k] = len(classes)
            name = f"{each.name} (predicted)" if each.name in study.names else each.name
            classes.append(MaskClass(next(free), name, each.colour, pattern=each.pattern))
    study_only = [k for k in range(first) if k not in places.values()]
    scored = replace(study, classes=tuple(classes))
    model_only, by_name = list(range(first, len(classes))), any(named) and all(named)
    return ClassMatching(scored, places, model_only, study_only, notes, by_name)


def _is_named(each: MaskClass) -> bool:
    return not each.name.isdigit()


def _by_name(each: MaskClass, model: ClassSet, study: ClassSet) -> int | None:
    value = study.value_named(each.name) if _is_named(each) else None
    return None if value is None else study.index_of.get(value)


def _by_role(each: MaskClass, model: ClassSet, study: ClassSet) -> int | None:
    if model.background is None or study.background is None:
        return None
    if each.background:
        return study.background
    # With one class on a background on both sides, its value may be 1 here and 255 there.
    other = 1 - study.background
    binary = len(model.classes) == len(study.classes) == 2
    return other if binary and not (_is_named(each) and _is_named(study.classes[other])) else None


def _by_value(each: MaskClass, model: ClassSet, study: ClassSet) -> int | None:
    values = [each.value]
    # These are two ways to save white.
    if each.value and {*model.index_of, *study.index_of} == {0, 1, 255}:
        values = [1, 255] if len(model.classes) == len(study.classes) == 2 else values
    place = next((study.index_of[value] for value in values if value in study.index_of), None)
    return None if place is None or (_is_named(each) and _is_named(study.classes[place])) else place
