"""What a command returns to Python."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histoquorum.report.pages import render, write_page
from histoquorum.runs.output import Stage, write_json


@dataclass(frozen=True, repr=False)
class Result:
    """Every command returns one. Some add what is particular to them.

    Attributes
    ----------
    out
        The folder or file that was written.
    metrics
        The scores, as in metrics.json.
    summary
        The main points, as sentences. Printing the result shows them.

    Examples
    --------
    >>> study = hq.simulate("simulated", cores=6, size=96)
    >>> result = hq.audit(study, "checked")
    >>> result.report.as_posix(), "fleiss_kappa" in result.metrics
    ('checked/report.html', True)
    """

    out: Path
    metrics: dict[str, Any]  # as in metrics.json
    summary: list[str]  # the main points, as sentences

    def __repr__(self) -> str:
        return "\n".join([*self.summary, *([f"Report: {self.report}"] if self.report else [])])

    def _repr_html_(self) -> str:
        return render("notebook.html", summary=self.summary, report=self.report)

    @property
    def report(self) -> Path | None:
        """None if the command wrote no page."""
        return page if (page := self.out / "report.html").is_file() else None


def write_result(stage: Stage, result: Result, template: str, **content: Any) -> None:
    """Write metrics.json, and report.html from a template that gets the result and `content`."""
    write_json(stage.path / "metrics.json", result.metrics)
    write_page(
        stage.path / "report.html", template, result=result, metrics=result.metrics, **content
    )
