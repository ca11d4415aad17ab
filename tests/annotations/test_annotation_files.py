import json
import random

import cv2
import numpy as np
import pytest
import shapely
from studies import findings_of, fused_masks, load, noisy_masks, photo, save, write_study

import histoquorum as hq
from histoquorum.io.masks.readers import read_mask

SHAPE = (60, 80)


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def feature(kind, *rings, **properties):
    geometry = {"type": "Polygon", "coordinates": rings}
    return {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"classification": kind} | properties,
    }


def asap(*shapes):
    body = "".join(
        f'<Annotation Name="Annotation 0" Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        + "".join(f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(points))
        + "</Coordinates></Annotation>"
        for group, kind, points in shapes
    )
    return f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"


def aperio(**layers):
    def region(kind, negative, points):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        tag = f'<Region Type="{kind}" NegativeROA="{negative}">'
        return f"{tag}<Vertices>{vertices}</Vertices></Region>"

    body = "".join(
        f'<Annotation Name="{name}"><Regions>{"".join(region(*r) for r in regions)}'
        "</Regions></Annotation>"
        for name, regions in layers.items()
    )
    return f"<Annotations>{body}</Annotations>"


def study_of(tmp_path, image=True, **files):
    for rater, content in files.items():
        suffix = ".xml" if isinstance(content, str) else ".geojson"
        (path := tmp_path / "study/masks" / rater / f"a{suffix}").parent.mkdir(parents=True)
        path.write_text(content if suffix == ".xml" else json.dumps(content))
    if image:
        save(tmp_path / "study/images/a.png", photo(SHAPE))
    return tmp_path / "study"


def fuse(tmp_path, files, **options):
    result = hq.fuse(study_of(tmp_path, **files), tmp_path / "out", **options)
    return result, fused_masks(tmp_path / "out")["a"]


OUTER, HOLE, ISLAND, OTHER = (
    ring(5, 5, 45, 55),
    ring(15, 15, 35, 45),
    ring(20, 20, 25, 25),
    ring(50, 10, 70, 20),
)
EXPECTED = np.zeros(SHAPE, np.uint8)
EXPECTED[5:55, 5:45], EXPECTED[15:45, 15:35], EXPECTED[20:25, 20:25] = 2, 0, 2
EXPECTED[10:20, 50:70] = 1
MULTI = {"type": "MultiPolygon", "coordinates": [[OUTER, HOLE], [ISLAND]]}
FORMS = {
    "new": {
        "type": "FeatureCollection",
        "features": [
            feature({"name": "Tumor", "color": [200, 0, 0]}) | {"geometry": MULTI},
            feature({"names": ["Stroma"]}, OTHER),
        ],
    },
    "old": [
        feature({"name": "TUMOR", "colorRGB": -3670016}, OUTER, HOLE),
        feature({"name": "tumor "}, ISLAND),
        feature("stroma", OTHER[::-1]),
    ],
    "aperio": aperio(
        Tumor=[(0, 0, OUTER), (0, 1, HOLE), (0, 0, ISLAND)], stroma=[(1, 0, OTHER[:4])]
    ),
    "asap": asap(
        ("Tumor", "Polygon", [*OUTER, *HOLE[::-1]]),
        ("Tumor", "Polygon", [(f"{x},0", y) for x, y in ISLAND]),
        ("Stroma", "Rectangle", OTHER[:4]),
    ),
}


def test_one_drawing_in_every_format_agrees_on_every_pixel(tmp_path):
    result, mask = fuse(tmp_path, FORMS)
    assert result.metrics["agreement"] == 1 and not findings_of(result, "unreadable-file")
    assert np.array_equal(mask, EXPECTED)
    assert [name.casefold() for name in result.classes.names] == ["unannotated", "stroma", "tumor"]
    assert result.classes.classes[2].colour == (200, 0, 0)


def test_an_ellipse_is_filled_within_its_box(tmp_path):
    _, mask = fuse(tmp_path, {"a": aperio(Tumor=[(2, 0, [(70, 50), (10, 10)])])})
    ys, xs = np.indices(SHAPE) + 0.5
    assert np.sum(mask != (((xs - 40) / 30) ** 2 + ((ys - 30) / 20) ** 2 < 1)) <= 2


def test_points_lines_frames_overlaps_and_strays_are_findings(tmp_path):
    point = feature("Tumor") | {"geometry": {"type": "Point", "coordinates": [3, 4]}}
    line = feature("Tumor") | {"geometry": {"type": "LineString", "coordinates": OUTER[:3]}}
    shapes = [feature("Tumor", OUTER), feature("Stroma", ring(35, 5, 55, 25)), point, line]
    shapes += [feature(None, ring(0, 0, 80, 60), name="ROI"), feature("Tumor", ring(90, 0, 99, 9))]
    result, mask = fuse(tmp_path, {"a": shapes})
    kinds = {
        "shape-without-area",
        "unclassified-shape",
        "overlapping-classes",
        "shape-outside-image",
    }
    assert {row["kind"] for row in result.rows["findings"]} == kinds
    assert np.bincount(mask.ravel()).tolist() == [2600, 400, 1800]


def test_a_file_that_states_its_size_must_fit_as_a_picture_must(tmp_path):
    save(tmp_path / "study/images/a.png", photo(SHAPE))
    shape = {"label": "Tumor", "points": ring(5, 5, 10, 20)}
    (path := tmp_path / "study/masks/anna/a.json").parent.mkdir(parents=True)
    path.write_text(json.dumps({"shapes": [shape], "imageWidth": 40, "imageHeight": 30}))
    with pytest.raises(hq.BadFilesError, match=r"is 40×30 but .* is 80×60"):
        hq.fuse(tmp_path / "study", tmp_path / "out")
    hq.fuse(tmp_path / "study", tmp_path / "out", resize_masks=True)
    mask = fused_masks(tmp_path / "out")["a"]
    assert mask[10:40, 10:20].all() and mask.sum() == 300


def test_cells_cut_no_holes_and_are_counted(tmp_path):
    cell = feature("Positive", ISLAND, objectType="cell")
    result, mask = fuse(tmp_path, {"a": [feature("Tumor", OUTER), cell]})
    assert mask.sum() == 2000 and findings_of(result, "how-shapes-were-read") == [("a", "a")]


def test_an_export_with_no_shapes_is_an_opinion(tmp_path):
    result, mask = fuse(tmp_path, {"a": [], "b": [], "c": [feature("Tumor", OUTER)]}, method="vote")
    assert not mask.any() and result.metrics["maps"] == 3


def test_gleason_patterns_are_known_by_their_usual_names(tmp_path):
    files = {
        "a": [feature("Gleason 4", OUTER)],
        "b": [feature("G4", OUTER), feature("Benign", OTHER)],
    }
    result, mask = fuse(tmp_path, files, classes="gleason")
    assert result.metrics["agreement"] == 1 and set(mask.ravel()) == {0, 4}


def test_polygons_of_one_class_match_masks_of_one_object(tmp_path):
    save(tmp_path / "study/masks/b/a.png", (EXPECTED == 1).astype(np.uint8) * 255)
    result, mask = fuse(tmp_path, {"a": [feature("Tumor", OTHER)]})
    assert result.metrics["agreement"] == 1 and np.array_equal(mask > 0, EXPECTED == 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1,tumor,\n0,rest,background", "named 'Stroma'"), ("1,tumor,\n2,stroma,", "undrawn")],
)
def test_what_the_classes_do_not_name_is_an_error(tmp_path, rows, message):
    (tmp_path / "classes.csv").write_text("value,name,role\n" + rows)
    with pytest.raises(hq.BadFilesError, match=message):
        fuse(tmp_path, {"a": FORMS["new"]}, classes=tmp_path / "classes.csv")


def test_undrawn_areas_and_named_classes_can_abstain(tmp_path):
    rows = "1,cancer,,Tumor\n8,unannotated,ignore,\n9,Stroma,ignore,"
    (tmp_path / "classes.csv").write_text("value,name,role,annotation\n" + rows)
    result, mask = fuse(tmp_path, {"a": FORMS["new"]}, classes=tmp_path / "classes.csv")
    assert np.array_equal(mask, np.where(EXPECTED == 2, 1, 8))
    again = hq.fuse(tmp_path / "study", tmp_path / "again", classes=tmp_path / "out/classes.csv")
    assert again.classes.aliases == result.classes.aliases
    assert np.array_equal(fused_masks(tmp_path / "again")["a"], mask)


def test_shapes_of_another_image_are_refused(tmp_path):
    with pytest.raises(hq.BadFilesError, match="lie outside"):
        fuse(tmp_path, {"a": [feature("Tumor", ring(900, 900, 999, 999))]})


def test_with_no_image_the_polygons_give_the_size(tmp_path):
    result = hq.fuse(study_of(tmp_path, image=False, **FORMS), tmp_path / "out")
    assert np.array_equal(fused_masks(tmp_path / "out")["a"], EXPECTED[:55, :70])
    assert findings_of(result, "mask-without-image") == [("a", "")]


@pytest.mark.parametrize("options", [{}, {"classes": "gleason"}, {"ignore": 5}])
def test_mask_to_geojson_to_mask_gives_the_same_pixels(tmp_path, options):
    labels = np.array([0, 3, 4, 5], np.uint8)[noisy_masks(0, block=1)[0]]
    labels[-9:], labels[:, -9:] = 0, 0
    study = write_study(tmp_path / "study", {"a": {"anna": labels}})
    hq.fuse(study, tmp_path / "out", geojson=True, **options)
    features = json.loads((tmp_path / "out/geojson/a.geojson").read_bytes())["features"]
    assert all(shapely.geometry.shape(each["geometry"]).is_valid for each in features)
    hq.fuse(tmp_path / "out/geojson", tmp_path / "again", **options)
    assert np.array_equal(fused_masks(tmp_path / "again")["a"], labels)


def test_the_aperio_example_matches_its_published_mask_up_to_borders(tmp_path, shared_data):
    (xml,), (png,) = (
        list((shared_data / "annotations/aperio").glob(p)) for p in ("*.xml", "*.png")
    )
    (tmp_path / "study.csv").write_text(f"image,rater,mask\n{png},anna,{xml}\n")
    hq.fuse(tmp_path / "study.csv", tmp_path / "out")
    ours, theirs = fused_masks(tmp_path / "out")[png.stem], load(png)
    borders = [cv2.morphologyEx(m, cv2.MORPH_GRADIENT, np.ones((3, 3))) for m in (ours, theirs)]
    assert not ((ours != theirs) & (borders[0] == 0) & (borders[1] == 0)).any()
    assert np.mean(ours == theirs) > 0.98


def test_every_real_export_fills_the_area_that_shapely_measures(shared_data):
    paths = [
        p for kind in ("qupath", "asap") for p in (shared_data / "annotations" / kind).iterdir()
    ]
    for found in map(read_mask, paths):
        is_area = not any(word in found.path.name for word in ("line", "point", "dot"))
        assert (bool(found.polygons), found.without_area) == (is_area, not is_area)
        mask = found.filled(found.extent)[0].pixels
        shapes = [
            shapely.make_valid(shapely.Polygon(p.rings[0], p.rings[1:])) for p in found.polygons
        ]
        area = np.diff(mask.edges)[mask.values > 0].sum()
        assert area == pytest.approx(shapely.union_all(shapes).area, rel=0.005)


LAUGHS = "".join(f'<!ENTITY e{i} "{f"&e{i - 1};" * 10}">' for i in range(1, 12))
HOSTILE = {
    "entities.xml": (
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><Annotations>&e11;</Annotations>',
        "entities",
    ),
    "deep.geojson": ("[" * 200_000 + "]" * 200_000, "nested"),
    "far.geojson": (json.dumps(feature("a", ring(0, 0, 1e30, 9))), "coordinates"),
    "nan.geojson": (json.dumps(feature("a", ring(0, 0, float("nan"), 9))), "coordinates"),
    "cut.geojson": (json.dumps(FORMS["new"])[:99], "cannot be read"),
    "other.xml": ("<annotation><object/></annotation>", "Pascal VOC"),
    "other.json": ('{"things": []}', "not from QuPath"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_and_damaged_files_are_refused_by_name(tmp_path, name):
    (tmp_path / name).write_text(HOSTILE[name][0])
    with pytest.raises(hq.InputError, match=f"{name}.*{HOSTILE[name][1]}"):
        read_mask(tmp_path / name)


@pytest.mark.parametrize(
    ("rings", "message"),
    [
        ([ring(0, 0, 9e7, 9e7)], "limit is"),
        ([[[i, i % 2 * 4e5] for i in range(2000)]], "the limit"),
    ],
)
def test_polygons_of_absurd_size_are_refused(tmp_path, rings, message):
    with pytest.raises(hq.InputError, match=message):
        hq.fuse(study_of(tmp_path, image=False, a=[feature("a", *rings)]), tmp_path / "out")


@pytest.mark.parametrize("form", FORMS)
def test_a_mutated_file_is_read_or_refused_and_never_crashes(tmp_path, form):
    text = FORMS[form] if isinstance(FORMS[form], str) else json.dumps(FORMS[form])
    path = tmp_path / ("a.xml" if isinstance(FORMS[form], str) else "a.json")
    words = [
        "",
        "null",
        "[]",
        "{}",
        '""',
        "-1",
        "1e999",
        "0.5",
        "true",
        '"Type"',
        "[[]]",
        "9" * 400,
    ]
    rng, outcomes = random.Random(0), set()
    for _ in range(1500):
        start = rng.randrange(len(text))
        path.write_text(text[:start] + rng.choice(words) + text[start + rng.choice([1, 2, 6, 9]) :])
        try:
            outcomes.add(read_mask(path).filled(SHAPE)[0].pixels.shape)
        except hq.InputError:
            outcomes.add("refused")
    assert outcomes == {SHAPE, "refused"}


def test_a_slip_in_one_files_class_name_never_becomes_a_class(tmp_path):
    for image in "abc":
        for rater in ("anna", "ben", "chen"):
            name = "Tumro" if (image, rater) == ("c", "chen") else "Tumor"
            (path := tmp_path / f"study/masks/{rater}/{image}.geojson").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_text(
                json.dumps(
                    [
                        feature(name, ring(5, 5, 20 + len(rater), 20)),
                        feature("Vessel", ring(30, 5, 40, 20)),
                    ]
                )
            )
        save(tmp_path / f"study/images/{image}.png", photo(SHAPE))
    with pytest.raises(hq.InputError, match=r"'Tumro' in 1 image.*--read-as chen:1=1,2=1"):
        hq.fuse(tmp_path / "study", tmp_path / "out")
    for read_as, names in (
        ("chen:1=1,2=1", ["Tumor", "Vessel"]),
        ("chen:saved", ["Tumor", "Tumro", "Vessel"]),
    ):
        assert (
            hq.fuse(tmp_path / "study", tmp_path / "out", read_as=read_as).classes.names[1:]
            == names
        )
