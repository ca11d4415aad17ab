"""Which pictures to hand to a person, so that the labels of the rest meet an error rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from histoquorum.errors import InputError
from histoquorum.metrics.classification import Flags, Outcome
from histoquorum.metrics.confusion import ratio

UNFAMILIAR = 1.0  # the uncertainty of a picture that is unlike any in training
SOLID_FOLD = 10  # kept pictures; the error rate of fewer is mostly chance
_USUAL_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Referral:
    """Each kept picture must meet the rate by itself, and not just their mean.

    Confidence is too high on some new slides, and the mean leaves no room for that:
    benchmarks/classify/referral.py compares the two.
    """

    error_rate: float

    def __post_init__(self) -> None:
        if not 0 < self.error_rate < 1:
            raise InputError(
                "--error-rate is a share between 0 and 1, such as 0.05 for 5%, "
                f"not {self.error_rate:g}."
            )

    def __str__(self) -> str:
        return f"{100 * self.error_rate:g}%"

    def refers(self, confidence: ArrayLike, uncertainty: ArrayLike) -> Flags:
        """Confidence says nothing about a picture unlike any in training, so those go too."""
        sure = np.greater_equal(confidence, 1 - self.error_rate)
        return ~(sure & np.less(uncertainty, UNFAMILIAR))

    def among_usual(self) -> list["Referral"]:
        return [Referral(rate) for rate in sorted({*_USUAL_RATES, self.error_rate})]

    def tested(self, outcome: Outcome, uncertainty: ArrayLike, folds: ArrayLike) -> dict[str, Any]:
        """What it would have done with pictures whose labels are known."""
        referred = self.refers(outcome.confidence.min(axis=1), uncertainty)
        wrong, kept_folds = ~outcome.right, np.asarray(folds)[~referred]
        counts = np.bincount(kept_folds)
        by_fold = ratio(np.bincount(kept_folds, wrong[~referred].mean(axis=1)), counts)
        overall = float(ratio(wrong[~referred].sum(), wrong[~referred].size))
        worst = float(max(by_fold[counts >= SOLID_FOLD], default=np.nan))
        return {
            "error_rate": self.error_rate,
            "referred": int(referred.sum()),
            "kept": int((~referred).sum()),
            "error_of_kept": overall,
            # Below the overall rate, it would hide errors that lie in the small folds.
            "worst_fold": worst if worst >= overall else np.nan,
            "mistakes_referred": float(ratio(wrong[referred].sum(), wrong.sum())),
        }
