"""Small inputs for every command, and a way to act at each change to a folder."""

import os
import sys
import threading
from contextlib import contextmanager

import pytest
from studies import noisy_masks, photo, save, write_study

import histoquorum as hq

_CHANGES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "shutil.rmtree"}
_watchers = []
_acting = threading.local()


def _audit(event, arguments):
    if not _watchers or getattr(_acting, "now", False):
        return
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    folder, action = _watchers[0]
    if (writes or event in _CHANGES) and str(arguments[0]).startswith(folder):
        _acting.now = True
        try:
            action()
        finally:
            _acting.now = False


@pytest.fixture(scope="session")
def before_each_change():
    """Within its block, calls `action` just before Python changes anything in `folder`."""
    sys.addaudithook(_audit)

    @contextmanager
    def watch(folder, action):
        _watchers.append((str(folder), action))
        try:
            yield
        finally:
            _watchers.clear()

    return watch


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOQUORUM_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    for version, names in enumerate(("xy", "xz")):
        masks = {n: dict(zip("abc", noisy_masks(ord(n) + version, 3), strict=True)) for n in names}
        write_study(root / f"study{version}", masks)
        for i in range(8 + version):
            save(root / f"tiles{version}/{i % 2}/{i}.png", photo((24, 24), i) // (1 + i % 2))
    hq.fit_classifier(root / "tiles0", root / "model.hqc", cache=False)
    return root
