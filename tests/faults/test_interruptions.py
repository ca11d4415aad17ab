"""Each command replaces an earlier result, and is stopped at many points on the way."""

import errno
import json
import random
import shutil
from contextlib import suppress

import pytest
from studies import snapshot

import histoquorum as hq

ONE = {"workers": 1}
UNCACHED = {"workers": 1, "cache": False}
# Called with the inputs, the output folder and the version of the inputs.
COMMANDS = {
    "fuse": lambda root, out, v: hq.fuse(root / f"study{v}", out, disagreement=not v, **ONE),
    "audit": lambda root, out, v: hq.audit(root / f"study{v}", out, **ONE),
    "evaluate": lambda root, out, v: hq.evaluate(
        root / f"study{v}/masks/a", root / f"study{v}", out, **ONE
    ),
    "simulate": lambda root, out, v: hq.simulate(out, cores=2 - v, size=64, seed=v, **ONE),
    "classify fit": lambda root, out, v: hq.fit_classifier(
        root / f"tiles{v}", out / "model.hqc", **UNCACHED
    ),
    "classify predict": lambda root, out, v: hq.classify_images(
        root / "model.hqc", root / f"tiles{v}", out, **UNCACHED
    ),
    "classify validate": lambda root, out, v: hq.validate_classifier(
        root / f"tiles{v}", out, folds=2, baselines=[], max_experts=0, **UNCACHED
    ),
}


def visible(folder):
    return {name: data for name, data in snapshot(folder).items() if str(name)[0] != "."}


class Rerun:
    """A folder that holds an earlier result, and a command that is to replace it."""

    def __init__(self, command, inputs, out):
        self.out, self._spare = out, out.with_name("earlier")
        self.run = lambda: command(inputs, out, 1)
        self.run()
        self.clean = snapshot(out)
        shutil.rmtree(out)
        command(inputs, out, 0)
        self.earlier = snapshot(shutil.copytree(out, self._spare))
        assert self.earlier != self.clean

    def restore(self, source=None):
        shutil.rmtree(self.out)
        shutil.copytree(source or self._spare, self.out)


@pytest.fixture(scope="module", params=COMMANDS)
def prepared(request, inputs, tmp_path_factory):
    before = snapshot(inputs)
    yield Rerun(COMMANDS[request.param], inputs, tmp_path_factory.mktemp("faults") / "out")
    assert snapshot(inputs) == before


@pytest.fixture
def rerun(prepared):
    prepared.restore()
    return prepared


def test_a_kill_at_any_point(rerun, before_each_change, tmp_path):
    """A copy of the folder is what a kill at that moment would leave."""
    copies = []

    def copy():
        copies.append(shutil.copytree(rerun.out, tmp_path / str(len(copies))))

    with before_each_change(rerun.out, copy):
        rerun.run()
    assert snapshot(rerun.out) == rerun.clean
    between = []
    for each in copies:
        if (left := visible(each)) not in (rerun.earlier, rerun.clean):
            between.append(each)
            (record,) = (name for name in left if str(name) == "run.json")
            assert json.loads(left.pop(record))["complete"] is False
            wholes = [run for run in (rerun.earlier, rerun.clean) if left.items() <= run.items()]
            assert wholes, "the folder mixes two runs"
            if (each / "report.html").exists():
                assert len(left) + 1 in map(len, wholes)
    rng = random.Random(0)
    for each in [rng.choice(copies), *rng.sample(between, min(1, len(between)))]:
        rerun.restore(each)
        rerun.run()
        assert snapshot(rerun.out) == rerun.clean


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), PermissionError(errno.EACCES, "Denied")])
def test_ctrl_c_or_a_refused_write_changes_nothing(rerun, before_each_change, fault):
    changes = []
    with before_each_change(rerun.out, lambda: changes.append(1)):
        rerun.run()
    rng, outcomes = random.Random(str(fault)), []
    half = len(changes) // 2
    for point in (rng.randrange(half), rng.randrange(half, len(changes))):
        rerun.restore()
        steps = iter(range(10**6))

        def fail(steps=steps, point=point):
            if next(steps) == point:
                raise fault

        with suppress(type(fault)), before_each_change(rerun.out, fail):
            rerun.run()
        outcomes.append(visible(rerun.out))
    assert all(outcome in (rerun.earlier, rerun.clean) for outcome in outcomes)


@pytest.mark.parametrize("share", [0.01, 0.3])
def test_a_full_disk_changes_nothing(rerun, share):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = int(share * max(map(len, rerun.clean.values())))
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large|written"):
            rerun.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(rerun.out) == rerun.earlier


def test_a_second_command_into_the_folder_is_refused(rerun, before_each_change):
    refusals = []

    def intrude():
        if not refusals and any(rerun.out.glob(".*lock")):
            with pytest.raises(hq.InputError, match="Another run") as refusal:
                rerun.run()
            refusals.append(refusal)

    with before_each_change(rerun.out, intrude):
        rerun.run()
    assert refusals
    assert snapshot(rerun.out) == rerun.clean
