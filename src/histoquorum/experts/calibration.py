"""From the experts' scores to probabilities, by maximum likelihood on held-out rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from histoquorum.experts.arrays import Floats

# Both forms are pulled gently to this slope, which keeps them finite when no held-out row is
# wrong and gives an answer when there is no held-out row at all.
_USUAL_SLOPE = 5.0
_PULL = 0.05
_SLOPE_BOUNDS = (0.05, 60.0)
_BALANCE_BOUNDS = (0.0, 0.5)


@dataclass(frozen=True)
class Calibration:
    """Logits are slopes × scores + intercepts: a softmax over classes, or a sigmoid per label."""

    slopes: Floats
    intercepts: Floats
    exclusive: bool

    def probabilities(self, scores: Floats) -> Floats:
        logits = scores * self.slopes + self.intercepts
        return (
            np.exp(log_softmax(logits, axis=1))
            if self.exclusive
            else expit(np.clip(logits, -30, 30))
        )


def softmax_loss(
    parameters: Floats, scores: Floats, codes: NDArray[np.bool_], rarity: Floats
) -> tuple[float, Floats]:
    """Penalised log loss of softmax(slope × scores × e^(balance × rarity)), and its gradient."""
    slope, balance = parameters
    raised = scores * np.exp(balance * rarity)
    log_p = log_softmax(slope * raised, axis=1)
    pushes = (np.exp(log_p) - codes) * raised
    offset = slope - _USUAL_SLOPE
    loss = -log_p[codes].sum() + _PULL * offset**2 + balance**2
    gradient = pushes.sum() + 2 * _PULL * offset, slope * (pushes * rarity).sum() + 2 * balance
    return float(loss), np.array(gradient)


def sigmoid_loss(
    parameters: Floats, scores: Floats, codes: NDArray[np.bool_]
) -> tuple[float, Floats]:
    """Penalised log loss of sigmoid(slope × (score − ½) + shift), and its gradient."""
    slope, shift = parameters
    logits = slope * (scores - 0.5) + shift
    pushes = expit(logits) - codes
    offset = np.array([slope - _USUAL_SLOPE, shift])
    pull = np.array([_PULL, 10 * _PULL])
    loss = (np.logaddexp(0, logits) - codes * logits).sum() + pull @ offset**2
    return float(loss), np.array([pushes @ (scores - 0.5), pushes.sum()]) + 2 * pull * offset


def fit_softmax(
    scores: Floats, codes: NDArray[np.bool_], shares_seen: Floats, shares: Floats
) -> tuple[Calibration, float]:
    """The calibration for exclusive classes, and its loss.

    Regression shrinks the score of a class that it saw little of, most of all on a new slide.
    `balance` undoes as much of that as held-out rows ask for. `shares_seen` are the class shares
    behind each row of scores, and `shares` those of the final model.
    """

    def rarity(of: Floats) -> Floats:
        return -np.log(np.maximum(of * len(shares), 0.02))

    best = minimize(
        softmax_loss,
        [_USUAL_SLOPE, 0],
        args=(scores, codes, rarity(shares_seen)),
        jac=True,
        method="L-BFGS-B",
        bounds=[_SLOPE_BOUNDS, _BALANCE_BOUNDS],
        options={"ftol": 1e-6},
    )
    slopes = best.x[0] * np.exp(best.x[1] * rarity(shares))
    return Calibration(slopes, np.zeros(len(shares)), exclusive=True), best.fun


def fit_sigmoids(scores: Floats, codes: NDArray[np.bool_]) -> tuple[Calibration, float]:
    """Platt scaling of each column, and the total loss."""
    fits = [
        minimize(
            sigmoid_loss,
            [_USUAL_SLOPE, 0],
            args=columns,
            jac=True,
            method="L-BFGS-B",
            bounds=[_SLOPE_BOUNDS, (None, None)],
        )
        for columns in zip(scores.T, codes.T, strict=True)
    ]
    slopes, shifts = np.array([fit.x for fit in fits]).T
    return Calibration(slopes, shifts - slopes / 2, exclusive=False), sum(fit.fun for fit in fits)
