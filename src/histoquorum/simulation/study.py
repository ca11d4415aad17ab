"""A seeded plan for a whole study, from which any core can be drawn on its own."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histoquorum.simulation.cores import RATERS, Core, Region, deal_kinds, draw
from histoquorum.simulation.texture import paint_core

_CORES_PER_SLIDE = 7  # the least; a study has at most seven slides


@dataclass(frozen=True)
class SimulatedCore:
    name: str
    size: int
    seed: tuple[int, int]
    tissue: Region
    regions: list[Region]
    opinions: dict[int, list[Region]]  # by rater; missing raters are absent
    unclosed: list[int]  # the raters who leave a contour unclosed

    def truth(self) -> NDArray[np.uint8]:
        return draw(self.regions, self.size)

    def mask(self, rater: int) -> NDArray[np.uint8]:
        rng = np.random.default_rng([*self.seed, 1, rater]) if rater in self.unclosed else None
        return draw(self.opinions[rater], self.size, rng)

    def image(self) -> NDArray[np.uint8]:
        rng = np.random.default_rng([*self.seed, 2])
        return paint_core(rng, self.tissue, self.regions, self.size)


def simulate_cores(cores: int, size: int, seed: int = 0) -> list[SimulatedCore]:
    """Plan a study. With 244 cores it has 1,171 masks, like Gleason 2019."""
    rng = np.random.default_rng(seed)
    kinds = deal_kinds(rng, cores)
    covers = [rng.permutation(cores) < round(rater.coverage * cores) for rater in RATERS]
    per_slide = max(_CORES_PER_SLIDE, -(-cores // 7))
    planned = []
    for index in range(cores):
        core = Core(rng, kinds[index])
        opinions = {
            r: core.opinion(rng, rater) for r, rater in enumerate(RATERS) if covers[r][index]
        }
        unclosed = [
            r
            for r, regions in opinions.items()
            if rng.uniform() < RATERS[r].unclosed and any(region.label >= 3 for region in regions)
        ]
        slide, place = divmod(index, per_slide)
        name = f"slide{slide + 1:03}_core{place + 1:03}"
        planned.append(
            SimulatedCore(
                name, size, (seed, index), core.tissue(), core.truth(), opinions, unclosed
            )
        )
    return planned
