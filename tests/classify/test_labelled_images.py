import pytest
from openpyxl import Workbook, load_workbook

from histoquorum.classification.labels.labelled_images import read_labels
from histoquorum.errors import InputError


@pytest.fixture
def read(tmp_path):
    """Read a table beside empty files with pictures' names."""
    for name in ("x/a.png", "x/b.JPG", "x/c.png", "y/c.png"):
        (tmp_path / "images" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "images" / name).touch()

    def read(text, **options):
        (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
        return read_labels(tmp_path / "labels.csv", **options)

    return read


def summary(data):
    return [
        (example.path.name, *sorted(example.labels), example.group) for example in data.examples
    ]


@pytest.mark.parametrize(
    "text",
    [
        "image,label,slide\nimages/x/a.png,T,1\nimages/x/b.JPG,N,1\n",
        "\ufeffMy cases\n\nSlide ID;Label;Filename\n1; T ;A.PNG\n\n1.0;N;b\n",
        "image,label,slide\nx\\a.png,T,1\nD:\\work\\images\\x\\b.jpg,N,1\nx/a.png,t,1\n",
        "image_name,T,N,slide\na.png,1.00E+00,0,1\nb.jpg,0.0,TRUE,1\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    data = read(text)
    assert summary(data) == [("a.png", "T", "1"), ("b.JPG", "N", "1")]
    assert data.exclusive
    assert not data.problems


def test_spellings_of_one_label_are_one_class(read):
    data = read(
        "image,label\na,N\u00e9crose\nb,Ne\u0301crose\nx/c,n\u00e9crose.\ny/c,N\u00e9crose\n"
    )
    assert (data.labels, data.notes[0].count(" is read as ")) == (["N\u00e9crose"], 2)


def test_workbook_with_named_columns(read, tmp_path):
    book = Workbook()
    for row in (("tile", "grade", "donor"), ("a", 3, 7), ("b", 4.0, 8)):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    data = read_labels(tmp_path / "t.xlsx", image_column="Tile", labels=["grade"], group="donor")
    assert summary(data) == [("a.png", "3", "7"), ("b.JPG", "4", "8")]


def test_several_labels_and_unused_columns(read):
    data = read("image,oedema,age,abscess\na,1,61,1\nb,0,45,0\n")
    assert (data.labels, data.codes.tolist()) == (["oedema", "abscess"], [[1, 1], [0, 0]])
    assert not data.exclusive
    assert data.notes == ["Columns not used: age."]
    assert read("image,tumour\na,1\nb,0\n").labels == ["not tumour", "tumour"]


def test_choice_of_groups(read):
    text = "image,label,slide,patient\nx/a.png,T,s1,p\ny/c.png,N,s2,p\n"
    assert read(text).groups.tolist() == ["p", "p"]
    assert read(text, group="slide").groups.tolist() == ["s1", "s2"]
    assert read(text, group_pattern="(.)/").groups.tolist() == ["x", "y"]
    assert read(text, group="none").groups is None


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.png,1,0,s", "row 5: there is no picture gone.png"),
        ("y/a.png,1,0,s", "no picture y/a.png"),  # x/a.png is another picture
        ("c.png,1,0,s", "Give its folder too"),
        ("y/c.png,l,0,s", "T is 'l'; it must be 0 or 1"),
        ("y/c.png,,0,s", "T is empty"),
        ("y/c.png,1,0,N/A", "slide is 'N/A'"),
        (",1,0,s", "no picture is named"),
        ("a,0,1,s", "rows 2 and 5 give a different labels"),
    ],
)
def test_bad_rows_are_named(read, row, message):
    (problem,) = read(f"image,T,N,slide\na,1,0,s\nb,0,1,s\nx/c,0,1,s\n{row}\n").problems
    assert message in problem


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("tile,label\na,T\n", {}, "--image-column"),
        ("image,grade\na,3\n", {}, "--labels"),
        ("image,label\nz,T\n", {}, "--images"),
        ("image,label\na,T\n", {"group": "donor"}, "no column 'donor'"),
        ("image,label\na,T\n", {"group_pattern": r"\d"}, "finds no group in a"),
        ("image,label\na,T\n", {"group_pattern": "("}, "not a regular expression"),
    ],
)
def test_unusable_tables(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_a_mask_never_stands_in_for_a_missing_picture(read, tmp_path):
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks" / "d.png").touch()
    assert "no picture d.png" in read("image,label\na,T\nd.png,N\n").problems[0]


def test_class_folders(tiles):
    (tiles / "loose.png").touch()
    data = read_labels(tiles, group_pattern=r"s\d+")
    assert (data.labels, len(set(data.groups))) == (["mucus", "stroma", "tumour"], 4)
    assert data.problems == [f"{tiles / 'loose.png'} is in no class folder."]
    for old, new in zip(data.labels, ("train", "val", "test"), strict=True):
        (tiles / old).rename(tiles / new)
    with pytest.raises(InputError, match="the folder that holds the class folders"):
        read_labels(tiles)


def test_published_tables(shared_data, tmp_path):
    sicap, adp = (shared_data / "label-tables" / n for n in ("sicapv2-patches.xlsx", "adp.csv"))
    for name, *_ in list(load_workbook(sicap).active.values)[1:]:
        (tmp_path / name).touch()
    (tmp_path / "070.png_crop_1432.png").touch()
    data = read_labels(sicap, images=tmp_path)
    assert (data.exclusive, data.codes.sum(axis=0).tolist()) == (False, [644, 393, 853, 232, 145])
    assert read_labels(sicap, images=tmp_path, labels=["NC", "G3", "G4", "G5"]).exclusive
    data = read_labels(adp, images=tmp_path)
    assert (len(data.labels), data.codes.sum()) == (37, 7)


def test_a_column_of_ticks_never_takes_the_place_of_a_diagnosis(read):
    text = "Tiles;;\nFile name;Diagnosis;Checked\na.png;T;yes\nb.jpg;N;no\n"
    with pytest.raises(InputError, match="column 'Diagnosis', or in the 0/1 columns Checked"):
        read(text)
    assert read(text, labels="Diagnosis").labels == ["N", "T"]
    with pytest.raises(InputError, match="it starts with: Tile, Diagnosis, Checked"):
        read(text.replace("File name", "Tile"))
