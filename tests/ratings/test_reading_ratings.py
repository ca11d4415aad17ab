import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook
from rating_tables import simulated

import histoquorum as hq
from histoquorum.io.tables.columns import write_frame
from histoquorum.study.listing.groups import Grouping
from histoquorum.study.options import RatingOptions
from histoquorum.study.ratings.table import read_rating_table

SAID = {("c1", "Anna"): [1], ("c1", "Ben"): [2], ("c2", "Anna"): [3], ("c10", "Ben"): [1]}


@pytest.fixture
def read(tmp_path):
    def read(text, group=None, roles=None, **options):
        path = tmp_path / "grades.csv"
        path.write_text(text.replace("/", "\n"), encoding="utf-8")
        return read_rating_table(path, RatingOptions(**options), Grouping(group, None), roles=roles)

    return read


def said(table):
    ratings, found = table.ratings, {}
    for item, rater, value in zip(ratings.items, ratings.raters, ratings.values, strict=True):
        key = table.items[item], table.raters[rater]
        found.setdefault(key, []).append(table.labels[value] if table.labels else value)
    return found


def two_raters(*labels):
    return "item\tA\tB/" + "/".join(f"{i}\t{x}\t{x}" for i, x in enumerate(labels))


@pytest.mark.parametrize(
    "text",
    [
        "item,rater,label/c1,Anna,1/c1,Ben,2/c2,Anna,3/c10,Ben,1",
        "Grade;Pathologist;Case ID/1,0;Anna;c1/2;Ben;c1/;;/3;anna ;c2/1;Ben;c10/NA;Anna;c10",
        "image,rater,x/c1,Anna,1/c1,Ben,2/image,rater,x/c2,Anna,3/c10,Ben,1",
        "My study//case,Anna,Ben,Notes/c10,,1,blurred/c1,1,2,/c2,3,?,/c3,,,",
        ",Anna,Ben/c1,1,2/c2,3,/c10,-,1",
        ",case,Anna,Ben/0,c1,1,2/1,c2,3,/2,c10,,1",
        "Accession,Anna,Ben/c1,1,2/c2,3,/c10,,1",
        "rater,c1,c2,c10/Anna,1,3,/Ben,2,,1",
    ],
)
def test_long_and_wide_tables_read_alike(read, text):
    table = read(text)
    assert said(table) == SAID
    assert table.items == ["c1", "c2", "c10"]


def test_frames_and_workbooks_read_as_files_do(tmp_path):
    rows = [["c1", 1, 2], ["c2", 3, None], ["c10", None, 1.0]]
    book = Workbook()
    for row in [["Grades"], ["case", "Anna", "Ben"], *rows]:
        book.active.append(row)
    book.create_sheet("Key").append(["rater", "role"])
    book.save(tmp_path / "grades.xlsx")
    wide = pd.DataFrame(rows, columns=["case", "Anna", "Ben"])
    long = wide.melt("case", var_name="rater", value_name="label").astype({"rater": "category"})
    indexed = wide.set_index("case")
    for source in (wide, long, indexed, indexed.rename_axis(None), tmp_path / "grades.xlsx"):
        table = read_rating_table(source, RatingOptions(), Grouping(None, None))
        assert said(table) == SAID
    assert "These sheets are not used: Key." in table.notes


def test_a_large_file_reads_as_the_same_frame_does(tmp_path):
    table = pd.DataFrame(simulated(0, items=12_000, blanks=0.1), columns=list("ABCD"))
    table.insert(0, "case", [f'"{i}", {"long name " * 9}' for i in range(len(table))])
    (path := tmp_path / "large.csv").write_text("Title\n\n" + table.to_csv(index=False) + "\n")
    assert path.stat().st_size > 2**20
    assert hq.rating_consensus(path, method="vote").equals(
        hq.rating_consensus(table, method="vote")
    )
    path.write_text(path.read_text() + "last,1,2,3,oops\n")
    with pytest.raises(hq.InputError, match="row 12005, column 'D' has 'oops'"):
        hq.rating_consensus(path)


@pytest.mark.parametrize(
    ("labels", "places"),
    [
        (["benign", "3+3", "3+4", "4+3", "3+5", "4+4", "5+5"], [0, 1, 2, 3, 4, 4, 5]),
        (["Benign", "GG1", "GG2", "GG5"], [0, 1, 2, 5]),
        (["I", "II", "IV"], [1, 2, 4]),
        (["0", "1+", "2+", "3+"], [0, 1, 2, 3]),
        (["-", "+", "++"], [0, 1, 2]),
        (["low", "intermediate", "high"], [0, 1, 2]),
        (["negative", "weak", "moderate", "strong"], [0, 1, 2, 3]),
        ([2, 9, 10], [2, 9, 10]),
    ],
)
def test_evident_orders_are_found(read, labels, places):
    table = read(two_raters(*labels[::-1]))
    assert (table.labels, table.ratings.positions.tolist()) == (labels, places)


def test_a_gleason_score_is_one_label_however_it_is_written(read):
    table = read(two_raters("3+4", "3 + 4 = 7", "7 (3+4)", "Gleason 3+4", "4+3", "3+3"))
    assert table.labels == ["3+3", "3+4", "4+3"]


def test_the_alphabet_is_never_an_order(read):
    text = two_raters("A", "B", "C")
    assert read(text).scale == "nominal"
    with pytest.raises(hq.InputError, match=r"not evident.*--order"):
        read(text, scale="ordinal")
    assert read(text, order="c, a, d, b").labels == ["c", "a", "d", "b"]
    with pytest.raises(hq.InputError, match="row 3, column 'A' has 'B', which --order"):
        read(text, order=["A", "C"])


def test_measurements_may_have_decimal_commas_and_percent_signs(read):
    assert read(two_raters("2,5%", "10 %", "40")).ratings.values[::2].tolist() == [2.5, 10, 40]
    assert read(two_raters(5, 10, 60)).scale == "continuous"
    assert read(two_raters(5, 10, 60), scale="ordinal").labels == [5, 10, 60]


def test_repeats_are_read_from_rows_and_from_headers(read):
    wide = read("case,Anna round 2,Anna round 1,Ben/c1,2,1,1/c2,2,2,2")
    long = read("case,rater,label,session/c1,Anna,2,2/c1,Anna,1,1/c1,Ben,1,1")
    for table in (wide, long):
        assert said(table)["c1", "Anna"] == [2, 1]
        assert table.ratings.rounds[:2].tolist() == [1, 0]


def test_groups_are_patients_or_raters_as_the_rows_show(read):
    table = read("patient,image,A,B/007,a,1,1/7,b,1,2/8,c,2,2")
    assert (table.unit, table.ratings.clusters.tolist()) == ("patient", [0, 0, 1])
    assert read("patient,image,A,B/7,a,1,1/7,b,1,2", group="none").unit == "item"
    table = read("item,rater,label,group/a,A,1,expert/a,B,1,resident/b,A,2,expert/b,B,1,resident")
    assert (table.unit, table.roles.groups) == ("item", {"expert": ["A"], "resident": ["B"]})
    nested = read("patient,core,A,B/p,1,1,1/p,2,1,2/q,1,2,2", item_column="patient,core")
    assert (nested.items, nested.unit) == (["p / 1", "p / 2", "q / 1"], "patient")


def test_what_is_left_out_is_stated(read):
    table = read(
        "item,rater,label,stain/a,A,x,HE/a,B,y,HE/b,A,NA,HE/c,A,unsure,HE", missing="unsure"
    )
    assert table.columns[-1] == ("stain", "not used")
    assert table.notes == [
        "2 cells with no rating (empty, or NA, unsure) are left out.",
        "No rating at all for 2 items: b, c.",
        "These columns are not used: stain.",
    ]
    slip = read(two_raters("maligant", *["malignant"] * 5, "benign"))
    assert "'maligant' (2 of the ratings) is counted apart from 'malignant'" in slip.notes[-1]


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("case,A,B,Consensus/a,1,2,1/b,2,2,2", "Consensus may be", {"skip_columns": "consensus"}),
        ("case,A,B,Truth/a,1,2,1/b,2,2,2", "Truth may be", {"roles": {"Truth": "reference"}}),
        ("case,A_1,A_2,B_1,B_2/a,1,2,1,1/b,2,2,2,2", "different raters or repeated", None),
        ("case,A,A/a,1,2", "column 'A' twice", None),
        ("case,A,B/a,1,2/a,2,2", "row 3 repeats 'a' from row 2", None),
        ("case,A,B/a,1,2/Mean,1,2", "looks like a summary", None),
        ("case,A,,B/a,1,1,2", "row 2 has '1' in a column with no header", None),
        ("case,A,B/7,1,2/007,1,2", "items '7' and '007'", None),
        ("a,1,2/b,2,2/c,1,1", "looks like ratings", None),
        ("X,A,B/17,1,2/4,2,2", "could name the items or be a rater", {"item_column": "X"}),
        ("case,label/a,1/b,2", "two or more raters", None),
        ("item,rater,label/a,A,1/,B,1", "row 3 has the rating '1' but no item", None),
        ("item,rater,label/a,A,", "holds no ratings", None),
        ("item,rater,grade,score/a,A,1,2/a,B,1,2", "grade, score", {"label_column": "score"}),
        ("item,rater,path/a,A,1.png/a,B,2.png/b,A,3.png/b,B,4.png", "must be named mask", None),
        ("item,rater,label,patient/a,A,1,p/a,B,1,q", "row 3 gives 'a' the patient 'q'", None),
        ("item,A,B,patient/a,1,1,p/b,1,2,", "gives 'b' no patient", {"group": "none"}),
        (
            "item,rater,label,marker/a,A,1,ER/a,A,0,PR/a,B,1,ER/a,B,0,PR",
            "different 'marker'",
            {"item_column": "item,marker"},
        ),
        (two_raters(1, 2, 3, 99), "row 5, column 'A' has 99", {"missing": [99]}),
        (two_raters(1, 2, "2-3"), "'2-3', while other ratings are numbers", {"scale": "nominal"}),
        (
            two_raters(*["low", "intermediate", "high"] * 8, "hihg"),
            "'hihg', which has no evident place",
            {"missing": "hihg"},
        ),
        (
            "case,A,B/" + "/".join(f"c{i},{10 * i + 5},0.{i}5" for i in range(6)),
            "Use one unit",
            {"scale": "continuous"},
        ),
        (two_raters("1,234", "980"), "decimal or thousands", None),
        (two_raters("10%", "0.2"), "0.2% or 20%", None),
        (two_raters("G1", "Grade 1", "G2"), "If these mean the same", None),
        ("case,A,B/" + "/".join(f"c{i},1,yes" for i in range(6)), "labels alike|are numbers", None),
        ("case,A,B/" + "/".join(f"c{i},x,y" for i in range(6)), "alike", {"scale": "nominal"}),
        ("item,rater,label" + "/a,A,1" * 101, "the limit is 100", None),
    ],
)
def test_a_table_with_two_readings_is_refused_with_its_remedy(read, text, message, remedy):
    with pytest.raises(hq.InputError, match=message):
        read(text)
    if remedy:
        assert len(read(text, **remedy).ratings) >= 2


def test_the_order_of_rows_changes_no_result():
    table = pd.DataFrame(simulated(3, blanks=0.2), columns=list("ABCD")).rename_axis("item")
    long = table.reset_index().melt("item", var_name="rater", value_name="label")
    long["rater"] = long["rater"].replace("B", "A")
    shuffled = long.sample(frac=1, random_state=np.random.default_rng(0))
    ours, theirs = (hq.rating_agreement(each).agreement for each in (long, shuffled))
    pd.testing.assert_frame_equal(ours, theirs)
    pd.testing.assert_frame_equal(hq.rating_consensus(long), hq.rating_consensus(shuffled))


@pytest.mark.parametrize("name", ["plain", "a,b", 'say "x"', "two\nlines"])
def test_a_written_frame_reads_back(tmp_path, name):
    frame = pd.DataFrame({"item": [name, "b"], "share": [0.25, np.nan], "raters": [3, 0]})
    write_frame(tmp_path / "out.csv", frame)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), frame)


def wide(grades, headers="Anna,Ben,Chen"):
    rows = (f"c{i}," + ",".join(map(str, row)) for i, row in enumerate(grades))
    return "/".join([f"case,{headers}", *rows])


def three_grades():
    """30 cases graded 1 to 3, on six of which Ben is one higher."""
    grades = np.tile(np.arange(30)[:, None] % 3 + 1, 3)
    grades[:18:3, 1] += 1
    return grades


@pytest.mark.parametrize("slips", [[11], [22], [-11], [12, 33], [999, 999]])
def test_a_number_far_from_all_others_is_named(read, slips):
    grades = three_grades()
    grades[4 : 4 + len(slips), 2] = slips
    with pytest.raises(hq.InputError, match=f"row 6, column 'Chen' has {slips[0]}, .* 1 to 3"):
        read(wide(grades))
    assert len(read(wide(grades), missing=list(map(str, slips))).ratings) == 90 - len(slips)
    assert len(read(wide(grades), scale="continuous").ratings) == 90


def test_a_far_measurement_stands_if_the_other_raters_saw_it_too(read):
    values = np.arange(90).reshape(30, 3) + 0.5
    values[7, 0] = 999
    with pytest.raises(hq.InputError, match="column 'Anna' has 999"):
        read(wide(values))
    values[7] = 999, 700, 850
    assert len(read(wide(values)).ratings) == 90


def test_a_rater_who_counts_from_zero_is_named(read):
    grades = three_grades()
    grades[:, 1] -= 1
    with pytest.raises(hq.InputError, match=r"'Ben' goes from 0 to 2, while .* from 1 to 3"):
        read(wide(grades))
    grades[:, 1] = [0, *np.minimum(grades[1:, 0], 2)]  # now Ben only shuns the top grade
    assert read(wide(grades)).labels == [0, 1, 2, 3]


def test_a_slip_in_a_raters_name_is_asked_about(read):
    rows = [f"c{i},{rater},{i % 3}" for i in range(10) for rater in ("Anna", "Ben")]
    text = "/".join(["item,rater,label", *rows]).replace("Anna", "Ana", 1)
    with pytest.raises(hq.InputError, match="1 rating by 'Ana', and 9 by 'Anna'"):
        read(text)
    assert read(text, roles={"Ana": ""}).raters == ["Ana", "Anna", "Ben"]


def test_items_that_differ_only_in_a_separator_are_asked_about(read):
    with pytest.raises(hq.InputError, match="items 'S21-1' and 'S21_1'"):
        read("item,rater,label/S21-1,a,1/S21-1,b,2/S21_1,c,1")
    assert read("item,rater,label/1-11,a,1/1-11,b,2/11-1,a,1/111,a,2").ratings.n_items == 3


def test_a_rater_who_shares_no_item_is_named(read):
    notes = read("item,rater,label/x,a,1/x,b,2/y,c,1/y,c,2").notes
    assert "No other rater rated any item of c, so no agreement counts them." in notes
