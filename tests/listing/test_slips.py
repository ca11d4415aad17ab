"""Slips in how a study's files were saved or listed, which must stop with advice that works."""

import re

import numpy as np
import pytest
from studies import disc, photo, save

import histoquorum as hq
from histoquorum.io.names import spelt_alike


def test_a_mask_that_was_filled_down_a_table_stops_the_run(tmp_path):
    save(tmp_path / "a.png", disc())
    (tmp_path / "study.csv").write_text("image,rater,mask\nx,anna,a.png\ny,anna,a.png\n")
    with pytest.raises(hq.InputError, match=r"row 3 gives y the mask a.png, .* that of x"):
        hq.read_study(tmp_path / "study.csv")


def test_class_files_that_are_black_on_white_stop_even_if_a_class_is_absent(tmp_path):
    labels = np.tile(np.repeat([0, 1, 2], 20), (40, 1))
    for value, name in enumerate(["fat", "stroma", "tumour", "necrosis"]):
        save(tmp_path / f"study/anna/c1_{name}.png", np.uint8(255 * (labels != value)))
    with pytest.raises(hq.BadFilesError, match="black objects on white"):
        hq.fuse(tmp_path / "study", tmp_path / "out", id_pattern="(?P<image>.+)_(?P<class>.+)")


def test_a_files_format_is_never_offered_as_its_class(tmp_path):
    for name in ("anna/c1.png", "anna/c2.png", "ben/c1.png", "ben/c1.tif", "ben/c2.png"):
        save(tmp_path / name, disc())
    with pytest.raises(hq.InputError, match="pair with the same name") as caught:
        hq.read_study(tmp_path)
    assert "(png" not in str(caught.value)


def test_a_folder_of_images_and_masks_for_each_case_gets_a_pattern_that_works(tmp_path):
    for case in ("case1", "case2"):
        save(tmp_path / f"{case}/images/{case}.png", photo((128, 128)))
        for rater in ("ana", "ben"):
            save(tmp_path / f"{case}/masks/{rater}.png", disc())
    with pytest.raises(hq.InputError) as caught:
        hq.read_study(tmp_path)
    study = hq.read_study(
        tmp_path, id_pattern=re.findall("--id-pattern '(.*)'", str(caught.value))[0]
    )
    assert [(c.name, c.image_file.name, [*c.mask_files]) for c in study] == [
        (case, f"{case}.png", ["ana", "ben"]) for case in ("case1", "case2")
    ]


@pytest.mark.parametrize("images", [True, False])
@pytest.mark.parametrize(
    ("name", "beside", "said"),
    [
        ("case2 - Copy (2)", True, "another version"),
        ("case2_corrected", True, "another version"),
        ("case2_v2", True, "another version"),
        ("case2 (1)", True, "another version"),
        ("case2 2", True, "another version"),
        ("Copy of case2", True, "another version"),
        ("csae2", True, "their names are alike"),
        ("csae2", False, "their names are alike"),
    ],
)
def test_a_stray_mask_is_no_case_of_its_own(tmp_path, images, name, beside, said):
    for case in ("case1", "case2", "case3"):
        for rater in ("anna", "ben", "cleo"):
            if beside or (rater, case) != ("ben", "case2"):
                save(tmp_path / f"masks/{rater}/{case}.png", disc())
        if images:
            save(tmp_path / f"images/{case}.png", photo(disc().shape))
    save(tmp_path / f"masks/ben/{name}.png", disc())
    with pytest.raises(hq.InputError, match=said):
        hq.read_study(tmp_path)
    assert len(hq.read_study(tmp_path, id_pattern="(?P<image>.+)").cases) == 4


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("Tumor", "tumour", True),
        ("Tumro cells", "Tumor cells", True),
        ("Ana", "Anna", True),
        ("Fta", "Fat", True),
        ("Dr Chen", "Chen", True),
        ("Gleason4", "Gleason 4", True),
        ("Immune_cells", "Immune cells", True),
        ("CD8+", "CD8-", False),
        ("CD8-", "CD8", False),
        ("3+4", "3 4", False),
        ("micrometastasis", "macrometastasis", False),
        ("DCIS", "LCIS", False),
        ("Grade III", "Grade IIII", False),
        ("Grade A", "Grade B", False),
        ("worker 10011", "worker 10012", False),
        ("invasive", "non-invasive", False),
        ("typical", "atypical", False),
        ("normal", "normal", False),
    ],
)
def test_what_counts_as_a_slip_of_spelling(first, second, alike):
    assert spelt_alike(first, second) == spelt_alike(second, first) == alike
