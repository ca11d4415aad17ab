"""The `histoquorum` command. Commands import their workflow when run, which keeps help fast."""

import errno
import gc
import io
import sys
from typing import Annotated

import typer

from histoquorum._version import __version__
from histoquorum.cli import classify, evaluation, fusion, prediction, training
from histoquorum.errors import InputError

app = typer.Typer(
    help="Tools for pathology researchers whose experts disagree. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


app.add_typer(fusion.app)
app.add_typer(training.app)
app.add_typer(prediction.app)
app.add_typer(evaluation.app)
app.add_typer(classify.app, name="classify")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"histoquorum {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _explain(error: OSError) -> str:
    cause = error.strerror or str(error)
    place = f": {error.filename}" if error.filename else ""
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        remedy = " Check its permissions, close any program that uses it, or give another --out."
    elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None):  # NumPy gives no number
        remedy = " If the disk is full, free some space or give another --out, and run this again."
    else:
        remedy = ""
    return f"{cause}{place}.{remedy}"


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="histoquorum")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {_explain(error)}")
    except MemoryError:
        sys.exit("Error: out of memory. Try fewer --workers.")
    finally:
        gc.freeze()  # or Python spends up to a second on collecting before it exits
