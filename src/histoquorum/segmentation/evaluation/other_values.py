"""Stopping where the predictions mark the study's places, but with other values."""

from collections.abc import Mapping

import numpy as np

from histoquorum.errors import InputError, screenful
from histoquorum.io.classes import ClassSet
from histoquorum.metrics.confusion import Scores
from histoquorum.segmentation.evaluation.class_matching import ClassMatching
from histoquorum.segmentation.evaluation.predictions import PREDICTION, Columns, Predictions
from histoquorum.study.audit.conventions import OPPOSED, SAME_PLACES, best_matches, dice_between
from histoquorum.study.legend.read_as import Moves, Way, option
from histoquorum.study.study import Study
from histoquorum.wording import listed

_LEAST_DICE = 0.2  # small objects agree poorly even between sound masks
_LEAD = 2  # of the Dice with another class over that with its own


def refuse_other_values(
    matrices: Mapping[str, Scores],
    columns: Columns,
    matching: ClassMatching,
    predicted: Predictions,
    study: Study,
) -> None:
    """`matrices` are by image, with the reference's classes as rows and the `columns` of values."""
    rules, classes = predicted.read_as.rules, matching.classes
    if Way.SAVED in rules.get((PREDICTION, ""), []):
        return
    total, binary = np.sum([*matrices.values()], axis=0), len(classes.classes) == 2
    moves = {v: u for v, u in _better_fits(total).items() if v in columns.values()}
    if binary and np.trace(total) < OPPOSED * total[:2, :2].sum():
        moves = {0: 1, 1: 0}
    # One class taken for another is a model's usual mistake, unless it has no partner at all.
    spare = {*matching.model_only, len(classes.classes)}
    unmatched = {v: u for v, u in moves.items() if v in spare and not total[:, u].any()}
    if len(moves) < 2 or (matching.by_name and not study.borrowed) or predicted.come_from(study):
        moves = unmatched
    if moves:
        raise InputError(_question(moves, columns, classes, predicted))
    if binary and not predicted.classes:
        _refuse_inverted(
            {n: m for n, m in matrices.items() if (PREDICTION, n) not in rules}, classes
        )


def _better_fits(matrix: Scores) -> Moves:
    """The class that each predicted one fits far better than its own, if one clearly does."""
    dice = dice_between(matrix)
    moves = {
        v: u
        for v, u in best_matches(dice).items()
        if dice[u, v] > max(_LEAST_DICE, _LEAD * dice[u, u], _LEAD * dice[v, v])
    }
    return moves if any(dice[u, v] > SAME_PLACES for v, u in moves.items()) else {}


def _question(moves: Moves, columns: Columns, classes: ClassSet, predicted: Predictions) -> str:
    found = {own: classes.classes[moves[v]] for own, v in columns.items() if v in moves}
    places = [f"{own} where the study has {_shown(c.value, c.name)}" for own, c in found.items()]
    pairs = predicted.pairs | {own: each.value for own, each in found.items()}
    # These would merge with a value that moves, or stay without a class.
    unsettled = {*moves.values(), len(classes.classes)}
    left = [str(own) for own, v in columns.items() if v in unsettled and own not in pairs]
    return (
        f"The predictions have {listed(places, 20)}. If these are the same classes, pass "
        f"{option(pairs, PREDICTION)}"
        + f", with a pair for {listed(left)} too, whose class nothing shows" * bool(left)
        + f". If that is the model's mistake, pass {option(Way.SAVED, PREDICTION)}."
    )


def _shown(value: int, name: str) -> str:
    return str(value) if name.isdigit() else f"{value} ({name})"


def _refuse_inverted(matrices: Mapping[str, Scores], classes: ClassSet) -> None:
    """A tool that thresholds each image on its own may turn some of them inside out."""
    first, second = (each.value for each in classes.classes)
    questions = [
        f"If {name} is, pass {option({first: second, second: first}, PREDICTION, name)}. If that "
        f"is the model's mistake, pass {option(Way.SAVED, PREDICTION, name)}."
        for name, matrix in matrices.items()
        if _better_fits(matrix) == {0: 1, 1: 0}
    ]
    if questions:
        raise InputError(f"Some predictions may be inverted:{screenful(questions)}")
