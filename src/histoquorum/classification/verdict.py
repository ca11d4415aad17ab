"""Saying plainly how a classifier did on pictures that it had not seen."""

from collections.abc import Iterable
from typing import Any

from histoquorum.classification.requests import Recipe
from histoquorum.metrics.classification import Outcome
from histoquorum.networks.recipe import TOO_FEW_STEPS
from histoquorum.wording import counted

_USEFUL_AUC = 0.6


def held_out_scores(outcome: Outcome) -> dict[str, Any]:
    return {
        "balanced_accuracy": outcome.balanced_accuracy(),
        "auc": outcome.mean_auc(),
        "better_than_guessing": outcome.beats_guessing(),
    }


def hurry_warning(tunings: Iterable[dict[str, Any] | None]) -> list[str]:
    steps = min((each["steps"] for each in tunings if each), default=TOO_FEW_STEPS)
    warning = f"The encoder was tuned for only {counted(steps, 'step')}, and needs hundreds."
    return [f"{warning} Raise --minutes."] * (steps < TOO_FEW_STEPS)


def guessing_warning(outcome: Outcome, recipe: Recipe) -> list[str]:
    """What to say first. Nothing, if the classifier is clearly better than a guess."""
    if outcome.beats_guessing():
        return []
    auc = outcome.mean_auc()
    remedies = {
        f"--balanced, since its AUC of {auc:.2f} shows that it ranks the pictures better than it "
        "labels them": auc >= _USEFUL_AUC and not recipe.balanced,
        "--minutes 10, which fine-tunes an encoder. Without that, the features describe the whole "
        "tile and lose a small object such as one cell": not recipe.minutes,
        "more --minutes, and tiles that have what decides the label at their centre": bool(
            recipe.minutes
        ),
        "more pictures of the rarest label, and a check that each label is with its picture": True,
    }
    return [
        "This classifier is no better than guessing, or not clearly so: its held-out balanced "
        f"accuracy is {outcome.balanced_accuracy():.1%}, and a guess gets "
        f"{outcome.guessing():.1%}. Do not rely on its labels.",
        *(f"Try {remedy}." for remedy, applies in remedies.items() if applies),
    ]
