"""Seeing that the moves of some masks, offered or given, account for every value in them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from histoquorum.study.audit.conventions import Masks, is_shift, scaled
from histoquorum.study.findings import Finding, Kind
from histoquorum.study.legend.ink_meanings import MapInks
from histoquorum.study.legend.legend import Legend
from histoquorum.study.legend.read_as import Moves, ReadAs, Told, Way, option
from histoquorum.wording import listed


@dataclass(frozen=True)
class ValuesInUse:
    maps: Sequence[MapInks]
    legend: Legend  # of these maps, and perhaps of more after them

    def completed(self, masks: Masks, moves: Moves) -> Moves:
        """In a shift or a scaling, the values that met no match move with the rest."""
        own, (saved, meant) = self._values(masks.covers), max(moves.items())
        if is_shift(moves):
            values = own - ({0} if min(moves) else set())
            return {value: value + meant - saved for value in sorted(values)}
        if min(saved, meant) and len(rest := own - {0}) > 1:
            # The values that other masks have too were not scaled.
            kept = rest & self._values(lambda found: not masks.covers(found)) - moves.keys()
            for stay in (set(), kept):
                if (whole := scaled(rest - stay, saved, meant)).items() >= moves.items():
                    return dict(sorted((whole | {value: value for value in stay}).items()))
        return moves

    def offer(self, sides: Sequence[Masks], moves: Moves) -> str:
        """The options that make these `moves`, and the values for which the user must add some."""
        others = self._values(lambda found: not any(each.covers(found) for each in sides))
        options, unplaced = [], set()
        for masks in sides:
            whole = self.completed(masks, moves)
            options.append(option(whole, *masks))
            unplaced |= _left_out(self._values(masks.covers), whole, others)
        if unplaced:
            options.append(f"(nothing shows the class of {_shown(unplaced)}: {_add(unplaced)})")
        return " ".join(options)

    def omissions(self, read_as: ReadAs) -> list[Finding]:
        """A question for each rater or mask of which the user's pairs leave a value out."""
        findings = []
        for masks in (Masks(*scope) for scope in read_as.rules if scope[0]):
            if (steps := read_as.pairs(*masks)) and (left := self._omitted(masks, steps, read_as)):
                given = " ".join(option(step, *masks) for step in steps)
                message = (
                    f"{given} leaves out {_shown(left)}, which those masks have too. It would "
                    "merge with a value that was moved, or be a class that no other mask has. In "
                    f"one option with the other pairs, {_add(left)}."
                )
                findings.append(Finding(masks.image, masks.rater, Kind.UNMATCHED_CLASSES, message))
        return findings

    def _omitted(self, masks: Masks, steps: list[Moves], read_as: ReadAs) -> set[int]:
        def own(found: MapInks) -> bool:
            later = not masks.image and read_as.pairs(found.rater, found.image)
            return masks.covers(found) and not later and Way.SAVED not in found.told.ways

        earlier = read_as.pairs("", "") + (read_as.pairs(masks.rater, "") if masks.image else [])
        saved = set(map(Told(moves=tuple(earlier)).moved, self._values(own, saved=True)))
        values, left = saved, set()
        for step in steps:
            left |= _left_out(values, step, values)
            values = {step.get(value, value) for value in values}
        moved = Told(moves=tuple(steps)).moved
        whole = {value: moved(value) for step in steps for value in step}
        # As saved, since names and colours are numbered anew once one of them is moved away.
        unmoved = self._values(lambda m: not read_as.moves(m.rater, m.image), saved=True)
        others = set(map(Told(moves=tuple(read_as.pairs("", ""))).moved, unmoved))
        return left | _left_out(saved, whole, others or saved)

    def _values(self, among: Callable[[MapInks], bool], *, saved: bool = False) -> set[int]:
        """Of those maps, without ignored values and specks that are no class."""
        classes, rows = self.legend.classes, self.legend.saved if saved else self.legend.values
        return {
            value
            for found, values in zip(self.maps, rows, strict=False)
            if among(found)
            for ink, value in zip(found.inks, values, strict=True)
            if value in classes.index_of or not found.is_speck(ink)
        } - {-1, *classes.ignore}


def _left_out(values: set[int], moves: Moves, others: set[int]) -> set[int]:
    """The `values` without a move that would merge with a moved one, or match no `others`."""
    if {*moves} == {*moves.values()}:
        return set()  # an exchange stays within one numbering
    taken = {moves[value] for value in values & moves.keys()}
    return {value for value in values - moves.keys() if value in taken or value not in others}


def _shown(values: set[int]) -> str:
    return listed([str(value) for value in sorted(values)])


def _add(values: set[int]) -> str:
    first = min(values)
    each = " for each" if len(values) > 1 else ""
    return f"add a pair{each}, such as {first}={first} if it stays as it is"
