"""What the classify commands say both on the screen and on their pages."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from histoquorum.classification.image_classifier import Classification
from histoquorum.metrics.classification import Outcome
from histoquorum.metrics.referral import Referral
from histoquorum.wording import counted

_ROOM = 2  # standard errors by which the kept pictures may exceed the rate by chance


def weakest_line(outcome: Outcome, labels: list[str]) -> str:
    if (index := outcome.weakest()) is None:
        return f"Every {'class' if outcome.exclusive else 'label'} was found in all its pictures."
    own = outcome.truth[:, index]
    line = (
        f"The weakest {'class' if outcome.exclusive else 'label'} is {labels[index]}: found in "
        f"{outcome.recalls()[index]:.1%} of its {counted(own.sum(), 'picture')}"
    )
    if not outcome.exclusive:
        return f"{line}."
    instead = outcome.predicted[outcome.mistakes(index)].sum(axis=0)
    return f"{line}, and most often taken for {labels[instead.argmax()]} ({instead.max():,})."


def tested_referral_line(tested: Mapping[str, Any]) -> str:
    """From what `Referral.tested` returned."""
    rate, kept, referred = tested["error_rate"], tested["kept"], tested["referred"]
    line = f"For an error rate of at most {Referral(rate)}, "
    if not kept:
        return f"{line}every picture would be referred to a person."
    line += (
        f"{referred:,} of {counted(kept + referred, 'picture')} would be referred to a person. "
        f"Of the labels of the other {kept:,}, {tested['error_of_kept']:.1%} were wrong"
    )
    missed = tested["error_of_kept"] > rate + _ROOM * np.sqrt(rate * (1 - rate) / kept)
    return line + ", so this classifier is too sure of itself to keep that rate" * int(missed) + "."


def referral_line(found: Classification, referral: Referral) -> str:
    referred = found.refer(referral.error_rate)
    count = int(referred.sum())
    return (
        f"For an error rate of at most {referral}, refer {f'{count:,}' if count else 'none'} of "
        f"{counted(len(referred), 'picture')} to a person."
    )
