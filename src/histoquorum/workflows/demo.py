"""`demo`: simulate a small study and fuse it."""

from pathlib import Path

from histoquorum.workflows.fuse import fuse
from histoquorum.workflows.parallel import Progress
from histoquorum.workflows.simulate import simulate
from histoquorum.workflows.study_tables import StudyResult


def demo(
    out: str | Path = "histoquorum-demo", *, seed: int = 0, progress: Progress | None = None
) -> StudyResult:
    """Write a simulated study to `out/simulated-study`, and its fusion to `out/fused`."""
    study = simulate(Path(out, "simulated-study"), cores=40, size=512, seed=seed, progress=progress)
    return fuse(study, Path(out, "fused"), seed=seed, progress=progress)
