"""Errors that users can fix."""

from collections.abc import Sequence
from dataclasses import dataclass

_MOST_LINES = 12


class InputError(ValueError):
    """A fault in the user's files or settings. The message names the cause and the remedy.

    Examples
    --------
    >>> try:
    ...     hq.read_study("no-such-folder")
    ... except hq.InputError as error:
    ...     print("no-such-folder" in str(error))
    True
    """


class NoSuchCaseError(InputError, LookupError):
    pass


class BadFilesError(InputError):
    """Every unusable file of a run, so that one attempt reveals them all.

    Parameters
    ----------
    problems
        A sentence for each file. They are kept as `problems`.

    Examples
    --------
    >>> hq.BadFilesError(["a.png is damaged."]).problems
    ['a.png is damaged.']
    """

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(list(problems))
        self.problems = list(problems)

    def __str__(self) -> str:
        count = "1 file" if len(self.problems) == 1 else f"{len(self.problems)} files"
        remedy = "Pass --skip-bad to go on without them, and to have them all listed."
        return f"{count} cannot be used:{screenful(self.problems)}\n{remedy}"


def screenful(problems: Sequence[str]) -> str:
    """An indented line for each problem, or for some from all over a long list."""
    shown = problems[:: -(-len(problems) // _MOST_LINES) or 1]
    more = [f"and {len(problems) - len(shown):,} more."] * (len(shown) < len(problems))
    return "".join(f"\n  {line}" for line in [*shown, *more])


@dataclass(frozen=True)
class Failure:
    """Why one file of many cannot be used. It is returned, so that the others go on."""

    message: str


def needs_extra(what: str, extra: str, error: ImportError) -> InputError:
    return InputError(
        f'{what} the "{extra}" extra ({error}). '
        f'Run `pip install ".[{extra}]"` in your clone of histoquorum.'
    )
