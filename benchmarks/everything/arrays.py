"""Arrays: one core's masks, of 300², 1700² and 5376²; or 2, 12 and 120 cores of 700²."""

import numpy as np
import SimpleITK as sitk
import surface_distance
from timing import SEED, row, seconds

import histoquorum as hq
from histoquorum.simulation.study import simulate_cores


def masks_of(core):
    return [core.mask(rater) if rater in core.opinions else None for rater in range(6)]


def one_core(side):
    cores = simulate_cores(20, side, SEED)
    core = max(cores, key=lambda each: (bool(each.unclosed), len(each.opinions)))
    return [mask for mask in masks_of(core) if mask is not None]


def itk(method):
    def time(masks):
        images = [sitk.GetImageFromArray(mask) for mask in masks]
        return seconds(lambda: method(images))

    return time


def copying(masks):
    present = [mask for mask in masks if mask is not None]
    return seconds(lambda: [np.copy(mask) for mask in present])


def distances(masks):
    first, second = (mask > 0 for mask in masks[:2])
    return seconds(lambda: surface_distance.compute_surface_distances(first, second, (1, 1)))


def measure(_):
    cores = [one_core(side) for side in (300, 1700, 5376)]
    row("`majority_vote`", hq.majority_vote, "SimpleITK", itk(sitk.LabelVoting), cores)
    row("`staple`", hq.staple, "SimpleITK", itk(sitk.MultiLabelSTAPLE), cores)
    for name in ("simple", "soft_labels", "rater_agreement"):
        row(f"`{name}`", getattr(hq, name), "copying the masks", copying, cores)
    for name in ("find_unclosed_contours", "repair_contours"):
        row(f"`{name}`", getattr(hq, name), "copying the masks", copying, cores)
    row(
        "`boundary_distances`",
        lambda masks: hq.boundary_distances(*((mask > 0).view(np.uint8) for mask in masks[:2])),
        "surface-distance",
        distances,
        cores,
    )

    studies = [[masks_of(core) for core in simulate_cores(n, 700, SEED)] for n in (2, 12, 120)]

    def copying_all(study):
        return copying([mask for masks in study for mask in masks])

    for name in ("study_staple", "select_maps"):
        row(f"`{name}`", getattr(hq, name), "copying the masks", copying_all, studies)
    areas = [np.random.default_rng(SEED).random((n, 3)).tolist() for n in (2, 12, 120)]
    cases = [[dict(zip((3, 4, 5), each, strict=True)) for each in own] for own in areas]
    row(
        "`gleason_grade`",
        lambda own: [hq.gleason_grade(case) for case in own],
        "sorting the areas",
        lambda own: seconds(lambda: [sorted(case, key=case.get) for case in own]),
        cases,
    )
