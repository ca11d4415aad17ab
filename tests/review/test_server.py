"""`review` without a browser: whom it answers, what it serves, and the file that it keeps."""

import io
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from slide_files import write_slide
from studies import load, noisy_masks, photo, read_csv, snapshot, write_study

import histoquorum as hq

RATERS = ["anna", "ben", "=cleo"]
NAMES = ["007", "7", "b"]
STORED = Path(__file__).parents[1] / "faults"


def make_study(root, seed=0):
    maps = (noisy_masks(seed + i, raters=3) for i in range(3))
    masks = {
        name: dict(zip(RATERS, own, strict=True)) for name, own in zip(NAMES, maps, strict=True)
    }
    return write_study(root, masks)


def ask(url, path="", content=None, **headers):
    """The status and body. The path goes as it is, since a browser would tidy it."""
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc)
    body = None if content is None else json.dumps(content)
    target = path if path.startswith("/") else address.path + path
    headers = {"Content-Type": "application/json"} | {
        k.replace("_", "-"): v for k, v in headers.items()
    }
    connection.request("POST" if body else "GET", target, body, headers)
    with connection.getresponse() as response:
        answer = response.status, response.read()
    connection.close()
    return answer


def index_of(out):
    return json.loads((out / "review-files/index.json").read_bytes())


def change(out, image, after, before=None):
    """From and to verdicts by rater, as the page sends it."""
    case = next(case for case in index_of(out)["cases"] if case["name"] == image)
    mark, checksums = case["mark"], case["checksums"]
    about = {"image": image, "reviewer": "Zoë"}
    sides = {"before": before or {}, "after": after}
    rows = {
        k: [
            about | {"rater": r, "decision": v, "checksum": checksums.get(r, "")}
            for r, v in own.items()
        ]
        for k, own in sides.items()
    }
    return {"image": image, "mark": mark, **rows}


def decided(study, path):
    return [(d.image, d.rater, d.decision) for d in hq.read_study(study, decisions=path).decisions]


@pytest.fixture
def study(tmp_path):
    return make_study(tmp_path / "study")


@pytest.fixture
def out(study, tmp_path):
    return hq.audit(study, tmp_path / "out", tissue_size=0).out


@pytest.fixture
def server(out):
    with hq.review(out, port=0) as running:
        yield running


def test_it_answers_only_its_own_address_and_serves_only_its_study(server, out):
    url, port = server.url, urlsplit(server.url).port
    listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]
    assert ask(url)[0] == ask(url, Host=f"localhost:{port}")[0] == 200
    assert ask(url, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 200

    before, pick = snapshot(out), change(out, "b", {"anna": "pick"})
    for path in ("/", "/decisions", "/%C3%A9/", urlsplit(url).path[:-2] + "/"):
        assert ask(url, path)[0] == ask(url, path, pick)[0] == 403
    for headers in (
        {"Host": f"other.invalid:{port}"},
        {"Origin": "http://other.invalid"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "script"},
    ):
        assert {ask(url, "decisions", body, **headers)[0] for body in (None, pick)} <= {400, 403}
    assert ask(url, "decisions", pick, Content_Type="text/plain")[0] == 415
    cases = f"cases/{index_of(out)['run']}"
    assert ask(url, f"{cases}/0/tissue/0/0/0")[0] == 200
    files = [
        "run.json",
        "review-files/index.json",
        "report-files/../run.json",
        "report-files/..%2Frun.json",
    ]
    tiles = ["3/tissue/0/0/0", "0/tissue/0/1/0", "0/tissue/99/0/0", "0/0/0/0/0", "0/5/0/0/0"]
    assert {ask(url, path)[0] for path in files + [f"{cases}/{tile}" for tile in tiles]} == {404}
    for wrong in (
        [],
        pick | {"after": [{"rater": "anna", "decision": "keep"}]},
        change(out, "b", {"anna": "pick", "ben": "pick"}),
    ):
        assert ask(url, "decisions", wrong)[0] == 422
    assert ask(url, "decisions", change(out, "b", {"zoe": "pick"}))[0] == 409
    assert snapshot(out) == before


def test_two_servers_and_many_tabs_lose_nothing(server, study, out):
    changes = [change(out, name, {rater: "exclude"}) for name in NAMES for rater in RATERS[1:]]
    with hq.review(out, port=0) as other, ThreadPoolExecutor(6) as tabs:
        answers = tabs.map(ask, [server.url, other.url] * 3, ["decisions"] * 6, changes)
        assert [status for status, _ in answers] == [200] * 6
    expected = sorted((name, rater, "exclude") for name in NAMES for rater in RATERS[1:])
    assert decided(study, server.decisions) == expected

    def post(after, before=None):
        return ask(server.url, "decisions", change(out, "b", after, before))[0]

    assert post({"anna": "pick"}) == post({"anna": "pick"}) == 200  # a repeat does no harm
    assert post({"ben": "pick"}, {"ben": "exclude"}) == 409  # from a tab that has not seen that
    assert post({"anna": "exclude"}) == 409
    assert post({}, {"anna": "pick"}) == 200
    assert decided(study, server.decisions) == expected


def test_a_killed_server_has_written_all_that_it_confirmed(study, out):
    command = [sys.executable, "-m", "histoquorum", "review", out, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("http")).strip()
            assert ask(url, "decisions", change(out, "007", {"=cleo": "pick"}))[0] == 200
        finally:
            process.kill()
    lines = (out / "decisions.csv").read_text("utf-8-sig").splitlines()
    assert lines[0] == "image,rater,decision,reviewer,time,checksum,format_version"
    assert lines[1].startswith("'007,'=cleo,pick,Zoë,") and lines[1].endswith(",2")
    with hq.review(out, port=0) as again:
        assert urlsplit(again.url).path != urlsplit(url).path
        assert ask(again.url, "decisions", change(out, "7", {"ben": "pick"}))[0] == 200
    cases = hq.fuse(study, out, decisions=out / "decisions.csv").rows["cases"]
    assert {row["image"]: row["picked"] for row in cases} == {"007": "=cleo", "7": "ben", "b": None}


def test_an_image_with_every_map_excluded_can_be_brought_back(study, tmp_path):
    (tmp_path / "out").mkdir()
    table = tmp_path / "out/decisions.csv"
    table.write_text("image,rater,decision\n" + "".join(f"b,{r},exclude\n" for r in RATERS))
    table.chmod(0o600)
    rows = [{"rater": rater, "decision": "exclude"} for rater in RATERS]
    with hq.review(hq.audit(study, table.parent, decisions=table).out, port=0) as server:
        undone = {"image": "b", "mark": "b", "before": rows, "after": rows[1:]}
        assert ask(server.url, "decisions", undone)[0] == 200
    assert [rater for _, rater, _ in decided(study, table)] == ["=cleo", "ben"]
    assert table.stat().st_mode & 0o777 == 0o600


def test_edits_by_hand_are_kept_and_a_faulty_file_is_left_alone(server, out):
    server.decisions.write_text("Image;Rater;Decision;My note\nb;ben;exclude;blurred, =see\n")
    assert ask(server.url, "decisions", change(out, "7", {"anna": "pick"}))[0] == 200
    assert [row["My note"] for row in read_csv(server.decisions)] == ["", "blurred, =see"]
    server.decisions.write_text(faulty := "image,rater,decision\nb,zoe,pick\n")
    status, said = ask(server.url, "decisions", change(out, "7", {"ben": "exclude"}))
    assert (status, b"row 2" in said, server.decisions.read_text()) == (422, True, faulty)


@pytest.mark.parametrize("version", [1, 2])
def test_every_version_of_the_table_opens_and_a_newer_one_is_refused(study, tmp_path, version):
    stored = STORED / f"decisions-v{version}.csv"
    assert decided(study, stored) == [("007", "=cleo", "pick"), ("b", "anna", "exclude")]
    # Its checksums are of other files' bytes.
    stored = shutil.copy(stored, tmp_path)
    Path(stored).write_bytes(re.sub(rb"m[0-9a-f]{15}", b"", Path(stored).read_bytes()))
    out = hq.audit(study, tmp_path / "out", decisions=stored).out
    with hq.review(out, port=0) as server:  # it starts from them, and leaves their file alone
        assert len(read_csv(out / "decisions.csv")) == 2
        assert ask(server.url, "decisions", change(out, "7", {"ben": "pick"}))[0] == 200
    reviewers = [row["reviewer"] for row in read_csv(out / "decisions.csv")]
    assert reviewers == ["reader 1" * (version - 1), "Zoë", "reader 2" * (version - 1)]
    (tmp_path / "new.csv").write_text("image,rater,decision,format_version\nb,ben,pick,3")
    with pytest.raises(hq.InputError, match=r"format_version is '3'.* Upgrade"):
        decided(study, tmp_path / "new.csv")


def test_decisions_never_pass_to_another_study_or_table(server, study, out, tmp_path):
    old, run = change(out, "b", {"ben": "exclude"}), index_of(out)["run"]
    assert ask(server.url, "decisions", change(out, "b", {"anna": "pick"}))[0] == 200
    shutil.copy(study / "masks/anna/7.png", study / "masks/anna/b.png")
    hq.audit(study, out, decisions=STORED / "decisions-v1.csv")
    assert ask(server.url, "decisions", old)[0] == 409
    assert ask(server.url, f"cases/{run}/0/tissue/0/0/0")[0] == 410
    assert ask(server.url, "decisions", change(out, "7", {"anna": "pick"}))[0] == 200
    hq.audit(study, out, decisions=STORED / "decisions-v1.csv")
    with pytest.raises(hq.InputError, match="which file to go on with"):
        hq.review(out, port=0)

    hq.audit(make_study(tmp_path / "other", seed=9), out)
    assert ask(server.url)[0] == ask(server.url, "decisions")[0] == 410
    with pytest.raises(hq.InputError, match="made on other masks"):
        hq.review(out, port=0)


def test_a_decision_on_a_map_that_has_changed_stops_the_run(server, study, out, tmp_path):
    assert ask(server.url, "decisions", change(out, "b", {"anna": "pick"}))[0] == 200
    assert "decisions.csv are not used" in hq.audit(study, out).summary[0]
    shutil.copy(study / "masks/ben/7.png", study / "masks/ben/b.png")  # which was not decided on
    assert "not used" not in repr(hq.audit(study, out, decisions=server.decisions))
    shutil.copy(study / "masks/anna/7.png", study / "masks/anna/b.png")
    with pytest.raises(hq.InputError, match="changed since:\n  pick anna's map of b\n"):
        hq.fuse(study, tmp_path / "fused", decisions=server.decisions)


def test_tissue_comes_from_the_very_slide_wherever_it_has_moved(tmp_path):
    tissue = photo((640, 768))[..., :1].repeat(3, axis=2)
    study = write_study(
        tmp_path / "a/study", {"s": {"anna": noisy_masks(0, shape=(640, 768), block=64)[0]}}, False
    )
    write_slide(study / "images/s.tif", tissue)
    hq.audit(study, tmp_path / "a/out", tissue_size=0)
    out = shutil.move(tmp_path / "a", tmp_path / "b") / "out"

    def tile(**options):
        with hq.review(out, port=0, **options) as server:
            return ask(server.url, f"cases/{index_of(out)['run']}/0/tissue/0/1/1")

    assert np.abs(load(io.BytesIO(tile()[1])) - tissue[512:, 512:].astype(int)).mean() < 4
    elsewhere = shutil.move(tmp_path / "b/study/images", tmp_path / "scans")
    assert b"with --images" in tile()[1]
    write_slide(study / "images/s.tif", 255 - tissue)
    assert b"has changed since this run" in tile()[1]
    assert tile(images=elsewhere)[0] == 200


def test_what_cannot_be_served_is_refused_with_a_reason(server, out, tmp_path):
    for folder, options, message in [
        (tmp_path, {}, "Give the --out folder of"),
        (STORED / "fused-v2", {}, "Run that command again"),
        (out, {"port": urlsplit(server.url).port}, "Give another --port"),
        (out, {"decisions": tmp_path / "d.xlsx"}, "a .csv file"),
        (out, {"images": tmp_path / "none"}, "is not a folder"),
    ]:
        with pytest.raises(hq.InputError, match=message):
            hq.review(folder, **options)
    for content, message in [("[", "is damaged"), ('{"format_version": 2}', "newer histoquorum")]:
        (out / "review-files/index.json").write_text(content)
        with pytest.raises(hq.InputError, match=message):
            hq.review(out, port=0)
