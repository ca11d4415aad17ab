"""Multi-label STAPLE (Warfield, Zou and Wells 2004), seeded and stopped as in ITK.

A rater's matrix holds P(rater says j | truth is k) at [j, k], so its columns sum to 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import ROWS_PER_CHUNK, kernel, over_chunks
from histoquorum.consensus.table import ABSTAIN, VoteTable
from histoquorum.consensus.ties import Labelling, TieRule, decide
from histoquorum.consensus.vote import vote

TOLERANCE = 1e-5
MAX_ITERATIONS = 1000
_NO_SUMS = np.empty((0, 0, 0))


@dataclass(frozen=True)
class StapleFit:
    matrices: NDArray[np.float64]  # (raters, said, truth)
    prior: NDArray[np.float64]
    iterations: int
    converged: bool

    def among(self, raters: Sequence[int] | NDArray[np.int64]) -> "StapleFit":
        """Of a study's fit, the part for one table: its raters' matrices, in its order."""
        return replace(self, matrices=self.matrices[raters])


def fit_staple(
    tables: Sequence[VoteTable],
    n_raters: int,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> StapleFit:
    """Fit one matrix per rater over all the tables; a single table gives classic STAPLE."""
    n_classes = tables[0].n_classes
    matrices = np.zeros((n_raters, n_classes, n_classes))
    prior = np.zeros(n_classes)
    orders = []
    for table in tables:
        untied = vote(table, TieRule.neutral(table)).untied_labels
        matrices[table.raters] += table.against(untied).transpose(0, 2, 1)
        prior += table.areas().sum(axis=0)
        orders.append(table.content_order())
    prior /= max(prior.sum(), 1)
    matrices /= np.maximum(matrices.sum(axis=2, keepdims=True), 1)

    if len(tables) == 1 and (only := tables[0]).n_rows <= ROWS_PER_CHUNK:
        votes = only.votes, only.counts, only.raters, orders[0]
        return StapleFit(matrices, prior, *_fit(*votes, matrices, prior, tolerance, max_iterations))

    def expected_counts() -> NDArray[np.float64]:
        sums = np.zeros_like(matrices)
        for table, order in zip(tables, orders, strict=True):
            _add_expected_counts(table, order, matrices, prior, sums)
        return sums

    return run_em(expected_counts, matrices, prior, tolerance, max_iterations)


def fit_one_image(table: VoteTable) -> StapleFit:
    """Classic STAPLE, with a matrix for each of the table's own raters."""
    count = len(table.raters)
    return fit_staple([replace(table, raters=np.arange(count))], count)


def run_em(
    expected_counts: Callable[[], NDArray[np.float64]],
    matrices: NDArray[np.float64],
    prior: NDArray[np.float64],
    tolerance: float,
    max_iterations: int,
) -> StapleFit:
    """Alternate the caller's E step with the M step, which rewrites `matrices` in place."""
    for iteration in range(1, max_iterations + 1):
        if _update(matrices, expected_counts()) < tolerance:
            return StapleFit(matrices, prior, iteration, converged=True)
    return StapleFit(matrices, prior, max_iterations, converged=False)


def staple_decision(table: VoteTable, fit: StapleFit, rule: TieRule) -> Labelling:
    """`fit` has the matrices of the table's raters alone, here and for the posteriors."""
    order = table.content_order()
    # Rounded, so that classes which differ only by floating-point error count as tied.
    return decide(table, lambda a, b: _posterior(table, order, fit, a, b).round(12), rule)


def staple_posteriors(table: VoteTable, fit: StapleFit) -> NDArray[np.float32]:
    """P(truth | votes), as (classes, rows). All are zero where every rater abstains."""
    order = table.content_order()
    chunks = over_chunks(
        lambda a, b: _posterior(table, order, fit, a, b).astype(np.float32), table.n_rows
    )
    return np.concatenate(list(chunks), axis=1)


def _add_expected_counts(
    table: VoteTable,
    order: NDArray[np.int64],
    matrices: NDArray[np.float64],
    prior: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> None:
    def expect(start: int, stop: int) -> NDArray[np.float64]:
        local = np.zeros((len(order), *matrices.shape[1:]))
        _expect(table.votes, table.counts, start, stop, table.raters, order, matrices, prior, local)
        return local

    for local in over_chunks(expect, table.n_rows):
        sums[table.raters] += local


def _posterior(
    table: VoteTable, order: NDArray[np.int64], fit: StapleFit, start: int, stop: int
) -> NDArray[np.float64]:
    weights = _expect(
        table.votes,
        table.counts,
        start,
        stop,
        np.arange(len(order)),
        order,
        fit.matrices,
        fit.prior,
        _NO_SUMS,
    ).T.copy()
    # The matrices can rule out every class, as when two raters differ; the votes then stand in.
    if (void := ~weights.any(axis=0)).any():
        tally = table.tally(start, stop)[:, void]
        weights[:, void] = tally / np.maximum(tally.sum(axis=0), 1)
    return weights


@kernel
def _fit(
    votes: NDArray[np.uint8],
    counts: NDArray[np.int64],
    raters: NDArray[np.int64],
    order: NDArray[np.int64],
    matrices: NDArray[np.float64],
    prior: NDArray[np.float64],
    tolerance: float,
    max_iterations: int,
) -> tuple[int, bool]:
    """`run_em` for one small table, whose rounds take less time than calling them would."""
    sums, size = np.zeros(matrices.shape), len(counts)
    for iteration in range(1, max_iterations + 1):
        local = np.zeros((len(order), len(prior), len(prior)))
        _expect(votes, counts, np.int64(0), size, raters, order, matrices, prior, local)
        for place in range(len(raters)):
            for said in range(len(prior)):
                for k in range(len(prior)):
                    sums[raters[place], said, k] = local[place, said, k]
        if _update(matrices, sums) < tolerance:
            return iteration, True
    return max_iterations, False


@kernel
def _expect(
    votes: NDArray[np.uint8],
    counts: NDArray[np.int64],
    start: int,
    stop: int,
    raters: NDArray[np.int64],
    order: NDArray[np.int64],
    matrices: NDArray[np.float64],
    prior: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> NDArray[np.float64]:
    """The E step: return (rows, classes) posteriors and, if `sums` has room, add them to it."""
    n_classes, size = len(prior), stop - start
    weights = np.empty((size, n_classes))
    spoke = np.zeros(size, np.bool_)
    for i in range(size):
        for k in range(n_classes):
            weights[i, k] = prior[k]
    for step in range(len(order)):
        column, matrix = votes[order[step], start:stop], matrices[raters[order[step]]]
        for i in range(size):
            said = column[i]
            if said != ABSTAIN:
                spoke[i] = True
                for k in range(n_classes):
                    weights[i, k] *= matrix[said, k]
        if step % 8 == 7 or step == len(order) - 1:  # often enough that nothing underflows
            for i in range(size):
                total = 0.0
                for k in range(n_classes):
                    total += weights[i, k]
                scale = 1 / total if total > 1e-300 else 0.0
                for k in range(n_classes):
                    weights[i, k] *= scale
    for i in range(size):
        if not spoke[i]:
            weights[i, :] = 0
    pixels = counts[start:stop]
    for rater in range(len(sums)):
        column, expected = votes[rater, start:stop], sums[rater]
        for i in range(size):
            said, count = column[i], float(pixels[i])
            if said != ABSTAIN:
                for k in range(n_classes):
                    expected[said, k] += count * weights[i, k]
    return weights


@kernel
def _update(matrices: NDArray[np.float64], sums: NDArray[np.float64]) -> float:
    """The M step, in place. Returns the largest change of an entry."""
    n_raters, n_classes, _ = matrices.shape
    change = 0.0
    for rater in range(n_raters):
        for truth in range(n_classes):
            total = 0.0
            for said in range(n_classes):
                total += sums[rater, said, truth]
            for said in range(n_classes):
                entry = sums[rater, said, truth] / total if total > 0 else 0.0
                change = max(change, abs(entry - matrices[rater, said, truth]))
                matrices[rater, said, truth] = entry
    return change
