"""What commands show while they run."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG_SECONDS = 30
_STEP_SECONDS = 0.05  # moving a bar costs as much as some of the items that it counts


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """A `progress` callback that draws one bar per stage on standard error.

    In a log file, where bars cannot be drawn, a long stage writes a line now and then.
    """
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with bars.Progress(*columns, console=console, disable=not console.is_terminal) as display:
        tasks: dict[str, bars.TaskID] = {}
        logged = moved = time.monotonic()

        def advance(stage: str, done: int, total: int) -> None:
            nonlocal logged, moved
            if stage in tasks and 0 < done < total and time.monotonic() < moved + _STEP_SECONDS:
                return
            moved = time.monotonic()
            if stage not in tasks:  # a resumed stage does not start at zero
                tasks[stage] = display.add_task(stage, completed=done)
            display.update(tasks[stage], completed=done, total=total)
            if not console.is_terminal and time.monotonic() >= logged + _LOG_SECONDS:
                logged = time.monotonic()
                left = display.tasks[tasks[stage]].time_remaining
                remaining = f", {timedelta(seconds=round(left))} left" if left else ""
                print(f"{stage}: {done:,} of {total:,}{remaining}", file=sys.stderr)

        yield advance
