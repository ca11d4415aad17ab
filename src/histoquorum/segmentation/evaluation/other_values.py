"""Stopping where the predictions mark the study's places, but with other values."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from histoquorum.errors import InputError, screenful
from histoquorum.metrics.confusion import Scores
from histoquorum.runs.edits import CLASSES
from histoquorum.segmentation.evaluation.class_matching import ClassMatching
from histoquorum.segmentation.evaluation.predictions import PREDICTION, Predictions
from histoquorum.study.audit.conventions import SAME_PLACES, best_matches, dice_between
from histoquorum.study.legend.read_as import Moves, Way, option
from histoquorum.study.study import Study
from histoquorum.wording import listed

_LEAST_DICE = 0.2  # small objects agree poorly even between sound masks
_LEAD = 2  # of the Dice with another class over that with its own


def refuse_other_values(
    matrices: Mapping[str, Scores], matching: ClassMatching, predicted: Predictions, study: Study
) -> None:
    """`matrices` are by image, with the reference's classes as rows."""
    rules, total = predicted.read_as.rules, np.sum([*matrices.values()], axis=0)
    if Way.SAVED in rules.get((PREDICTION, ""), []):
        return
    if not predicted.pairs:
        by_name = matching.by_name and not study.borrowed
        if (moves := _moves(total)) and not (by_name or predicted.come_from(study)):
            raise InputError(_question(moves, matching))
        _refuse_unmatched(total, matching)
    # A tool that thresholds each image on its own may turn some of them inside out.
    if predicted.classes or len(matching.classes.classes) != 2:
        return
    found = {name: _moves(own) for name, own in matrices.items() if (PREDICTION, name) not in rules}
    if questions := [_question(moves, matching, name) for name, moves in found.items() if moves]:
        raise InputError(f"Some predictions may be inverted:{screenful(questions)}")


def _moves(matrix: Scores) -> Moves:
    """The class that each predicted one fits far better than its own, if two or more do."""
    dice = dice_between(matrix[:-1, :-1])
    moves = {
        v: u
        for v, u in best_matches(dice).items()
        if dice[u, v] > max(_LEAST_DICE, _LEAD * dice[u, u], _LEAD * dice[v, v])
    }
    clear = any(dice[u, v] > SAME_PLACES for v, u in moves.items())
    return moves if clear and len(moves) > 1 else {}


def _question(moves: Moves, matching: ClassMatching, image: str = "") -> str:
    pairs = matching.as_values(moves)
    places = listed([f"{own} where the study has {meant}" for own, meant in pairs.items()])
    return (
        f"{f'The prediction of {image} has' if image else 'The predictions have'} {places}. If "
        f"these are the same classes, pass {option(pairs, PREDICTION, image)}. If that is the "
        f"model's mistake, pass {option(Way.SAVED, PREDICTION, image)}."
    )


def _refuse_unmatched(matrix: Scores, matching: ClassMatching) -> None:
    """Two classes that have no partner, and cover the same pixels."""
    dice, spoken = dice_between(matrix), matching.classes.spoken
    for theirs, ours in product(matching.study_only, matching.model_only):
        if dice[theirs, ours] > SAME_PLACES:
            raise InputError(
                f"Where the study has {spoken(theirs)}, the predictions have {spoken(ours)}, and "
                "neither has the other's class. If these are one class, pass "
                f"{option(matching.as_values({ours: theirs}), PREDICTION)}, or give it one name in "
                f"the predictions' {CLASSES} and in a --classes file for the study. If not, pass "
                f"{option(Way.SAVED, PREDICTION)}."
            )
