"""Finding masks that mark the same places as the others, but with other values.

That is how opposite polarity, counting from 1, scaled values and exchanged indices show. Raters who
truly differ mark other places, or differ in one direction, or differ over classes that are often
confused.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.table import ABSTAIN, VoteTable, assign_classes
from histoquorum.metrics.confusion import cohen_kappa
from histoquorum.study.decoding import DecodedCase
from histoquorum.study.legend.ink_meanings import MapInks
from histoquorum.study.legend.legend import Legend
from histoquorum.study.legend.read_as import Moves
from histoquorum.study.stored_votes import load_table

SAME_PLACES = 0.5  # Dice between one rater's value and another's
SEVERAL_IMAGES = 3
OPPOSED = 0.35  # the share of pixels on which two conventions may agree
_LEAST_FACTOR = 10  # by which values are scaled so that they can be seen
_PEERS = 12  # each mask is compared with this many of those that follow it
_BATCH = 64  # pairs
_MAX_ROWS = 2**16  # of a speckled table; a sample of them will do

Matrix = NDArray[np.int64]  # pixels, by one rater's value and another's


class Masks(NamedTuple):
    """One mask, or all of a rater's."""

    rater: str
    image: str = ""

    def covers(self, found: MapInks) -> bool:
        return found.rater == self.rater and self.image in ("", found.image)


Pairs = dict[tuple[Masks, Masks], Matrix]


@dataclass(frozen=True)
class Mismatch:
    """Masks that fit their `peers` once their values are moved."""

    own: Masks
    moves: Moves
    peers: list[Masks]
    outnumbered: bool  # more raters use the peers' values than these
    images: int  # on which they were compared
    fit: float  # the share of pixels that agree once the values are moved
    peer_areas: dict[int, int]


@dataclass
class Overlaps:
    """Where the raters' values meet. Rows and columns stand for `values`."""

    values: list[int]
    alike: NDArray[np.bool_]  # whether two values are one class
    private: set[int]  # the values that only one rater uses
    by_raters: Pairs = field(default_factory=dict)
    images: Counter[tuple[Masks, Masks]] = field(default_factory=Counter)
    # Of the images in which two masks have different classes in the same place.
    by_image: list[Pairs] = field(default_factory=list)
    # For two values, in how many images a mask has one in the other's place, or has them exchanged.
    one_way: Counter[tuple[int, int]] = field(default_factory=Counter)
    both_ways: Counter[tuple[int, int]] = field(default_factory=Counter)

    def rater_mismatches(self, *, graded: bool) -> list[Mismatch]:
        """Grades may be higher throughout, or exchanged in an image or two, by opinion."""
        pairs = dict(self.by_raters)
        for pair in self._suspects(self.by_raters) if graded else []:
            if not (self._shifted(pairs[pair]) or self._exchanged(pair)):
                del pairs[pair]
        return self._odd_ones(pairs)

    def _exchanged(self, pair: tuple[Masks, Masks]) -> bool:
        moves = self._moves(self.by_raters[pair], self.images[pair])
        return self.images[pair] >= SEVERAL_IMAGES and {*moves} == {*moves.values()}

    def file_mismatches(self) -> list[Mismatch]:
        return [each for pairs in self.by_image for each in self._odd_ones(pairs)]

    def _odd_ones(self, pairs: Pairs) -> list[Mismatch]:
        """Those who are not in the majority. In a tie, that is both sides."""
        peers: dict[Masks, dict[Masks, Matrix]] = defaultdict(dict)  # rows are the peer's values
        for (a, b), matrix in pairs.items():
            peers[b][a], peers[a][b] = matrix, matrix.T
        found = []
        for own in sorted({masks for pair in self._suspects(pairs) for masks in pair}):
            matrices = peers[own]
            shared = {p: self.images[min(own, p), max(own, p)] or 1 for p in matrices}
            opposed = [p for p, m in matrices.items() if self._moves(m, shared[p])]
            if not opposed:
                continue
            total = sum((matrices[p] for p in opposed[1:]), matrices[opposed[0]])
            images = max(shared[p] for p in opposed)
            if not (moves := self._moves(total, images)):
                total = matrices[opposed[0]]
                moves = self._moves(total, shared[opposed[0]])
            moved = list(moves)
            camp = 1 + sum(
                bool((dice_between(m)[moved, moved] > SAME_PLACES).any())
                for p, m in matrices.items()
                if p not in opposed
            )
            if camp <= len(opposed):
                values = {self.values[v]: self.values[u] for v, u in moves.items()}
                areas = dict(zip(self.values, total.sum(axis=1).tolist(), strict=True))
                fit = float(np.trace(_moved(total, moves)) / total.sum())
                found.append(
                    Mismatch(own, values, opposed, camp < len(opposed), images, fit, areas)
                )
        return found

    def _suspects(self, pairs: Pairs) -> Iterator[tuple[Masks, Masks]]:
        """Quickly, the pairs in which two values fit another class better than their own."""
        keys = list(pairs)
        for start in range(0, len(keys), _BATCH):
            some = keys[start : start + _BATCH]
            dice = dice_between(np.array([pairs[key] for key in some]))
            astray = (dice * ~self.alike).max(axis=1) > (dice * self.alike).max(axis=1)
            yield from compress(some, astray.sum(axis=1) > 1)

    def _moves(self, matrix: Matrix, images: int) -> Moves:
        """The row that each column stands for, if the two are in different conventions."""
        dice = dice_between(matrix)
        moves = {v: u for v, u in best_matches(dice).items() if u != v}
        if sum(not self.alike[u, v] for v, u in moves.items()) < 2:
            return {}
        if by_factor := self._scaled(matrix, dice, moves):
            return by_factor
        if opposed := matrix[self.alike].sum() < OPPOSED * matrix.sum():
            after = _moved(matrix, moves)
            kappa, fit = cohen_kappa(after), np.trace(after) / after.sum()
            # Small objects agree poorly even between sound masks.
            if not (kappa >= SAME_PLACES or (kappa >= 0.1 and fit >= 0.9)):
                return {}
        else:
            least, lead = (0.3, 2) if images >= SEVERAL_IMAGES else (SAME_PLACES, 5)
            moves = {
                v: u
                for v, u in moves.items()
                if dice[u, v] > max(least, lead * dice[[u, v], [u, v]].max())
            }
            if all(dice[u, v] <= SAME_PLACES for v, u in moves.items()):
                return {}
        if is_shift(shift := {self.values[v]: self.values[u] for v, u in moves.items()}):
            # In one image, two classes may each be taken for the next by opinion.
            odd = opposed and (len(shift) > 2 or self.private & {*shift, *shift.values()})
            return moves if images >= SEVERAL_IMAGES or odd or self._shifted(matrix) else {}
        chained = not moves.keys().isdisjoint(moves.values())
        if chained and (
            images >= SEVERAL_IMAGES or (len(self.values) == len(moves) + 1 == 3 and opposed)
        ):
            return moves
        while ends := [v for v, u in moves.items() if u not in moves]:
            del moves[ends[0]]  # until only an exchange is left
        # A cycle of three or more values is one way for each two, in this very image.
        own = len(moves) > 2 and images
        usual = any(self.one_way[p] - own > max(1, self.both_ways[p]) for p in moves.items())
        return {} if usual and images < SEVERAL_IMAGES and len(self.values) > 2 else moves

    def _scaled(self, matrix: Matrix, dice: NDArray[np.float64], moves: Moves) -> Moves:
        """Those of the `moves` that fit, if one side's values are the other's times a factor."""
        v, u = max(moves.items(), key=lambda move: dice[move[1], move[0]])
        small, large = sorted([self.values[v], self.values[u]])
        if dice[u, v] <= SAME_PLACES or not 0 < _LEAST_FACTOR * small <= large:
            return {}
        rows, columns = ({*compress(self.values, matrix.sum(axis=axis))} for axis in (1, 0))
        down = large == self.values[v]
        own = (columns - rows if down else rows - columns) - {0}
        pairs: set[tuple[int, ...]] = (
            {*scaled(own, large, small).items()} if len(own) > 1 else set()
        )
        order = 1 if down else -1
        return {
            v: u for v, u in moves.items() if (self.values[v], self.values[u])[::order] in pairs
        }

    def _shifted(self, matrix: Matrix) -> bool:
        """Whether every value, 0 among them, is matched with the next."""
        moves = {
            self.values[v]: self.values[u] for v, u in best_matches(dice_between(matrix)).items()
        }
        return is_shift(moves) and 0 in {*moves, *moves.values()}


def is_shift(moves: Moves) -> bool:
    return len(moves) > 1 and {u - v for v, u in moves.items()} in ({1}, {-1})


def scaled(values: set[int], saved: int, meant: int) -> Moves:
    """What all the `values` mean if one factor, perhaps a share of 255, made `saved` of `meant`."""
    if saved >= _LEAST_FACTOR * meant:
        for factor in (saved / meant, 255 / max(1, round(255 * meant / saved))):
            moves = {value: round(value / factor) for value in values}
            if all(abs(value - factor * each) < 1 for value, each in moves.items()):
                return moves
    return {}


def dice_between(matrices: NDArray[Any]) -> NDArray[np.float64]:
    """Of each row's value with each column's."""
    areas = matrices.sum(axis=-1, keepdims=True) + matrices.sum(axis=-2, keepdims=True)
    return 2 * matrices / np.maximum(areas, 1)


def measure_overlaps(
    cases: Sequence[DecodedCase], legend: Legend, used: Sequence[bool]
) -> Overlaps:
    """The `legend` and `used` have an entry for each map of the `cases`."""
    index_of, ignored = legend.classes.index_of, {-1, *legend.classes.ignore}
    seen = {value for own in legend.values for value in own} - ignored
    # Of the values that are no class, only those next to one can be a shifted class.
    values = sorted(v for v in seen if not index_of.keys().isdisjoint([v - 1, v, v + 1]))[:ABSTAIN]
    classes = np.array([index_of.get(value, -1 - value) for value in values])
    owners = (each.rater for case in cases for each in case.maps)
    uses = {(v, rater) for rater, own in zip(owners, legend.values, strict=True) for v in own}
    private = {value for value, count in Counter(v for v, _ in uses).items() if count == 1}
    found = Overlaps(values, classes[:, None] == classes, private)
    code_of, first = {value: code for code, value in enumerate(values)}, 0
    for case in cases:
        own, first = range(first, first + len(case.maps)), first + len(case.maps)
        if len(kept := [i for i, position in enumerate(own) if used[position]]) < 2 or not values:
            continue
        codes = [[code_of.get(value, ABSTAIN) for value in legend.values[own[i]]] for i in kept]
        name, pairs = case.case.name, {}
        for a, b, matrix in _pairs(case, kept, codes, len(values)):
            pairs[Masks(a, name), Masks(b, name)] = matrix
            raters = Masks(a), Masks(b)
            found.by_raters[raters] = found.by_raters.get(raters, 0) + matrix
            found.images[raters] += 1
        matrices = np.array(list(pairs.values())).reshape(-1, len(values), len(values))
        crossed = (dice_between(matrices) > SAME_PLACES) & ~found.alike
        if crossed.any():
            mirrored = crossed.transpose(0, 2, 1)
            both = (crossed & mirrored).any(axis=0)
            one = (crossed | mirrored).any(axis=0) & ~both
            for counter, where in ((found.one_way, one), (found.both_ways, both)):
                counter.update((u, v) for u, v in np.argwhere(where).tolist())
            found.by_image.append(pairs)
    return found


def _pairs(
    case: DecodedCase, kept: list[int], codes: list[list[int]], size: int
) -> Iterator[tuple[str, str, Matrix]]:
    raw = load_table(case.stem)
    rows = slice(None, None, 1 + raw.n_rows // _MAX_ROWS)
    votes, counts = np.ascontiguousarray(raw.votes[kept, rows]), raw.counts[rows].copy()
    assign_classes(votes, [np.array(case.codes[i]) for i in kept], list(map(np.array, codes)))
    for a, first in enumerate(kept[:-1]):
        peers = VoteTable(votes[a + 1 : a + 1 + _PEERS], counts, size, raw.raters)
        for second, matrix in zip(kept[a + 1 :], peers.against(votes[a]), strict=False):
            yield case.maps[first].rater, case.maps[second].rater, matrix


def best_matches(dice: NDArray[np.float64]) -> Moves:
    """Each column's best row, where that row has no better column."""
    rows, columns = dice.argmax(axis=0).tolist(), dice.argmax(axis=1).tolist()
    return {v: u for v, u in enumerate(rows) if columns[u] == v and dice[u, v]}


def _moved(matrix: Matrix, moves: Moves) -> Matrix:
    after = np.zeros_like(matrix)
    np.add.at(after.T, [moves.get(v, v) for v in range(len(matrix))], matrix.T)
    return after
