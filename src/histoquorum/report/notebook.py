"""How a command's result displays in a notebook."""

from pathlib import Path

from histoquorum.report.pages import render


def notebook_html(summary: list[str], report: Path | None) -> str:
    """The main points and where the report is, with all text escaped."""
    return render("notebook.html", summary=summary, report=report)
