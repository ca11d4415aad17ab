from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HISTOQUORUM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def without_graphs(monkeypatch):
    """For tests of training alone, since a tiny model's graph takes longer than its training."""
    pytest.importorskip("torch")
    from histoquorum.segmentation.graphs import writing

    def refuse(*_):
        raise writing.UnusableGraphError("not in this test")

    monkeypatch.setattr(writing, "_write_graph", refuse)


@pytest.fixture(scope="session")
def shared_data() -> Path:
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the public data is not at ../shared/data")
    return path
